"""The smooth maximum of one window for each lane, by loops over its taps."""

import triton
import triton.language as tl

from .arithmetic import INFINITY, from_bits, is_below, larger, read
from .map_tiles import MapSizes, element_offset


@triton.jit
def closeness(value: tl.tensor, peak: tl.tensor, sizes: MapSizes) -> tl.tensor:
    """exp((x − m)/τ), which is 1 for tied infinities."""
    gap = tl.where(value == peak, 0.0, value - peak)
    return tl.exp(gap * from_bits(sizes.sharpness, value.dtype))


@triton.jit
def is_in_plane(row: tl.tensor, column: tl.tensor, sizes: MapSizes) -> tl.tensor:
    return is_below(row, sizes.height) & is_below(column, sizes.width)


@triton.jit
def read_tap(
    x: tl.tensor,
    channel: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    tap: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    """An element of a window, or −∞ for padding, and whether it is inside the plane."""
    down, across = tap // columns, tap % columns
    inside = mask & is_in_plane(top + down, left + across, sizes)
    corner = element_offset(channel, top * sizes.width + left, sizes.positions, sizes, form)
    step = element_offset(0, tl.cast(down, form.index) * sizes.width + across, 0, sizes, form)
    return read(x + (corner + step), inside, -INFINITY), inside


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
        peak = larger(peak, read_tap(x, channel, top, left, tap, columns, mask, sizes, form)[0])
    for tap in range(rows * columns):
        value, inside = read_tap(x, channel, top, left, tap, columns, mask, sizes, form)
        total += tl.where(inside, closeness(value, peak, sizes), 0.0)
    return peak, total


@triton.jit
def smooth_value(peak: tl.tensor, total: tl.tensor, sizes: MapSizes) -> tl.tensor:
    return peak + from_bits(sizes.tau, peak.dtype) * tl.log(total)
