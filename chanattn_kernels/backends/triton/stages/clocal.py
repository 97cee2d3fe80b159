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

# Tiles of features by taps. Each is long on the side that it sums.
_LONG_SIDE, _SHORT_SIDE = tl.constexpr(128), tl.constexpr(8)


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
    tap = (tl.program_id(0) - first_program) * _SHORT_SIDE + tl.arange(0, _SHORT_SIDE)[None, :]
    mean = tl.zeros((_LONG_SIDE, _SHORT_SIDE), weights.SUM_DTYPE)
    peak, ones = mean, mean
    for first in range(0, weights.features, _LONG_SIDE):
        feature = first + tl.arange(0, _LONG_SIDE)[:, None]
        mask = (feature < weights.features) & (tap < length)
        weight = load_wide(weights.taps + feature * length + tap, mask)
        mean += weight * _load_mix(weights, 0, feature)
        peak += weight * _load_mix(weights, 1, feature)
        ones += weight * _load_mix(weights, 2, feature)
    filters = mean, peak, ones
    for signal in tl.static_range(3):
        total = tl.sum(filters[signal], 0)[None, :]
        tl.store(filters_ptr + signal * length + tap, total, tap < length)


@triton.jit
def clocal_fold_backward(
    dmix_ptr: tl.tensor,
    dmix_bias_ptr: tl.tensor,
    dtaps_ptr: tl.tensor,
    dbias_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    chunks: tl.tensor,
    weights: Weights,
    NEEDS_DMIX: tl.constexpr,
    NEEDS_DMIX_BIAS: tl.constexpr,
    NEEDS_DTAPS: tl.constexpr,
    NEEDS_DBIAS: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """From the filters' partial gradients, of shape (chunks, 3, k)."""
    length = weights.length
    program = tl.program_id(0) - first_program
    feature = program * _SHORT_SIDE + tl.arange(0, _SHORT_SIDE)[:, None]
    live = feature < weights.features
    mix = (
        _load_mix(weights, 0, feature),
        _load_mix(weights, 1, feature),
        _load_mix(weights, 2, feature),
    )
    dmean = tl.zeros((_SHORT_SIDE, _LONG_SIDE), weights.SUM_DTYPE)
    dpeak, dones = dmean, dmean
    for first in range(0, length, _LONG_SIDE):
        tap = first + tl.arange(0, _LONG_SIDE)[None, :]
        mask = live & (tap < length)
        weight = load_wide(weights.taps + feature * length + tap, mask)
        dfilters: tl.tuple = ()
        dtaps = tl.zeros_like(dmean)
        for signal in tl.static_range(3):
            pointer = partial_ptr + signal * length + tap
            dfilters += (load_splits(pointer, tap < length, chunks, 3 * length, False),)
            dtaps += dfilters[signal] * mix[signal]
        if NEEDS_DTAPS:
            tl.store(dtaps_ptr + feature * length + tap, dtaps, mask)
        if NEEDS_DBIAS:  # The middle tap over the ones meets no padding, so it acts as the bias.
            tl.store(dbias_ptr + tap * 0, dfilters[2], (tap == (length - 1) // 2) & (program == 0))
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
    programs = cdiv(length, _SHORT_SIDE.value)
    fold = Launch(clocal_fold, programs, filters_ptr=filters.pointer, weights=_weights(context))
    return [[fold], *eca.apply_filters(context, filters, z, gate)]


def backward(context: Context, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Independent]:
    filters = eca.filters_in(context, context.saved("filters"), 3)
    dlogit = dgate.through(context.saved("gate_derivative"))
    to_input = eca.input_gradient(context, filters, dlogit, dz)
    names = "mix", "mix_bias", "taps", "bias"
    needs = {f"NEEDS_D{name.upper()}": name in context.wanted for name in names}
    if not any(needs.values()):
        return [[to_input], []]
    launch, partial, chunks = eca.filter_gradient(context, filters, dlogit, z)
    unfold = context.launch(
        clocal_fold_backward,
        cdiv(context.sizes["F"], _SHORT_SIDE.value),
        partial_ptr=partial,
        chunks=chunks,
        weights=_weights(context),
        **needs,
    )
    return [[launch, to_input], [unfold]]
