"""Smooth-max pooling with any window, stride and padding (Eq. 3).

Windows may overlap, so the backward gathers: one launch finds each window's maximum and its
dy / Σ exp((x − m)/τ), and in the next each element visits the windows that cover it.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from .. import feature_map, neighbours
from ..arithmetic import divide, load_wide, magic_number
from ..context import Context
from ..feature_map import Tile, channel_count, element_offset, elementwise_tile
from ..launcher import Independent, Launch
from ..neighbours import Source
from ..smooth_max import Temperature, Window, smooth_max, softmax_term, temperature, window_sums
from ..tiling import Tiling, elementwise


class Axis(NamedTuple):
    """The windows along the height or the width."""

    size: int
    stride: int
    stride_magic: int
    padding: int
    taps: int  # A window that is larger than the plane is cut to the plane's size.
    overlap: int  # The most windows that cover one element.


class Windows(NamedTuple):
    down: Axis
    across: Axis
    temperature: Temperature
    tiling: Tiling  # Of the pooled feature map.
    HARD_MAX: bool


@triton.jit
def _window_start(number: tl.tensor, axis: Axis) -> tl.tensor:
    """Of a window of `axis.taps` that covers the same part of the plane as the whole one."""
    start = number * axis.stride - axis.padding
    return tl.where(start > 0, start, tl.minimum(start + axis.size - axis.taps, 0))


@triton.jit
def _peak_and_total(x: Source, tile: Tile, windows: Windows, tiling: Tiling) -> tuple:
    p, q = divide(tile.position, windows.tiling.width, windows.tiling.width_magic)
    top, left = _window_start(p, windows.down), _window_start(q, windows.across)
    norm = neighbours.norm_at(x, tile.channel, tile.mask)
    window = Window(tile.sample, tile.channel, top, left, tile.mask, norm)
    taps = tl.cast(windows.down.taps, tiling.INDEX_DTYPE) * windows.across.taps
    sums = window_sums(x, window, taps, windows.across.taps, windows.temperature, tiling)
    return sums[0], sums[1]


@triton.jit
def smooth_max_pool_forward(
    result_ptr: tl.tensor, x: Source, windows: Windows, tiling: Tiling
) -> None:
    tile = elementwise_tile(windows.tiling)
    peak, total = _peak_and_total(x, tile, windows, tiling)
    value = peak if windows.HARD_MAX else smooth_max(peak, total, windows.temperature)
    feature_map.store(result_ptr, value, tile, windows.tiling)


@triton.jit
def smooth_max_pool_normalise(
    room: tl.tuple, x: Source, dy_ptr: tl.tensor, windows: Windows, tiling: Tiling
) -> None:
    peak_ptr, weight_ptr = room
    tile = elementwise_tile(windows.tiling)
    peak, total = _peak_and_total(x, tile, windows, tiling)
    weight = feature_map.load_dy(dy_ptr, tile, windows.tiling) / total
    feature_map.store(weight_ptr, weight, tile, windows.tiling)
    feature_map.store(peak_ptr, peak, tile, windows.tiling)


@triton.jit
def smooth_max_pool_backward(
    dx_ptr: tl.tensor, x: Source, room: tl.tuple, windows: Windows, tiling: Tiling
) -> None:
    peak_ptr, weight_ptr = room
    down, across, tile = windows.down, windows.across, elementwise_tile(tiling)
    height, width, count = windows.tiling.height, windows.tiling.width, windows.tiling.positions
    value = feature_map.load(x.pointer, tile, tiling)
    row, column = divide(tile.position, tiling.width, tiling.width_magic)
    row, column = row + down.padding, column + across.padding
    last_p = tl.minimum(divide(row, down.stride, down.stride_magic)[0], height - 1)
    last_q = tl.minimum(divide(column, across.stride, across.stride_magic)[0], width - 1)
    start = tile.sample * channel_count(tiling) * count
    dx = tl.zeros_like(value)
    for up in range(down.overlap):
        p = last_p - up
        in_rows = tile.mask & (p >= 0) & (row - p * down.stride < down.size)
        for back in range(across.overlap):
            q = last_q - back
            covers = in_rows & (q >= 0) & (column - q * across.stride < across.size)
            offset = element_offset(tile.channel, p * width + q, count, tiling)
            term = softmax_term(
                value, load_wide(peak_ptr + start + offset, covers), windows.temperature
            )
            dx += tl.where(covers, term * load_wide(weight_ptr + start + offset, covers), 0.0)
    feature_map.store(dx_ptr, dx, tile, tiling)


def _launch(context: Context, kernel: object, over_x: bool, **arguments: object) -> Launch:
    """A program takes a tile of the windows, or with `over_x` a tile of x."""
    op, plane, counts = context.op, context.call.plane, (context.sizes["P"], context.sizes["Q"])
    axes = []
    for index in (0, 1):
        size, stride, padding = op.window[index::2]
        taps, overlap = min(size, plane[index]), min(cdiv(size, stride), counts[index])
        axes.append(Axis(size, stride, magic_number(stride), padding, taps, overlap))
    tiling, pooled = elementwise(context, 1), elementwise(context, 1, counts)
    tiles = tiling if over_x else pooled
    tiling = tiling._replace(ROWS=tiles.ROWS, COLUMNS=tiles.COLUMNS, DY_IS_STRIDED=False)
    tiling = tiling if over_x else tiling._replace(PLANES=1)
    windows = Windows(axes[0], axes[1], temperature(op.tau), pooled, context.call.hard_max)
    programs = context.batch * tiles.programs
    return context.launch(
        kernel, programs, x=neighbours.source(context), windows=windows, tiling=tiling, **arguments
    )


def forward(context: Context) -> list[Independent]:
    return [[_launch(context, smooth_max_pool_forward, over_x=False)]]


def backward(context: Context) -> list[Independent]:
    count = context.batch * context.channels * context.sizes["P"] * context.sizes["Q"]
    room = context.scratch(count), context.scratch(count)
    return [
        [_launch(context, smooth_max_pool_normalise, over_x=False, room=room)],
        [_launch(context, smooth_max_pool_backward, over_x=True, room=room)],
    ]
