"""One linear layer, grouped or dense, and the gradients of a layer's weight and bias."""

import triton
import triton.language as tl

from .arithmetic import activate, own_task, read, write
from .vectors import VectorSizes, channel_of, dot, grouped_product, read_vector, vector_tile

_RUN = tl.constexpr(512)  # Samples summed apart from the rest, which bounds the rounding error.


@triton.jit
def linear(
    task: tl.tensor,
    result: tl.tensor,
    result_slope: tl.tensor,
    source: tl.tensor,
    slope: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """`kind(weight @ (source · slope) + bias)`. Transposed, it is a layer's backward."""
    sample, group, output, live = vector_tile(own_task(task), sizes, form)
    logit = grouped_product(source, slope, weight, sample, group, output, sizes, form)
    if bias is not None:
        logit += read(bias + output, output < sizes.outputs)
    value, value_slope = activate(logit, form.kind)
    channel = channel_of(group, output, sizes.groups, sizes.outputs, form.writes_shuffled)
    offset = sample * sizes.groups * sizes.outputs + channel
    tl.store(result + offset, value, live)
    write(result_slope, offset, value_slope, live)


@triton.jit
def weight_gradient(
    task: tl.tensor,
    result: tl.tensor,
    gradient: tl.tensor,
    slope: tl.tensor,
    source: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """`result[g, o, i] = Σ (gradient · slope)[n, g, o] · source[n, g, i]`, in the order of n."""
    groups, outputs, inputs = sizes.groups, sizes.outputs, sizes.inputs
    index = own_task(task)
    across, down = tl.cdiv(inputs, form.columns), tl.cdiv(outputs, form.rows)
    member = index % across * form.columns + tl.arange(0, form.columns)[None, :]
    output = index // across % down * form.rows + tl.arange(0, form.rows)[:, None]
    group = index // (across * down)
    channel = channel_of(group, output, groups, outputs, form.reads_shuffled)
    total = tl.zeros((form.rows, form.columns), form.dtype)
    for run in range(0, sizes.batch, _RUN):
        subtotal = tl.zeros_like(total)
        for first in range(run, tl.minimum(run + _RUN, sizes.batch), form.depth):
            samples = (first + tl.arange(0, form.depth)).to(tl.int64)
            sample = samples[None, :]
            mask = (sample < sizes.batch) & (output < outputs)
            left = read_vector(
                gradient, slope, sizes.parts, sample, channel, mask, groups * outputs, form.reading
            )
            offset = (samples[:, None] * groups + group) * inputs + member
            right = read(source + offset, (samples[:, None] < sizes.batch) & (member < inputs))
            subtotal = dot(left, right, subtotal)
        total += subtotal
    place = (group.to(tl.int64) * outputs + output) * inputs + member
    tl.store(result + place, total, (output < outputs) & (member < inputs))


@triton.jit
def batch_sum(
    task: tl.tensor,
    result: tl.tensor,
    gradient: tl.tensor,
    slope: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """`result[o] = Σ (gradient · slope)[n, o]`."""
    output = own_task(task) * form.columns + tl.arange(0, form.columns)[None, :]
    total = tl.zeros((form.depth, form.columns), form.dtype)
    for first in range(0, sizes.batch, form.depth):
        sample = (first + tl.arange(0, form.depth)[:, None]).to(tl.int64)
        mask = (sample < sizes.batch) & (output < sizes.outputs)
        total += read_vector(
            gradient, slope, sizes.parts, sample, output, mask, sizes.outputs, form.reading
        )
    tl.store(result + output, tl.sum(total, 0)[None, :], output < sizes.outputs)
