"""Describes a call to csrc, which trusts every size and address that it is given."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import layout
from ...ops import FIXED_BLENDS, HARD_MAX_TAU, Inputs, Op, accumulation_dtype, leading_input
from ...reference import pooling
from ..interface import Gradients, Saved, Scaled
from .extension import kernels


class CppPlan:
    """See `interface.Plan`."""

    def __init__(self, op: Op, inputs: Inputs) -> None:
        x, lead = inputs[0], leading_input(inputs)
        batch, channels, *spatial = lead.shape
        result = lead if op.scale else layout.empty_output(op, inputs)  # Only for its layout.
        positions = math.prod(spatial) if x is not None else 0
        height = spatial[0] if len(spatial) == 2 else 1
        # With one position the layouts agree, and vectors are better filled with channels.
        channels_last = x is not None and layout.is_channels_last(x)
        channels_last |= positions == 1 and op.pool != "window"
        groups, hidden = _weight_sizes(op, inputs)
        self.kernel = _kernel(
            op,
            channels,
            hidden,
            batch=batch,
            height=height,
            width=positions // height,
            channels_last=channels_last,
            groups=groups,
            dtypes=[(lead if tensor is None else tensor).dtype for tensor in inputs],
            result_dtype=result.dtype,
            hard_max=op.tau <= HARD_MAX_TAU and lead.dtype != torch.float64,
        )
        self.dtype = accumulation_dtype(lead.dtype)
        self.result = result.shape, result.stride(), result.dtype
        self.gives_map = op.gives_map
        self.state_shape = None if op.pool == "window" else (batch, self.kernel.state_width())
        self.dct = (
            (channels, *spatial, op.grid, self.dtype, channels_last) if op.pool == "dct" else None
        )

    def forward(self, inputs: Inputs, noise: Tensor | None, keep: bool) -> tuple[Tensor, Saved]:
        shape, strides, dtype = self.result
        result = torch.empty_strided(shape, strides, dtype=dtype, device=_CPU)
        state = None
        if keep and self.state_shape:
            state = torch.empty(self.state_shape, dtype=self.dtype, device=_CPU)
        dct = self.dct and _dct_weights(*self.dct)
        self.kernel.forward(torch.get_num_threads(), inputs, noise, dct, state, result)
        return result, () if state is None else (state,)

    def backward(
        self,
        inputs: Inputs,
        noise: Tensor | None,
        saved: Saved,
        grad: Tensor,
        needs: Sequence[bool],
        scaled: Scaled | None = None,
    ) -> Gradients:
        gradients = [
            torch.empty_like(tensor) if need and tensor is not None else None
            for tensor, need in zip(inputs, needs, strict=True)
        ]
        dy, gate = (grad, None) if self.gives_map else scaled or (None, None)
        self.kernel.backward(
            torch.get_num_threads(),
            inputs,
            noise,
            self.dct and _dct_weights(*self.dct),
            saved[0] if saved else None,
            gradients,
            None if self.gives_map else grad,
            dy,
            (0, 0, 0) if dy is None else layout.flat_strides(dy),
            gate,
        )
        return gradients


def empty_saved(op: Op, inputs: Inputs) -> Saved:
    if op.pool == "window":
        return ()
    lead = leading_input(inputs)
    # The width is linear in two sizes, which may be symbolic, so csrc is asked for the factors.
    per_channel = _kernel(op, 1, 0).state_width()
    per_hidden = _kernel(op, 1, 1).state_width() - per_channel
    width = per_channel * lead.shape[1] + per_hidden * _weight_sizes(op, inputs)[1]
    return (lead.new_empty((lead.shape[0], width), dtype=accumulation_dtype(lead.dtype)),)


_CPU = torch.device("cpu")


def _kernel(op: Op, channels: int, hidden: int, **tensor_settings: Any) -> Any:
    fusion = "avg" if op.fusion == "random" and not op.tosses else op.fusion
    settings = op._asdict() | {
        "channels": channels,
        "hidden": hidden,
        "fusion": "fixed" if fusion in FIXED_BLENDS else fusion,
        "blend": FIXED_BLENDS.get(fusion, 0.0),
        "shuffle": bool(op.shuffle),
    }
    return kernels.Kernel(**settings, **tensor_settings)


def _weight_sizes(op: Op, inputs: Inputs) -> tuple[int, int]:
    """`groups` and `hidden`, as csrc/call.h defines them."""
    shapes: list[Any] = [None if weight is None else weight.shape for weight in inputs[2:]]
    match op.excite:
        case "grouped":
            return shapes[0][0], shapes[0][0] * shapes[0][1]
        case "gsamlp":
            return shapes[0][0], 0
        case "mixed":
            return shapes[3][0], shapes[0][0]
        case "se":
            return 1, shapes[0][0]
        case "eca":
            return 1, shapes[0][-1]
        case "clocal":
            return shapes[2][0], shapes[2][1]
    return 1, 0


@functools.lru_cache(maxsize=32)
def _dct_weights(
    channels: int, height: int, width: int, grid: int, dtype: torch.dtype, channels_last: bool
) -> Tensor:
    weights = pooling.dct_weights(
        torch.empty(0, dtype=dtype, device=_CPU), channels, height, width, grid
    )
    return (weights.movedim(0, -1) if channels_last else weights).contiguous()
