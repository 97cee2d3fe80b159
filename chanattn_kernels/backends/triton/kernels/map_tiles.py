"""How the passes over a map address it, in either layout.

A pass that reduces walks a *strip*: a block of one sample's channels, along the positions. Offsets
count from the sample's start, which is 64-bit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import divide, is_below, own_task, read, round_down


class MapSizes(NamedTuple):
    """A field `by_size` is `reciprocal(size)`."""

    channels: int
    by_channels: int
    positions: int
    by_positions: int
    height: int
    by_height: int
    width: int
    by_width: int
    down: int  # Windows, like `across`.
    across: int
    runs: int  # Of windows, in one row of them.
    by_runs: int
    tasks: int  # Of one sample.
    by_tasks: int
    blocks: int  # Of channels.
    by_blocks: int
    first_sample: int  # 0, or the last sample for a walk in reverse.
    dy_sample: int  # The strides of dy.
    dy_channel: int
    dy_position: int
    tau: int  # These three are `float_bits`.
    sharpness: int  # 1/τ.
    share: int  # Of one term in the pool's mean.
    steps: int = 1  # Tiles along a strip.
    splits: int = 1  # Programs that share a strip.


@dataclass(frozen=True)
class MapForm:
    dtype: tl.dtype  # Of sums.
    index: tl.dtype  # Of offsets within a sample.
    channels_last: bool
    vector: int  # Elements in one load.
    planes: int  # The most planes that one vector touches.
    rows: int
    columns: int
    pool: str
    hard: bool  # Whether a window's value is its plain maximum.
    run: int  # Windows that a lane takes at once.
    strided_dy: bool  # Whether the vectors of x are not vectors in dy.
    lines: int = 1  # The most rows that one vector touches, where that matters.


@triton.jit
def channel_count(sizes: MapSizes, form: tl.constexpr) -> tl.tensor:
    return round_down(sizes.channels, form.vector if form.channels_last else 1)


@triton.jit
def sample_size(sizes: MapSizes, form: tl.constexpr) -> tl.tensor:
    return round_down(tl.cast(sizes.channels, form.index) * sizes.positions, form.vector)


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
def sample_and_task(task: tl.tensor, sizes: MapSizes) -> tuple:
    turn, rest = divide(own_task(task), sizes.tasks, sizes.by_tasks)
    return tl.abs(sizes.first_sample - turn).to(tl.uint32).to(tl.int64), rest


@triton.jit
def strip(task: tl.tensor, sizes: MapSizes, form: tl.constexpr) -> tuple:
    """The sample, the split, and a column of channels with its mask."""
    sample, rest = sample_and_task(task, sizes)
    split, block = divide(rest, sizes.blocks, sizes.by_blocks)
    channel = block.to(form.index) * form.rows + tl.arange(0, form.rows)[:, None]
    return sample, split, channel, channel < channel_count(sizes, form)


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
    if form.planes > 1:
        start = round_down(channel * sizes.positions, form.vector)
        lead = channel * sizes.positions - start
        offset, position = start + lane, lane - lead
        mask = live & (lane < round_down(lead + sizes.positions + form.vector - 1, form.vector))
        inside = is_below(position, tl.where(live, sizes.positions, 0))
    else:
        positions = round_down(sizes.positions, 1 if form.channels_last else form.vector)
        offset, position = element_offset(channel, lane, positions, sizes, form), lane
        mask = live & (lane < positions)
        inside = mask
    return offset, mask, position, inside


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
        value = read(dy + round_down(sample * sizes.dy_sample, form.vector) + offset, mask)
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
