"""The pools that add up one term for each element of a plane.

"avg"     z = Σ x / (H·W)      ∂z/∂x = 1 / (H·W)
"energy"  z = Σ x²             ∂z/∂x = 2x
"dct"     z = Σ w·x            ∂z/∂x = w, from the tables of `backends.dct_tables`
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import feature_map
from ..arithmetic import divide, float_bits, from_bits, load_wide, row_sum
from ..context import Context
from ..feature_map import Tile, channel_block, elementwise_tile, load_by_channel, reduction_tile
from ..launcher import Buffer, Launch
from ..tiling import Tiling, elementwise, plane_reduction
from ..vectors import Pooled, split_sum
from .channel_scale import ScaleGradient, scale_gradient, scaled_dy


class DctTables(NamedTuple):
    rows: Any = None
    columns: Any = None


@triton.jit
def _dct_weight(tables: DctTables, tile: Tile, tiling: Tiling) -> tl.tensor:
    basis, _ = divide(tile.channel * 16, tiling.channels, tiling.channels_magic)
    row, column = divide(tile.position, tiling.width, tiling.width_magic)
    down = load_wide(tables.rows + (basis * tiling.height + row), tile.inside)
    return down * load_wide(tables.columns + (basis * tiling.width + column), tile.inside)


@triton.jit
def sum_pool_forward(
    z_ptr: tl.tensor, x_ptr: tl.tensor, tables: DctTables, tiling: Tiling, POOL: tl.constexpr
) -> None:
    block = channel_block(tl.program_id(0), tiling)
    total = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    for step in range(block.split, tiling.steps, tiling.splits):
        tile = reduction_tile(block, step, tiling)
        term = feature_map.load(x_ptr, tile, tiling)
        if POOL == "energy":
            term *= term
        elif POOL == "dct":
            term *= _dct_weight(tables, tile, tiling)
        total += feature_map.only_inside(term, tile, tiling)
    z = row_sum(total)
    if POOL == "avg":
        z /= tiling.positions.to(tiling.SUM_DTYPE)
    tl.store(z_ptr + block.row * tiling.channels + block.channel, z, block.mask)


@triton.jit
def sum_pool_backward(
    dx_ptr: tl.tensor,
    dz_ptr: tl.tensor,
    x_ptr: tl.tensor,
    scale: ScaleGradient,
    tables: DctTables,
    inverse_positions: tl.tensor,
    tiling: Tiling,
    POOL: tl.constexpr,
) -> None:
    tile = elementwise_tile(tiling)
    dx = load_by_channel(dz_ptr, tile.sample, tile, tiling)
    if POOL == "energy":
        dx *= 2.0 * feature_map.load(x_ptr, tile, tiling)
    elif POOL == "dct":
        dx *= _dct_weight(tables, tile, tiling)
    else:
        dx *= from_bits(inverse_positions, tiling.SUM_DTYPE)
    feature_map.store(dx_ptr, dx + scaled_dy(scale, tile, tiling), tile, tiling)


def _tables(context: Context) -> DctTables:
    is_dct = context.op.pool == "dct"
    return DctTables(Buffer("dct_rows"), Buffer("dct_columns")) if is_dct else DctTables()


def forward(context: Context, z: Buffer) -> Pooled:
    tiling = plane_reduction(context, is_light=context.op.pool != "dct")
    partial, combine = split_sum(context, z, tiling.splits)
    launch = Launch(
        sum_pool_forward,
        context.batch * tiling.programs,
        z_ptr=partial.pointer,
        x_ptr=Buffer("x"),
        tables=_tables(context),
        tiling=tiling,
        POOL=context.op.pool,
    )
    return Pooled([launch], combine, partial)


def backward(context: Context, dz: Buffer) -> Launch:
    tiling = elementwise(context)
    return Launch(
        sum_pool_backward,
        context.batch * tiling.programs,
        dx_ptr=Buffer("dx"),
        dz_ptr=dz,
        x_ptr=Buffer("x"),
        scale=scale_gradient(context),
        tables=_tables(context),
        inverse_positions=float_bits(1 / tiling.positions),
        tiling=tiling,
        POOL=context.op.pool,
    )
