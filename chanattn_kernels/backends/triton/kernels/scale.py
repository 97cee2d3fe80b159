"""The passes that write a map: y = x · gate, and dx = dy · gate + the pool's gradient."""

import triton
import triton.language as tl

from .arithmetic import from_bits, read
from .hierarchical import window_gradient
from .map_tiles import MapSizes, channel_count, dct_weight, patch, read_dy, sample_size


@triton.jit
def scale(
    task: tl.tensor,
    result: tl.tensor,
    source: tl.tensor,
    gate: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> None:
    """`source` is x, or dy where no pool adds to the gradient."""
    sample, offset, mask, channel, live, position = patch(task, sizes, form)
    value = read_dy(source, sample, offset, mask, channel, position, mask, sizes, form)
    value *= read(gate + sample * channel_count(sizes, form) + channel, live)
    tl.store(result + sample * sample_size(sizes, form) + offset, value, mask)


@triton.jit
def map_gradient(
    task: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    gate: tl.tensor,
    dz: tl.tensor,
    z: tl.tensor,
    counts: tl.tensor,
    codes: tl.tensor,
    x: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> None:
    """Shares of 0 are multiplied, not selected, so that NaN spreads as it does in the reference."""
    sample, offset, mask, channel, live, position = patch(task, sizes, form)
    start = sample * sample_size(sizes, form)
    x += start
    channels = channel_count(sizes, form)
    row = sample * channels
    first = 2 * row if form.pool == "avg_max" or form.pool == "moments" else row
    result = read(dz + first + channel, live)
    if form.pool == "energy":
        result *= 2.0 * read(x + offset, mask)
    elif form.pool == "dct":
        result *= dct_weight(down, across, channel, position, mask, sizes)
    elif form.pool != "max":
        result *= from_bits(sizes.share, form.dtype)

    if form.pool == "ghp":
        result = window_gradient(
            result, codes, x, sample, offset, mask, channel, position, sizes, form
        )
    elif form.pool == "moments":
        factor = 2.0 / tl.maximum(sizes.positions - 1, 1).to(form.dtype)
        mean = read(z + first + channel, live)
        deviation = read(x + offset, mask) - (mean + 0.0 * mean)  # An infinite mean gives NaN.
        result += read(dz + first + channels + channel, live) * factor * deviation
    elif form.pool == "max" or form.pool == "avg_max":
        last = first + channels if form.pool == "avg_max" else first
        each = read(dz + last + channel, live) / read(counts + row + channel, live)
        each *= tl.where(read(x + offset, mask) == read(z + last + channel, live), 1.0, 0.0)
        result = result + each if form.pool == "avg_max" else each

    if dy is not None:
        upstream = read_dy(dy, sample, offset, mask, channel, position, mask, sizes, form)
        result += upstream * read(gate + row + channel, live)
    tl.store(dx + start + offset, result, mask)
