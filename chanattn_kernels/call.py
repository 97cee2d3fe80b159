"""An op on inputs of given shapes, with everything that follows from the two worked out once.

Sizes here may be symbolic.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from . import checks, layout, stages
from .ops import GHP_WINDOW, Inputs, Op, accumulation_dtype, leading_input, takes_hard_max
from .stages import Role


class Spec(NamedTuple):
    """A dense tensor without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def empty(self, like: Tensor) -> Tensor:
        """An unwritten tensor on the device of `like`."""
        return like.new_empty_strided(self.shape, self.strides, dtype=self.dtype)


class Call(NamedTuple):
    """All that a back end needs in order to plan."""

    op: Op
    device: torch.device
    dtype: torch.dtype  # Of the leading input.
    sizes: dict[str, int]  # By their letters in `stages`.
    channels_last: bool
    hard_max: bool
    inputs: dict[str, Spec]  # As the kernels get them, and as they write their gradients.
    result: Spec
    # The tensors that the forward keeps. "vectors" holds, end to end, all saved values that are
    # in the accumulation dtype, and `regions` gives the place of each.
    saved: dict[str, Spec]
    regions: dict[str, slice]

    @property
    def plane(self) -> tuple[int, int]:
        """Height and width. A feature map that is not 2-D counts as a single row."""
        spatial = self.inputs["x"].shape[2:]
        return (spatial[0], spatial[1]) if len(spatial) == 2 else (1, math.prod(spatial))


def describe(op: Op, backend: str, inputs: Inputs) -> Call:
    """Checks the call, and reads only the inputs' shapes, strides, dtypes and device."""
    sizes, lead = checks.call(op, inputs), leading_input(inputs)
    sums = accumulation_dtype(lead.dtype)
    channels_last = "x" in inputs and layout.is_channels_last(lead)

    def dense(shape: tuple[int, ...], dtype: torch.dtype) -> Spec:
        return Spec(shape, layout.dense_strides(shape, channels_last and len(shape) > 3), dtype)

    specs: dict[str, Spec] = {}
    for name, role, form, *_, dtype in stages.given_inputs(op, inputs):
        if dtype:
            specs[name] = dense(stages.shape_of(form, sizes), dtype)
        else:
            specs[name] = specs["x"] if name == "shortcut" else _as_read(role, inputs[name], sums)

    if op.gives_feature_map and op.pool != "window":
        result = specs["x"]
    else:
        shape = stages.shape_of(stages.output_of(op), sizes)
        result = dense(shape, sums if op.keeps_precision else lead.dtype)

    saved, regions, end = {}, {}, 0
    for each in stages.saves_of(op, lead.dtype, backend):
        shape = stages.shape_of(each.shape, sizes)
        if each.dtype:
            saved[each.name] = dense(shape, each.dtype)
        else:
            regions[each.name] = slice(end, end := end + math.prod(shape))
    if regions:
        saved["vectors"] = dense((end,), sums)

    # With one position the layouts agree, and vector lanes are better filled with channels.
    if "x" in inputs and op.pool != "window" and math.prod(lead.shape[2:]) == 1:
        channels_last = True
    hard_max = takes_hard_max(op.tau, lead.dtype, math.prod((op.window or GHP_WINDOW)[:2]))
    return Call(
        op, lead.device, lead.dtype, sizes, channels_last, hard_max, specs, result, saved, regions
    )


def _as_read(role: Role, tensor: Tensor, sums: torch.dtype) -> Spec:
    """Kernels read dense tensors of any dtype, but do not mix fp64 with the others."""
    shape = tuple(tensor.shape)
    dtype = tensor.dtype if accumulation_dtype(tensor.dtype) == sums else sums
    is_feature_map = role is Role.FEATURE_MAP
    if layout.is_dense(tensor) if is_feature_map else tensor.is_contiguous():
        return Spec(shape, tensor.stride(), dtype)
    channels_last = is_feature_map and layout.is_channels_last(tensor)
    return Spec(shape, layout.dense_strides(shape, channels_last), dtype)
