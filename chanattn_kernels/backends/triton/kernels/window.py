"""Smooth-max pooling with any window (Eq. 3).

Windows may overlap, so the backward gathers: one launch finds each window's maximum and weight, and
in the next each element visits the windows that cover it.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import divide, read
from .map_tiles import MapSizes, channel_count, element_offset, patch, read_dy, sample_size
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
    sample, offset, mask, channel, _, window = patch(task, sizes.pooled, form)
    down, across = divide(window, sizes.pooled.width, sizes.pooled.by_width)
    top = down * sizes.row_stride - sizes.row_padding
    left = across * sizes.column_stride - sizes.column_padding
    x += sample * sample_size(sizes.map, form)
    value, total = peak_and_total(
        x, channel, top, left, sizes.rows, sizes.columns, mask, sizes.map, form
    )
    start = sample * sample_size(sizes.pooled, form)
    if dy is not None:
        upstream = read_dy(dy, sample, offset, mask, channel, window, mask, sizes.pooled, form)
        tl.store(weights + start + offset, upstream / total, mask)
    elif not form.hard:
        value = smooth_value(value, total, sizes.map)
    tl.store(result + start + offset, value, mask)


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
    sample, offset, mask, channel, _, position = patch(task, sizes.map, form)
    pooled = sizes.pooled
    start = sample * sample_size(sizes.map, form)
    pooled_start = sample * channel_count(pooled, form) * pooled.positions
    value = read(x + start + offset, mask)
    row, column = divide(position, sizes.map.width, sizes.map.by_width)
    last_down, row_tap = divide(row + sizes.row_padding, sizes.row_stride, sizes.by_row_stride)
    last_across, column_tap = divide(
        column + sizes.column_padding, sizes.column_stride, sizes.by_column_stride
    )
    result = tl.zeros_like(value)
    for up in range(tl.cdiv(sizes.rows, sizes.row_stride)):
        down = last_down - up
        in_rows = (down >= 0) & (down < pooled.height)
        in_rows &= row_tap + up * sizes.row_stride < sizes.rows
        for back in range(tl.cdiv(sizes.columns, sizes.column_stride)):
            across = last_across - back
            covers = in_rows & (across >= 0) & (across < pooled.width)
            covers = mask & (covers & (column_tap + back * sizes.column_stride < sizes.columns))
            window = down * pooled.width + across
            at = element_offset(channel, window, pooled.positions, pooled, form)
            share = closeness(value, read(peaks + pooled_start + at, covers), sizes.map)
            result += tl.where(covers, share * read(weights + pooled_start + at, covers), 0.0)
    tl.store(dx + start + offset, result, mask)
