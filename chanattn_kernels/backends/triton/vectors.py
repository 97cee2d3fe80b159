"""How kernels load vectors of shape (N, C), and multiply them by weights.

Products are IEEE, never TF32.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from .activations import CLIPPED, chain
from .arithmetic import INFINITY, load_wide, maximum, round_down
from .context import Context
from .launcher import Buffer, Independent, Launch
from .rules import THREADS

_LONG_SUM = 64
_DOT_DEPTH = tl.constexpr(32)
_LOADS_AT_ONCE = tl.constexpr(4)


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
    value = load_wide(pointer, mask)
    for first in range(1, splits, _LOADS_AT_ONCE):
        for later in tl.static_range(_LOADS_AT_ONCE):  # These loads wait for memory together.
            split = first + later
            exists = mask & (split < splits)
            if TAKES_MAX:
                value = maximum(value, load_wide(pointer + split * stride, exists, -INFINITY))
            else:
                value += load_wide(pointer + split * stride, exists)
    return value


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


class Matmul(NamedTuple):
    """A product of (N, groups · inputs) and a weight, and its tiles of samples × outputs."""

    batch: int
    groups: int
    outputs: int  # Of one group, like `inputs`.
    inputs: int
    SUM_DTYPE: tl.dtype
    ROWS: int
    COLUMNS: int
    DEPTH: int  # Terms of a sum that are loaded at once.
    INPUTS_MULTIPLE: int  # Knowing it lets the compiler widen its loads.
    IS_TRANSPOSED: bool  # Whether the weight is (groups, inputs, outputs), as in a backward.

    @property
    def programs(self) -> int:
        return cdiv(self.batch, self.ROWS) * self.groups * cdiv(self.outputs, self.COLUMNS)

    def tiled_like(self, other: "Matmul") -> "Matmul":
        return self._replace(ROWS=other.ROWS, COLUMNS=other.COLUMNS, DEPTH=other.DEPTH)


def matmul_with(context: Context, weight: str, transposed: bool = False) -> Matmul:
    """For a weight of shape (G, out, in), or (out, in) with any sizes of 1 after it."""
    shape = context.call.inputs[weight].shape
    is_grouped = len(shape) == 3 and context.op.excite != "se"
    groups, outputs, inputs = shape if is_grouped else (1, *shape[:2])
    if transposed:
        outputs, inputs = inputs, outputs
    tile = (4, 4, 256) if inputs >= max(_LONG_SUM, 2 * outputs) else (16, 32, 16)
    multiple = 16 if inputs % 16 == 0 else 1
    return Matmul(
        context.batch, groups, outputs, inputs, context.sum_dtype, *tile, multiple, transposed
    )


@triton.jit
def matmul_tile(program: tl.tensor, matmul: Matmul) -> tuple:
    """A column of samples, a group, a row of that group's outputs, and their joint mask."""
    blocks = tl.cdiv(matmul.outputs, matmul.COLUMNS)
    first = (program // (blocks * matmul.groups)).to(tl.int64) * matmul.ROWS
    sample = first + tl.arange(0, matmul.ROWS)[:, None]
    output = program % blocks * matmul.COLUMNS + tl.arange(0, matmul.COLUMNS)[None, :]
    mask = (sample < matmul.batch) & (output < matmul.outputs)
    return sample, program // blocks % matmul.groups, output, mask


@triton.jit
def channel_of(
    group: tl.tensor,
    member: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    IS_SHUFFLED: tl.constexpr,
) -> tl.tensor:
    return member * groups + group if IS_SHUFFLED else group * width + member


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    """Lanes past the end of the sum must be 0 in both operands, or 0·∞ would leak."""
    return tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)


@triton.jit
def grouped_product(
    source: Vector,
    weight_ptr: tl.tensor,
    sample: tl.tensor,
    group: tl.tensor,
    output: tl.tensor,
    matmul: Matmul,
) -> tl.tensor:
    """A tile of `weight[group] @ source`.

    A long sum with few outputs is spread over the threads, since a dot would take it term by term.
    """
    IS_SPREAD: tl.constexpr = matmul.DEPTH > _DOT_DEPTH
    inputs, outputs = round_down(matmul.inputs, matmul.INPUTS_MULTIPLE), matmul.outputs
    weight_ptr += group.to(tl.int64) * inputs * outputs
    if IS_SPREAD:
        sample, output = sample[:, :, None], output[:, :, None]
        across = tl.arange(0, matmul.DEPTH)[None, None, :]
        down = across
        total = tl.zeros((matmul.ROWS, matmul.COLUMNS, matmul.DEPTH), matmul.SUM_DTYPE)
    else:
        across, down = tl.arange(0, matmul.DEPTH)[None, :], tl.arange(0, matmul.DEPTH)[:, None]
        total = tl.zeros((matmul.ROWS, matmul.COLUMNS), matmul.SUM_DTYPE)
    for first in range(0, inputs, matmul.DEPTH):
        channel = channel_of(group, first + across, matmul.groups, inputs, source.IS_SHUFFLED)
        mask = (sample < matmul.batch) & (first + across < inputs)
        left = load_vector(source, sample, channel, mask, matmul.groups * inputs)
        term = first + down
        if matmul.IS_TRANSPOSED:
            offset = term.to(tl.int64) * outputs + output
        else:
            offset = output.to(tl.int64) * inputs + term
        right = load_wide(weight_ptr + offset, (output < outputs) & (term < inputs))
        total = total + left * right if IS_SPREAD else dot(left, right, total)
    return tl.sum(total, 2) if IS_SPREAD else total
