"""The pools that add up one term for each element of a plane.

"avg"     z = Σ x / (H·W)      ∂z/∂x = 1 / (H·W)
"energy"  z = Σ x²             ∂z/∂x = 2x
"dct"     z = Σ w·x            ∂z/∂x = w, from the tables of `backends.dct_tables`
"""

import triton
import triton.language as tl

from .. import feature_map, neighbours
from ..arithmetic import divide, from_bits, load_wide, row_sum
from ..context import Context
from ..feature_map import Tile, channel_block, elementwise_tile, load_by_channel, reduction_tile
from ..launcher import Buffer, Launch
from ..neighbours import Source
from ..tiling import Tiling, elementwise, plane_reduction
from ..vectors import Reduction, split_sum
from .channel_scale import ScaleGradient, scale_gradient, scaled_dy


@triton.jit
def _dct_weight(
    rows_ptr: tl.tensor, columns_ptr: tl.tensor, tile: Tile, tiling: Tiling
) -> tl.tensor:
    basis, _ = divide(tile.channel * 16, tiling.channels, tiling.channels_magic)
    row, column = divide(tile.position, tiling.width, tiling.width_magic)
    down = load_wide(rows_ptr + (basis * tiling.height + row), tile.inside)
    return down * load_wide(columns_ptr + (basis * tiling.width + column), tile.inside)


@triton.jit
def sum_pool_forward(
    z_ptr: tl.tensor,
    x: Source,
    dct_rows_ptr: tl.tensor,
    dct_columns_ptr: tl.tensor,
    tiling: Tiling,
    POOL: tl.constexpr,
) -> None:
    block = channel_block(tl.program_id(0), tiling)
    norm = neighbours.norm_at(x, block.channel, block.mask)
    total = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    for step in range(block.split, tiling.steps, tiling.splits):
        tile = reduction_tile(block, step, tiling)
        term = neighbours.load(x, norm, tile, tiling).value
        if POOL == "energy":
            term *= term
        elif POOL == "dct":
            term *= _dct_weight(dct_rows_ptr, dct_columns_ptr, tile, tiling)
        total += term
    z = row_sum(total)
    if POOL == "avg":
        z /= tl.cast(tiling.positions, tiling.SUM_DTYPE)
    tl.store(z_ptr + block.offset, z, block.mask)


@triton.jit
def sum_pool_backward(
    dx_ptr: tl.tensor,
    dz_ptr: tl.tensor,
    x: Source,
    scale: ScaleGradient,
    dct_rows_ptr: tl.tensor,
    dct_columns_ptr: tl.tensor,
    tiling: Tiling,
    POOL: tl.constexpr,
) -> None:
    tile = elementwise_tile(tiling)
    dx = load_by_channel(dz_ptr, tile.sample, tile, tiling)
    if POOL == "energy":
        dx *= 2.0 * feature_map.load(x.pointer, tile, tiling)
    elif POOL == "dct":
        dx *= _dct_weight(dct_rows_ptr, dct_columns_ptr, tile, tiling)
    else:
        dx *= from_bits(tiling.inverse_positions, tiling.SUM_DTYPE)
    neighbours.store_dx(dx_ptr, dx + scaled_dy(scale, tile, tiling), x, tile, tiling)


def forward(context: Context, z: Buffer) -> Reduction:
    pool = context.op.pool
    tiling = plane_reduction(context, is_light=pool != "dct")
    partial, combine = split_sum(context, z, tiling.splits)
    launch = context.launch_tiles(
        sum_pool_forward, tiling, z_ptr=partial.pointer, x=neighbours.source(context), POOL=pool
    )
    return Reduction(launch, combine, partial)


def backward(context: Context, dz: Buffer) -> Launch:
    x = neighbours.source(context, for_dx=True)
    tiling, scale, pool = elementwise(context), scale_gradient(context), context.op.pool
    return context.launch_tiles(sum_pool_backward, tiling, dz_ptr=dz, x=x, scale=scale, POOL=pool)
