"""Mixed encoding (Algo. 2): a gated dense branch and a grouped branch, blended by λ.

    hidden = (w2 @ z) · sigmoid(w1 @ z)
    u      = sigmoid(w3 @ hidden)
    v      = sigmoid(grouped(z, theta))
    gate   = (1 − λ)·u + λ·v, or u·v

`ops.mixed_op` names the fusion modes. A tile lies within one group of theta, and the dense branch
computes the same channels.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import cdiv

from ..activations import sigmoid_pair
from ..arithmetic import float_bits, from_bits, load_wide
from ..context import Context
from ..launcher import Buffer, Independent
from ..products import Matmul, grouped_product, grouped_products, matmul_tile, matmul_with
from ..vectors import Vector, load_vector
from . import gate_and_scale
from .gate_and_scale import Scale, scale_planes, tile_and_split
from .grouped_matmul_shuffle import gradient_of, sum_rows

_BLEND_BLOCK = 512


class Fusion(NamedTuple):
    noise: Any
    blend_input: Any  # λ, or its logit.
    fixed_blend: int  # As `float_bits`.
    MODE: str


@triton.jit
def _branch_weights(fusion: Fusion, DTYPE: tl.constexpr) -> tuple:
    """1 − λ and λ."""
    if fusion.MODE == "adaptive":
        blend, rest = sigmoid_pair(load_wide(fusion.blend_input, True))
    else:
        if fusion.MODE == "tensor":
            blend = load_wide(fusion.blend_input, True)
        elif fusion.MODE == "random":
            blend = (tl.load(fusion.noise) < 0.5).to(DTYPE)
        else:
            blend = from_bits(fusion.fixed_blend, DTYPE)
        rest = 1.0 - blend
    return rest, blend


@triton.jit
def mixed_encoding_hidden(
    hidden_ptr: tl.tensor,
    z: Vector,
    w1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    w1_product_ptr: tl.tensor,
    w2_product_ptr: tl.tensor,
    matmul: Matmul,
    SAVES: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, matmul)
    w1_product, w2_product = grouped_products(z, (w1_ptr, w2_ptr), sample, group, output, matmul)
    offset = sample * matmul.outputs + output
    tl.store(hidden_ptr + offset, w2_product * sigmoid_pair(w1_product)[0], mask)
    if SAVES:
        tl.store(w1_product_ptr + offset, w1_product, mask)
        tl.store(w2_product_ptr + offset, w2_product, mask)


@triton.jit
def mixed_encoding(
    gate_ptr: tl.tensor,
    z: Vector,
    hidden: Vector,
    w3_ptr: tl.tensor,
    theta_ptr: tl.tensor,
    fusion: Fusion,
    u_derivative_ptr: tl.tensor,
    v_derivative_ptr: tl.tensor,
    u_ptr: tl.tensor,
    v_ptr: tl.tensor,
    grouped: Matmul,
    dense: Matmul,
    scale: Scale,
    SAVES: tl.constexpr,
) -> None:
    tile, split = tile_and_split(tl.program_id(0), scale)
    sample, group, output, mask = matmul_tile(tile, grouped)
    channel = group * grouped.outputs + output
    u_logit = grouped_product(hidden, w3_ptr, sample, group * 0, channel, dense)
    v, v_rest = sigmoid_pair(grouped_product(z, theta_ptr, sample, group, output, grouped))
    u, u_rest = sigmoid_pair(u_logit)
    if fusion.MODE == "mul":
        gate, u_weight, v_weight = u * v, v, u
    else:
        u_weight, v_weight = _branch_weights(fusion, grouped.SUM_DTYPE)
        gate = u_weight * u + v_weight * v
    offset, mask = sample * dense.outputs + channel, mask & (split == 0)
    tl.store(gate_ptr + offset, gate, mask)
    if SAVES:
        tl.store(u_derivative_ptr + offset, u_weight * (u * u_rest), mask)
        tl.store(v_derivative_ptr + offset, v_weight * (v * v_rest), mask)
        if fusion.MODE == "tensor" or fusion.MODE == "adaptive":
            tl.store(u_ptr + offset, u, mask)
            tl.store(v_ptr + offset, v, mask)
    scale_planes(scale, split, gate, sample, group, output, grouped.outputs)


@triton.jit
def mixed_encoding_hidden_backward(
    dw1_product_ptr: tl.tensor,
    dw2_product_ptr: tl.tensor,
    du_logit: Vector,
    w3_ptr: tl.tensor,
    w1_product_ptr: tl.tensor,
    w2_product_ptr: tl.tensor,
    matmul: Matmul,
    first_program: tl.tensor,
) -> None:
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, matmul)
    offset = sample * matmul.outputs + output
    share, rest = sigmoid_pair(load_wide(w1_product_ptr + offset, mask))
    w2_product = load_wide(w2_product_ptr + offset, mask)
    dhidden = grouped_product(du_logit, w3_ptr, sample, group, output, matmul)
    tl.store(dw1_product_ptr + offset, dhidden * w2_product * (share * rest), mask)
    tl.store(dw2_product_ptr + offset, dhidden * share, mask)


@triton.jit
def mixed_encoding_input_backward(
    dz_ptr: tl.tensor,
    dv_logit: Vector,
    dw1_product: Vector,
    dw2_product: Vector,
    theta_ptr: tl.tensor,
    w1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    grouped: Matmul,
    dense: Matmul,
    first_program: tl.tensor,
) -> None:
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, grouped)
    channel = group * grouped.outputs + output
    dz = grouped_product(dv_logit, theta_ptr, sample, group, output, grouped)
    dz += grouped_product(dw1_product, w1_ptr, sample, group * 0, channel, dense)
    dz += grouped_product(dw2_product, w2_ptr, sample, group * 0, channel, dense)
    tl.store(dz_ptr + (sample * dense.outputs + channel), dz, mask)


@triton.jit
def mixed_encoding_blend_backward(
    partial_ptr: tl.tensor,
    dgate: Vector,
    u_ptr: tl.tensor,
    v_ptr: tl.tensor,
    fusion: Fusion,
    elements: tl.tensor,
    channels: tl.tensor,
    BLOCK: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """Each program's part of the gradient of λ, or of its logit."""
    program = tl.program_id(0) - first_program
    offset = program.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offset < elements
    d = load_vector(dgate, offset // channels, offset % channels, mask, channels)
    # Two products, as in autograd, where ∞·v − ∞·u is NaN.
    total = tl.sum(d * load_wide(v_ptr + offset, mask) - d * load_wide(u_ptr + offset, mask))
    if fusion.MODE == "adaptive":
        rest, blend = _branch_weights(fusion, total.dtype)
        total *= blend * rest
    tl.store(partial_ptr + program, total)


def _fusion(context: Context) -> Fusion:
    op = context.op
    return Fusion(context.input("noise"), context.input("fusion"), float_bits(op.blend), op.fusion)


def forward(context: Context, z: Vector, gate: Buffer) -> list[Independent]:
    width = context.channels // context.sizes["G"]
    scale, apart = gate_and_scale.plan(context, width, width + context.sizes["R"])
    reduce = matmul_with(context, "w1", z, weights=2)
    grouped = matmul_with(context, "theta", z, weights=2, tile=scale.tile)
    hidden = context.intermediate("hidden", context.batch * context.sizes["R"])
    first = context.launch(
        mixed_encoding_hidden, reduce.programs, hidden_ptr=hidden, z=z, matmul=reduce
    )
    second = context.launch(
        mixed_encoding,
        grouped.programs * scale.splits,
        gate_ptr=gate,
        z=z,
        hidden=Vector(hidden),
        fusion=_fusion(context),
        grouped=grouped,
        dense=matmul_with(context, "w3", Vector(hidden), tile=grouped.tile),
        scale=scale,
    )
    return [[], [first], [second], apart]


def backward(context: Context, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Independent]:
    du_logit = dgate.through(context.saved("u_derivative"))
    dv_logit = dgate.through(context.saved("v_derivative"))
    first = [
        gradient_of(context, "w3", du_logit, context.saved("hidden")),
        gradient_of(context, "theta", dv_logit, z),
    ]
    second: Independent = []
    if dfusion := context.gradient("fusion"):
        elements = context.batch * context.channels
        programs = cdiv(elements, _BLEND_BLOCK)
        partial = context.scratch(programs)
        launch = context.launch(
            mixed_encoding_blend_backward,
            programs,
            partial_ptr=partial,
            dgate=dgate,
            fusion=_fusion(context),
            elements=elements,
            channels=context.channels,
            BLOCK=_BLEND_BLOCK,
        )
        first.append(launch)
        second.append(sum_rows(context, dfusion, Vector(partial), programs, 1))
    if not (dz or context.gradient("w1") or context.gradient("w2")):
        return [first, second, []]

    expand = matmul_with(context, "w3", du_logit, transposed=True)
    grouped = matmul_with(context, "theta", dv_logit, transposed=True)
    dw1_product, dw2_product = (
        Vector(context.scratch(context.batch * context.sizes["R"])) for _ in range(2)
    )
    to_hidden = context.launch(
        mixed_encoding_hidden_backward,
        expand.programs,
        dw1_product_ptr=dw1_product.pointer,
        dw2_product_ptr=dw2_product.pointer,
        du_logit=du_logit,
        matmul=expand,
    )
    to_input = dz and context.launch(
        mixed_encoding_input_backward,
        grouped.programs,
        dz_ptr=dz,
        dv_logit=dv_logit,
        dw1_product=dw1_product,
        dw2_product=dw2_product,
        grouped=grouped,
        dense=matmul_with(context, "w1", dw1_product, transposed=True, tile=grouped.tile),
    )
    dw1, dw2 = (
        gradient_of(context, "w1", dw1_product, z),
        gradient_of(context, "w2", dw2_product, z),
    )
    return [[*first, to_hidden], [*second, dw1, dw2, to_input], []]
