"""The scale, y = x · gate, with one gate for each sample and channel.

    dgate = Σ dy·x over each plane
    dx    = dy · gate

After a pool, the pool's backward kernel adds dy · gate itself, so that dx is written once.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import feature_map
from ..arithmetic import row_sum
from ..context import Context
from ..feature_map import Tile, channel_block, elementwise_tile, load_by_channel, reduction_tile
from ..launcher import Buffer, Launch
from ..tiling import Tiling, elementwise, plane_reduction
from ..vectors import Reduction, split_sum


class ScaleGradient(NamedTuple):
    """What the scale adds to dx. A pool on its own may have no scale after it."""

    dy: Any
    gate: Any
    EXISTS: bool


@triton.jit
def channel_scale(
    result_ptr: tl.tensor, x_ptr: tl.tensor, gate_ptr: tl.tensor, tiling: Tiling
) -> None:
    tile = elementwise_tile(tiling)
    y = feature_map.load(x_ptr, tile, tiling) * load_by_channel(gate_ptr, tile.sample, tile, tiling)
    feature_map.store(result_ptr, y, tile, tiling)


@triton.jit
def channel_scale_gate_gradient(
    dgate_ptr: tl.tensor, x_ptr: tl.tensor, dy_ptr: tl.tensor, tiling: Tiling
) -> None:
    block = channel_block(tl.program_id(0), tiling)
    total = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    for step in range(block.split, tiling.steps, tiling.splits):
        tile = reduction_tile(block, step, tiling)
        product = feature_map.load(x_ptr, tile, tiling) * feature_map.load_dy(dy_ptr, tile, tiling)
        total += feature_map.only_inside(product, tile, tiling)
    tl.store(dgate_ptr + block.offset, row_sum(total), block.mask)


@triton.jit
def scaled_dy(scale: ScaleGradient, tile: Tile, tiling: Tiling) -> tl.tensor:
    """dy · gate, or −0, whose addition the compiler drops."""
    if scale.EXISTS:
        gate = load_by_channel(scale.gate, tile.sample, tile, tiling)
        value = feature_map.load_dy(scale.dy, tile, tiling) * gate
    else:
        value = tl.full((1, 1), -0.0, tiling.SUM_DTYPE)
    return value


@triton.jit
def channel_scale_backward(dx_ptr: tl.tensor, scale: ScaleGradient, tiling: Tiling) -> None:
    tile = elementwise_tile(tiling)
    feature_map.store(dx_ptr, scaled_dy(scale, tile, tiling), tile, tiling)


def forward(context: Context, gate: Buffer) -> Launch:
    return context.launch_tiles(channel_scale, elementwise(context), gate_ptr=gate)


def gate_gradient(context: Context, dgate: Buffer) -> Reduction:
    tiling = plane_reduction(context, is_light=True)
    partial, combine = split_sum(context, dgate, tiling.splits)
    launch = context.launch_tiles(channel_scale_gate_gradient, tiling, dgate_ptr=partial.pointer)
    return Reduction(launch, combine, partial)


def scale_gradient(context: Context) -> ScaleGradient:
    if context.dy_strides is None:
        return ScaleGradient(None, None, False)
    gate = context.saved("gate") or context.input("gate") or Buffer("outer_gate")
    return ScaleGradient(Buffer("dy"), gate, True)


def backward(context: Context) -> Launch:
    scale = scale_gradient(context)
    return context.launch_tiles(channel_scale_backward, elementwise(context), scale=scale)
