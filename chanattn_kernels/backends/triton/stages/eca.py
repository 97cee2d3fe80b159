"""A gate from zero-padded filters along the channels: ECA's one, or C-Local's three.

    logit[c] = Σₛ Σₜ filters[s, t] · signal[s, c + t − ⌊(k − 1)/2⌋]

ECA's signal is z. C-Local's are the mean, the maximum and ones, and it adds a bias.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from ..activations import activate
from ..arithmetic import INFINITY, is_below, load_wide, row_sum
from ..context import Context
from ..launcher import Buffer, Independent, Launch
from ..products import dot
from ..vectors import Vector, load_splits, load_vector
from . import gate_and_scale
from .gate_and_scale import Scale, scale_planes, tile_and_split
from .grouped_matmul_shuffle import sum_rows

_SHORT_FILTER = tl.constexpr(8)  # So many taps are loaded at once.
_BLOCK = tl.constexpr(32)  # A program of a filter's gradient takes so many channels and taps.
_SAMPLES = tl.constexpr(16)
_MOST_CHUNKS = 64


class Filters(NamedTuple):
    pointer: Any  # (signals, taps)
    batch: int
    channels: int
    taps: int
    SUM_DTYPE: tl.dtype
    SIGNALS: int
    IS_LONG: bool
    ROWS: int  # A tile has so many samples, by so many channels.
    COLUMNS: int

    @property
    def tiles(self) -> int:
        return cdiv(self.batch, self.ROWS) * cdiv(self.channels, self.COLUMNS)


@triton.jit
def _tile(program: tl.tensor, filters: Filters) -> tuple:
    """A column of samples, the first channel, a row of channels, and their joint mask."""
    blocks = tl.cdiv(filters.channels, filters.COLUMNS)
    sample = (program // blocks).to(tl.int64) * filters.ROWS + tl.arange(0, filters.ROWS)[:, None]
    first = program % blocks * filters.COLUMNS
    channel = first + tl.arange(0, filters.COLUMNS)[None, :]
    return sample, first, channel, (sample < filters.batch) & (channel < filters.channels)


@triton.jit
def _load_signal(
    source: Vector,
    ROWS: tl.constexpr,
    SIGNAL: tl.constexpr,
    sample: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    filters: Filters,
) -> tl.tensor:
    """From a source of shape (N, ROWS, C), with zeros for padding."""
    inside = mask & (sample < filters.batch) & is_below(channel, filters.channels)
    width = ROWS * filters.channels
    if SIGNAL == 2:
        value = inside.to(filters.SUM_DTYPE)
    elif SIGNAL == 1 and source.IS_SPLIT:
        pointer = source.pointer + (sample * source.splits * width + filters.channels + channel)
        value = load_splits(pointer, inside, source.splits, width, True)
    else:
        value = load_vector(source, sample, SIGNAL * filters.channels + channel, inside, width)
    return value


@triton.jit
def _convolve(
    source: Vector,
    taps_ptr: tl.tensor,
    tile: tl.tuple,
    filters: Filters,
    SIGNALS: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
) -> tl.tensor:
    """A tile of the sum over signals and taps. A backward runs the filter the other way.

    A long filter is a product with a banded matrix, which loads each value once for all its taps.
    The zeros around the band would spread an infinity, so such a tile is done again tap by tap.
    """
    sample, first, channel, _ = tile
    taps, padding = filters.taps, (filters.taps - 1) // 2
    ROWS: tl.constexpr = min(SIGNALS, 2)
    total = tl.zeros((filters.ROWS, filters.COLUMNS), filters.SUM_DTYPE)
    if filters.IS_LONG:
        DEPTH: tl.constexpr = 64 if filters.ROWS <= 4 else 32  # What the registers hold.
        lowest = first - (taps - 1 - padding if IS_BACKWARD else padding)
        end = tl.minimum(lowest + taps - 1 + filters.COLUMNS, filters.channels)
        for start in range(tl.maximum(lowest, 0), end, DEPTH):
            other = start + tl.arange(0, DEPTH)
            # As other − channel, it would be laid out by columns, all in one bank of shared memory.
            distance = channel - other[:, None]
            tap = padding + distance if IS_BACKWARD else padding - distance
            in_band = is_below(tap, taps) & (other[:, None] < end)
            factors: tl.tuple = ()
            for signal in tl.static_range(SIGNALS):
                along = other[None, :]
                values = _load_signal(source, ROWS, signal, sample, along, along < end, filters)
                factors += (values, load_wide(taps_ptr + signal * taps + tap, in_band))
            for signal in tl.static_range(ROWS):
                total = dot(factors[2 * signal], factors[2 * signal + 1], total)
            if SIGNALS == 3:
                total += tl.sum(factors[5], 0)[None, :]
        if tl.min((tl.abs(total) < INFINITY).to(tl.int32)) == 0:
            total = _tap_by_tap(source, taps_ptr, tile, filters, SIGNALS, IS_BACKWARD, 1)
    else:
        total = _tap_by_tap(source, taps_ptr, tile, filters, SIGNALS, IS_BACKWARD, _SHORT_FILTER)
    return total


@triton.jit
def _tap_by_tap(
    source: Vector,
    taps_ptr: tl.tensor,
    tile: tl.tuple,
    filters: Filters,
    SIGNALS: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> tl.tensor:
    sample, channel, taps = tile[0][None, :, :], tile[2][None, :, :], filters.taps
    total = tl.zeros((AT_ONCE, filters.ROWS, filters.COLUMNS), filters.SUM_DTYPE)
    for first in range(0, taps, AT_ONCE):
        tap = first + tl.arange(0, AT_ONCE)[:, None, None]
        shift = tap - (taps - 1) // 2
        other = channel - shift if IS_BACKWARD else channel + shift
        for signal in tl.static_range(SIGNALS):
            value = _load_signal(
                source, min(SIGNALS, 2), signal, sample, other, tap < taps, filters
            )
            term = value * load_wide(taps_ptr + signal * taps + tap, tap < taps)
            # The forward multiplies its padding, but no gradient comes from beyond the ends.
            total += tl.where(is_below(other, filters.channels), term, 0.0) if IS_BACKWARD else term
    return tl.sum(total, 0)


@triton.jit
def channel_filter(
    gate_ptr: tl.tensor,
    z: Vector,
    filters: Filters,
    bias_ptr: tl.tensor,
    gate_derivative_ptr: tl.tensor,
    scale: Scale,
    GATE: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    SAVES: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    program, split = tile_and_split(tl.program_id(0) - first_program, scale)
    tile = _tile(program, filters)
    sample, _, channel, mask = tile
    logit = _convolve(z, filters.pointer, tile, filters, filters.SIGNALS, False)
    if HAS_BIAS:
        logit += load_wide(bias_ptr, True)
    gate, derivative = activate(logit, GATE)
    offset, mask = sample * filters.channels + channel, mask & (split == 0)
    tl.store(gate_ptr + offset, gate, mask)
    if SAVES:
        tl.store(gate_derivative_ptr + offset, derivative, mask)
    scale_planes(scale, split, gate, sample, 0, channel, filters.channels)


@triton.jit
def channel_filter_input_backward(
    dz_ptr: tl.tensor, dlogit: Vector, filters: Filters, first_program: tl.tensor
) -> None:
    """Each program takes a tile of one signal. Ones have no gradient."""
    ROWS: tl.constexpr = min(filters.SIGNALS, 2)
    program = tl.program_id(0) - first_program
    signal, tile = program % ROWS, _tile(program // ROWS, filters)
    sample, _, channel, mask = tile
    dz = _convolve(dlogit, filters.pointer + signal * filters.taps, tile, filters, 1, True)
    tl.store(dz_ptr + ((sample * ROWS + signal) * filters.channels + channel), dz, mask)


@triton.jit
def channel_filter_weight_backward(
    partial_ptr: tl.tensor,
    dlogit: Vector,
    z: Vector,
    filters: Filters,
    shares: tl.tensor,
    first_program: tl.tensor,
) -> None:
    """Partial gradients (chunks, signals, taps). A chunk is a block of channels of some samples.

    A tap's gradient is the sum along one diagonal of dlogitᵀ @ signal.
    """
    program, channels, taps = tl.program_id(0) - first_program, filters.channels, filters.taps
    ROWS: tl.constexpr = min(filters.SIGNALS, 2)
    chunk, first_tap = program // tl.cdiv(taps, _BLOCK), program % tl.cdiv(taps, _BLOCK) * _BLOCK
    first, lane = chunk // shares * _BLOCK, tl.arange(0, _BLOCK)
    channel = first + lane[:, None]
    other = first + first_tap - (taps - 1) // 2 + tl.arange(0, 2 * _BLOCK)[None, :]
    mean = tl.zeros((_BLOCK, 2 * _BLOCK), filters.SUM_DTYPE)
    peak, dlogit_sum = mean, tl.zeros((_BLOCK, _SAMPLES), filters.SUM_DTYPE)
    for start in range(chunk % shares * _SAMPLES, filters.batch, shares * _SAMPLES):
        sample = (start + tl.arange(0, _SAMPLES)).to(tl.int64)
        left = _load_signal(dlogit, 1, 0, sample[None, :], channel, True, filters)
        means = _load_signal(z, ROWS, 0, sample[:, None], other, True, filters)
        if ROWS == 2:
            peak = dot(left, _load_signal(z, ROWS, 1, sample[:, None], other, True, filters), peak)
            dlogit_sum += left
        mean = dot(left, means, mean)
    products = mean, peak, row_sum(dlogit_sum) * is_below(other, channels).to(filters.SUM_DTYPE)
    tap = first_tap + lane
    for signal in tl.static_range(filters.SIGNALS):
        diagonals = tl.gather(products[signal], lane[:, None] + lane[None, :], 1)
        total = tl.sum(tl.where(channel < channels, diagonals, 0.0), 0)
        offset = (chunk.to(tl.int64) * filters.SIGNALS + signal) * taps + tap
        tl.store(partial_ptr + offset, total, tap < taps)


def filters_in(context: Context, buffer: Buffer | None, signals: int) -> Filters:
    batch, channels, taps = context.batch, context.channels, context.sizes["k"]
    filters = Filters(buffer, batch, channels, taps, context.sum_dtype, signals, False, 1, 128)
    if taps <= _SHORT_FILTER.value:
        return filters
    # The tallest tile that leaves few processors idle.
    for rows in (64, 16, 4) if context.sum_dtype == tl.float32 else (4,):
        filters = filters._replace(IS_LONG=True, ROWS=rows, COLUMNS=32)
        if rows <= batch and 2 * filters.tiles >= context.rule.processors:
            break
    return filters


def apply_filters(context: Context, filters: Filters, z: Vector, gate: Buffer) -> list[Independent]:
    """With the scale, if the op has one."""
    terms = filters.SIGNALS * filters.taps * z.splits
    scale, apart = gate_and_scale.plan(context, context.channels, terms)
    if scale.tile:
        filters = filters._replace(ROWS=scale.tile[0], COLUMNS=scale.tile[1])
    flags = {"GATE": context.op.gate, "HAS_BIAS": bool(context.input("bias"))}
    arguments = {"gate_ptr": gate, "z": z, "filters": filters, "scale": scale}
    return [
        [context.launch(channel_filter, filters.tiles * scale.splits, **arguments, **flags)],
        apart,
    ]


def input_gradient(
    context: Context, filters: Filters, dlogit: Vector, dz: Buffer | None
) -> Launch | None:
    programs = min(filters.SIGNALS, 2) * filters.tiles
    return dz and context.launch(
        channel_filter_input_backward, programs, dz_ptr=dz, dlogit=dlogit, filters=filters
    )


def filter_gradient(
    context: Context, filters: Filters, dlogit: Vector, z: Buffer
) -> tuple[Launch, Buffer, int]:
    """The launch, its partial gradients, and their number."""
    blocks = cdiv(context.channels, _BLOCK.value)
    shares = min(cdiv(context.batch, _SAMPLES.value), cdiv(_MOST_CHUNKS, blocks))
    chunks = blocks * shares
    partial = context.scratch(chunks * filters.SIGNALS * filters.taps)
    launch = context.launch(
        channel_filter_weight_backward,
        chunks * cdiv(filters.taps, _BLOCK.value),
        partial_ptr=partial,
        dlogit=dlogit,
        z=Vector(z),
        filters=filters,
        shares=shares,
    )
    return launch, partial, chunks


def forward(context: Context, z: Vector, gate: Buffer) -> list[Independent]:
    return [[], *apply_filters(context, filters_in(context, Buffer("weight"), 1), z, gate)]


def backward(context: Context, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Independent]:
    filters = filters_in(context, Buffer("weight"), 1)
    dlogit = dgate.through(context.saved("gate_derivative"), context.op.gate)
    to_input = input_gradient(context, filters, dlogit, dz)
    if not (dweight := context.gradient("weight")):
        return [[to_input], []]
    launch, partial, chunks = filter_gradient(context, filters, dlogit, z)
    return [[launch, to_input], [sum_rows(context, dweight, Vector(partial), chunks, filters.taps)]]
