"""C-Local. Its two linear stages fold into three filters, which the kernels of `eca` apply.

filters = [mix, mix_bias]ᵀ @ taps, of shape (3, k): for the mean, the maximum and ones
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from ..arithmetic import load_wide, row_sum
from ..context import Context
from ..launcher import Buffer, Independent, Launch
from ..vectors import Vector, load_splits
from . import eca
from .grouped_matmul_shuffle import sum_rows

_FEATURES = tl.constexpr(64)  # A tile has these, by so many taps.
_TAPS = tl.constexpr(16)


class Weights(NamedTuple):
    mix: Any
    mix_bias: Any
    taps: Any
    features: int  # F
    length: int  # k
    SUM_DTYPE: tl.dtype


@triton.jit
def _load_mix(weights: Weights, SIGNAL: tl.constexpr, feature: tl.tensor) -> tl.tensor:
    if SIGNAL == 2:
        value = load_wide(weights.mix_bias + feature, feature < weights.features)
    else:
        value = load_wide(weights.mix + 2 * feature + SIGNAL, feature < weights.features)
    return value


@triton.jit
def clocal_fold(filters_ptr: tl.tensor, weights: Weights, first_program: tl.tensor) -> None:
    length = weights.length
    tap = (tl.program_id(0) - first_program) * _TAPS + tl.arange(0, _TAPS)[None, :]
    for signal in tl.static_range(3):
        total = tl.zeros((_FEATURES, _TAPS), weights.SUM_DTYPE)
        for first in range(0, weights.features, _FEATURES):
            feature = first + tl.arange(0, _FEATURES)[:, None]
            mask = (feature < weights.features) & (tap < length)
            weight = load_wide(weights.taps + feature * length + tap, mask)
            total += weight * _load_mix(weights, signal, feature)
        tl.store(filters_ptr + signal * length + tap, tl.sum(total, 0)[None, :], tap < length)


@triton.jit
def clocal_fold_backward(
    dmix_ptr: tl.tensor,
    dmix_bias_ptr: tl.tensor,
    dtaps_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    chunks: tl.tensor,
    weights: Weights,
    NEEDS_DMIX: tl.constexpr,
    NEEDS_DMIX_BIAS: tl.constexpr,
    NEEDS_DTAPS: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """From the filters' partial gradients, of shape (chunks, 3, k)."""
    length = weights.length
    feature = (tl.program_id(0) - first_program) * _FEATURES + tl.arange(0, _FEATURES)[:, None]
    live = feature < weights.features
    dmean = tl.zeros((_FEATURES, _TAPS), weights.SUM_DTYPE)
    dpeak, dones = dmean, dmean
    for first in range(0, length, _TAPS):
        tap = first + tl.arange(0, _TAPS)[None, :]
        mask = live & (tap < length)
        dfilters: tl.tuple = ()
        dtaps = tl.zeros_like(dmean)
        for signal in tl.static_range(3):
            pointer = partial_ptr + signal * length + tap
            dfilters += (load_splits(pointer, tap < length, chunks, 3 * length, False),)
            dtaps += dfilters[signal] * _load_mix(weights, signal, feature)
        if NEEDS_DTAPS:
            tl.store(dtaps_ptr + feature * length + tap, dtaps, mask)
        weight = load_wide(weights.taps + feature * length + tap, mask)
        dmean += weight * dfilters[0]
        dpeak += weight * dfilters[1]
        dones += weight * dfilters[2]
    if NEEDS_DMIX:
        tl.store(dmix_ptr + 2 * feature, row_sum(dmean), live)
        tl.store(dmix_ptr + 2 * feature + 1, row_sum(dpeak), live)
    if NEEDS_DMIX_BIAS:
        tl.store(dmix_bias_ptr + feature, row_sum(dones), live)


def _weights(context: Context) -> Weights:
    buffers = Buffer("mix"), Buffer("mix_bias"), Buffer("taps")
    return Weights(*buffers, context.sizes["F"], context.sizes["k"], context.sum_dtype)


def forward(context: Context, z: Vector, gate: Buffer) -> list[Independent]:
    length = context.sizes["k"]
    filters = eca.filters_in(context, context.intermediate("filters", 3 * length), 3)
    programs = cdiv(length, _TAPS.value)
    fold = Launch(clocal_fold, programs, filters_ptr=filters.pointer, weights=_weights(context))
    return [[fold], [eca.apply_filters(context, filters, z, gate)]]


def backward(context: Context, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Independent]:
    filters = eca.filters_in(context, context.saved("filters"), 3)
    dlogit = dgate.through(context.saved("gate_derivative"))
    first: Independent = []
    second: Independent = []
    if dbias := context.gradient("bias"):
        by_channel = context.scratch(context.channels)
        first.append(sum_rows(context, by_channel, dlogit, context.batch, context.channels))
        second.append(sum_rows(context, dbias, Vector(by_channel), context.channels, 1))
    dmix, dmix_bias, dtaps = map(context.gradient, ("mix", "mix_bias", "taps"))
    if dmix or dmix_bias or dtaps:
        launch, partial, chunks = eca.filter_gradient(context, filters, dlogit, z)
        unfold = context.launch(
            clocal_fold_backward,
            cdiv(context.sizes["F"], _FEATURES.value),
            partial_ptr=partial,
            chunks=chunks,
            weights=_weights(context),
            NEEDS_DMIX=bool(dmix),
            NEEDS_DMIX_BIAS=bool(dmix_bias),
            NEEDS_DTAPS=bool(dtaps),
        )
        first.append(launch)
        second.append(unfold)
    return [[*first, eca.input_gradient(context, filters, dlogit, dz)], second]
