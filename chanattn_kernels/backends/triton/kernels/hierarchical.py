"""Global hierarchical pooling.

At a tiny τ the forward leaves a 16-bit code for each window, so that the backward need not read x.
The low nine bits mark the tied maxima and the high seven hold the square of their number, whose
inverse root is one instruction where a division is nine. The code is 0 where equal shares would be
wrong (a near tie, or a maximum that is not finite): only programs with such a window read x.
"""

import triton
import triton.language as tl

from .arithmetic import divide, from_bits, larger, row_sum
from .map_tiles import MapSizes, channel_count, element_offset, strip_lanes
from .runs import read_run
from .smooth_max import peak_and_total, read_tap, smooth_value

TAPS = tl.constexpr(9)
ONE_TIE = tl.constexpr(1 << 9)
UNDERFLOW = tl.constexpr(104.0)  # exp(−104) is 0 in fp32.


@triton.jit
def window_sum(
    codes: tl.tensor,
    x: tl.tensor,
    sample: tl.tensor,
    split: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    """One split's part of the mean of the windows' values. A lane takes a run of windows."""
    total = tl.zeros((form.rows, form.columns), form.dtype)
    for step in range(split, sizes.steps, sizes.splits):
        down, run = divide(strip_lanes(step, form), sizes.runs, sizes.by_runs)
        mask = live & (down < sizes.down)
        top, left = 3 * down - 1, 3 * form.run * run - 1
        if form.hard:
            above = _read_row(x, channel, top, left, 0, mask, sizes, form)
            level = _read_row(x, channel, top, left, 1, mask, sizes, form)
            below = _read_row(x, channel, top, left, 2, mask, sizes, form)
            for index in tl.static_range(form.run):
                taps = (
                    _one_window(above, index)
                    + _one_window(level, index)
                    + _one_window(below, index)
                )
                peak = taps[0]
                for tap in tl.static_range(1, TAPS):
                    peak = larger(peak, taps[tap])
                across = form.run * run + index
                exists = mask if index == 0 else mask & (across < sizes.across)
                if codes is not None:
                    first = down * sizes.across + form.run * run
                    pointer = code_pointer(codes, sample, channel, first, sizes, form) + index
                    tl.store(pointer, _encode(taps, peak, x.dtype.element_ty, sizes), exists)
                total += tl.where(exists, peak, 0.0)
        else:
            peak, weight = peak_and_total(x, channel, top, left, 3, 3, mask, sizes, form)
            total += tl.where(mask, smooth_value(peak, weight, sizes), 0.0)
    return row_sum(total) / (tl.cast(sizes.down, form.index) * sizes.across).to(form.dtype)


@triton.jit
def _read_row(
    x: tl.tensor,
    channel: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    row: tl.constexpr,
    mask: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    values: tl.tuple = ()
    if form.run > 1:
        values = read_run(x, channel, top + row, left, mask, sizes, form)
    else:
        for tap in tl.static_range(3 * row, 3 * row + 3):
            values += (read_tap(x, channel, top, left, tap, 3, mask, sizes, form)[0],)
    return values


@triton.jit
def _one_window(row: tl.tuple, index: tl.constexpr) -> tuple:
    return row[3 * index], row[3 * index + 1], row[3 * index + 2]


@triton.jit
def _encode(taps: tl.tuple, peak: tl.tensor, dtype: tl.constexpr, sizes: MapSizes) -> tl.tensor:
    """Marks the taps within reach of the maximum, which all equal it unless there is a near tie."""
    reach = peak - UNDERFLOW * from_bits(sizes.tau, tl.float32)
    lowest = peak
    marks = tl.zeros(peak.shape, tl.int32)
    for tap in tl.static_range(TAPS):
        counts = taps[tap] >= reach
        marks = tl.where(counts, marks + (ONE_TIE + (1 << tap)), marks)
        if dtype != tl.float16:  # Its values are too far apart.
            lowest = tl.where(counts, tl.minimum(lowest, taps[tap]), lowest)
    ties = marks >> TAPS
    return tl.where(peak - lowest == 0.0, marks + ((ties * (ties - 1)) << TAPS), 0)


@triton.jit
def code_pointer(
    codes: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    window: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    windows = tl.cast(sizes.down, form.index) * sizes.across
    start = codes + sample * (windows * channel_count(sizes, form))
    return start + element_offset(channel, window, windows, sizes, form)
