"""How the excitations read vectors of shape (N, C) and multiply them by weights.

A forward keeps the slope of each nonlinearity, so every backward is linear: it reads a gradient
times a slope, and multiplies that by a weight. Products are IEEE, never TF32.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import INFINITY, larger, read


class VectorSizes(NamedTuple):
    batch: int
    groups: int
    outputs: int  # Of one group, like `inputs`.
    inputs: int
    parts: int = 1  # Partial results that make up the source.
    hidden: int = 0  # A dense layer's width, or a filter's length.
    dropout: int = 0  # These two are `float_bits`.
    factor: int = 0  # The scale of what dropout keeps, or a fixed λ.


@dataclass(frozen=True)
class VectorForm:
    dtype: tl.dtype
    rows: int
    columns: int
    depth: int  # Terms of a sum that are loaded at once.
    reading: str = ""  # For `read_vector`.
    kind: str = ""  # The nonlinearity, fusion or pool.
    transposed: bool = False  # Whether weights are (G, in, out).
    reads_shuffled: bool = False
    writes_shuffled: bool = False


DOT_DEPTH = tl.constexpr(32)
_UNROLL = tl.constexpr(4)


@triton.jit
def vector_tile(task: tl.tensor, sizes: VectorSizes, form: tl.constexpr) -> tuple:
    """A column of samples, a group, a row of that group's outputs, and their joint mask."""
    blocks = tl.cdiv(sizes.outputs, form.columns)
    first = (task // (blocks * sizes.groups)).to(tl.int64) * form.rows
    sample = first + tl.arange(0, form.rows)[:, None]
    output = task % blocks * form.columns + tl.arange(0, form.columns)[None, :]
    live = (sample < sizes.batch) & (output < sizes.outputs)
    return sample, task // blocks % sizes.groups, output, live


@triton.jit
def channel_of(
    group: tl.tensor, member: tl.tensor, groups: tl.tensor, width: tl.tensor, shuffled: tl.constexpr
) -> tl.tensor:
    return member * groups + group if shuffled else group * width + member


@triton.jit
def read_vector(
    source: tl.tensor,
    slope: tl.tensor,
    parts: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    width: tl.tensor,
    reading: tl.constexpr,
) -> tl.tensor:
    """The sum over the parts of a source (N, parts, width), times a slope (N, width) if given.

    Reading "max" takes the largest part. With "clip", a slope of 0 stops even NaN, as ReLU's does.
    With "difference" the slope is (N, 2, width), two terms that multiply apart as they do in
    autograd, where ∞·a − ∞·b is NaN.
    """
    pointer = source + (sample * parts * width + channel)
    value = read(pointer, mask)
    for first in range(1, parts, _UNROLL):
        for later in tl.static_range(_UNROLL):  # These loads wait for memory together.
            part = first + later
            if reading == "max":
                value = larger(
                    value, read(pointer + part * width, mask & (part < parts), -INFINITY)
                )
            else:
                value += read(pointer + part * width, mask & (part < parts))
    if reading == "difference":
        pointer = slope + (2 * sample * width + channel)
        value = value * read(pointer, mask) - value * read(pointer + width, mask)
    elif slope is not None:
        factor = read(slope + (sample * width + channel), mask)
        value = (
            tl.where(factor == 0.0, 0.0, value * factor) if reading == "clip" else value * factor
        )
    return value


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    """Lanes past the end of the sum must be 0 in both operands, or 0·∞ would leak."""
    return tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)


@triton.jit
def grouped_product(
    source: tl.tensor,
    slope: tl.tensor,
    weight: tl.tensor,
    sample: tl.tensor,
    group: tl.tensor,
    output: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
    is_difference: tl.constexpr = False,
) -> tl.tensor:
    """A tile of `weight[group] @ source`.

    A long sum with few outputs is spread over the threads, since a dot would take it term by term.
    """
    inputs, outputs = sizes.inputs, sizes.outputs
    reading: tl.constexpr = "difference" if is_difference else form.reading
    weight += group.to(tl.int64) * inputs * outputs
    if form.depth > DOT_DEPTH:
        sample, output = sample[:, :, None], output[:, :, None]
        across = tl.arange(0, form.depth)[None, None, :]
        down = across
        total = tl.zeros((form.rows, form.columns, form.depth), form.dtype)
    else:
        across, down = tl.arange(0, form.depth)[None, :], tl.arange(0, form.depth)[:, None]
        total = tl.zeros((form.rows, form.columns), form.dtype)
    for first in range(0, inputs, form.depth):
        channel = channel_of(group, first + across, sizes.groups, inputs, form.reads_shuffled)
        mask = (sample < sizes.batch) & (first + across < inputs)
        width = sizes.groups * inputs
        left = read_vector(source, slope, sizes.parts, sample, channel, mask, width, reading)
        term = first + down
        if form.transposed:
            offset = term.to(tl.int64) * outputs + output
        else:
            offset = output.to(tl.int64) * inputs + term
        right = read(weight + offset, (output < outputs) & (term < inputs))
        total = total + left * right if form.depth > DOT_DEPTH else dot(left, right, total)
    return tl.sum(total, 2) if form.depth > DOT_DEPTH else total
