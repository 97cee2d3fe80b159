"""What the stages plan their launches from: a call, one direction of it, and its buffers."""

import math
from collections.abc import Collection
from typing import Any

import torch
import triton.language as tl

from ...call import Call
from ...layout import Strides
from . import rules
from .launcher import Buffer, Launch


class Context:
    """`saves` is false in a forward that no backward follows. `wanted` inputs need gradients."""

    def __init__(
        self,
        call: Call,
        saves: bool = True,
        wanted: Collection[str] = (),
        dy_strides: Strides | None = None,
    ) -> None:
        self.call, self.op, self.sizes = call, call.op, call.sizes
        self.saves, self.wanted, self.dy_strides = saves, wanted, dy_strides
        self.batch, self.channels = call.sizes["N"], call.sizes["C"]
        self.sum_dtype = tl.float64 if call.dtype == torch.float64 else tl.float32
        elements = math.prod(call.inputs["x"].shape) if "x" in call.inputs else 0
        self.rule = rules.choose(call.device, elements * call.dtype.itemsize)
        self.dy, self.scratch_size = Buffer("dy"), 0
        self.intermediates: dict[str, Buffer] = {}

    def launch(self, kernel: Any, programs: int, **arguments: Any) -> Launch:
        """Binds what `arguments` leaves out by its name in `stages`.

        `theta_ptr` is the input theta, `dtheta_ptr` its gradient, and `u_ptr` the saved u. Each is
        None where the call has no such tensor. `SAVES` is `self.saves`.
        """
        for parameter in kernel.arg_names:
            if parameter == "SAVES":
                arguments.setdefault(parameter, self.saves)
            elif parameter.endswith("_ptr") and parameter not in arguments:
                name = parameter.removesuffix("_ptr")
                found = self.input(name) or self.saved(name) or self.gradient(name[1:])
                arguments[parameter] = found or self.other(name)
        return Launch(kernel, programs, **arguments)

    def launch_tiles(self, kernel: Any, tiling: Any, **arguments: Any) -> Launch:
        """For a pass over the feature map, which takes its `tiling.Tiling` as `tiling`."""
        return self.launch(kernel, self.batch * tiling.programs, tiling=tiling, **arguments)

    def input(self, name: str) -> Buffer | None:
        """None for an optional input that was left out."""
        return Buffer(name) if name in self.call.inputs else None

    def other(self, name: str) -> Buffer | None:
        """The result, the gradient of a feature map result, or a table of DCT pooling."""
        is_table = name in ("dct_rows", "dct_columns") and self.op.pool == "dct"
        return Buffer(name) if is_table or name in ("dy", "result") else None

    def gradient(self, name: str) -> Buffer | None:
        """None for a gradient that nobody asked for."""
        return Buffer(f"d{name}") if name in self.wanted else None

    def saved(self, name: str) -> Buffer | None:
        """None for values that this call does not save."""
        if self.saves and name in self.call.regions:
            return Buffer("vectors", self.call.regions[name].start)
        return Buffer(name) if self.saves and name in self.call.saved else None

    def intermediate(self, name: str, size: int) -> Buffer:
        """Room for values that a later launch reads, whether or not they are saved."""
        if name not in self.intermediates:
            self.intermediates[name] = self.saved(name) or self.scratch(size)
        return self.intermediates[name]

    def scratch(self, size: int) -> Buffer:
        """Room that lasts for one run, aligned for wide loads."""
        start = -(-self.scratch_size // 4) * 4
        self.scratch_size = start + size
        return Buffer("scratch", start)
