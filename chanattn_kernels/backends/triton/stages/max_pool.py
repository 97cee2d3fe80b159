"""The maximum of each plane, alone ("max") or after its mean ("avg_max").

Tied maxima share the gradient equally. The forward saves each plane's maximum and one tie's share.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import feature_map
from ..arithmetic import INFINITY, from_bits, load_wide, maximum, row_sum
from ..context import Context
from ..feature_map import ChannelBlock, block_at, channel_block, elementwise_tile, load_by_channel
from ..launcher import Buffer, Independent, Launch
from ..tiling import Tiling, elementwise, plane_reduction
from ..vectors import Reduction, Vector, combine_launch, load_splits, row_tile
from .channel_scale import ScaleGradient, scale_gradient, scaled_dy


class Results(NamedTuple):
    """Where a plane's results go, or a split's."""

    z: Any
    peak: Any
    ties: Any  # For a whole plane, one tie's share; for a split, their number.
    HAS_MEAN: bool
    SAVES: bool
    IS_SPLIT: bool


@triton.jit
def _store_results(
    results: Results, values: tl.tuple, at: ChannelBlock, channels: tl.tensor
) -> None:
    mean, peak, ties = values
    if results.HAS_MEAN:
        tl.store(results.z + at.pair_offset, mean, at.mask)
    tl.store(
        results.z + (at.pair_offset + channels if results.HAS_MEAN else at.offset), peak, at.mask
    )
    if results.SAVES:
        tl.store(results.peak + at.offset, peak, at.mask)
        tl.store(results.ties + at.offset, ties if results.IS_SPLIT else 1.0 / ties, at.mask)


@triton.jit
def max_pool_forward(
    results: Results, x_ptr: tl.tensor, tiling: Tiling, first_program: tl.tensor
) -> None:
    block = channel_block(tl.program_id(0) - first_program, tiling)
    total = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    ties = tl.zeros_like(total)
    peaks = total - INFINITY
    for step in range(block.split, tiling.steps, tiling.splits):
        tile = feature_map.reduction_tile(block, step, tiling)
        x = feature_map.load(x_ptr, tile, tiling)
        total = tl.where(tile.inside, total + x, total)
        peaks_so_far = peaks
        peaks = tl.where(tile.inside, maximum(peaks, x), peaks)
        ties = tl.where(peaks == peaks_so_far, ties, 0.0)
        ties = tl.where(tile.inside & (x == peaks), ties + 1.0, ties)
    is_number = peaks == peaks
    peak = tl.max(tl.where(is_number, peaks, -INFINITY), 1)[:, None]
    # `tl.max` drops NaN, so it travels with the count.
    count = row_sum(tl.where(is_number, tl.where(peaks == peak, ties, 0.0), peaks))
    mean, peak = row_sum(total) / tl.cast(tiling.positions, tiling.SUM_DTYPE), peak + 0.0 * count
    _store_results(results, (mean, peak, count), block, tiling.channels)


@triton.jit
def max_pool_combine_splits(
    results: Results,
    partial: Results,
    splits: tl.tensor,
    channels: tl.tensor,
    BLOCK: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    sample, channel, mask = row_tile(tl.program_id(0) - first_program, channels, BLOCK)
    width = 2 * channels if results.HAS_MEAN else channels
    first = partial.z + (sample * splits * width + channel)
    mean = load_splits(first, mask, splits, width, False)
    peak = load_splits(first + (width - channels), mask, splits, width, True)
    ties = tl.zeros_like(peak)
    if results.SAVES:
        for split in range(splits):
            offset = (sample * splits + split) * channels + channel
            is_peak = load_wide(partial.peak + offset, mask) == peak
            ties += tl.where(is_peak, load_wide(partial.ties + offset, mask), 0.0)
    whole = block_at(sample, 0, sample, channel, channels)
    _store_results(results, (mean, peak, ties), whole, channels)


@triton.jit
def max_pool_backward(
    dx_ptr: tl.tensor,
    dz_ptr: tl.tensor,
    x_ptr: tl.tensor,
    peak_ptr: tl.tensor,
    tie_share_ptr: tl.tensor,
    scale: ScaleGradient,
    tiling: Tiling,
    HAS_MEAN: tl.constexpr,
) -> None:
    tile = elementwise_tile(tiling)
    sample = tile.sample
    dx = load_by_channel(dz_ptr, 2 * sample + 1 if HAS_MEAN else sample, tile, tiling)
    dx *= load_by_channel(tie_share_ptr, sample, tile, tiling)
    peak = load_by_channel(peak_ptr, sample, tile, tiling)
    # A factor, not a choice: as in the reference, a NaN gradient reaches the whole plane.
    dx *= tl.where(feature_map.load(x_ptr, tile, tiling) == peak, 1.0, 0.0)
    if HAS_MEAN:
        dmean = load_by_channel(dz_ptr, 2 * sample, tile, tiling)
        dx += dmean * from_bits(tiling.inverse_positions, tiling.SUM_DTYPE)
    feature_map.store(dx_ptr, dx + scaled_dy(scale, tile, tiling), tile, tiling)


def forward(context: Context, z: Buffer) -> Reduction:
    tiling, has_mean = plane_reduction(context, is_light=False), context.op.pool == "avg_max"
    saved = context.saved("peak"), context.saved("tie_share")
    results = partial = Results(z, *saved, has_mean, context.saves, IS_SPLIT=False)
    combine: Independent = []
    if tiling.splits > 1:
        size = context.batch * tiling.splits * context.channels
        room = context.scratch(size * (1 + has_mean)), context.scratch(size), context.scratch(size)
        partial = Results(*room, has_mean, context.saves, IS_SPLIT=True)
        combine = combine_launch(
            context, max_pool_combine_splits, results=results, partial=partial, splits=tiling.splits
        )
    takes_max = partial.IS_SPLIT and not has_mean
    readable = Vector(partial.z, tiling.splits, IS_SPLIT=partial.IS_SPLIT, TAKES_MAX=takes_max)
    launch = context.launch_tiles(max_pool_forward, tiling, results=partial)
    return Reduction(launch, combine, readable)


def backward(context: Context, dz: Buffer) -> Launch:
    scale, has_mean = scale_gradient(context), context.op.pool == "avg_max"
    return context.launch_tiles(
        max_pool_backward, elementwise(context), dz_ptr=dz, scale=scale, HAS_MEAN=has_mean
    )
