"""Small pieces that every stage uses."""

import struct

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


def float_bits(value: float) -> int:
    """A number that is not negative, for `from_bits`. A float argument would arrive as fp32."""
    return struct.unpack("q", struct.pack("d", value))[0]


def reciprocal(divisor: int) -> int:
    """A multiplier (low word) and a shift (high word) that divide any index below 2³¹."""
    shift = 31 + (divisor - 1).bit_length()
    return shift << 32 | -(-(1 << shift) // divisor)


@triton.jit
def from_bits(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return bits.to(tl.int64).to(tl.float64, bitcast=True).to(dtype)


@triton.jit
def divide(index: tl.tensor, divisor: tl.tensor, inverse: tl.tensor) -> tuple:
    """Quotient and remainder. With `inverse = reciprocal(divisor)` it takes 3 instructions."""
    if index.dtype == tl.int64:
        quotient = index // divisor
    else:
        product = index.to(tl.uint32).to(tl.uint64) * inverse.to(tl.uint32).to(tl.uint64)
        quotient = (product >> (inverse >> 32).to(tl.uint64)).to(tl.int32)
    return quotient, index - quotient * divisor


@triton.jit
def round_down(size: tl.tensor, multiple: tl.constexpr) -> tl.tensor:
    """Also how the compiler learns that a size is a multiple, and so that loads can be wide."""
    return (size >> (multiple.bit_length() - 1)) * multiple


@triton.jit
def is_below(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """0 ≤ index < size, in one comparison."""
    unsigned: tl.constexpr = tl.uint64 if index.dtype == tl.int64 else tl.uint32
    return index.to(unsigned) < size.to(unsigned)


@triton.jit
def own_task(task: tl.tensor) -> tl.tensor:
    return tl.program_id(0) if task is None else task


@triton.jit
def read(pointer: tl.tensor, mask: tl.tensor, other: tl.constexpr = 0.0) -> tl.tensor:
    """A load, in the accumulation dtype."""
    value = tl.load(pointer, mask, other)
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@triton.jit
def write(pointer: tl.tensor, offset: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """A store, unless there is no tensor to take it."""
    if pointer is not None:
        tl.store(pointer + offset, value, mask)


@triton.jit
def larger(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.maximum(first, second, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def row_sum(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 1)[:, None]


@triton.jit
def sigmoid(logit: tl.tensor) -> tl.tensor:
    return 1.0 / (1.0 + tl.exp(-logit))


@triton.jit
def activate(logit: tl.tensor, kind: tl.constexpr) -> tuple:
    """A nonlinearity's value and slope. The value of NaN is NaN, and its slope is as in PyTorch."""
    one = tl.full(logit.shape, 1.0, logit.dtype)
    if kind == "sigmoid":
        value = sigmoid(logit)
        slope = value * (1.0 - value)
    elif kind == "relu":
        value = tl.where(logit <= 0.0, 0.0, logit)
        slope = tl.where(logit <= 0.0, 0.0, one)
    elif kind == "leaky_relu":
        slope = tl.where(logit > 0.0, one, one * 0.01)
        value = logit * slope
    elif kind == "silu":
        share = sigmoid(logit)
        value = logit * share
        slope = share * (1.0 + logit * (1.0 - share))
    elif kind == "gelu":
        share = 0.5 + 0.5 * tl.erf(logit * 0.7071067811865476)
        value = logit * share
        slope = share + logit * tl.exp(-0.5 * logit * logit) * 0.3989422804014327
    elif kind == "hardsigmoid":
        value = _ramp(logit)
        slope = tl.where((logit > -3.0) & (logit < 3.0), one / 6.0, 0.0)
    elif kind == "hardswish":
        value = logit * _ramp(logit)
        slope = tl.where(logit <= -3.0, 0.0, tl.where(logit < 3.0, logit / 3.0 + 0.5, one))
    else:
        value, slope = logit, one
    return value, slope


@triton.jit
def _ramp(logit: tl.tensor) -> tl.tensor:
    return tl.where(logit <= -3.0, 0.0, tl.where(logit >= 3.0, 1.0, (logit + 3.0) / 6.0))
