"""Global hierarchical pooling and its gradient (Eq. 4).

At a tiny τ the forward leaves a 16-bit code for each window, so that the backward need not read x.
The low nine bits mark the tied maxima and the high seven hold the square of their number, whose
inverse root is one instruction where a division is nine. The code is 0 where equal shares would be
wrong (a near tie, or a maximum that is not finite): only those windows are read again.
"""

import triton
import triton.language as tl

from .arithmetic import INFINITY, divide, from_bits, larger, read, row_sum
from .map_tiles import MapSizes, channel_count, element_offset, strip_lanes
from .smooth_max import closeness, peak_and_total, read_tap, smooth_value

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
    """One split's part of the mean of the windows' values. Each lane takes a whole window."""
    windows = sizes.down.to(form.index) * sizes.across
    total = tl.zeros((form.rows, form.columns), form.dtype)
    for step in range(split, sizes.steps, sizes.splits):
        window = strip_lanes(step, form)
        mask = live & (window < windows)
        down, across = divide(window, sizes.across, sizes.by_across)
        top, left = 3 * down - 1, 3 * across - 1
        if form.hard:
            taps = ()
            for tap in tl.static_range(TAPS):
                value, _ = read_tap(x, channel, top + tap // 3, left + tap % 3, mask, sizes, form)
                taps += (value,)
            peak = taps[0]
            for tap in tl.static_range(1, TAPS):
                peak = larger(peak, taps[tap])
            if codes is not None:
                code = _encode(taps, peak, x.dtype.element_ty != tl.float16, sizes)
                tl.store(_code_pointer(codes, sample, channel, window, sizes, form), code, mask)
        else:
            peak, weight = peak_and_total(x, channel, top, left, 3, 3, mask, sizes, form)
            peak = smooth_value(peak, weight, sizes)
        total += tl.where(mask, peak, 0.0)
    return row_sum(total) / windows.to(form.dtype)


@triton.jit
def window_gradient(
    upstream: tl.tensor,
    codes: tl.tensor,
    x: tl.tensor,
    sample: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    channel: tl.tensor,
    position: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    """`upstream` times each element's share of its window. An element in no window gets 0."""
    row, column = divide(position, sizes.width, sizes.by_width)
    down, across = _third(row + 1), _third(column + 1)
    top, left = 3 * down - 1, 3 * across - 1
    covered = mask & ((down < sizes.down) & (across < sizes.across))
    if form.hard:
        pointer = _code_pointer(codes, sample, channel, down * sizes.across + across, sizes, form)
        code = tl.load(pointer, covered, ONE_TIE).to(tl.int32)
        bit = 1 << (3 * (row - top) + column - left).to(tl.int32)
        share = tl.where((code & bit) != 0, tl.rsqrt((code >> TAPS).to(tl.float32)), 0.0)
        if tl.min(code) == 0:
            exact = _exact_share(x, offset, channel, top, left, covered, sizes, form)
            share = tl.where(code == 0, exact, share)
    else:
        share = _exact_share(x, offset, channel, top, left, covered, sizes, form)
    return tl.where(covered, upstream * share, 0.0)


@triton.jit
def _third(index: tl.tensor) -> tl.tensor:
    return index // 3 if index.dtype == tl.int64 else (index.to(tl.uint32) // 3).to(tl.int32)


@triton.jit
def _exact_share(
    x: tl.tensor,
    offset: tl.tensor,
    channel: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    mask: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    peak, total = peak_and_total(x, channel, top, left, 3, 3, mask, sizes, form)
    return closeness(read(x + offset, mask), peak, sizes) / total


@triton.jit
def _encode(
    taps: tl.tuple, peak: tl.tensor, can_be_near: tl.constexpr, sizes: MapSizes
) -> tl.tensor:
    """Distinct fp16 values are too far apart to be near ties."""
    reach = peak - UNDERFLOW * from_bits(sizes.tau, tl.float32)
    is_plain = tl.abs(peak) < INFINITY
    marks = tl.zeros(peak.shape, tl.int32)
    for tap in tl.static_range(TAPS):
        is_tied = taps[tap] == peak
        marks = tl.where(is_tied, marks + (ONE_TIE + (1 << tap)), marks)
        if can_be_near:
            is_plain &= is_tied | (taps[tap] < reach)
    ties = marks >> TAPS
    return tl.where(is_plain, marks + ((ties * (ties - 1)) << TAPS), 0)


@triton.jit
def _code_pointer(
    codes: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    window: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    windows = sizes.down.to(form.index) * sizes.across
    start = codes + sample * (windows * channel_count(sizes, form))
    return start + element_offset(channel, window, windows, sizes, form)
