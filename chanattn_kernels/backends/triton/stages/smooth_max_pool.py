"""Smooth-max pooling with any window, stride and padding (Eq. 3).

Windows may overlap, so the backward gathers: one launch finds each window's maximum and its
dy / Σ exp((x − m)/τ), and in the next each element visits the windows that cover it.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from .. import feature_map
from ..arithmetic import divide, load_wide, magic_number
from ..context import Context
from ..feature_map import Tile, channel_count, element_offset, elementwise_tile
from ..launcher import Buffer, Independent, Launch
from ..smooth_max import Temperature, Window, peak_and_total, smooth_max, softmax_term, temperature
from ..tiling import Tiling, elementwise


class Axis(NamedTuple):
    """The windows along the height or the width."""

    size: int
    stride: int
    stride_magic: int
    padding: int
    taps: int  # A window that is larger than the plane is cut to the plane's size.
    overlap: int  # The most windows that cover one element.


@triton.jit
def _window_start(number: tl.tensor, axis: Axis) -> tl.tensor:
    """Of a window of `axis.taps` that covers the same part of the plane as the whole one."""
    start = number * axis.stride - axis.padding
    return tl.where(start > 0, start, tl.minimum(start + axis.size - axis.taps, 0))


@triton.jit
def _peak_and_total(
    x_ptr: tl.tensor,
    tile: Tile,
    down: Axis,
    across: Axis,
    temperature: Temperature,
    tiling: Tiling,
    pooled: Tiling,
) -> tuple:
    row, column = divide(tile.position, pooled.width, pooled.width_magic)
    top, left = _window_start(row, down), _window_start(column, across)
    window = Window(tile.sample, tile.channel, top, left, tile.mask)
    taps = down.taps.to(pooled.INDEX_DTYPE) * across.taps
    return peak_and_total(x_ptr, window, taps, across.taps, temperature, tiling)


@triton.jit
def smooth_max_pool_forward(
    y_ptr: tl.tensor,
    x_ptr: tl.tensor,
    down: Axis,
    across: Axis,
    temperature: Temperature,
    tiling: Tiling,
    pooled: Tiling,
    HARD_MAX: tl.constexpr,
) -> None:
    tile = elementwise_tile(pooled)
    peak, total = _peak_and_total(x_ptr, tile, down, across, temperature, tiling, pooled)
    feature_map.store(
        y_ptr, peak if HARD_MAX else smooth_max(peak, total, temperature), tile, pooled
    )


@triton.jit
def smooth_max_pool_normalise(
    peak_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    x_ptr: tl.tensor,
    dy_ptr: tl.tensor,
    down: Axis,
    across: Axis,
    temperature: Temperature,
    tiling: Tiling,
    pooled: Tiling,
) -> None:
    tile = elementwise_tile(pooled)
    peak, total = _peak_and_total(x_ptr, tile, down, across, temperature, tiling, pooled)
    feature_map.store(weight_ptr, feature_map.load_dy(dy_ptr, tile, pooled) / total, tile, pooled)
    feature_map.store(peak_ptr, peak, tile, pooled)


@triton.jit
def smooth_max_pool_backward(
    dx_ptr: tl.tensor,
    x_ptr: tl.tensor,
    peak_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    down: Axis,
    across: Axis,
    temperature: Temperature,
    tiling: Tiling,
    pooled: Tiling,
) -> None:
    tile = elementwise_tile(tiling)
    start = tile.sample * channel_count(pooled) * pooled.positions
    x = feature_map.load(x_ptr, tile, tiling)
    row, column = divide(tile.position, tiling.width, tiling.width_magic)
    row, column = row + down.padding, column + across.padding
    last_p = tl.minimum(divide(row, down.stride, down.stride_magic)[0], pooled.height - 1)
    last_q = tl.minimum(divide(column, across.stride, across.stride_magic)[0], pooled.width - 1)
    dx = tl.zeros_like(x)
    for up in range(down.overlap):
        p = last_p - up
        in_rows = tile.mask & (p >= 0) & (row - p * down.stride < down.size)
        for back in range(across.overlap):
            q = last_q - back
            covers = in_rows & (q >= 0) & (column - q * across.stride < across.size)
            offset = element_offset(tile.channel, p * pooled.width + q, pooled.positions, pooled)
            term = softmax_term(x, load_wide(peak_ptr + start + offset, covers), temperature)
            dx += tl.where(covers, term * load_wide(weight_ptr + start + offset, covers), 0.0)
    feature_map.store(dx_ptr, dx, tile, tiling)


def _launch(context: Context, kernel: object, over_x: bool = False, **arguments: object) -> Launch:
    """A program takes a tile of the windows, or with `over_x` a tile of x."""
    plane, counts = context.call.plane, (context.sizes["P"], context.sizes["Q"])
    axes = []
    for index in (0, 1):
        size, stride, padding = context.op.window[index::2]
        taps, overlap = min(size, plane[index]), min(cdiv(size, stride), counts[index])
        axes.append(Axis(size, stride, magic_number(stride), padding, taps, overlap))
    tiling, pooled = elementwise(context, 1), elementwise(context, 1, counts)
    if not over_x:
        tiling = tiling._replace(ROWS=pooled.ROWS, COLUMNS=pooled.COLUMNS, PLANES=1)
    return Launch(
        kernel,
        context.batch * (tiling if over_x else pooled).programs,
        **arguments,
        x_ptr=Buffer("x"),
        down=axes[0],
        across=axes[1],
        temperature=temperature(context.op.tau),
        tiling=tiling._replace(DY_IS_STRIDED=False),
        pooled=pooled,
    )


def forward(context: Context, y: Buffer) -> list[Independent]:
    # The bound on τ·ln(ties) that allows the plain maximum is for nine of them.
    hard_max = context.call.hard_max and context.op.window[0] * context.op.window[1] <= 9
    return [[_launch(context, smooth_max_pool_forward, y_ptr=y, HARD_MAX=hard_max)]]


def backward(context: Context) -> list[Independent]:
    windows = context.batch * context.channels * context.sizes["P"] * context.sizes["Q"]
    room = {"peak_ptr": context.scratch(windows), "weight_ptr": context.scratch(windows)}
    return [
        [_launch(context, smooth_max_pool_normalise, False, **room, dy_ptr=Buffer("dy"))],
        [_launch(context, smooth_max_pool_backward, True, **room, dx_ptr=Buffer("dx"))],
    ]
