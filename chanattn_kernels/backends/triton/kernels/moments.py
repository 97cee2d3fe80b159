"""The mean and the unbiased variance of each plane, accurate even where the mean dwarfs the spread.

A first walk finds a rough mean. A second sums the deviations from it, which corrects the mean, and
their squares. What the rounded mean misses, its remainder, is kept: the combination of splits and
the gradient both need it.
"""

import triton
import triton.language as tl

from .arithmetic import INFINITY, read, row_sum
from .map_tiles import MapSizes, strip_tile
from .vectors import VectorSizes, read_vector


@triton.jit
def moments(
    x: tl.tensor,
    split: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    """A split's mean, its remainder, its part of the variance, and its number of positions."""
    total = tl.zeros((form.rows, form.columns), form.dtype)
    seen = tl.zeros_like(total)
    for step in range(split, sizes.steps, sizes.splits):
        offset, mask, _, inside = strip_tile(channel, live, step, sizes, form)
        total += tl.where(inside, read(x + offset, mask), 0.0)
        seen += tl.where(inside, 1.0, 0.0)
    count = row_sum(seen)
    rough = row_sum(total) / tl.maximum(count, 1.0)
    total = tl.zeros_like(total)
    squares = tl.zeros_like(total)
    for step in range(split, sizes.steps, sizes.splits):
        offset, mask, _, inside = strip_tile(channel, live, step, sizes, form)
        deviation = tl.where(inside, read(x + offset, mask) - rough, 0.0)
        total += deviation
        squares += deviation * deviation
    mean, remainder, spread = _correct(rough, row_sum(total), row_sum(squares), count)
    return mean, remainder, spread / tl.maximum(sizes.positions - 1, 1).to(form.dtype), count


@triton.jit
def combine_moments(
    partial: tl.tensor,
    counts: tl.tensor,
    remainders: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
    sizes: VectorSizes,
) -> tuple:
    channels, parts = sizes.outputs, sizes.parts
    within = read_vector(partial + channels, None, parts, sample, channel, live, 2 * channels, "")
    positions = read_vector(counts, None, parts, sample, channel, live, channels, "")
    means = partial + sample * parts * 2 * channels + channel
    first = sample * parts * channels + channel
    rough = tl.zeros_like(within)
    for part in range(parts):
        count = read(counts + first + part * channels, live)
        rough += count / positions * read(means + part * 2 * channels, live)
    total = tl.zeros_like(within)
    squares = tl.zeros_like(within)
    for part in range(parts):
        count = read(counts + first + part * channels, live)
        deviation = read(means + part * 2 * channels, live) - rough
        deviation += read(remainders + first + part * channels, live)
        total += count * deviation
        squares += count * deviation * deviation
    mean, remainder, between = _correct(rough, total, squares, positions)
    return mean, remainder, within + between / (positions - 1.0)


@triton.jit
def _correct(rough: tl.tensor, total: tl.tensor, squares: tl.tensor, count: tl.tensor) -> tuple:
    """From sums about a rough mean: the mean, its remainder, and the squares about the two."""
    shift = tl.where(tl.abs(rough) < INFINITY, total / tl.maximum(count, 1.0), 0.0)
    mean = rough + shift
    spread = squares - shift * total
    spread = tl.where(squares == INFINITY, squares, tl.where(spread < 0.0, 0.0, spread))
    return mean, shift - (mean - rough), spread
