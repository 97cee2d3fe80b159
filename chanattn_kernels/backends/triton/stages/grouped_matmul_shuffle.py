"""The grouped linear map and its channel shuffle.

    y[n, g, o] = Σᵢ weight[g, o, i] · z[n, g, i], stored at channel o·G + g if it is shuffled

A dense layer is the same with one group, so the other excitations use these backward kernels too.
Every sum over the batch is taken in a fixed order.
"""

import triton
import triton.language as tl
from triton import cdiv

from ..arithmetic import load_wide, round_down
from ..context import Context
from ..launcher import Buffer, Independent, Launch
from ..products import Matmul, channel_of, dot, grouped_product, matmul_tile, matmul_with
from ..vectors import Vector, load_vector

# Samples are summed in runs of so many terms for each thread, which bounds the rounding error.
_DOT_TERMS = tl.constexpr(512)
_SUM_TERMS = tl.constexpr(32)


@triton.jit
def grouped_matmul_shuffle(
    result_ptr: tl.tensor,
    source: Vector,
    weight_ptr: tl.tensor,
    matmul: Matmul,
    SHUFFLES: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """With a transposed `matmul`, this is the gradient of a layer's input."""
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, matmul)
    product = grouped_product(source, weight_ptr, sample, group, output, matmul)
    channel = channel_of(group, output, matmul.groups, matmul.outputs, SHUFFLES)
    tl.store(result_ptr + (sample * matmul.groups * matmul.outputs + channel), product, mask)


@triton.jit
def weight_gradient(
    dweight_ptr: tl.tensor,
    doutput: Vector,
    input_ptr: tl.tensor,
    matmul: Matmul,
    first_program: tl.tensor,
) -> None:
    """dweight[g, o, i] = Σₙ doutput[n, g, o] · input[n, g, i], in tiles of outputs × inputs."""
    program = tl.program_id(0) - first_program
    batch, groups, outputs = matmul.batch, matmul.groups, matmul.outputs
    inputs = round_down(matmul.inputs, matmul.ROW_MULTIPLE)
    across, down = tl.cdiv(inputs, matmul.COLUMNS), tl.cdiv(outputs, matmul.ROWS)
    member = program % across * matmul.COLUMNS + tl.arange(0, matmul.COLUMNS)[None, :]
    output = program // across % down * matmul.ROWS + tl.arange(0, matmul.ROWS)[:, None]
    group = program // (across * down)
    channel = channel_of(group, output, groups, outputs, doutput.IS_SHUFFLED)
    total = tl.zeros((matmul.ROWS, matmul.COLUMNS), matmul.SUM_DTYPE)
    for start in range(0, batch, _DOT_TERMS):
        subtotal = tl.zeros_like(total)
        for first in range(start, start + tl.minimum(_DOT_TERMS, batch - start), matmul.DEPTH):
            samples = (first + tl.arange(0, matmul.DEPTH)).to(tl.int64)
            mask = (samples[None, :] < batch) & (output < outputs)
            left = load_vector(doutput, samples[None, :], channel, mask, groups * outputs)
            offset = (samples[:, None] * groups + group) * inputs + member
            right = load_wide(input_ptr + offset, (samples[:, None] < batch) & (member < inputs))
            subtotal = dot(left, right, subtotal)
        total += subtotal
    offset = (group.to(tl.int64) * outputs + output) * inputs + member
    tl.store(dweight_ptr + offset, total, (output < outputs) & (member < inputs))


@triton.jit
def batch_sum(
    result_ptr: tl.tensor,
    source: Vector,
    rows: tl.tensor,
    width: tl.tensor,
    SUM_DTYPE: tl.constexpr,
    COLUMNS: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """result[c] = Σₙ source[n, c], which is the gradient of a bias."""
    ROWS: tl.constexpr = 1024 // COLUMNS
    column = (tl.program_id(0) - first_program) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), SUM_DTYPE)
    for start in range(0, rows, _SUM_TERMS * ROWS):
        subtotal = tl.zeros_like(total)
        for first in range(start, start + tl.minimum(_SUM_TERMS * ROWS, rows - start), ROWS):
            row = (first + tl.arange(0, ROWS)[:, None]).to(tl.int64)
            subtotal += load_vector(source, row, column, (row < rows) & (column < width), width)
        total += subtotal
    tl.store(result_ptr + column, tl.sum(total, 0)[None, :], column < width)


def input_gradient(
    context: Context, weight: str, doutput: Vector, dinput: Buffer | None
) -> Launch | None:
    matmul = matmul_with(context, weight, doutput, transposed=True)
    return dinput and _product(matmul, weight, doutput, dinput, False)


def gradient_of(
    context: Context, name: str, doutput: Vector, input: Buffer | None
) -> Launch | None:
    """The gradient of a layer's weight, if it is wanted."""
    is_deep = context.batch > 16 and context.sum_dtype == tl.float32
    matmul = matmul_with(context, name, doutput, tile=(32, 32))
    matmul = matmul._replace(DEPTH=32 if is_deep else 16, LOADS=1)
    programs = matmul.groups * cdiv(matmul.outputs, 32) * cdiv(matmul.inputs, 32)
    dweight, arguments = context.gradient(name), {"doutput": doutput, "input_ptr": input}
    return dweight and Launch(
        weight_gradient, programs, dweight_ptr=dweight, matmul=matmul, **arguments
    )


def sum_rows(
    context: Context, result: Buffer | None, source: Vector, rows: int, width: int
) -> Launch | None:
    arguments = {"result_ptr": result, "source": source, "rows": rows, "width": width}
    constants = {"SUM_DTYPE": context.sum_dtype, "COLUMNS": 32 if width > 1 else 1}
    return result and Launch(batch_sum, cdiv(width, 32), **arguments, **constants)


def _product(matmul: Matmul, weight: str, source: Vector, result: Buffer, shuffles: bool) -> Launch:
    tensors = {"result_ptr": result, "source": source, "weight_ptr": Buffer(weight)}
    return Launch(
        grouped_matmul_shuffle, matmul.programs, matmul=matmul, SHUFFLES=shuffles, **tensors
    )


def forward(context: Context, z: Vector, result: Buffer) -> list[Independent]:
    matmul = matmul_with(context, "weight", z)
    return [[], [_product(matmul, "weight", z, result, bool(context.op.shuffle))]]


def backward(context: Context, z: Buffer, dresult: Vector, dz: Buffer | None) -> list[Independent]:
    dresult = dresult._replace(IS_SHUFFLED=bool(context.op.shuffle))
    dweight = gradient_of(context, "weight", dresult, z)
    return [[dweight, input_gradient(context, "weight", dresult, dz)], []]
