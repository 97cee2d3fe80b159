"""The smooth maximum of one window in each lane, m + τ·ln Σ exp((x − m)/τ), by loops over taps."""

from typing import NamedTuple

import triton
import triton.language as tl

from . import feature_map
from .arithmetic import INFINITY, float_bits, from_bits, is_below, maximum
from .feature_map import Tile, element_offset
from .tiling import Tiling


class Temperature(NamedTuple):
    """τ and 1/τ, as `float_bits`."""

    tau: int
    inverse: int


def temperature(tau: float) -> Temperature:
    return Temperature(float_bits(tau), float_bits(1 / tau))


class Window(NamedTuple):
    """Each lane's window, by its upper left corner, which may lie in the padding."""

    sample: tl.tensor
    channel: tl.tensor
    top: tl.tensor
    left: tl.tensor
    mask: tl.tensor


@triton.jit
def tap_tile(window: Window, tap: tl.tensor, columns: tl.tensor, tiling: Tiling) -> Tile:
    """One element of each window, counted row by row. Padding is masked."""
    down, across = tap // columns, tap % columns
    mask = is_below(window.top + down, tiling.height) & is_below(window.left + across, tiling.width)
    mask &= window.mask
    corner = window.top * tiling.width + window.left
    step = tl.cast(down, tiling.INDEX_DTYPE) * tiling.width + across
    offset = element_offset(window.channel, corner, tiling.positions, tiling)
    offset += element_offset(0, step, 0, tiling)
    return Tile(window.sample, window.channel, corner + step, offset, mask, mask)


@triton.jit
def softmax_term(value: tl.tensor, peak: tl.tensor, temperature: Temperature) -> tl.tensor:
    """exp((x − m)/τ), which is 1 for tied infinities."""
    gap = tl.where(value == peak, 0.0, value - peak)
    return tl.exp(gap * from_bits(temperature.inverse, value.dtype))


@triton.jit
def peak_and_total(
    x_ptr: tl.tensor,
    window: Window,
    taps: tl.tensor,
    columns: tl.tensor,
    temperature: Temperature,
    tiling: Tiling,
) -> tuple:
    """m and Σ exp((x − m)/τ). The compiler drops the second loop where only m is used."""
    total = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    peak = total - INFINITY
    for tap in range(taps):
        tile = tap_tile(window, tap, columns, tiling)
        peak = maximum(peak, feature_map.load(x_ptr, tile, tiling, -INFINITY))
    for tap in range(taps):
        tile = tap_tile(window, tap, columns, tiling)
        term = softmax_term(feature_map.load(x_ptr, tile, tiling, -INFINITY), peak, temperature)
        total += tl.where(tile.mask, term, 0.0)
    return peak, total


@triton.jit
def smooth_max(peak: tl.tensor, total: tl.tensor, temperature: Temperature) -> tl.tensor:
    return peak + from_bits(temperature.tau, peak.dtype) * tl.log(total)
