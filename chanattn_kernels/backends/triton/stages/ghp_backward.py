"""The gradient of global hierarchical pooling (Eq. 4), added to the scale's dy · gate.

    ∂z/∂xᵢ = (eᵢ / Σ eⱼ) / (P·Q), where eᵢ = exp((xᵢ − m)/τ) and j runs over the window

The shares eᵢ / Σ eⱼ come from the codes of `ghp_forward`. A program with no codes, or with a code
of 0, works them out from x. Shares of 0 are multiplied, so a NaN fills its window. Where H is a
multiple of 3 the last row lies in no window and gets nothing, and likewise the last column.
"""

import triton
import triton.language as tl

from .. import feature_map, neighbours
from ..arithmetic import divide, from_bits, is_below, load_wide
from ..context import Context
from ..feature_map import Tile, channel_count, elementwise_tile, load_by_channel, vector_starts
from ..launcher import Buffer, Launch
from ..neighbours import Source
from ..smooth_max import Window, softmax_term, tap_tile, window_sums
from ..tiling import Tiling, elementwise, most_touched
from .channel_scale import ScaleGradient, gate_of_tile, scale_gradient, scaled_dy
from .ghp_forward import TAPS, WindowGrid, code_pointer, window_grid

# No marks, and a count that is no square. It must stay under 0x8000: Triton sign-extends the fill
# value of a vector load as it packs it, which would spoil every second lane.
_NO_WINDOW = tl.constexpr(2 << 9)


@triton.jit
def ghp_backward_channels_last(
    dx_ptr: tl.tensor,
    dz_ptr: tl.tensor,
    x: Source,
    scale: ScaleGradient,
    grid: WindowGrid,
    tiling: Tiling,
    windows: Tiling,
) -> None:
    """Each lane decodes one window and writes all nine of its taps.

    `windows` tiles the windows, with one more for a last row or column that lies in none.
    """
    own = elementwise_tile(windows)
    p, q = divide(own.position, windows.width, windows.width_magic)
    norm = neighbours.norm_of_tile(x, own, tiling)
    window = Window(own.sample, own.channel, 3 * p - 1, 3 * q - 1, own.mask, norm)
    exists = own.mask & (p < grid.down) & (q < grid.across)
    dvalue = load_by_channel(dz_ptr, own.sample, own, tiling)
    dvalue *= from_bits(grid.share, tiling.SUM_DTYPE)
    if grid.HAS_CODES:
        pointer = code_pointer(grid, own.sample, own.channel, p, q, tiling)
        code = tl.load(pointer, exists, _NO_WINDOW).to(tl.int32)
    gate = gate_of_tile(scale.gate, own, tiling)
    # No load can move above a store, so as many come first as the registers hold.
    AT_ONCE: tl.constexpr = 3 if x.HAS_PROLOGUE else TAPS
    dy, raw = _load_taps(x, scale, window, 0, AT_ONCE, tiling)
    if not grid.HAS_CODES or tl.min(code) == 0:
        sums = window_sums(x, window, TAPS, 3, grid.temperature, tiling)
        for index in range(TAPS):
            place = tap_tile(window, index, 3, tiling)
            value = feature_map.load(x.pointer, place, tiling)
            term = softmax_term(
                neighbours.prologue(x, norm, value).value, sums[0], grid.temperature
            )
            exact = tl.where(exists, dvalue * (term / sums[1]), 0.0)
            if scale.EXISTS:
                exact += gate * feature_map.load_dy(scale.dy, place, tiling)
            feature_map.store(
                dx_ptr, neighbours.input_gradient(exact, x, norm, value), place, tiling
            )
    else:
        half = _tie_gradient(0.5 * dvalue, code)
        for tap in tl.static_range(TAPS):
            if tap > 0 and tap % AT_ONCE == 0:
                dy, raw = _load_taps(x, scale, window, tap, AT_ONCE, tiling)
            # The mark, moved to bit 30, reads as 2.0. Seventy-two selects compile far worse.
            da = half * ((code << (30 - tap)) & (1 << 30)).to(tl.float32, bitcast=True)
            if scale.EXISTS:
                da += gate * dy[tap % AT_ONCE]
            dx = neighbours.input_gradient(da, x, norm, raw[tap % AT_ONCE])
            feature_map.store(dx_ptr, dx, tap_tile(window, tap, 3, tiling), tiling)


@triton.jit
def _load_taps(
    x: Source,
    scale: ScaleGradient,
    window: Window,
    FIRST: tl.constexpr,
    COUNT: tl.constexpr,
    tiling: Tiling,
) -> tuple:
    """dy and x. The compiler drops the loads of x where there is no prologue to go back through."""
    dy: tl.tuple = ()
    raw: tl.tuple = ()
    for tap in tl.static_range(FIRST, FIRST + COUNT):
        tile = tap_tile(window, tap, 3, tiling)
        raw += (feature_map.load(x.pointer, tile, tiling),)
        dy += (feature_map.load_dy(scale.dy, tile, tiling) if scale.EXISTS else raw[0],)
    return dy, raw


@triton.jit
def ghp_backward_channels_first(
    dx_ptr: tl.tensor,
    dz_ptr: tl.tensor,
    x: Source,
    scale: ScaleGradient,
    grid: WindowGrid,
    tiling: Tiling,
    ROWS_TOUCHED: tl.constexpr,
) -> None:
    """A vector runs across several windows, and over at most ROWS_TOUCHED rows of the plane."""
    tile = elementwise_tile(tiling)
    scaled = scaled_dy(scale, tile, tiling)
    if grid.HAS_CODES:
        dx, least_code = _gradient_from_codes(dz_ptr, grid, tile, tiling, ROWS_TOUCHED)
        if tl.min(least_code) == 0:
            dx = _gradient_from_x(dz_ptr, x, grid, tile, tiling)
    else:
        dx = _gradient_from_x(dz_ptr, x, grid, tile, tiling)
    neighbours.store_dx(dx_ptr, dx + scaled, x, tile, tiling)


@triton.jit
def _gradient_from_x(
    dz_ptr: tl.tensor, x: Source, grid: WindowGrid, tile: Tile, tiling: Tiling
) -> tl.tensor:
    row, column = divide(tile.position, tiling.width, tiling.width_magic)
    p, q = _third(row + 1), _third(column + 1)
    covered = tile.mask & (p < grid.down) & (q < grid.across)
    norm = neighbours.norm_of_tile(x, tile, tiling)
    window = Window(tile.sample, tile.channel, 3 * p - 1, 3 * q - 1, covered, norm)
    sums = window_sums(x, window, TAPS, 3, grid.temperature, tiling)
    term = softmax_term(neighbours.load(x, norm, tile, tiling).value, sums[0], grid.temperature)
    dvalue = load_by_channel(dz_ptr, tile.sample, tile, tiling)
    dvalue *= from_bits(grid.share, tiling.SUM_DTYPE)
    return tl.where(covered, dvalue * (term / sums[1]), 0.0)


@triton.jit
def _gradient_from_codes(
    dz_ptr: tl.tensor, grid: WindowGrid, tile: Tile, tiling: Tiling, ROWS_TOUCHED: tl.constexpr
) -> tuple:
    """Each vector decodes the few windows that it crosses, in each of the rows that it touches."""
    line, column = divide(vector_starts(tiling)[1], tiling.width, tiling.width_magic)
    lane = tl.arange(0, tiling.COLUMNS)[None, :]
    marks = tl.zeros((tiling.ROWS, 1), tl.int32)
    least_code = marks + _NO_WINDOW
    dx = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    for later in tl.static_range(ROWS_TOUCHED):
        channel, row = divide(line + later, tiling.height, tiling.height_magic)
        p = _third(row + 1)
        covered = tile.mask & (channel < tiling.channels) & (p < grid.down)
        dvalue = load_wide(dz_ptr + tile.sample * channel_count(tiling) + channel, covered)
        dvalue *= from_bits(grid.share, tiling.SUM_DTYPE)
        # In a later row, the vector's first lane would lie left of column 0.
        origin = tl.maximum(column - later * tiling.width, -tiling.COLUMNS)
        q = _third(origin + 10) - 3
        lead = (origin + 1 - 3 * q).to(tl.int32)  # Columns of window q that lie before the vector.
        pointer = code_pointer(grid, tile.sample, channel, p, q, tiling)
        row_marks = tl.zeros_like(marks)
        values = tl.zeros_like(dx)
        for i in tl.static_range((tiling.COLUMNS + 4) // 3):
            exists = covered & is_below(q + i, grid.across)
            code = tl.load(pointer + i, exists, _NO_WINDOW).to(tl.int32)
            least_code = tl.minimum(least_code, code)
            row_marks |= (code >> (3 * (row + 1 - 3 * p)).to(tl.int32) & 7) << 3 * i
            begins = (
                3 * i - lane
            )  # The least lead at which a lane is in this window or a later one.
            reaches = (begins <= 0) | ((begins <= 2) & (lead >= begins))
            values = tl.where(reaches, _tie_gradient(dvalue, code), values)
        marks |= row_marks >> lead
        dx = values if later == 0 else tl.where(lane >= -origin, values, dx)
    return tl.where((marks >> lane & 1) != 0, dx, dx * 0.0), least_code


@triton.jit
def _tie_gradient(dvalue: tl.tensor, code: tl.tensor) -> tl.tensor:
    """What each of a window's tied maxima gets."""
    return tl.where(code == _NO_WINDOW, 0.0, dvalue * tl.rsqrt((code >> TAPS).to(tl.float32)))


@triton.jit
def _third(index: tl.tensor) -> tl.tensor:
    if index.dtype == tl.int64:
        third = index // 3
    else:
        third = tl.umulhi(index.to(tl.uint32), tl.full((), 0x55555556, tl.uint32)).to(tl.int32)
    return third


def backward(context: Context, dz: Buffer) -> Launch:
    height, width = context.call.plane
    arguments = {"dz_ptr": dz, "scale": scale_gradient(context), "grid": window_grid(context)}
    arguments["x"] = neighbours.source(context, for_dx=True)
    if not context.call.channels_last:
        tiling = elementwise(context)
        rows = most_touched(width, tiling.VECTOR)
        return context.launch_tiles(
            ghp_backward_channels_first, tiling, ROWS_TOUCHED=rows, **arguments
        )
    tiling = elementwise(context, 1)
    windows = elementwise(context, 1, (height // 3 + 1, width // 3 + 1))
    windows = windows._replace(INDEX_DTYPE=tiling.INDEX_DTYPE, DY_IS_STRIDED=False)
    kernel, programs = ghp_backward_channels_last, context.batch * windows.programs
    return context.launch(kernel, programs, tiling=tiling, windows=windows, **arguments)
