"""Reductions of a map to one or two numbers a plane: the pools, and Σ dy·x.

Where few planes would leave the card idle, several programs share a strip. Results then have shape
(N, splits, [2,] C), and whoever reads them combines the splits in a fixed order.
"""

import triton
import triton.language as tl

from .arithmetic import INFINITY, larger, own_task, read, row_sum, write
from .hierarchical import window_sum
from .map_tiles import MapSizes, dct_weight, read_dy, sample_size, strip, strip_tile
from .moments import combine_moments, moments
from .vectors import VectorSizes, read_vector, vector_tile


@triton.jit
def squeeze(
    task: tl.tensor,
    result: tl.tensor,
    copy: tl.tensor,
    counts: tl.tensor,
    remainders: tl.tensor,
    codes: tl.tensor,
    x: tl.tensor,
    dy: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> None:
    """For a split, `counts` takes the number of its tied maxima, or of its positions for moments.

    For a whole plane it takes each tied maximum's share, which spares dx a division.
    """
    sample, split, channel, live = strip(task, sizes, form)
    x += sample * sample_size(sizes, form)
    row = sample * sizes.splits + split
    second = None
    count = None
    if form.pool == "ghp":
        first = window_sum(codes, x, sample, split, channel, live, sizes, form)
    elif form.pool == "max":
        _, first, count = _mean_and_peak(x, split, channel, live, sizes, form)
    elif form.pool == "avg_max":
        first, second, count = _mean_and_peak(x, split, channel, live, sizes, form)
    elif form.pool == "moments":
        first, remainder, second, count = moments(x, split, channel, live, sizes, form)
        write(remainders, row * sizes.channels + channel, remainder, live)
    else:
        total = tl.zeros((form.rows, form.columns), form.dtype)
        for step in range(split, sizes.steps, sizes.splits):
            offset, mask, position, inside = strip_tile(channel, live, step, sizes, form)
            value = read(x + offset, mask)
            if form.pool == "energy":
                value *= value
            elif form.pool == "dct":
                value *= dct_weight(down, across, channel, position, inside, sizes)
            elif form.pool == "product":
                value *= read_dy(dy, sample, offset, mask, channel, position, inside, sizes, form)
            total += tl.where(inside, value, 0.0) if form.planes > 1 else value
        first = row_sum(total)
        if form.pool == "avg":
            first /= tl.cast(sizes.positions, form.dtype)
    if count is not None and form.pool != "moments":
        count = tl.where(sizes.splits == 1, 1.0 / count, count)
    _publish(result, copy, counts, first, second, count, row, sizes.channels, channel, live)


@triton.jit
def combine_splits(
    task: tl.tensor,
    result: tl.tensor,
    copy: tl.tensor,
    counts: tl.tensor,
    remainders: tl.tensor,
    partial: tl.tensor,
    partial_counts: tl.tensor,
    partial_remainders: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """What `squeeze` gives with no splits, from what it gave with them."""
    sample, _, channel, live = vector_tile(own_task(task), sizes, form)
    channels, parts = sizes.outputs, sizes.parts
    width = 2 * channels if form.kind == "avg_max" or form.kind == "moments" else channels
    second = None
    count = None
    if form.kind == "moments":
        first, remainder, second = combine_moments(
            partial, partial_counts, partial_remainders, sample, channel, live, sizes
        )
        write(remainders, sample * channels + channel, remainder, live)
    else:
        first = read_vector(partial, None, parts, sample, channel, live, width, form.reading)
    if form.kind == "avg_max":
        partial += channels
        second = read_vector(partial, None, parts, sample, channel, live, width, "max")
    if counts is not None:
        peak = first if second is None else second
        count = tl.zeros_like(peak)
        for part in range(parts):
            row = sample * parts + part
            ties = read(partial_counts + row * channels + channel, live)
            count += tl.where(read(partial + row * width + channel, live) == peak, ties, 0.0)
        count = 1.0 / count
    _publish(result, copy, counts, first, second, count, sample, channels, channel, live)


@triton.jit
def _publish(
    result: tl.tensor,
    copy: tl.tensor,
    counts: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    count: tl.tensor,
    row: tl.tensor,
    channels: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
) -> None:
    offset = row * channels + channel
    write(counts, offset, count, live)
    if second is not None:
        offset += row * channels
        write(result, offset + channels, second, live)
        write(copy, offset + channels, second, live)
    write(result, offset, first, live)
    write(copy, offset, first, live)


@triton.jit
def _mean_and_peak(
    x: tl.tensor,
    split: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    total = tl.zeros((form.rows, form.columns), form.dtype)
    ties = tl.zeros_like(total)
    peaks = total - INFINITY
    for step in range(split, sizes.steps, sizes.splits):
        offset, mask, _, inside = strip_tile(channel, live, step, sizes, form)
        value = read(x + offset, mask)
        total = tl.where(inside, total + value, total)
        peaks_so_far = peaks
        peaks = tl.where(inside, larger(peaks, value), peaks)
        ties = tl.where(peaks == peaks_so_far, ties, 0.0)
        ties = tl.where(inside & (value == peaks), ties + 1.0, ties)
    is_number = peaks == peaks
    peak = tl.max(tl.where(is_number, peaks, -INFINITY), 1)[:, None]
    # `tl.max` drops NaN, so it travels with the count.
    count = row_sum(tl.where(is_number, tl.where(peaks == peak, ties, 0.0), peaks))
    return row_sum(total) / tl.cast(sizes.positions, form.dtype), peak + 0.0 * count, count
