"""The mean and the unbiased variance of each plane, accurate even where the mean dwarfs the spread.

Each program sums the deviations from a rough mean, that of its first tile, which corrects the mean,
and their squares. What the rounded mean misses, its remainder, is kept: the combination of splits,
the gradient and BatchNorm all need it.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import feature_map
from ..arithmetic import INFINITY, from_bits, load_wide, row_sum
from ..context import Context
from ..feature_map import ChannelBlock, block_at, channel_block, elementwise_tile, load_by_channel
from ..launcher import Buffer, Launch
from ..tiling import Tiling, elementwise, plane_reduction
from ..vectors import Reduction, Vector, combine_launch, load_splits, row_tile
from .channel_scale import ScaleGradient, scale_gradient, scaled_dy


class Results(NamedTuple):
    """Where a plane's results go, or a split's, which also has a count of its positions."""

    z: Any
    mean: Any
    remainder: Any
    positions: Any
    SAVES: bool
    IS_SPLIT: bool


@triton.jit
def correct(rough: tl.tensor, total: tl.tensor, squares: tl.tensor, count: tl.tensor) -> tuple:
    """From sums about a rough mean: how far off it is, and the squares about the true mean."""
    shift = tl.where(tl.abs(rough) < INFINITY, total / tl.maximum(count, 1.0), 0.0)
    spread = squares - shift * total
    overflows = (squares == INFINITY) & (tl.abs(shift) < INFINITY)
    return shift, tl.where(overflows, squares, tl.where(spread < 0.0, 0.0, spread))


@triton.jit
def _finish(
    results: Results, sums: tl.tuple, at: ChannelBlock, positions: tl.tensor, channels: tl.tensor
) -> None:
    """From sums about a rough mean, and the variance that splits have found within themselves."""
    rough, total, squares, count, variance = sums
    shift, spread = correct(rough, total, squares, count)
    mean = rough + shift
    variance += spread / tl.maximum(positions - 1, 1).to(rough.dtype)
    tl.store(results.z + at.pair_offset, mean, at.mask)
    tl.store(results.z + at.pair_offset + channels, variance, at.mask)
    if results.SAVES:
        tl.store(results.mean + at.offset, mean, at.mask)
        tl.store(results.remainder + at.offset, shift - (mean - rough), at.mask)
    if results.IS_SPLIT:
        tl.store(results.positions + at.offset, count, at.mask)


@triton.jit
def moments_forward(
    results: Results, x_ptr: tl.tensor, tiling: Tiling, first_program: tl.tensor
) -> None:
    block = channel_block(tl.program_id(0) - first_program, tiling)
    first = feature_map.reduction_tile(block, block.split, tiling)
    x = tl.where(first.inside, feature_map.load(x_ptr, first, tiling), 0.0)
    seen = tl.where(first.inside, 1.0, tl.zeros_like(x))
    rough = row_sum(x) / tl.maximum(row_sum(seen), 1.0)
    rough = tl.where(tl.abs(rough) < INFINITY, rough, 0.0)  # An infinity comes back in the sums.
    total = tl.where(first.inside, x - rough, 0.0)
    squares = total * total
    for step in range(block.split + tiling.splits, tiling.steps, tiling.splits):
        tile = feature_map.reduction_tile(block, step, tiling)
        deviation = tl.where(tile.inside, feature_map.load(x_ptr, tile, tiling) - rough, 0.0)
        total += deviation
        squares += deviation * deviation
        seen += tl.where(tile.inside, 1.0, 0.0)
    count = row_sum(seen)
    sums = rough, row_sum(total), row_sum(squares), count, tl.zeros_like(rough)
    _finish(results, sums, block, tiling.positions, tiling.channels)


@triton.jit
def moments_combine_splits(
    results: Results,
    partial: Results,
    splits: tl.tensor,
    channels: tl.tensor,
    positions: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sample, channel, mask = row_tile(tl.program_id(0), channels, BLOCK)
    first = sample * splits * channels + channel
    variances = partial.z + first + (sample * splits + 1) * channels
    within = load_splits(variances, mask, splits, 2 * channels, False)
    count = positions.to(within.dtype)
    rough = tl.zeros_like(within)
    for split in range(splits):
        share = load_wide(partial.positions + first + split * channels, mask) / count
        rough += share * load_wide(partial.mean + first + split * channels, mask)
    total = tl.zeros_like(within)
    squares = tl.zeros_like(within)
    for split in range(splits):
        offset = first + split * channels
        deviation = load_wide(partial.mean + offset, mask) - rough
        deviation += load_wide(partial.remainder + offset, mask)
        weighted = load_wide(partial.positions + offset, mask) * deviation
        total += weighted
        squares += weighted * deviation
    whole = block_at(sample, 0, sample, channel, channels)
    _finish(results, (rough, total, squares, count, within), whole, positions, channels)


@triton.jit
def moments_backward(
    dx_ptr: tl.tensor,
    dz_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mean_ptr: tl.tensor,
    mean_remainder_ptr: tl.tensor,
    scale: ScaleGradient,
    tiling: Tiling,
) -> None:
    tile = elementwise_tile(tiling)
    sample = tile.sample
    dx = load_by_channel(dz_ptr, 2 * sample, tile, tiling)
    dx *= from_bits(tiling.inverse_positions, tiling.SUM_DTYPE)
    factor = 2.0 / tl.maximum(tiling.positions - 1, 1).to(tiling.SUM_DTYPE)
    factor *= load_by_channel(dz_ptr, 2 * sample + 1, tile, tiling)
    deviation = feature_map.load(x_ptr, tile, tiling) - load_by_channel(
        mean_ptr, sample, tile, tiling
    )
    deviation -= load_by_channel(mean_remainder_ptr, sample, tile, tiling)
    dx += factor * deviation + factor * 0.0  # The path through the mean: Σ deviations is 0.
    feature_map.store(dx_ptr, dx + scaled_dy(scale, tile, tiling), tile, tiling)


def partial_moments(context: Context) -> tuple[Launch, Results, int]:
    """The launch, its results for each split of each plane, and the number of splits."""
    tiling = plane_reduction(context, is_light=False)
    size = context.batch * tiling.splits * context.channels
    pairs, mean, remainder, positions = (context.scratch(size * n) for n in (2, 1, 1, 1))
    partial = Results(pairs, mean, remainder, positions, SAVES=True, IS_SPLIT=True)
    return context.launch_tiles(moments_forward, tiling, results=partial), partial, tiling.splits


def forward(context: Context, z: Buffer) -> Reduction:
    tiling = plane_reduction(context, is_light=False)
    saved = context.saved("mean"), context.saved("mean_remainder")
    results = Results(z, *saved, None, context.saves, IS_SPLIT=False)
    if tiling.splits == 1:
        return Reduction(
            context.launch_tiles(moments_forward, tiling, results=results), [], Vector(z)
        )
    launch, partial, splits = partial_moments(context)
    combine = combine_launch(
        context,
        moments_combine_splits,
        splits=splits,
        results=results,
        partial=partial,
        positions=tiling.positions,
    )
    return Reduction(launch, combine, Vector(z))


def backward(context: Context, dz: Buffer) -> Launch:
    scale = scale_gradient(context)
    return context.launch_tiles(moments_backward, elementwise(context), dz_ptr=dz, scale=scale)
