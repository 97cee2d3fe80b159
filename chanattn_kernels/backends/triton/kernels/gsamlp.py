"""The GSAMLP (Algo. 1). The blend between its two layers, and its slopes, are kept shuffled."""

import triton
import triton.language as tl

from .arithmetic import activate, from_bits, own_task, read, sigmoid, write
from .vectors import VectorSizes, channel_of, dot, grouped_product, read_vector, vector_tile


@triton.jit
def gsamlp(
    task: tl.tensor,
    result: tl.tensor,
    result_slope: tl.tensor,
    blends: tl.tensor,
    z_slope: tl.tensor,
    theta_slope: tl.tensor,
    omega_slope: tl.tensor,
    z: tl.tensor,
    theta: tl.tensor,
    omega: tl.tensor,
    w: tl.tensor,
    noise: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """Both layers in one launch: a group of the second computes just the blends that it takes."""
    index = own_task(task)
    sample, group, output, live = vector_tile(index, sizes, form)
    groups, width = sizes.groups, sizes.inputs
    channels = groups * width
    is_first_block = index % tl.cdiv(width, form.columns) == 0
    logit = tl.zeros((form.rows, form.columns), form.dtype)
    for first in range(0, width, form.depth):
        members = first + tl.arange(0, form.depth)
        member = members[None, :]
        shuffled = group * width + member
        origin = shuffled % groups * width
        channel = origin + shuffled // groups
        mask = (sample < sizes.batch) & (member < width)
        u, v = _first_layer(z, theta, omega, sample, origin, channel, member < width, sizes, form)
        kept = 1.0
        if noise is not None:
            draw = tl.load(noise + (sample * channels + channel), mask, 0.0)
            is_kept = draw >= from_bits(sizes.dropout, tl.float32)
            kept = tl.where(is_kept, from_bits(sizes.factor, form.dtype), 0.0)
        share = sigmoid(v * kept)
        own = read_vector(z, None, sizes.parts, sample, channel, mask, channels, form.reading)
        blend = tl.where(mask, own * (1.0 - share) + u * share, 0.0)

        offset, keeps = sample * channels + shuffled, mask & is_first_block
        write(blends, offset, blend, keeps)
        write(z_slope, offset, 1.0 - share, keeps)
        write(theta_slope, offset, share, keeps)
        steepness = share * (1.0 - share) * kept
        write(omega_slope, offset + sample * channels, u * steepness, keeps)
        write(omega_slope, offset + (sample + 1) * channels, own * steepness, keeps)

        place = (group * width + output).to(tl.int64) * width + members[:, None]
        logit = dot(blend, read(w + place, (output < width) & (members[:, None] < width)), logit)
    value, slope = activate(logit, form.kind)
    tl.store(result + (sample * channels + group * width + output), value, live)
    write(result_slope, sample * channels + group * width + output, slope, live)


@triton.jit
def _first_layer(
    z: tl.tensor,
    theta: tl.tensor,
    omega: tl.tensor,
    sample: tl.tensor,
    origin: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> tuple:
    """Each channel comes from a group of its own, which starts at `origin`, so this is no dot."""
    width = sizes.inputs
    u = tl.zeros((form.rows, form.depth), form.dtype)
    v = tl.zeros_like(u)
    samples = sample[:, :, None]
    for first in range(0, width, form.depth):
        term = first + tl.arange(0, form.depth)[None, None, :]
        mask = live[:, :, None] & (term < width)
        place = channel[:, :, None].to(tl.int64) * width + term
        values = read_vector(
            z,
            None,
            sizes.parts,
            samples,
            origin[:, :, None] + term,
            mask & (samples < sizes.batch),
            sizes.groups * width,
            form.reading,
        )
        u += tl.sum(values * read(theta + place, mask), 2)
        v += tl.sum(values * read(omega + place, mask), 2)
    return u, v


@triton.jit
def gsamlp_gradient(
    task: tl.tensor,
    dz: tl.tensor,
    dblend: tl.tensor,
    z_slope: tl.tensor,
    theta_slope: tl.tensor,
    omega_slope: tl.tensor,
    theta: tl.tensor,
    omega: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    sample, group, output, live = vector_tile(own_task(task), sizes, form)
    channels = sizes.groups * sizes.outputs
    shuffled = channel_of(group, output, sizes.groups, sizes.outputs, True)
    result = read_vector(dblend, z_slope, 1, sample, shuffled, live, channels, "")
    result += grouped_product(dblend, theta_slope, theta, sample, group, output, sizes, form)
    result += grouped_product(
        dblend, omega_slope, omega, sample, group, output, sizes, form, is_difference=True
    )
    tl.store(dz + (sample * channels + group * sizes.outputs + output), result, live)
