"""How kernels multiply vectors by weights. Products are IEEE, never TF32.

These products are small, so their time is that of their trips to memory, one after the other. Each
tile therefore loads as many terms of its sums at once as the registers hold.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from triton import cdiv, next_power_of_2

from .arithmetic import load_wide, round_down
from .context import Context
from .vectors import Vector, load_vector

_SHORT_SUM, _LONG_SUM = 64, 256
_FEWEST_ROWS = 2


class Matmul(NamedTuple):
    """A product of (N, groups · inputs) and a weight, and its tiles of samples × outputs."""

    batch: int
    groups: int
    outputs: int  # Of one group, like `inputs`.
    inputs: int
    SUM_DTYPE: tl.dtype
    IS_TRANSPOSED: bool  # Whether the weight is (groups, inputs, outputs), as in a backward.
    ROW_MULTIPLE: int  # Of the weight's last size. Knowing it lets the compiler widen its loads.
    ROWS: int
    COLUMNS: int
    DEPTH: int  # Terms of a sum in one load,
    LOADS: int  # and loads that are under way at once.
    IS_SPREAD: bool  # Whether threads share each sum. In a dot, one thread takes it term by term.

    @property
    def tile(self) -> tuple[int, int]:
        return self.ROWS, self.COLUMNS

    @property
    def programs(self) -> int:
        return cdiv(self.batch, self.ROWS) * self.groups * cdiv(self.outputs, self.COLUMNS)


def matmul_with(
    context: Context,
    weight: str,
    source: Vector,
    transposed: bool = False,
    weights: int = 1,
    tile: tuple[int, int] | None = None,
) -> Matmul:
    """For so many `weights` of shape (G, out, in), or (out, in) with any sizes of 1 after it.

    `tile` fixes the rows and columns, for a program that does more than this product.
    """
    shape = context.call.inputs[weight].shape
    is_grouped = len(shape) == 3 and context.op.excite != "se"
    groups, outputs, inputs = shape if is_grouped else (1, *shape[:2])
    multiple = math.gcd(inputs, 8) if inputs % 4 == 0 else 1
    if transposed:
        outputs, inputs = inputs, outputs
    is_double = context.sum_dtype == tl.float64
    # A dot would read a weight that is not transposed from one bank of shared memory.
    is_spread = not transposed or (inputs > _LONG_SUM and not tile)
    if tile:
        rows, columns = tile
        depth = 16 if is_spread and rows > 1 else 32
        loads = 8 if rows == _FEWEST_ROWS else 4
    else:
        rows, columns, depth, loads = _largest_tile(inputs, outputs, transposed)
        tiles = cdiv(context.batch, rows) * groups * cdiv(outputs, columns)
        # Small tiles load the weight more often, but finish sooner where processors are idle.
        if 2 * tiles < context.rule.processors or source.IS_SPLIT or is_double:
            rows, loads = _FEWEST_ROWS, 8
            if inputs > _LONG_SUM:
                columns, depth = columns // 2, 2 * depth
        elif is_spread and (weights > 1 or multiple == 1 or source.HAS_DERIVATIVE):
            # Each of these takes more registers.
            rows, columns = (rows, columns // 2) if inputs <= _SHORT_SUM else (rows // 2, columns)
    if is_spread and multiple == 1 and rows > _FEWEST_ROWS:
        loads //= 2  # Each element then has an address of its own.
    if source.IS_SPLIT:  # Its parts are what is loaded at once.
        depth, loads = min(next_power_of_2(max(inputs, 16)), (1 if is_double else 4) * depth), 1
    loads = 1 if is_double else min(loads, next_power_of_2(cdiv(inputs, depth)))
    sizes = context.batch, groups, outputs, inputs, context.sum_dtype
    return Matmul(*sizes, transposed, multiple, rows, columns, depth, loads, is_spread)


def _largest_tile(inputs: int, outputs: int, transposed: bool) -> tuple[int, int, int, int]:
    """Rows, columns, depth and loads: the quickest in the simulator that spill no registers."""
    if inputs > _LONG_SUM:
        return (8, 16, 64, 4) if transposed else (8, 8, 64, 8)
    if inputs > _SHORT_SUM:
        return (8, 32, 32, 4) if transposed else (16, 16, 32, 4)
    return 16, 32 if outputs > 16 else 16, 16, 4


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
    """A tile of `weight[group] @ source`."""
    return grouped_products(source, (weight_ptr,), sample, group, output, matmul)[0]


@triton.jit
def grouped_products(
    source: Vector,
    weights: tl.tuple,
    sample: tl.tensor,
    group: tl.tensor,
    output: tl.tensor,
    matmul: Matmul,
) -> tuple:
    """That tile for each of several weights, from one load of the source."""
    inputs, outputs, terms = matmul.inputs, matmul.outputs, tl.arange(0, matmul.DEPTH)
    if matmul.IS_TRANSPOSED:
        outputs = round_down(outputs, matmul.ROW_MULTIPLE)
    else:
        inputs = round_down(inputs, matmul.ROW_MULTIPLE)
    origin = group.to(tl.int64) * inputs * outputs
    # The weight's rows lie along the last axis, as neighbouring threads do.
    if not matmul.IS_SPREAD:
        across, down = terms[None, :], terms[:, None]
        total = tl.zeros((matmul.ROWS, matmul.COLUMNS), matmul.SUM_DTYPE)
    elif matmul.IS_TRANSPOSED:
        sample, output = sample[:, :, None], output[:, None, :]
        across, down = terms[None, :, None], terms[None, :, None]
        total = tl.zeros((matmul.ROWS, matmul.DEPTH, matmul.COLUMNS), matmul.SUM_DTYPE)
    else:
        sample, output = sample[:, :, None], output[:, :, None]
        across, down = terms[None, None, :], terms[None, None, :]
        total = tl.zeros((matmul.ROWS, matmul.COLUMNS, matmul.DEPTH), matmul.SUM_DTYPE)
    totals: tl.tuple = ()
    for _ in tl.static_range(len(weights)):
        totals += (total,)
    for start in range(0, inputs, matmul.LOADS * matmul.DEPTH):
        loaded: tl.tuple = ()
        for i in tl.static_range(matmul.LOADS):
            first = start + i * matmul.DEPTH
            term = first + down
            if matmul.IS_TRANSPOSED:
                offset = term.to(tl.int64) * outputs + (origin + output)
            else:
                offset = origin + output.to(tl.int64) * inputs + term
            rights: tl.tuple = ()
            for j in tl.static_range(len(weights)):
                rights += (load_wide(weights[j] + offset, (output < outputs) & (term < inputs)),)
            channel = channel_of(group, first + across, matmul.groups, inputs, source.IS_SHUFFLED)
            mask = (sample < matmul.batch) & (first + across < inputs)
            left = load_vector(source, sample, channel, mask, matmul.groups * inputs)
            loaded += ((left, rights),)
        for i in tl.static_range(matmul.LOADS):
            totals = _add_products(totals, loaded[i][0], loaded[i][1], matmul.IS_SPREAD)
    TERMS_AXIS: tl.constexpr = 1 if matmul.IS_TRANSPOSED else 2
    products: tl.tuple = ()
    for j in tl.static_range(len(weights)):
        products += (tl.sum(totals[j], TERMS_AXIS) if matmul.IS_SPREAD else totals[j],)
    return products


@triton.jit
def _add_products(
    totals: tl.tuple, left: tl.tensor, rights: tl.tuple, IS_SPREAD: tl.constexpr
) -> tuple:
    sums: tl.tuple = ()
    for j in tl.static_range(len(totals)):
        sums += (totals[j] + left * rights[j] if IS_SPREAD else dot(left, rights[j], totals[j]),)
    return sums
