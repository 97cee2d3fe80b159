"""How the passes over a map address it, in either layout.

A pass that reduces walks a *strip*: a block of one sample's channels, along the positions. A pass
that writes a map takes one *patch*. Offsets count from the sample's start, which is 64-bit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import divide, own_task, read, round_down


class MapSizes(NamedTuple):
    """A field `by_size` is `reciprocal(size)`."""

    channels: int
    by_channels: int
    positions: int
    by_positions: int
    height: int
    width: int
    by_width: int
    down: int  # Windows, like `across`.
    across: int
    by_across: int
    tasks: int  # Of one sample.
    by_tasks: int
    blocks: int  # Of channels.
    by_blocks: int
    steps: int  # Tiles along a strip.
    splits: int  # Programs that share a strip.
    first_sample: int  # 0, or the last sample for a walk in reverse.
    dy_sample: int  # The strides of dy.
    dy_channel: int
    dy_position: int
    tau: int  # These three are `float_bits`.
    sharpness: int  # 1/τ.
    share: int  # Of one term in the pool's mean.


@dataclass(frozen=True)
class MapForm:
    dtype: tl.dtype  # Of sums.
    index: tl.dtype  # Of offsets within a sample.
    channels_last: bool
    vector: int  # Elements in one load.
    straddles: bool  # Whether a vector can hold the end of one plane and the start of the next.
    rows: int
    columns: int
    pool: str
    hard: bool  # Whether a window's value is its plain maximum.
    strided_dy: bool  # Whether the vectors of x are not vectors in dy.


@triton.jit
def channel_count(sizes: MapSizes, form: tl.constexpr) -> tl.tensor:
    return round_down(sizes.channels, form.vector if form.channels_last else 1)


@triton.jit
def sample_size(sizes: MapSizes, form: tl.constexpr) -> tl.tensor:
    return round_down(sizes.channels.to(form.index) * sizes.positions, form.vector)


@triton.jit
def element_offset(
    channel: tl.tensor,
    position: tl.tensor,
    positions: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    """Within a sample of x, or of anything with its channels and layout."""
    if form.channels_last:
        offset = position * channel_count(sizes, form) + channel
    else:
        offset = channel * positions + position
    return offset


@triton.jit
def strip(task: tl.tensor, sizes: MapSizes, form: tl.constexpr) -> tuple:
    """The sample, the split, and a column of channels with its mask."""
    sample, rest = divide(own_task(task), sizes.tasks, sizes.by_tasks)
    split, block = divide(rest, sizes.blocks, sizes.by_blocks)
    channel = block.to(form.index) * form.rows + tl.arange(0, form.rows)[:, None]
    return sample.to(tl.int64), split, channel, channel < channel_count(sizes, form)


@triton.jit
def strip_lanes(step: tl.tensor, form: tl.constexpr) -> tl.tensor:
    return tl.cast(step, form.index) * form.columns + tl.arange(0, form.columns)[None, :]


@triton.jit
def strip_tile(
    channel: tl.tensor, live: tl.tensor, step: tl.tensor, sizes: MapSizes, form: tl.constexpr
) -> tuple:
    """Offsets and the mask to load them with; positions and the mask of those in the plane.

    A plane that starts inside a vector is loaded from that vector's start, so that loads stay wide.
    """
    lane = strip_lanes(step, form)
    if form.straddles:
        start = round_down(channel * sizes.positions, form.vector)
        lead = channel * sizes.positions - start
        offset, position = start + lane, lane - lead
        mask = live & (lane < round_down(lead + sizes.positions + form.vector - 1, form.vector))
        inside = live & (position >= 0) & (position < sizes.positions)
    else:
        positions = round_down(sizes.positions, 1 if form.channels_last else form.vector)
        offset, position = element_offset(channel, lane, positions, sizes, form), lane
        mask = live & (lane < positions)
        inside = mask
    return offset, mask, position, inside


@triton.jit
def patch(task: tl.tensor, sizes: MapSizes, form: tl.constexpr) -> tuple:
    """The sample; offsets and their mask; channels and their mask; positions.

    Channels-first, a patch is a flat run of vectors, so that planes of any size fill it.
    """
    turn, rest = divide(own_task(task), sizes.tasks, sizes.by_tasks)
    sample = tl.abs(sizes.first_sample - turn).to(tl.int64)
    row = tl.arange(0, form.rows)[:, None]
    if form.channels_last:
        step, block = divide(rest, sizes.blocks, sizes.by_blocks)
        channel = block.to(form.index) * form.rows + row
        live = channel < channel_count(sizes, form)
        offset, mask, position, _ = strip_tile(channel, live, step, sizes, form)
    else:
        start = (rest.to(form.index) * form.rows + row) * form.columns
        lane = tl.arange(0, form.columns)[None, :]
        offset = start + lane
        mask = start < sample_size(sizes, form)
        live = mask
        if form.straddles:
            channel, position = divide(offset, sizes.positions, sizes.by_positions)
        else:
            channel, first = divide(start, sizes.positions, sizes.by_positions)
            position = first + lane
    return sample, offset, mask, channel, live, position


@triton.jit
def read_dy(
    dy: tl.tensor,
    sample: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    channel: tl.tensor,
    position: tl.tensor,
    inside: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    if form.strided_dy:
        own_offset = channel * sizes.dy_channel + position * sizes.dy_position
        value = read(dy + sample * sizes.dy_sample + own_offset, inside)
    else:
        if form.channels_last:
            offset = position * round_down(sizes.dy_position, form.vector) + channel
        value = read(dy + sample * round_down(sizes.dy_sample, form.vector) + offset, mask)
    return value


@triton.jit
def dct_weight(
    down: tl.tensor,
    across: tl.tensor,
    channel: tl.tensor,
    position: tl.tensor,
    inside: tl.tensor,
    sizes: MapSizes,
) -> tl.tensor:
    """From the two tables of `reference.pooling.dct_profiles`."""
    basis, _ = divide(channel * 16, sizes.channels, sizes.by_channels)
    row, column = divide(position, sizes.width, sizes.by_width)
    along_rows = read(down + (basis * sizes.height + row), inside)
    return along_rows * read(across + (basis * sizes.width + column), inside)
