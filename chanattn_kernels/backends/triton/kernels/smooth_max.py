"""The smooth maximum of one window for each lane, by loops over its taps."""

import triton
import triton.language as tl

from .arithmetic import INFINITY, from_bits, larger, read
from .map_tiles import MapSizes, element_offset


@triton.jit
def closeness(value: tl.tensor, peak: tl.tensor, sizes: MapSizes) -> tl.tensor:
    """exp((x − m)/τ), which is 1 for tied infinities."""
    gap = tl.where(value == peak, 0.0, value - peak)
    return tl.exp(gap * from_bits(sizes.sharpness, value.dtype))


@triton.jit
def read_tap(
    x: tl.tensor,
    channel: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    """An element of a sample, or −∞ for padding, and whether it is inside the map."""
    inside = mask & ((row >= 0) & (row < sizes.height) & (column >= 0) & (column < sizes.width))
    offset = element_offset(channel, row * sizes.width + column, sizes.positions, sizes, form)
    return read(x + offset, inside, -INFINITY), inside


@triton.jit
def peak_and_total(
    x: tl.tensor,
    channel: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    """m and Σ exp((x − m)/τ). The compiler drops the second loop where only m is used."""
    total = tl.zeros((form.rows, form.columns), form.dtype)
    peak = total - INFINITY
    for tap in range(rows * columns):
        value, _ = read_tap(
            x, channel, top + tap // columns, left + tap % columns, mask, sizes, form
        )
        peak = larger(peak, value)
    for tap in range(rows * columns):
        row, column = top + tap // columns, left + tap % columns
        value, inside = read_tap(x, channel, row, column, mask, sizes, form)
        total += tl.where(inside, closeness(value, peak, sizes), 0.0)
    return peak, total


@triton.jit
def smooth_value(peak: tl.tensor, total: tl.tensor, sizes: MapSizes) -> tl.tensor:
    return peak + from_bits(sizes.tau, peak.dtype) * tl.log(total)
