"""Smooth-max pooling with any window (Eq. 3).

Windows may overlap, so the backward gathers: one launch finds each window's maximum and weight, and
in the next each element visits the windows that cover it.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import divide, is_below, read
from .map_tiles import MapSizes, channel_count, element_offset, sample_size
from .patches import find_patch, read_patch, read_upstream, write_patch
from .smooth_max import closeness, peak_and_total, smooth_value


class WindowSizes(NamedTuple):
    map: MapSizes
    pooled: MapSizes
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    row_padding: int
    column_padding: int
    by_row_stride: int
    by_column_stride: int


@triton.jit
def window_pool(
    task: tl.tensor,
    result: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    dy: tl.tensor,
    sizes: WindowSizes,
    form: tl.constexpr,
) -> None:
    """The windows' values. With dy: their maxima, and in `weights` dy / Σ exp((x − m)/τ)."""
    pooled = sizes.pooled
    patch = find_patch(task, pooled, form)
    down, across = divide(patch.position, pooled.width, pooled.by_width)
    top = down * sizes.row_stride - sizes.row_padding
    left = across * sizes.column_stride - sizes.column_padding
    x += patch.sample * sample_size(sizes.map, form)
    value, total = peak_and_total(
        x, patch.channel, top, left, sizes.rows, sizes.columns, patch.mask, sizes.map, form
    )
    if dy is not None:
        write_patch(weights, read_upstream(dy, patch, pooled, form) / total, patch, pooled, form)
    elif not form.hard:
        value = smooth_value(value, total, sizes.map)
    write_patch(result, value, patch, pooled, form)


@triton.jit
def window_pool_gradient(
    task: tl.tensor,
    dx: tl.tensor,
    x: tl.tensor,
    peaks: tl.tensor,
    weights: tl.tensor,
    sizes: WindowSizes,
    form: tl.constexpr,
) -> None:
    patch, pooled = find_patch(task, sizes.map, form), sizes.pooled
    start = patch.sample * channel_count(pooled, form) * pooled.positions
    value = read_patch(x, patch, sizes.map, form)
    row, column = divide(patch.position, sizes.map.width, sizes.map.by_width)
    last_down, row_tap = divide(row + sizes.row_padding, sizes.row_stride, sizes.by_row_stride)
    last_across, column_tap = divide(
        column + sizes.column_padding, sizes.column_stride, sizes.by_column_stride
    )
    result = tl.zeros_like(value)
    for up in range(tl.cdiv(sizes.rows, sizes.row_stride)):
        down = last_down - up
        in_rows = is_below(down, pooled.height) & (row_tap + up * sizes.row_stride < sizes.rows)
        for back in range(tl.cdiv(sizes.columns, sizes.column_stride)):
            across = last_across - back
            covers = patch.mask & in_rows & is_below(across, pooled.width)
            covers &= column_tap + back * sizes.column_stride < sizes.columns
            window = down * pooled.width + across
            at = element_offset(patch.channel, window, pooled.positions, pooled, form)
            share = closeness(value, read(peaks + start + at, covers), sizes.map)
            result += tl.where(covers, share * read(weights + start + at, covers), 0.0)
    write_patch(dx, result, patch, sizes.map, form)
