"""A gate from zero-padded filters along the channels: ECA's one, or C-Local's three.

    logit[c] = Σₛ Σₜ filters[s, t] · signal[s, c + t − ⌊(k − 1)/2⌋]

ECA's signal is z. C-Local's are the mean, the maximum and ones, and it adds a bias.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from ..activations import activate
from ..arithmetic import load_wide
from ..context import Context
from ..launcher import Buffer, Independent, Launch
from ..vectors import Vector, load_splits, load_vector, row_tile
from .grouped_matmul_shuffle import sum_rows

_CHANNELS = tl.constexpr(128)  # A tile has these, by so many taps or so many samples.
_TAPS = tl.constexpr(8)
_SAMPLES = tl.constexpr(4)
_MOST_CHUNKS = 64


class Filters(NamedTuple):
    pointer: Any  # (signals, taps)
    channels: int
    taps: int
    SUM_DTYPE: tl.dtype
    SIGNALS: int


@triton.jit
def _load_signal(
    z: Vector,
    SIGNAL: tl.constexpr,
    sample: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    filters: Filters,
) -> tl.tensor:
    inside = mask & (channel >= 0) & (channel < filters.channels)
    width = filters.channels if filters.SIGNALS == 1 else 2 * filters.channels
    if SIGNAL == 2:
        value = inside.to(filters.SUM_DTYPE)
    elif SIGNAL == 1 and z.IS_SPLIT:
        pointer = z.pointer + (sample * z.splits * width + filters.channels + channel)
        value = load_splits(pointer, inside, z.splits, width, True)
    else:
        value = load_vector(z, sample, SIGNAL * filters.channels + channel, inside, width)
    return value


@triton.jit
def channel_filter(
    gate_ptr: tl.tensor,
    z: Vector,
    filters: Filters,
    bias_ptr: tl.tensor,
    gate_derivative_ptr: tl.tensor,
    GATE: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    SAVES: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    sample, channel, mask = row_tile(tl.program_id(0) - first_program, filters.channels, _CHANNELS)
    taps = filters.taps
    total = tl.zeros((_TAPS, _CHANNELS), filters.SUM_DTYPE)
    for first in range(0, taps, _TAPS):
        tap = first + tl.arange(0, _TAPS)[:, None]
        neighbour = channel + tap - (taps - 1) // 2
        for signal in tl.static_range(filters.SIGNALS):
            value = _load_signal(z, signal, sample, neighbour, tap < taps, filters)
            total += value * load_wide(filters.pointer + signal * taps + tap, tap < taps)
    logit = tl.sum(total, 0)[None, :]
    if HAS_BIAS:
        logit += load_wide(bias_ptr, True)
    gate, derivative = activate(logit, GATE)
    tl.store(gate_ptr + (sample * filters.channels + channel), gate, mask)
    if SAVES:
        tl.store(gate_derivative_ptr + (sample * filters.channels + channel), derivative, mask)


@triton.jit
def channel_filter_input_backward(
    dz_ptr: tl.tensor, dlogit: Vector, filters: Filters, first_program: tl.tensor
) -> None:
    """Each program takes a block of one signal of one sample. Ones have no gradient."""
    channels, taps = filters.channels, filters.taps
    row, channel, live = row_tile(tl.program_id(0) - first_program, channels, _CHANNELS)
    ROWS: tl.constexpr = 1 if filters.SIGNALS == 1 else 2
    total = tl.zeros((_TAPS, _CHANNELS), filters.SUM_DTYPE)
    for first in range(0, taps, _TAPS):
        tap = first + tl.arange(0, _TAPS)[:, None]
        reader = channel - tap + (taps - 1) // 2
        mask = (tap < taps) & (reader >= 0) & (reader < channels)
        value = load_vector(dlogit, row // ROWS, reader, mask, channels)
        weight = load_wide(filters.pointer + row % ROWS * taps + tap, tap < taps)
        total += tl.where(mask, value * weight, 0.0)
    tl.store(dz_ptr + (row * channels + channel), tl.sum(total, 0)[None, :], live)


@triton.jit
def channel_filter_weight_backward(
    partial_ptr: tl.tensor,
    dlogit: Vector,
    z: Vector,
    filters: Filters,
    batch: tl.tensor,
    chunks: tl.tensor,
    first_program: tl.tensor,
) -> None:
    """Partial gradients (chunks, signals, taps), each over every `chunks`-th tile of samples."""
    program, channels, taps = tl.program_id(0) - first_program, filters.channels, filters.taps
    chunk, tap = program // taps, program % taps
    for signal in tl.static_range(filters.SIGNALS):
        total = tl.zeros((_SAMPLES, _CHANNELS), filters.SUM_DTYPE)
        for first in range(chunk * _SAMPLES, batch, chunks * _SAMPLES):
            sample = (first + tl.arange(0, _SAMPLES)[:, None]).to(tl.int64)
            for start in range(0, channels, _CHANNELS):
                channel = start + tl.arange(0, _CHANNELS)[None, :]
                mask = (sample < batch) & (channel < channels)
                neighbour = channel + tap - (taps - 1) // 2
                value = _load_signal(z, signal, sample, neighbour, mask, filters)
                total += value * load_vector(dlogit, sample, channel, mask, channels)
        offset = (chunk.to(tl.int64) * filters.SIGNALS + signal) * taps + tap
        tl.store(partial_ptr + offset, tl.sum(total))


def filters_in(context: Context, buffer: Buffer | None, signals: int) -> Filters:
    return Filters(buffer, context.channels, context.sizes["k"], context.sum_dtype, signals)


def apply_filters(context: Context, filters: Filters, z: Vector, gate: Buffer) -> Launch:
    programs = context.batch * cdiv(context.channels, _CHANNELS.value)
    flags = {"GATE": context.op.gate, "HAS_BIAS": bool(context.input("bias"))}
    return context.launch(channel_filter, programs, gate_ptr=gate, z=z, filters=filters, **flags)


def input_gradient(
    context: Context, filters: Filters, dlogit: Vector, dz: Buffer | None
) -> Launch | None:
    programs = context.batch * min(filters.SIGNALS, 2) * cdiv(context.channels, _CHANNELS.value)
    return dz and context.launch(
        channel_filter_input_backward, programs, dz_ptr=dz, dlogit=dlogit, filters=filters
    )


def filter_gradient(
    context: Context, filters: Filters, dlogit: Vector, z: Buffer
) -> tuple[Launch, Buffer, int]:
    """The launch, its partial gradients, and their number."""
    chunks = min(cdiv(context.batch, _SAMPLES.value), _MOST_CHUNKS)
    partial = context.scratch(chunks * filters.SIGNALS * filters.taps)
    launch = context.launch(
        channel_filter_weight_backward,
        chunks * filters.taps,
        partial_ptr=partial,
        dlogit=dlogit,
        z=Vector(z),
        filters=filters,
        batch=context.batch,
        chunks=chunks,
    )
    return launch, partial, chunks


def forward(context: Context, z: Vector, gate: Buffer) -> list[Independent]:
    return [[], [apply_filters(context, filters_in(context, Buffer("weight"), 1), z, gate)]]


def backward(context: Context, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Independent]:
    filters = filters_in(context, Buffer("weight"), 1)
    dlogit = dgate.through(context.saved("gate_derivative"), context.op.gate)
    to_input = input_gradient(context, filters, dlogit, dz)
    if not (dweight := context.gradient("weight")):
        return [[to_input]]
    launch, partial, chunks = filter_gradient(context, filters, dlogit, z)
    return [[launch, to_input], [sum_rows(context, dweight, Vector(partial), chunks, filters.taps)]]
