"""What the stages plan their launches from: a call, one direction of it, and its buffers."""

import math
from collections.abc import Collection

import torch
import triton.language as tl

from ...call import Call
from ...layout import Strides
from . import rules
from .launcher import Buffer


class Context:
    """`saves` is false in a forward that no backward follows. `wanted` names a backward's inputs."""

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
        self.scratch_size = 0

    def input(self, name: str) -> Buffer | None:
        """None for an optional input that was left out."""
        return Buffer(name) if name in self.call.inputs else None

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
        return self.saved(name) or self.scratch(size)

    def scratch(self, size: int) -> Buffer:
        """Room that lasts for one run, aligned for wide loads."""
        start = -(-self.scratch_size // 4) * 4
        self.scratch_size = start + size
        return Buffer("scratch", start)
