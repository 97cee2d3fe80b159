"""Memory layouts of feature maps. Sizes here may be symbolic."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor

Strides = tuple[int, int, int]  # From sample to sample, channel to channel, position to position.


def is_channels_last(x: Tensor) -> bool:
    """Whether channels vary fastest in memory. A tensor that is both counts as channels-first."""
    if x.is_contiguous():
        return False
    if x.movedim(1, -1).is_contiguous():
        return True
    spatial = zip(x.shape[2:], x.stride()[2:], strict=True)
    return x.shape[1] > 1 and all(0 < x.stride(1) < step for size, step in spatial if size > 1)


def is_dense(x: Tensor) -> bool:
    """Whether the kernels can read the feature map in place."""
    return x.is_contiguous() or x.movedim(1, -1).is_contiguous()


def dense_strides(shape: Sequence[int], channels_last: bool = False) -> tuple[int, ...]:
    rank = len(shape)
    order = (1, *range(rank - 1, 1, -1), 0) if channels_last else range(rank - 1, -1, -1)
    strides, step = [1] * rank, 1
    for dimension in order:
        strides[dimension], step = step, step * shape[dimension]
    return tuple(strides)


def flat_strides(shape: Sequence[int], strides: Sequence[int]) -> Strides | None:
    """The strides as those of (N, C, positions), or None if the positions have no one stride."""
    spatial = [pair for pair in zip(shape[2:], strides[2:], strict=True) if pair[0] > 1]
    for (_, outer), (size, inner) in pairwise(spatial):
        if outer != size * inner:
            return None
    return strides[0], strides[1], spatial[-1][1] if spatial else 1
