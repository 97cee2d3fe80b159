"""The GSAMLP (Algo. 1), with a sigmoid after it where it is a block's gate.

    u      = grouped(z, theta)
    g      = sigmoid(dropout(grouped(z, omega)))
    logits = grouped(shuffle(z·(1 − g) + u·g), w)

u and the logit of g are saved in shuffled order, like the blend.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..activations import activate, sigmoid_pair
from ..arithmetic import float_bits, from_bits, load_wide
from ..context import Context
from ..launcher import Buffer, Independent
from ..products import Matmul, grouped_product, grouped_products, matmul_tile, matmul_with
from ..vectors import Vector, load_vector
from . import gate_and_scale
from .gate_and_scale import Scale, scale_planes, tile_and_split
from .grouped_matmul_shuffle import gradient_of


class Dropout(NamedTuple):
    noise: Any
    rate: int  # These two are `float_bits`.
    kept_scale: int
    IS_ON: bool


@triton.jit
def _drop(value: tl.tensor, dropout: Dropout, offset: tl.tensor, mask: tl.tensor) -> tl.tensor:
    if dropout.IS_ON:
        is_kept = tl.load(dropout.noise + offset, mask, 0.0) >= from_bits(dropout.rate, tl.float32)
        value *= tl.where(is_kept, from_bits(dropout.kept_scale, value.dtype), 0.0)
    return value


@triton.jit
def gsamlp_blend(
    shuffled_blend_ptr: tl.tensor,
    z: Vector,
    theta_ptr: tl.tensor,
    omega_ptr: tl.tensor,
    dropout: Dropout,
    u_ptr: tl.tensor,
    g_logit_ptr: tl.tensor,
    matmul: Matmul,
    SAVES: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, matmul)
    channels, channel = matmul.groups * matmul.outputs, group * matmul.outputs + output
    own = load_vector(z, sample, channel, mask, channels)
    u, g_logit = grouped_products(z, (theta_ptr, omega_ptr), sample, group, output, matmul)
    g_logit = _drop(g_logit, dropout, sample * channels + channel, mask)
    g, rest = sigmoid_pair(g_logit)
    shuffled = sample * channels + (output * matmul.groups + group)
    tl.store(shuffled_blend_ptr + shuffled, own * rest + u * g, mask)
    if SAVES:
        tl.store(u_ptr + shuffled, u, mask)
        tl.store(g_logit_ptr + shuffled, g_logit, mask)


@triton.jit
def gsamlp_output(
    result_ptr: tl.tensor,
    blend: Vector,
    w_ptr: tl.tensor,
    gate_derivative_ptr: tl.tensor,
    matmul: Matmul,
    scale: Scale,
    IS_GATE: tl.constexpr,
    SAVES: tl.constexpr,
) -> None:
    tile, split = tile_and_split(tl.program_id(0), scale)
    sample, group, output, mask = matmul_tile(tile, matmul)
    logit = grouped_product(blend, w_ptr, sample, group, output, matmul)
    gate, derivative = activate(logit, "sigmoid")
    offset, mask = (sample * matmul.groups + group) * matmul.outputs + output, mask & (split == 0)
    tl.store(result_ptr + offset, gate if IS_GATE else logit, mask)
    if SAVES and IS_GATE:
        tl.store(gate_derivative_ptr + offset, derivative, mask)
    scale_planes(scale, split, gate, sample, group, output, matmul.outputs)


@triton.jit
def gsamlp_blend_backward(
    direct_ptr: tl.tensor,
    du_ptr: tl.tensor,
    dg_logit_ptr: tl.tensor,
    dlogit: Vector,
    w_ptr: tl.tensor,
    z_ptr: tl.tensor,
    u_ptr: tl.tensor,
    g_logit_ptr: tl.tensor,
    dropout: Dropout,
    matmul: Matmul,
    first_program: tl.tensor,
) -> None:
    """Back through w, the shuffle and the blend. `direct_ptr` takes the blend's own part of dz."""
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, matmul)
    groups, width = matmul.groups, matmul.outputs
    shuffled = group * width + output
    saved = sample * groups * width + shuffled
    own = sample * groups * width + (shuffled % groups * width + shuffled // groups)
    z, u = load_wide(z_ptr + own, mask), load_wide(u_ptr + saved, mask)
    g, rest = sigmoid_pair(load_wide(g_logit_ptr + saved, mask))
    g_derivative = _drop(g * rest, dropout, own, mask)
    dblend = grouped_product(dlogit, w_ptr, sample, group, output, matmul)
    tl.store(direct_ptr + own, dblend * rest, mask)
    tl.store(du_ptr + own, dblend * g, mask)
    # Two products, as in autograd, where ∞·u − ∞·z may be NaN.
    tl.store(dg_logit_ptr + own, (dblend * u - dblend * z) * g_derivative, mask)


@triton.jit
def gsamlp_input_backward(
    dz_ptr: tl.tensor,
    direct_ptr: tl.tensor,
    du: Vector,
    dg_logit: Vector,
    theta_ptr: tl.tensor,
    omega_ptr: tl.tensor,
    matmul: Matmul,
    first_program: tl.tensor,
) -> None:
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, matmul)
    own = (sample * matmul.groups + group) * matmul.outputs + output
    dz = load_wide(direct_ptr + own, mask)
    dz += grouped_product(du, theta_ptr, sample, group, output, matmul)
    dz += grouped_product(dg_logit, omega_ptr, sample, group, output, matmul)
    tl.store(dz_ptr + own, dz, mask)


def _dropout(context: Context) -> Dropout:
    rate = context.op.dropout
    kept_scale = float_bits(1 / (1 - rate) if rate < 1 else 0)
    return Dropout(context.input("noise"), float_bits(rate), kept_scale, context.op.has_dropout)


def forward(context: Context, z: Vector, result: Buffer) -> list[Independent]:
    blend = Vector(context.intermediate("shuffled_blend", context.batch * context.channels))
    first = matmul_with(context, "theta", z, weights=2)
    scale, apart = gate_and_scale.plan(context, first.outputs, first.inputs)
    second = matmul_with(context, "w", blend, tile=scale.tile)
    to_blend = context.launch(
        gsamlp_blend,
        first.programs,
        shuffled_blend_ptr=blend.pointer,
        z=z,
        dropout=_dropout(context),
        matmul=first,
    )
    to_result = context.launch(
        gsamlp_output,
        second.programs * scale.splits,
        result_ptr=result,
        blend=blend,
        matmul=second,
        scale=scale,
        IS_GATE=context.op.scale,
    )
    return [[], [to_blend], [to_result], apart]


def backward(context: Context, z: Buffer, dresult: Vector, dz: Buffer | None) -> list[Independent]:
    dlogit = dresult.through(context.saved("gate_derivative")) if context.op.scale else dresult
    dw = gradient_of(context, "w", dlogit, context.saved("shuffled_blend"))
    if not (dz or context.gradient("theta") or context.gradient("omega")):
        return [[dw], []]
    matmul = matmul_with(context, "w", dlogit, transposed=True)
    direct, du, dg_logit = (context.scratch(context.batch * context.channels) for _ in range(3))
    blend = context.launch(
        gsamlp_blend_backward,
        matmul.programs,
        direct_ptr=direct,
        du_ptr=du,
        dg_logit_ptr=dg_logit,
        dlogit=dlogit,
        z_ptr=z,
        dropout=_dropout(context),
        matmul=matmul,
    )
    dtheta = gradient_of(context, "theta", Vector(du), z)
    domega = gradient_of(context, "omega", Vector(dg_logit), z)
    matmul = matmul_with(context, "theta", Vector(du), transposed=True)
    parts = {"direct_ptr": direct, "du": Vector(du), "dg_logit": Vector(dg_logit)}
    to_z = context.launch(gsamlp_input_backward, matmul.programs, dz_ptr=dz, matmul=matmul, **parts)
    return [[dw, blend], [dtheta, domega, dz and to_z], []]
