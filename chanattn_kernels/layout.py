"""Memory layouts of maps, and the allocation of results. Sizes here may be symbolic."""

from itertools import pairwise

import torch
from torch import Tensor

from .ops import PAIR_POOLS, Inputs, Op, accumulation_dtype, leading_input, pooled_size


def is_channels_last(x: Tensor) -> bool:
    """Whether channels vary fastest in memory. A map that is both counts as channels-first."""
    if x.is_contiguous():
        return False
    if x.movedim(1, -1).is_contiguous():
        return True
    spatial = zip(x.shape[2:], x.stride()[2:], strict=True)
    return x.shape[1] > 1 and all(0 < x.stride(1) < step for size, step in spatial if size > 1)


def is_dense(x: Tensor) -> bool:
    """Whether the kernels can read the map in place."""
    return x.is_contiguous() or x.movedim(1, -1).is_contiguous()


def empty_map(x: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    """An unwritten dense map in the layout of x."""
    if shape is None and is_dense(x):
        return torch.empty_like(x)
    order = (0, *range(2, x.dim()), 1) if is_channels_last(x) else tuple(range(x.dim()))
    return torch.empty_permuted(shape or x.shape, order, dtype=x.dtype, device=x.device)


def empty_output(op: Op, inputs: Inputs) -> Tensor:
    """The unwritten result of `op`."""
    lead = leading_input(inputs)
    batch, channels = lead.shape[:2]
    if op.scale:
        return empty_map(lead)
    if op.pool == "window":
        return empty_map(lead, (batch, channels, *pooled_size(lead, op.window)))
    if op.excite == "grouped":
        assert inputs[2] is not None
        channels = inputs[2].shape[0] * inputs[2].shape[1]
    shape = (batch, 2, channels) if op.pool in PAIR_POOLS else (batch, channels)
    return lead.new_empty(shape, dtype=accumulation_dtype(lead.dtype) if op.wide else lead.dtype)


def flat_strides(x: Tensor) -> tuple[int, int, int] | None:
    """The strides of x seen as (N, C, positions), or None if its positions have no one stride."""
    spatial = [pair for pair in zip(x.shape[2:], x.stride()[2:], strict=True) if pair[0] > 1]
    for (_, outer), (size, inner) in pairwise(spatial):
        if outer != size * inner:
            return None
    return x.stride(0), x.stride(1), spatial[-1][1] if spatial else 1
