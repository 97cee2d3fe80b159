"""How a pass divides a feature map among programs, in either layout.

A reduction gives each program a block of one sample's channels, and steps along the positions. An
elementwise pass cuts each sample into flat tiles of vectors, which any shape fills. Tiles come from
short lists, which bounds the number of compilations.
"""

import math
from typing import Any, NamedTuple

import triton.language as tl
from triton import cdiv

from .arithmetic import float_bits, magic_number
from .context import Context
from .rules import THREADS

_VECTOR_BYTES = 16
_LARGEST_INT32_SPAN = 2**30  # Leaves room for the lanes of a tile that lie past the end.
_CHANNEL_WIDTHS = (4, 8, 16, 32, 64, 128, 256)
_POSITION_WIDTHS = (1, 8, 16, 64, 256)
_SET_UP_STEPS = 1.5  # What a program's start and its final reduction cost.
_ADDING_STEPS = 1  # What it costs the next stage to add up partial results,
_LAUNCH_STEPS = 6  # or a launch, where there is no next stage.
_TOLERATED_TIME = 1.05


class Tiling(NamedTuple):
    """Offsets count from the start of a sample. Each `*_magic` is a `magic_number`."""

    channels: int
    channels_magic: int
    positions: int
    positions_magic: int
    inverse_positions: int  # As `float_bits`.
    height: int
    height_magic: int
    width: int
    width_magic: int
    programs: int  # For one sample.
    programs_magic: int
    dy_sample: int  # The strides of dy.
    dy_channel: int
    dy_position: int
    SUM_DTYPE: tl.dtype
    INDEX_DTYPE: tl.dtype
    CHANNELS_LAST: bool
    VECTOR: int  # Elements in one load.
    PLANES: int  # The most planes that one vector touches.
    ROWS: int  # Of a tile: channels × positions in a reduction, else vectors × their elements.
    COLUMNS: int
    DY_IS_STRIDED: bool  # Whether the vectors of x are not vectors in dy.
    first_sample: int = 0  # The last one, for a pass in reverse.
    channel_blocks: int = 1  # These four are for reductions.
    channel_blocks_magic: int = 0
    steps: int = 1
    splits: int = 1  # Programs that share one block of channels.


def widest_vector(context: Context) -> int:
    return _VECTOR_BYTES // context.call.dtype.itemsize


def vector_width(context: Context) -> int:
    """The most elements that one aligned load can take in every sample."""
    widest, elements = widest_vector(context), context.channels * math.prod(context.call.plane)
    if not context.call.channels_last and elements % widest == 0:
        return widest
    return math.gcd(context.channels, widest)


def most_touched(length: int, vector: int) -> int:
    """The most stretches of `length` elements, laid end to end, that an aligned vector touches."""
    return cdiv(length - math.gcd(length, vector) + vector, length)


def plane_reduction(context: Context, is_light: bool) -> Tiling:
    """Over each plane's elements. A light one has the registers for twice as many at a time."""
    vector, length = vector_width(context), math.prod(context.call.plane)
    depth = 4 if is_light and not _dy_is_strided(context, vector, length) else 2
    if not context.call.channels_last:
        length += vector - math.gcd(length, vector)  # A plane may start inside a vector.
    return reduction(context, vector, length, depth * max(vector, 2), depth * vector)


def reduction(context: Context, vector: int, length: int, per_thread: int, least: int) -> Tiling:
    """Over `length` items of each channel, in the longest tile along memory that wastes little.

    That side is at least `least` items, unless the feature map's is shorter.
    """
    channels, channels_last, rule = context.channels, context.call.channels_last, context.rule
    lanes = THREADS * per_thread
    along, widths = (channels, _CHANNEL_WIDTHS) if channels_last else (length, _POSITION_WIDTHS)
    fitting = next((width for width in widths if width >= along), widths[-1])
    split_steps = _ADDING_STEPS if context.op.excite or context.op.norm else _LAUNCH_STEPS
    time = {}
    for width in widths:
        if min(least, fitting) <= width <= min(fitting, lanes):
            rows, columns = (width, lanes // width) if channels_last else (lanes // width, width)
            blocks, steps = cdiv(channels, rows), cdiv(length, columns)
            splits = rule.splits(context.batch * blocks, steps, split_steps)
            # Fewer than two programs on each processor finish no sooner.
            programs = max(context.batch * blocks * splits, 2 * rule.processors)
            turns = cdiv(steps, splits) + _SET_UP_STEPS + split_steps * (splits > 1)
            time[rows, columns, blocks, steps, splits] = programs * turns
    quick = [each for each in time if time[each] <= _TOLERATED_TIME * min(time.values())]
    rows, columns, blocks, steps, splits = quick[-1]
    return _tiling(context, context.call.plane, vector, rows, columns, blocks * splits)._replace(
        channel_blocks=blocks, channel_blocks_magic=magic_number(blocks), steps=steps, splits=splits
    )


def channel_rows(context: Context, rows: int, vector: int) -> Tiling:
    """Like a reduction's, with so many channels for each program."""
    length = math.prod(context.call.plane)
    columns = THREADS * max(vector, 2) * (4 if length > 64 else 2) // rows
    blocks, steps = cdiv(context.channels, rows), cdiv(length, columns)
    splits = min(cdiv(2 * context.rule.programs, context.batch * blocks), steps)
    tiling = _tiling(context, context.call.plane, vector, rows, columns, blocks * splits)
    return tiling._replace(steps=steps, splits=splits)


def elementwise(
    context: Context, vectors_per_thread: int = 2, pooled_plane: tuple[int, int] | None = None
) -> Tiling:
    """Over x, or over a pooled feature map in its layout, which has vectors only along channels."""
    vector = vector_width(context) if context.call.channels_last or not pooled_plane else 1
    plane = pooled_plane or context.call.plane
    lanes = THREADS * max(vector, 2) * vectors_per_thread
    programs = cdiv(context.channels * math.prod(plane), lanes)
    tiling = _tiling(context, plane, vector, lanes // vector, vector, programs)
    return tiling._replace(first_sample=context.batch - 1 if context.rule.is_reversed else 0)


def _dy_is_strided(context: Context, vector: int, positions: int) -> bool:
    if context.dy_strides is None:
        return False
    sample, channel, position = context.dy_strides
    if context.call.channels_last:
        matches = channel == 1 and (positions == 1 or position % vector == 0)
    else:
        matches = position == 1 and (context.channels == 1 or channel == positions)
    return not (matches and (context.batch == 1 or sample % vector == 0))


def _tiling(
    context: Context, plane: tuple[int, int], vector: int, rows: int, columns: int, programs: int
) -> Tiling:
    channels, positions, call = context.channels, math.prod(plane), context.call
    dy_sample, dy_channel, dy_position = context.dy_strides or (0, 0, 0)
    # The DCT finds a channel's basis from 16 times its number.
    span = max(
        channels * max(positions, math.prod(call.plane), 16, dy_channel), positions * dy_position
    )
    divisors: dict[str, Any] = {"channels": channels, "positions": positions, "programs": programs}
    divisors |= {"height": plane[0], "width": plane[1]}
    divisors |= {f"{name}_magic": magic_number(size) for name, size in divisors.items()}
    return Tiling(
        **divisors,
        inverse_positions=float_bits(1 / positions),
        dy_sample=dy_sample,
        dy_channel=dy_channel,
        dy_position=dy_position,
        SUM_DTYPE=context.sum_dtype,
        INDEX_DTYPE=tl.int32 if span < _LARGEST_INT32_SPAN else tl.int64,
        CHANNELS_LAST=call.channels_last,
        VECTOR=vector,
        PLANES=1 if call.channels_last else most_touched(positions, vector),
        ROWS=rows,
        COLUMNS=columns,
        DY_IS_STRIDED=_dy_is_strided(context, vector, positions),
    )
