"""The smooth maximum of one window in each lane, m + τ·ln Σ exp((x − m)/τ), by loops over taps."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from . import neighbours
from .arithmetic import INFINITY, float_bits, from_bits, is_below, maximum
from .feature_map import Tile, element_offset
from .neighbours import Norm, Source
from .tiling import Tiling


class Temperature(NamedTuple):
    """τ and log₂e / τ, as `float_bits`."""

    tau: int
    inverse: int


def temperature(tau: float) -> Temperature:
    return Temperature(float_bits(tau), float_bits(math.log2(math.e) / tau))


class Window(NamedTuple):
    """Each lane's window, by its upper left corner, which may lie in the padding."""

    sample: tl.tensor
    channel: tl.tensor
    top: tl.tensor
    left: tl.tensor
    mask: tl.tensor
    norm: Norm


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
    return tl.exp2(gap * from_bits(temperature.inverse, value.dtype))


@triton.jit
def window_sums(
    x: Source,
    window: Window,
    taps: tl.tensor,
    columns: tl.tensor,
    temperature: Temperature,
    tiling: Tiling,
) -> tuple:
    """m, Σ e, Σ e·s and Σ e·s·(x − mean), where e = exp((a − m)/τ) and s = act′.

    The compiler drops the sums that nobody uses.
    """
    total = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    peak, weighted, moment = total - INFINITY, total, total
    for tap in range(taps):
        tile = tap_tile(window, tap, columns, tiling)
        peak = maximum(peak, neighbours.load(x, window.norm, tile, tiling, -INFINITY).value)
    for tap in range(taps):
        tile = tap_tile(window, tap, columns, tiling)
        a, derivative, centred = neighbours.load(x, window.norm, tile, tiling, -INFINITY)
        term = tl.where(tile.mask, softmax_term(a, peak, temperature), 0.0)
        total += term
        weighted += term * derivative
        moment += term * derivative * centred
    return peak, total, weighted, moment


@triton.jit
def smooth_max(peak: tl.tensor, total: tl.tensor, temperature: Temperature) -> tl.tensor:
    return peak + from_bits(temperature.tau, peak.dtype) * tl.log(total)
