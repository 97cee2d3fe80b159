"""Global hierarchical pooling (Eq. 3 and 5): the mean of the smooth maxima of 3×3 windows.

The windows have stride 3 and padding 1. Under the hard-max rule a window's value is its maximum,
and the forward saves a 16-bit code for each window, so that the backward need not read x. The low
nine bits mark the tied maxima. The high seven hold the square of their number, whose inverse root
is one instruction where a division is nine. The code is 0 where equal shares would be wrong: at a
near tie, or a maximum that is not finite.

After a norm, the forward also saves the two sums over Eq. 4's shares that its backward needs.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from .. import feature_map, neighbours
from ..arithmetic import (
    INFINITY,
    divide,
    float_bits,
    from_bits,
    is_below,
    magic_number,
    maximum,
    round_down,
    row_sum,
)
from ..context import Context
from ..feature_map import Tile, channel_block, channel_count, element_offset, step_lanes
from ..launcher import Buffer
from ..neighbours import Source
from ..smooth_max import (
    Temperature,
    Window,
    smooth_max,
    softmax_term,
    tap_tile,
    temperature,
    window_sums,
)
from ..tiling import Tiling, reduction, vector_width, widest_vector
from ..vectors import Reduction, Vector, split_sum

TAPS = tl.constexpr(9)
_ONE_TIE = tl.constexpr(1 << 9)
_UNDERFLOW = tl.constexpr(104.0)  # exp(−104) is 0 in fp32.


class WindowGrid(NamedTuple):
    down: int  # P
    across: int  # Q
    share: int  # 1 / (P·Q), as `float_bits`.
    temperature: Temperature
    codes: Any  # (N, C, P, Q), in the layout of x.
    HAS_CODES: bool


@triton.jit
def ghp_forward(
    z_ptr: tl.tensor,
    share_sums_ptr: tl.tensor,
    x: Source,
    grid: WindowGrid,
    lanes_across: tl.tuple,  # Their number, and its `magic_number`.
    tiling: Tiling,
    HARD_MAX: tl.constexpr,
    WINDOWS_PER_LANE: tl.constexpr,
    SAVES_SHARE_SUMS: tl.constexpr,
) -> None:
    """Each lane takes one window, or several neighbours in a row of a channels-first plane."""
    block = channel_block(tl.program_id(0), tiling)
    total = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    share_sum, share_moment = total, total
    norm = neighbours.norm_at(x, block.channel, block.mask)
    for step in range(block.split, tiling.steps, tiling.splits):
        p, lane = divide(step_lanes(step, tiling), *lanes_across)
        q, mask = WINDOWS_PER_LANE * lane, block.mask & (p < grid.down)
        first = Window(block.sample, block.channel, 3 * p - 1, 3 * q - 1, mask, norm)
        if HARD_MAX:
            above = _load_row(x, first, 0, tiling, WINDOWS_PER_LANE)
            level = _load_row(x, first, 1, tiling, WINDOWS_PER_LANE)
            below = _load_row(x, first, 2, tiling, WINDOWS_PER_LANE)
            for i in tl.static_range(WINDOWS_PER_LANE):
                taps = _three(above, i) + _three(level, i) + _three(below, i)
                peak = _value(taps, 0)
                for tap in tl.static_range(1, TAPS):
                    peak = maximum(peak, _value(taps, tap))
                exists = mask if i == 0 else mask & (q + i < grid.across)
                if grid.HAS_CODES:
                    code = _encode(taps, peak, grid.temperature, x)
                    pointer = code_pointer(grid, block.sample, block.channel, p, q, tiling)
                    tl.store(pointer + i, code, exists)
                total += tl.where(exists, peak, 0.0)
                if SAVES_SHARE_SUMS:
                    terms, weighted, moment = _tap_sums(taps, peak, grid.temperature)
                    share = 1.0 / terms
                    share_sum += tl.where(exists, weighted * share, 0.0)
                    share_moment += tl.where(exists, moment * share, 0.0)
        else:
            peak, terms, weighted, moment = window_sums(x, first, TAPS, 3, grid.temperature, tiling)
            total += tl.where(mask, smooth_max(peak, terms, grid.temperature), 0.0)
            share_sum += tl.where(mask, weighted / terms, 0.0)
            share_moment += tl.where(mask, moment / terms, 0.0)
    windows = (tl.cast(grid.down, tiling.INDEX_DTYPE) * grid.across).to(tiling.SUM_DTYPE)
    tl.store(z_ptr + block.offset, row_sum(total) / windows, block.mask)
    if SAVES_SHARE_SUMS:
        pair = share_sums_ptr + block.pair_offset
        tl.store(pair, row_sum(share_sum) / windows, block.mask)
        tl.store(pair + tiling.channels, row_sum(share_moment) / windows, block.mask)


@triton.jit
def _tap_sums(taps: tl.tuple, peak: tl.tensor, temperature: Temperature) -> tuple:
    """The sums of `window_sums`, for taps that are in registers."""
    total = tl.zeros_like(peak)
    weighted, moment = total, total
    for tap in tl.static_range(TAPS):
        value, derivative, centred = taps[tap]
        term = softmax_term(value, peak, temperature)
        total += term
        weighted += term * derivative
        moment += term * derivative * centred
    return total, weighted, moment


@triton.jit
def _value(taps: tl.tuple, TAP: tl.constexpr) -> tl.tensor:
    return taps[TAP][0]  # Triton 3.6 drops the field names of an `Activated` in a returned tuple.


@triton.jit
def _three(row: tl.tuple, WINDOW: tl.constexpr) -> tuple:
    return row[3 * WINDOW], row[3 * WINDOW + 1], row[3 * WINDOW + 2]


@triton.jit
def _encode(taps: tl.tuple, peak: tl.tensor, temperature: Temperature, x: Source) -> tl.tensor:
    """Marks the taps within reach of the maximum, which all equal it unless there is a near tie."""
    reach = peak - _UNDERFLOW * from_bits(temperature.tau, tl.float32)
    lowest = peak
    marks = tl.zeros(peak.shape, tl.int32)
    for tap in tl.static_range(TAPS):
        counts = _value(taps, tap) >= reach
        marks = tl.where(counts, marks + (_ONE_TIE + (1 << tap)), marks)
        if x.HAS_PROLOGUE or x.pointer.dtype.element_ty != tl.float16:  # fp16 has no near ties.
            lowest = tl.where(counts, tl.minimum(lowest, _value(taps, tap)), lowest)
    ties = marks >> TAPS
    return tl.where(peak - lowest == 0.0, marks + ((ties * (ties - 1)) << TAPS), 0)


@triton.jit
def code_pointer(
    grid: WindowGrid,
    sample: tl.tensor,
    channel: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    tiling: Tiling,
) -> tl.tensor:
    windows = tl.cast(grid.down, tiling.INDEX_DTYPE) * grid.across
    start = grid.codes.to(tl.pointer_type(tl.uint16)) + sample * (windows * channel_count(tiling))
    return start + element_offset(channel, p * grid.across + q, windows, tiling)


@triton.jit
def _load_row(
    x: Source, first: Window, ROW: tl.constexpr, tiling: Tiling, WINDOWS: tl.constexpr
) -> tuple:
    """One row of each lane's windows, with −∞ for padding."""
    values: tl.tuple = ()
    if WINDOWS > 1:
        values = _load_unaligned_row(x, first, first.top + ROW, tiling, 3 * WINDOWS)
    else:
        for tap in tl.static_range(3 * ROW, 3 * ROW + 3):
            tile = tap_tile(first, tap, 3, tiling)
            values += (neighbours.load(x, first.norm, tile, tiling, -INFINITY),)
    return values


@triton.jit
def _load_unaligned_row(
    x: Source, first: Window, row: tl.tensor, tiling: Tiling, LENGTH: tl.constexpr
) -> tuple:
    """Loads the aligned vectors that cover the elements, and shifts them into place in registers.

    That is done on 32-bit words, which halves the work for 16-bit dtypes.
    """
    DTYPE: tl.constexpr = x.pointer.dtype.element_ty
    PER_WORD: tl.constexpr = tiling.VECTOR // 4
    row_start = first.channel * tiling.positions + row * tiling.width
    start = round_down(row_start + first.left, tiling.VECTOR)
    lead = (row_start + first.left - start).to(tl.int32)
    words: tl.tuple = ()
    for i in tl.static_range((LENGTH + 2 * tiling.VECTOR - 2) // tiling.VECTOR):
        at = start + i * tiling.VECTOR
        overlaps = first.mask & is_below(row, tiling.height) & (at < row_start + tiling.width)
        if i == 0:
            overlaps &= at + tiling.VECTOR > row_start
        offset = at[:, :, None] + tl.arange(0, tiling.VECTOR)[None, None, :]
        tile = Tile(first.sample, first.channel, offset, offset, overlaps[:, :, None], overlaps)
        words += _as_words(feature_map.load(x.pointer, tile, tiling, -INFINITY).to(DTYPE), tiling)
    words = _drop_words(words, 2, (lead & 2 * PER_WORD) != 0)
    words = _drop_words(words, 1, (lead & PER_WORD) != 0)

    values: tl.tuple = ()
    for i in tl.static_range(LENGTH):
        if PER_WORD == 1:
            value = words[i].to(tl.float32, bitcast=True)
        else:
            pair = words[i // 2].to(tl.uint64)
            if i // 2 + 1 < len(words):
                pair |= words[i // 2 + 1].to(tl.uint64) << 32
            word = (pair >> ((lead & 1) * 16).to(tl.uint64)).to(tl.uint32)
            value = (word >> i % 2 * 16).to(tl.uint16).to(DTYPE, bitcast=True).to(tl.float32)
        inside = first.left >= 0 if i == 0 else first.left < tiling.width - i
        if x.HAS_PROLOGUE:
            inside &= is_below(row, tiling.height)
        values += (neighbours.masked(neighbours.prologue(x, first.norm, value), inside, -INFINITY),)
    return values


@triton.jit
def _as_words(vector: tl.tensor, tiling: Tiling) -> tuple:
    if tiling.VECTOR == 4:
        words = vector.to(tl.uint32, bitcast=True)
    else:
        halves = vector.to(tl.uint16, bitcast=True).reshape(tiling.ROWS, tiling.COLUMNS, 4, 2)
        low, high = tl.split(halves)
        words = low.to(tl.uint32) | high.to(tl.uint32) << 16
    even, odd = tl.split(words.reshape(tiling.ROWS, tiling.COLUMNS, 2, 2))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def _drop_words(words: tl.tuple, COUNT: tl.constexpr, from_front: tl.tensor) -> tuple:
    """Without the first COUNT words in the lanes that `from_front` marks, else without the last."""
    kept: tl.tuple = ()
    for i in tl.static_range(len(words) - COUNT):
        kept += (tl.where(from_front, words[i + COUNT], words[i]),)
    return kept


def window_grid(context: Context) -> WindowGrid:
    down, across, codes = context.sizes["P"], context.sizes["Q"], context.saved("window_codes")
    share = float_bits(1 / (down * across))
    return WindowGrid(down, across, share, temperature(context.op.tau), codes, bool(codes))


def forward(context: Context, z: Buffer) -> Reduction:
    grid, vector, per_lane = window_grid(context), vector_width(context), 1
    share_sums = Vector(context.saved("share_sums"))
    if context.call.channels_last:
        if share_sums.pointer:  # Each tap then takes three registers, and more lanes would spill.
            vector = min(vector, 4)
        tiling = reduction(context, vector, grid.down * grid.across, max(vector, 2), 4 * vector)
    elif vector == widest_vector(context) and context.call.hard_max:
        per_lane = 3 if grid.across in (1, 2, 3, 6) else 5  # Whichever leaves fewer lanes idle.
        tiling = reduction(context, vector, grid.down * cdiv(grid.across, per_lane), 1, 1)
    else:
        tiling = reduction(context, 1, grid.down * grid.across, 4, 8)
    partial, combine = split_sum(context, z, tiling.splits)
    if share_sums.pointer:
        share_sums, more = split_sum(context, share_sums.pointer, tiling.splits, rows=2)
        combine += more
    lanes_across = cdiv(grid.across, per_lane)
    launch = context.launch_tiles(
        ghp_forward,
        tiling._replace(PLANES=1),  # Unused here, and would multiply the compilations.
        z_ptr=partial.pointer,
        share_sums_ptr=share_sums.pointer,
        x=neighbours.source(context),
        grid=grid,
        lanes_across=(lanes_across, magic_number(lanes_across)),
        HARD_MAX=context.call.hard_max,
        WINDOWS_PER_LANE=per_lane,
        SAVES_SHARE_SUMS=bool(share_sums.pointer),
    )
    return Reduction(launch, combine, partial)
