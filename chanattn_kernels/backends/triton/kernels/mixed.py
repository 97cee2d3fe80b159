"""Mixed encoding (Algo. 2): a gated dense branch and a grouped branch, fused by λ."""

from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import activate, from_bits, own_task, read, sigmoid, write
from .vectors import VectorSizes, grouped_product, vector_tile


class BranchSizes(NamedTuple):
    """A tile lies within one group, and the dense branch computes the same channels."""

    grouped: VectorSizes
    dense: VectorSizes


@triton.jit
def mixed_hidden(
    task: tl.tensor,
    hidden: tl.tensor,
    w1_slope: tl.tensor,
    w2_slope: tl.tensor,
    z: tl.tensor,
    w1: tl.tensor,
    w2: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """`(w2 @ z) · sigmoid(w1 @ z)`."""
    sample, group, output, live = vector_tile(own_task(task), sizes, form)
    logit = grouped_product(z, None, w1, sample, group, output, sizes, form)
    value = grouped_product(z, None, w2, sample, group, output, sizes, form)
    share, slope = activate(logit, "sigmoid")
    offset = sample * sizes.outputs + output
    tl.store(hidden + offset, value * share, live)
    write(w1_slope, offset, value * slope, live)
    write(w2_slope, offset, share, live)


@triton.jit
def mixed_gate(
    task: tl.tensor,
    gate: tl.tensor,
    w3_slope: tl.tensor,
    theta_slope: tl.tensor,
    fusion_slope: tl.tensor,
    z: tl.tensor,
    hidden: tl.tensor,
    w3: tl.tensor,
    theta: tl.tensor,
    fusion: tl.tensor,
    sizes: BranchSizes,
    form: tl.constexpr,
) -> None:
    """`fusion` points at λ, at its logit, or at the coin's noise."""
    sample, group, output, live = vector_tile(own_task(task), sizes.grouped, form)
    channel = group * sizes.grouped.outputs + output
    dense = grouped_product(hidden, None, w3, sample, group * 0, channel, sizes.dense, form)
    grouped = grouped_product(z, None, theta, sample, group, output, sizes.grouped, form)
    u, u_slope = activate(dense, "sigmoid")
    v, v_slope = activate(grouped, "sigmoid")
    offset = sample * sizes.dense.outputs + channel
    if form.kind == "mul":
        value, u_weight, v_weight = u * v, v, u
    else:
        steepness = 1.0
        if form.kind == "fixed":
            v_weight = from_bits(sizes.grouped.factor, form.dtype)
        elif form.kind == "coin":
            v_weight = (tl.load(fusion) < 0.5).to(form.dtype)
        else:
            v_weight = read(fusion, True)
        if form.kind == "adaptive":
            v_weight = sigmoid(v_weight)
            steepness = v_weight * (1.0 - v_weight)
        u_weight = 1.0 - v_weight
        value = u_weight * u + v_weight * v
        write(fusion_slope, offset + sample * sizes.dense.outputs, v * steepness, live)
        write(fusion_slope, offset + (sample + 1) * sizes.dense.outputs, u * steepness, live)
    tl.store(gate + offset, value, live)
    write(w3_slope, offset, u_weight * u_slope, live)
    write(theta_slope, offset, v_weight * v_slope, live)


@triton.jit
def mixed_gradient(
    task: tl.tensor,
    dz: tl.tensor,
    dgate: tl.tensor,
    dhidden: tl.tensor,
    w1_slope: tl.tensor,
    w2_slope: tl.tensor,
    theta_slope: tl.tensor,
    w1: tl.tensor,
    w2: tl.tensor,
    theta: tl.tensor,
    sizes: BranchSizes,
    form: tl.constexpr,
) -> None:
    sample, group, output, live = vector_tile(own_task(task), sizes.grouped, form)
    channel = group * sizes.grouped.outputs + output
    result = grouped_product(dgate, theta_slope, theta, sample, group, output, sizes.grouped, form)
    result += grouped_product(dhidden, w1_slope, w1, sample, group * 0, channel, sizes.dense, form)
    result += grouped_product(dhidden, w2_slope, w2, sample, group * 0, channel, sizes.dense, form)
    tl.store(dz + (sample * sizes.dense.outputs + channel), result, live)
