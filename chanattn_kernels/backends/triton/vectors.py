"""How kernels load vectors of shape (N, C), which a reduction may have left in parts."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from .activations import CLIPPED, chain
from .arithmetic import INFINITY, load_wide, maximum
from .context import Context
from .launcher import Buffer, Independent, Launch
from .rules import THREADS

_VALUES_IN_FLIGHT = tl.constexpr(32 * THREADS)  # What a program's registers have room for.


class Vector(NamedTuple):
    """Values for each sample, and what is still to be done to them as they are loaded."""

    pointer: Any
    splits: int = 1
    derivative: Any = None
    IS_SPLIT: bool = False  # They are partial results (N, splits, C), to be added up,
    TAKES_MAX: bool = False  # or of which the largest counts.
    HAS_DERIVATIVE: bool = False  # They are a gradient, to be taken through an activation.
    IS_CLIPPED: bool = False
    IS_SHUFFLED: bool = False  # They are in the order that a channel shuffle gives.

    def through(self, derivative: Buffer | None, activation: str = "sigmoid") -> "Vector":
        """This gradient, times an activation's saved derivative."""
        clipped = activation in CLIPPED
        return self._replace(derivative=derivative, HAS_DERIVATIVE=True, IS_CLIPPED=clipped)


class Reduction(NamedTuple):
    """Of each plane. Where it is split, the result is whole after `combine`."""

    launch: Launch | None
    combine: Independent
    readable: Vector  # The result, for readers that do not wait for `combine`.


@triton.jit
def load_splits(
    pointer: tl.tensor,
    mask: tl.tensor,
    splits: tl.tensor,
    stride: tl.tensor,
    TAKES_MAX: tl.constexpr,
) -> tl.tensor:
    """The sum or the maximum of partial results, always in the same order."""
    AT_ONCE: tl.constexpr = min(max(_VALUES_IN_FLIGHT // pointer.numel, 2), 16)
    value = tl.full(pointer.shape, -INFINITY if TAKES_MAX else 0.0, pointer.dtype.element_ty)
    for first in range(0, splits, AT_ONCE):
        for later in tl.static_range(AT_ONCE):  # These loads wait for memory together.
            split = first + later
            exists = mask & (split < splits)
            if TAKES_MAX:
                value = maximum(value, load_wide(pointer + split * stride, exists, -INFINITY))
            else:
                value += load_wide(pointer + split * stride, exists)
    return tl.where(mask, value, 0.0) if TAKES_MAX else value


@triton.jit
def load_vector(
    vector: Vector, sample: tl.tensor, channel: tl.tensor, mask: tl.tensor, width: tl.tensor
) -> tl.tensor:
    if vector.IS_SPLIT:
        pointer = vector.pointer + (sample * vector.splits * width + channel)
        value = load_splits(pointer, mask, vector.splits, width, vector.TAKES_MAX)
    else:
        value = load_wide(vector.pointer + (sample * width + channel), mask)
    if vector.HAS_DERIVATIVE:
        derivative = load_wide(vector.derivative + (sample * width + channel), mask)
        value = chain(value, derivative, vector.IS_CLIPPED)
    return value


@triton.jit
def row_tile(program: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> tuple:
    """For kernels that take one row at a time: the row, a block of its columns, and their mask."""
    blocks = tl.cdiv(width, BLOCK)
    column = program % blocks * BLOCK + tl.arange(0, BLOCK)[None, :]
    return (program // blocks).to(tl.int64), column, column < width


@triton.jit
def sum_splits(
    result_ptr: tl.tensor,
    partial: Vector,
    channels: tl.tensor,
    BLOCK: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    sample, channel, mask = row_tile(tl.program_id(0) - first_program, channels, BLOCK)
    total = load_vector(partial, sample, channel, mask, channels)
    tl.store(result_ptr + (sample * channels + channel), total, mask)


def combine_launch(context: Context, kernel: Any, rows: int = 1, **arguments: Any) -> Independent:
    """For a kernel that combines partial results, with a thread for each sample and channel."""
    width = rows * context.channels
    programs = context.batch * cdiv(width, THREADS)
    return [context.launch(kernel, programs, channels=width, BLOCK=THREADS, **arguments)]


def split_sum(
    context: Context, result: Buffer, splits: int, rows: int = 1
) -> tuple[Vector, Independent]:
    """Where a reduction writes its sums, and any launch that then adds them up into `result`."""
    if splits == 1:
        return Vector(result), []
    size = context.batch * splits * rows * context.channels
    partial = Vector(context.scratch(size), splits, IS_SPLIT=True)
    return partial, combine_launch(context, sum_splits, rows, result_ptr=result, partial=partial)
