"""dx = dy · gate + the gradient of global hierarchical pooling (Eq. 4).

Shares come from the forward's codes. A program with no codes, or with a code of 0, works them out
from x. Shares of 0 are multiplied, so a NaN fills its window; elements in no window get nothing.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import divide, from_bits, is_below, read
from .hierarchical import TAPS, code_pointer
from .map_tiles import MapSizes, channel_count, element_offset, read_dy, sample_size
from .patches import Patch, find_patch, read_by_channel, read_patch, write_patch
from .scale import scaled
from .smooth_max import closeness, is_in_plane, peak_and_total, read_tap

# A code with no marks and a count that is no square. It is a fill value, so it stays below 0x8000:
# Triton sign-extends those when it packs two into a word, which spoils the upper one.
NO_WINDOW = tl.constexpr(0x7E00)


class WindowGrid(NamedTuple):
    map: MapSizes
    windows: MapSizes  # As a map, with one window more where a last row or column lies in none.


@triton.jit
def ghp_gradient_by_window(
    task: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    gate: tl.tensor,
    dz: tl.tensor,
    codes: tl.tensor,
    x: tl.tensor,
    both: WindowGrid,
    form: tl.constexpr,
) -> None:
    """Channels-last, where a lane can decode one window and write all nine of its taps."""
    sizes, windows = both
    patch = find_patch(task, windows, form)
    down, across = divide(patch.position, windows.width, windows.by_width)
    top, left = 3 * down - 1, 3 * across - 1
    exists = patch.mask & (down < sizes.down) & (across < sizes.across)
    each = read_by_channel(dz, patch, sizes, form) * from_bits(sizes.share, form.dtype)
    start = patch.sample * sample_size(sizes, form)
    if codes is not None:
        window = down * sizes.across + across
        pointer = code_pointer(codes, patch.sample, patch.channel, window, sizes, form)
        code = tl.load(pointer, exists, NO_WINDOW).to(tl.int32)
    if dy is not None:
        factor = read_by_channel(gate, patch, sizes, form)
        upstream: tl.tuple = ()
        for tap in tl.static_range(TAPS):  # All at once: no load can move above a store.
            upstream += (_read_dy_tap(dy, patch, top, left, tap, sizes, form),)
    if codes is None or tl.min(code) == 0:
        peak, total = peak_and_total(x + start, patch.channel, top, left, 3, 3, exists, sizes, form)
        for index in range(TAPS):
            value = read_tap(x + start, patch.channel, top, left, index, 3, exists, sizes, form)[0]
            exact = tl.where(exists, each * (closeness(value, peak, sizes) / total), 0.0)
            if dy is not None:
                exact += factor * _read_dy_tap(dy, patch, top, left, index, sizes, form)
            offset, inside, _ = _find_tap(patch, top, left, index, sizes, form)
            tl.store(dx + start + offset, exact, inside)
    else:
        half = _marked_gradient(0.5 * each, code)
        for tap in tl.static_range(TAPS):
            # The mark, moved to bit 30, reads as 2.0. Seventy-two selects compile far worse.
            result = half * ((code << (30 - tap)) & (1 << 30)).to(tl.float32, bitcast=True)
            if dy is not None:
                result += factor * upstream[tap]
            offset, inside, _ = _find_tap(patch, top, left, tap, sizes, form)
            tl.store(dx + start + offset, result, inside)


@triton.jit
def _find_tap(
    patch: Patch,
    top: tl.tensor,
    left: tl.tensor,
    tap: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    inside = patch.mask & is_in_plane(top + tap // 3, left + tap % 3, sizes)
    position = top * sizes.width + left + (tap // 3 * sizes.width + tap % 3)
    return element_offset(patch.channel, position, sizes.positions, sizes, form), inside, position


@triton.jit
def _read_dy_tap(
    dy: tl.tensor,
    patch: Patch,
    top: tl.tensor,
    left: tl.tensor,
    tap: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tl.tensor:
    offset, inside, position = _find_tap(patch, top, left, tap, sizes, form)
    return read_dy(dy, patch.sample, offset, inside, patch.channel, position, inside, sizes, form)


@triton.jit
def ghp_gradient_by_vector(
    task: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    gate: tl.tensor,
    dz: tl.tensor,
    codes: tl.tensor,
    x: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> None:
    """Channels-first, where a vector runs across several windows, and maybe on to the next row."""
    patch = find_patch(task, sizes, form)
    upstream = None if dy is None else scaled(dy, gate, patch, sizes, form)
    if codes is None:
        result = _from_map(dz, x, patch, sizes, form)
    else:
        result, least_code = _from_codes(dz, codes, patch, sizes, form)
        if tl.min(least_code) == 0:
            result = _from_map(dz, x, patch, sizes, form)
    write_patch(dx, result if dy is None else result + upstream, patch, sizes, form)


@triton.jit
def _from_map(
    dz: tl.tensor, x: tl.tensor, patch: Patch, sizes: MapSizes, form: tl.constexpr
) -> tl.tensor:
    row, column = divide(patch.position, sizes.width, sizes.by_width)
    down, across = _third(row + 1), _third(column + 1)
    covered = patch.mask & (down < sizes.down) & (across < sizes.across)
    plane = x + patch.sample * sample_size(sizes, form)
    peak, total = peak_and_total(
        plane, patch.channel, 3 * down - 1, 3 * across - 1, 3, 3, covered, sizes, form
    )
    share = closeness(read_patch(x, patch, sizes, form), peak, sizes) / total
    each = read_by_channel(dz, patch, sizes, form) * from_bits(sizes.share, form.dtype)
    return tl.where(covered, each * share, 0.0)


@triton.jit
def _from_codes(
    dz: tl.tensor, codes: tl.tensor, patch: Patch, sizes: MapSizes, form: tl.constexpr
) -> tuple:
    """Each vector decodes the few windows that it crosses, in each of the rows that it touches."""
    line, column = divide(patch.start, sizes.width, sizes.by_width)
    lane = tl.arange(0, form.columns)[None, :]
    marks = tl.zeros((form.rows, 1), tl.int32)
    least_code = marks + NO_WINDOW
    result = tl.zeros((form.rows, form.columns), form.dtype)
    for later in tl.static_range(form.lines):
        channel, row = divide(line + later, sizes.height, sizes.by_height)
        down = _third(row + 1)
        live = patch.mask & (channel < sizes.channels) & (down < sizes.down)
        each = read(dz + patch.sample * channel_count(sizes, form) + channel, live)
        each *= from_bits(sizes.share, form.dtype)
        # In a later row, the vector's first lane would lie left of column 0.
        origin = tl.maximum(column - later * sizes.width, -form.columns)
        first = _third(origin + 10) - 3
        phase = (origin + 1 - 3 * first).to(tl.int32)
        pointer = code_pointer(
            codes, patch.sample, channel, down * sizes.across + first, sizes, form
        )
        row_marks = tl.zeros_like(marks)
        values = tl.zeros_like(result)
        for index in tl.static_range((form.columns + 4) // 3):
            exists = live & is_below(first + index, sizes.across)
            code = tl.load(pointer + index, exists, NO_WINDOW).to(tl.int32)
            least_code = tl.minimum(least_code, code)
            row_marks |= (code >> (3 * (row + 1 - 3 * down)).to(tl.int32) & 7) << 3 * index
            begins = 3 * index - lane  # The least phase at which a lane is in this window or later.
            reaches = (begins <= 0) | ((begins <= 2) & (phase >= begins))
            values = tl.where(reaches, _marked_gradient(each, code), values)
        marks |= row_marks >> phase
        result = values if later == 0 else tl.where(lane >= -origin, values, result)
    return tl.where((marks >> lane & 1) != 0, result, result * 0.0), least_code


@triton.jit
def _marked_gradient(each: tl.tensor, code: tl.tensor) -> tl.tensor:
    return tl.where(code == NO_WINDOW, 0.0, each * tl.rsqrt((code >> TAPS).to(tl.float32)))


@triton.jit
def _third(index: tl.tensor) -> tl.tensor:
    if index.dtype == tl.int64:
        third = index // 3
    else:
        third = tl.umulhi(index.to(tl.uint32), tl.full((), 0x55555556, tl.uint32)).to(tl.int32)
    return third
