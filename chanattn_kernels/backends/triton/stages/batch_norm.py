"""BatchNorm's work for each channel. The passes over the feature map apply it; see `neighbours`.

    scale = weight / √(variance + ε)        shift = bias − mean · scale

The batch's statistics are combined from the moments of each plane. With s = act′, u the normalised
x, p = ∂z/∂a and M values in a channel, sums over each plane also give the whole backward:

    dbias   = Σₙ (gate · Σ dy·s   + dz · Σ p·s)
    dweight = Σₙ (gate · Σ dy·s·u + dz · Σ p·s·u)
    dx      = scale · (da·s − dbias/M − u·dweight/M), without the last two for running statistics
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from ..arithmetic import float_bits, from_bits, load_wide
from ..context import Context
from ..launcher import Buffer, Independent, Launch
from ..vectors import Reduction, Vector, split_sum
from . import moments
from .channel_scale import Gate, NormSums, gate_of

_ROWS = tl.constexpr(128)  # A program takes so many planes at a time,
_COLUMNS = tl.constexpr(8)  # of so many channels.


class Batch(NamedTuple):
    rows: int  # Of partial results: samples × splits.
    splits: int
    channels: int
    positions: int
    per_channel: int  # M, as `float_bits`.
    SUM_DTYPE: tl.dtype


class Module(NamedTuple):
    weight: Any
    bias: Any
    running_mean: Any
    running_var: Any
    batches: Any
    eps: int  # These two are `float_bits`.
    momentum: int
    HAS_WEIGHT: bool
    HAS_BIAS: bool
    UPDATES: bool
    IS_CUMULATIVE: bool


@triton.jit
def _own_channels() -> tl.tensor:
    return tl.program_id(0) * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]


@triton.jit
def _rows_from(first: tl.tensor, batch: Batch) -> tuple:
    """Some rows of partial results, and in them the offsets and mask of this program's channels."""
    row, channel = first + tl.arange(0, _ROWS)[:, None], _own_channels()
    offset = row.to(tl.int64) * batch.channels + channel
    return row, offset, (row < batch.rows) & (channel < batch.channels)


@triton.jit
def _column_sum(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 0)[None, :]


@triton.jit
def _count_and_deviation(
    planes: moments.Results, first: tl.tensor, rough: tl.tensor, batch: Batch
) -> tuple:
    """Each partial result's number of positions, and how far its mean lies from `rough`."""
    _, offset, mask = _rows_from(first, batch)
    deviation = load_wide(planes.mean + offset, mask) - rough
    deviation += load_wide(planes.remainder + offset, mask)
    return load_wide(planes.positions + offset, mask), tl.where(mask, deviation, 0.0)


@triton.jit
def batch_norm_count(norm_batches_ptr: tl.tensor, first_program: tl.tensor) -> None:
    batches = tl.load(norm_batches_ptr)
    tl.debug_barrier()  # Every thread has read the old value.
    tl.store(norm_batches_ptr, batches + 1)


@triton.jit
def batch_norm_forward(
    norm_scale_ptr: tl.tensor,
    norm_shift_ptr: tl.tensor,
    norm_mean_ptr: tl.tensor,
    norm_inverse_std_ptr: tl.tensor,
    z_ptr: tl.tensor,
    planes: moments.Results,
    module: Module,
    batch: Batch,
    USES_BATCH: tl.constexpr,
    GIVES_Z: tl.constexpr,
    SAVES: tl.constexpr,
) -> None:
    """With GIVES_Z, it also writes the mean of each normalised plane, which saves a pass."""
    DTYPE: tl.constexpr = batch.SUM_DTYPE
    channel = _own_channels()
    live = channel < batch.channels
    weight = load_wide(module.weight + channel, live) if module.HAS_WEIGHT else 1.0
    bias = load_wide(module.bias + channel, live) if module.HAS_BIAS else 0.0
    if module.UPDATES or not USES_BATCH:
        running_mean = load_wide(module.running_mean + channel, live)
        running_var = load_wide(module.running_var + channel, live)
    if USES_BATCH:
        count = from_bits(batch.per_channel, DTYPE)
        total = tl.zeros((_ROWS, _COLUMNS), DTYPE)
        for first in range(0, batch.rows, _ROWS):
            positions, plane_mean = _count_and_deviation(planes, first, 0.0, batch)
            total += positions / count * plane_mean
        rough = _column_sum(total)
        total, squares = tl.zeros_like(total), tl.zeros_like(total)
        freedom = tl.maximum(batch.positions - 1, 1).to(DTYPE)
        for first in range(0, batch.rows, _ROWS):
            row, offset, mask = _rows_from(first, batch)
            positions, deviation = _count_and_deviation(planes, first, rough, batch)
            within = load_wide(planes.z + offset + (row.to(tl.int64) + 1) * batch.channels, mask)
            total += positions * deviation
            squares += positions * deviation * deviation + within * freedom
        remainder, spread = moments.correct(rough, _column_sum(total), _column_sum(squares), count)
        variance = spread / count
    else:
        rough, remainder, variance = running_mean, 0.0, running_var
    inverse_std = tl.rsqrt(variance + from_bits(module.eps, DTYPE))
    scale = weight * inverse_std
    tl.store(norm_scale_ptr + channel, scale, live)
    tl.store(norm_shift_ptr + channel, tl.fma(-rough, scale, bias - remainder * scale), live)
    if SAVES:
        tl.store(norm_mean_ptr + channel, rough + remainder, live)
        tl.store(norm_inverse_std_ptr + channel, inverse_std, live)
    if module.UPDATES:
        new = from_bits(module.momentum, DTYPE)
        if module.IS_CUMULATIVE:
            new = 1.0 / tl.load(module.batches).to(DTYPE)
        running_mean = (1.0 - new) * running_mean + new * (rough + remainder)
        running_var = (1.0 - new) * running_var + new * (spread / (count - 1.0))
        tl.debug_barrier()  # Every thread has read the old values.
        tl.store(module.running_mean + channel, running_mean, live)
        tl.store(module.running_var + channel, running_var, live)
    if GIVES_Z:
        for first in range(0, batch.rows, _ROWS):
            _, offset, mask = _rows_from(first, batch)
            positions, deviation = _count_and_deviation(planes, first, rough, batch)
            share = positions / tl.cast(batch.positions, DTYPE)
            tl.store(z_ptr + offset, share * ((deviation - remainder) * scale + bias), mask)


@triton.jit
def batch_norm_backward(
    dnorm_weight_ptr: tl.tensor,
    dnorm_bias_ptr: tl.tensor,
    dx_offset_ptr: tl.tensor,
    dx_slope_ptr: tl.tensor,
    sums: NormSums,
    gate: Gate,
    dz_ptr: tl.tensor,
    share_sums_ptr: tl.tensor,
    norm_scale_ptr: tl.tensor,
    norm_mean_ptr: tl.tensor,
    norm_inverse_std_ptr: tl.tensor,
    batch: Batch,
    POOL: tl.constexpr,
    NEEDS_DWEIGHT: tl.constexpr,
    NEEDS_DBIAS: tl.constexpr,
    NEEDS_BATCH_TERMS: tl.constexpr,
) -> None:
    channel, channels = _own_channels(), batch.channels
    live = channel < channels
    inverse_std = load_wide(norm_inverse_std_ptr + channel, live)
    scale, mean = (
        load_wide(norm_scale_ptr + channel, live),
        load_wide(norm_mean_ptr + channel, live),
    )
    totals = tl.zeros((_ROWS, _COLUMNS), batch.SUM_DTYPE)
    moments = tl.zeros_like(totals)
    for first in range(0, batch.rows, _ROWS):
        row, offset, mask = _rows_from(first, batch)
        sample = (row // batch.splits).to(tl.int64)
        own = sample * channels + channel
        factor = load_wide(gate.pointer + own, mask) if gate.HAS_GATE else 1.0
        if gate.HAS_BRANCH_SCALE:
            factor *= load_wide(gate.branch_scale + sample, row < batch.rows)
        totals += factor * load_wide(sums.arrays[0] + offset, mask)
        moments += factor * load_wide(sums.arrays[1] + offset, mask)
        if POOL == "avg":
            dz = load_wide(dz_ptr + own, mask) / tl.cast(batch.positions, batch.SUM_DTYPE)
            totals += dz * load_wide(sums.arrays[2] + offset, mask)
            moments += dz * load_wide(sums.arrays[3] + offset, mask)
        elif POOL == "ghp":  # The forward has these, for whole planes.
            once = mask & (row % batch.splits == 0)
            dz, pair = load_wide(dz_ptr + own, once), share_sums_ptr + own + sample * channels
            totals += dz * load_wide(pair, once)
            moments += dz * load_wide(pair + channels, once)
    dbias, dweight = _column_sum(totals), _column_sum(moments) * inverse_std
    if NEEDS_DWEIGHT:
        tl.store(dnorm_weight_ptr + channel, dweight, live)
    if NEEDS_DBIAS:
        tl.store(dnorm_bias_ptr + channel, dbias, live)
    if NEEDS_BATCH_TERMS:
        each = scale / from_bits(batch.per_channel, batch.SUM_DTYPE)
        slope = each * dweight * inverse_std
        tl.store(dx_slope_ptr + channel, slope, live)
        tl.store(dx_offset_ptr + channel, tl.fma(-mean, slope, each * dbias), live)


def _launch(context: Context, kernel: Any, splits: int, **arguments: Any) -> Launch:
    height, width = context.call.plane
    sizes = context.batch * splits, splits, context.channels, height * width
    batch = Batch(*sizes, float_bits(context.batch * height * width), context.sum_dtype)
    return context.launch(kernel, cdiv(context.channels, _COLUMNS.value), batch=batch, **arguments)


def forward(context: Context, z: Buffer | None) -> tuple[list[Independent], Reduction | None]:
    """The launches, and the squeeze into z where the moments give it too."""
    op, uses_batch = context.op, context.op.norm == "batch"
    reduce, planes, splits = moments.partial_moments(context) if uses_batch else (None, None, 1)
    squeeze = None
    if z and uses_batch and op.pool == "avg" and not op.pre_act:
        partial, combine = split_sum(context, z, splits)
        squeeze = Reduction(None, combine, partial)
    names = ("weight", "bias", "running_mean", "running_var", "batches")
    weight, bias, mean, variance, batches = (context.input(f"norm_{name}") for name in names)
    numbers = float_bits(op.eps), float_bits(op.momentum)
    flags = bool(weight), bool(bias), uses_batch and bool(mean), op.is_cumulative
    launch = _launch(
        context,
        batch_norm_forward,
        splits,
        norm_scale_ptr=context.intermediate("norm_scale", context.channels),
        norm_shift_ptr=context.intermediate("norm_shift", context.channels),
        z_ptr=(squeeze.readable if squeeze else Vector(None)).pointer,
        planes=planes,
        module=Module(weight, bias, mean, variance, batches, *numbers, *flags),
        USES_BATCH=uses_batch,
        GIVES_Z=bool(squeeze),
    )
    return [[reduce, batches and context.launch(batch_norm_count, 1)], [launch]], squeeze


def needs_backward(context: Context) -> bool:
    needs_batch_terms = context.op.norm == "batch" and "x" in context.wanted
    return needs_batch_terms or "norm_weight" in context.wanted or "norm_bias" in context.wanted


def backward(context: Context, sums: NormSums, dz: Buffer | None) -> Launch:
    return _launch(
        context,
        batch_norm_backward,
        sums.splits,
        dx_offset_ptr=context.intermediate("dx_offset", context.channels),
        dx_slope_ptr=context.intermediate("dx_slope", context.channels),
        sums=sums,
        gate=gate_of(context),
        dz_ptr=dz,
        POOL=context.op.pool,
        NEEDS_DWEIGHT="norm_weight" in context.wanted,
        NEEDS_DBIAS="norm_bias" in context.wanted,
        NEEDS_BATCH_TERMS=context.op.norm == "batch",
    )
