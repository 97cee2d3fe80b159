"""How kernels address, load and store a feature map. `tiling` says how it is divided."""

from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import divide, is_below, load_wide, round_down
from .tiling import Tiling


class Tile(NamedTuple):
    """Some elements of one sample. The compiler drops the fields that nobody reads."""

    sample: tl.tensor
    channel: tl.tensor
    position: tl.tensor
    offset: tl.tensor  # Within the sample.
    mask: tl.tensor  # What to load: whole vectors, so that loads stay wide.
    inside: tl.tensor  # Which of the loaded elements belong to the tile.


@triton.jit
def load(x_ptr: tl.tensor, tile: Tile, tiling: Tiling, FILL: tl.constexpr = 0.0) -> tl.tensor:
    """The only load of x, in the accumulation dtype, with FILL in the lanes that are masked."""
    return load_wide(x_ptr + tile.sample * sample_size(tiling) + tile.offset, tile.mask, FILL)


@triton.jit
def store(result_ptr: tl.tensor, value: tl.tensor, tile: Tile, tiling: Tiling) -> None:
    """The only store of a feature map."""
    tl.store(result_ptr + tile.sample * sample_size(tiling) + tile.offset, value, tile.mask)


@triton.jit
def load_dy(dy_ptr: tl.tensor, tile: Tile, tiling: Tiling) -> tl.tensor:
    """dy has strides of its own."""
    if tiling.DY_IS_STRIDED:
        offset = tile.channel * tiling.dy_channel + tile.position * tiling.dy_position
        value = load_wide(dy_ptr + tile.sample * tiling.dy_sample + offset, tile.inside)
    else:
        offset = tile.offset
        if tiling.CHANNELS_LAST:
            offset = tile.position * round_down(tiling.dy_position, tiling.VECTOR) + tile.channel
        start = round_down(tile.sample * tiling.dy_sample, tiling.VECTOR)
        value = load_wide(dy_ptr + start + offset, tile.mask)
    return value


@triton.jit
def channel_count(tiling: Tiling) -> tl.tensor:
    return round_down(tiling.channels, tiling.VECTOR if tiling.CHANNELS_LAST else 1)


@triton.jit
def sample_size(tiling: Tiling) -> tl.tensor:
    return round_down(
        tl.cast(tiling.channels, tiling.INDEX_DTYPE) * tiling.positions, tiling.VECTOR
    )


@triton.jit
def element_offset(
    channel: tl.tensor, position: tl.tensor, positions: tl.tensor, tiling: Tiling
) -> tl.tensor:
    """Within a sample of x, or of anything with its channels and layout."""
    if tiling.CHANNELS_LAST:
        offset = position * channel_count(tiling) + channel
    else:
        offset = channel * positions + position
    return offset


@triton.jit
def _sample_and_rest(program: tl.tensor, tiling: Tiling) -> tuple:
    turn, rest = divide(program, tiling.programs, tiling.programs_magic)
    return tl.abs(tiling.first_sample - turn).to(tl.uint32).to(tl.int64), rest


class ChannelBlock(NamedTuple):
    """What one program of a reduction takes: every `splits`-th step, from step `split` on."""

    sample: tl.tensor
    split: tl.tensor
    channel: tl.tensor
    mask: tl.tensor
    offset: tl.tensor  # In results of shape (N, splits, C).
    pair_offset: tl.tensor  # Of the first of two, in results of shape (N, splits, 2, C).


@triton.jit
def block_at(
    sample: tl.tensor, split: tl.tensor, row: tl.tensor, channel: tl.tensor, channels: tl.tensor
) -> ChannelBlock:
    offset = row * channels + channel
    return ChannelBlock(sample, split, channel, channel < channels, offset, offset + row * channels)


@triton.jit
def channel_block(program: tl.tensor, tiling: Tiling) -> ChannelBlock:
    sample, rest = _sample_and_rest(program, tiling)
    split, number = divide(rest, tiling.channel_blocks, tiling.channel_blocks_magic)
    channel = number.to(tiling.INDEX_DTYPE) * tiling.ROWS + tl.arange(0, tiling.ROWS)[:, None]
    return block_at(sample, split, sample * tiling.splits + split, channel, channel_count(tiling))


@triton.jit
def step_lanes(step: tl.tensor, tiling: Tiling) -> tl.tensor:
    return (
        tl.cast(step, tiling.INDEX_DTYPE) * tiling.COLUMNS + tl.arange(0, tiling.COLUMNS)[None, :]
    )


@triton.jit
def reduction_tile(block: ChannelBlock, step: tl.tensor, tiling: Tiling) -> Tile:
    """A plane that starts inside a vector is loaded from that vector's start."""
    lane = step_lanes(step, tiling)
    if tiling.PLANES > 1:
        start = round_down(block.channel * tiling.positions, tiling.VECTOR)
        lead = block.channel * tiling.positions - start
        end = round_down(lead + tiling.positions + tiling.VECTOR - 1, tiling.VECTOR)
        offset, position, mask = start + lane, lane - lead, block.mask & (lane < end)
        inside = is_below(position, tl.where(block.mask, tiling.positions, 0))
    else:
        positions = round_down(tiling.positions, 1 if tiling.CHANNELS_LAST else tiling.VECTOR)
        offset, position = element_offset(block.channel, lane, positions, tiling), lane
        mask = block.mask & (lane < positions)
        inside = mask
    return Tile(block.sample, block.channel, position, offset, mask, inside)


@triton.jit
def vector_starts(tiling: Tiling) -> tuple:
    """The sample of an elementwise program, and a column with the offset of each of its vectors."""
    sample, rest = _sample_and_rest(tl.program_id(0), tiling)
    row = rest.to(tiling.INDEX_DTYPE) * tiling.ROWS + tl.arange(0, tiling.ROWS)[:, None]
    return sample, row * tiling.COLUMNS


@triton.jit
def elementwise_tile(tiling: Tiling) -> Tile:
    sample, start = vector_starts(tiling)
    lane = tl.arange(0, tiling.COLUMNS)[None, :]
    if tiling.CHANNELS_LAST:
        position, first = divide(start, tiling.channels, tiling.channels_magic)
        channel = round_down(first, tiling.VECTOR) + lane
    elif tiling.PLANES > 1:
        channel, position = divide(start + lane, tiling.positions, tiling.positions_magic)
    else:
        channel, first = divide(start, tiling.positions, tiling.positions_magic)
        position = first + lane
    mask = start < sample_size(tiling)
    return Tile(sample, channel, position, start + lane, mask, mask)


@triton.jit
def load_by_channel(pointer: tl.tensor, row: tl.tensor, tile: Tile, tiling: Tiling) -> tl.tensor:
    """For each element of an elementwise tile, its channel's value in a row of C values."""
    pointer += row * channel_count(tiling)
    if tiling.PLANES == 1:
        value = load_wide(pointer + tile.channel, tile.mask)
    else:
        # One load for each plane that a vector touches is cheaper than one for each element.
        channel, first = divide(vector_starts(tiling)[1], tiling.positions, tiling.positions_magic)
        value = load_wide(pointer + channel, tile.mask)
        for later in tl.static_range(1, tiling.PLANES):
            begins = later * tiling.positions - first
            following = load_wide(pointer + channel + later, tile.mask & (begins < tiling.COLUMNS))
            value = tl.where(tl.arange(0, tiling.COLUMNS)[None, :] >= begins, following, value)
    return value
