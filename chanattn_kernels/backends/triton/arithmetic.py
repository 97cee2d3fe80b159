"""Small pieces that every stage uses."""

import struct

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


def float_bits(value: float) -> int:
    """A number that is not negative, for `from_bits`. A float argument would arrive as fp32."""
    return struct.unpack("q", struct.pack("d", value))[0]


def magic_number(divisor: int) -> int:
    """A multiplier (low word) and a shift (high word) that divide any index below 2³¹."""
    shift = 31 + (divisor - 1).bit_length()
    return shift << 32 | -(-(1 << shift) // divisor)


@triton.jit
def from_bits(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return bits.to(tl.int64).to(tl.float64, bitcast=True).to(DTYPE)


@triton.jit
def divide(index: tl.tensor, divisor: tl.tensor, magic: tl.tensor) -> tuple:
    """Quotient and remainder. With the divisor's `magic_number` it takes 3 instructions."""
    if index.dtype == tl.int64:
        quotient = index // divisor
    else:
        product = index.to(tl.uint32).to(tl.uint64) * magic.to(tl.uint32).to(tl.uint64)
        quotient = (product >> (magic >> 32).to(tl.uint64)).to(tl.int32)
    return quotient, index - quotient * divisor


@triton.jit
def round_down(size: tl.tensor, MULTIPLE: tl.constexpr) -> tl.tensor:
    """Also how the compiler learns that a size is a multiple, and so that loads can be wide."""
    return (size >> (MULTIPLE.bit_length() - 1)) * MULTIPLE


@triton.jit
def is_below(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """0 ≤ index < size, in one comparison."""
    UNSIGNED: tl.constexpr = tl.uint64 if index.dtype == tl.int64 else tl.uint32
    return index.to(UNSIGNED) < size.to(UNSIGNED)


@triton.jit
def load_wide(pointer: tl.tensor, mask: tl.tensor, FILL: tl.constexpr = 0.0) -> tl.tensor:
    """A load, in the accumulation dtype."""
    value = tl.load(pointer, mask, FILL)
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@triton.jit
def maximum(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """Unlike `tl.maximum`, it keeps NaN."""
    return tl.maximum(first, second, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def row_sum(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 1)[:, None]
