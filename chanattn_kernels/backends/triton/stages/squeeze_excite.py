"""The MLP of Squeeze-and-Excitation: gate = gate_fn(w2 @ act(w1 @ z + b1) + b2)."""

import triton
import triton.language as tl

from ..activations import CLIPPED, activate, chain
from ..arithmetic import load_wide
from ..context import Context
from ..launcher import Buffer, Independent, Launch
from ..products import Matmul, grouped_product, matmul_tile, matmul_with
from ..vectors import Vector
from . import gate_and_scale
from .gate_and_scale import Scale, scale_planes, tile_and_split
from .grouped_matmul_shuffle import gradient_of, input_gradient, sum_rows


@triton.jit
def squeeze_excite_layer(
    result_ptr: tl.tensor,
    source: Vector,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    saved_ptr: tl.tensor,
    matmul: Matmul,
    scale: Scale,
    ACTIVATION: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    SAVES_LOGIT: tl.constexpr,
    SAVES_DERIVATIVE: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    tile, split = tile_and_split(tl.program_id(0) - first_program, scale)
    sample, group, output, mask = matmul_tile(tile, matmul)
    logit = grouped_product(source, weight_ptr, sample, group, output, matmul)
    if HAS_BIAS:
        logit += load_wide(bias_ptr + output, output < matmul.outputs)
    value, derivative = activate(logit, ACTIVATION)
    offset, mask = sample * matmul.outputs + output, mask & (split == 0)
    tl.store(result_ptr + offset, value, mask)
    if SAVES_LOGIT:
        tl.store(saved_ptr + offset, logit, mask)
    elif SAVES_DERIVATIVE:
        tl.store(saved_ptr + offset, derivative, mask)
    scale_planes(scale, split, value, sample, group, output, matmul.outputs)


@triton.jit
def squeeze_excite_hidden_backward(
    dhidden_logit_ptr: tl.tensor,
    dlogit: Vector,
    w2_ptr: tl.tensor,
    hidden_logit_ptr: tl.tensor,
    matmul: Matmul,
    ACTIVATION: tl.constexpr,
    IS_CLIPPED: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    sample, group, output, mask = matmul_tile(tl.program_id(0) - first_program, matmul)
    offset = sample * matmul.outputs + output
    _, derivative = activate(load_wide(hidden_logit_ptr + offset, mask), ACTIVATION)
    dhidden = grouped_product(dlogit, w2_ptr, sample, group, output, matmul)
    tl.store(dhidden_logit_ptr + offset, chain(dhidden, derivative, IS_CLIPPED), mask)


def forward(context: Context, z: Vector, gate: Buffer) -> list[Independent]:
    epilogue, apart = gate_and_scale.plan(context, context.channels, context.sizes["R"])

    def layer(number: int, source: Vector, result: Buffer, activation: str, saved: str) -> Launch:
        scale, bias = epilogue if number == 2 else Scale(), context.input(f"b{number}")
        matmul = matmul_with(context, f"w{number}", source, tile=scale.tile)
        return context.launch(
            squeeze_excite_layer,
            matmul.programs * scale.splits,
            result_ptr=result,
            source=source,
            weight_ptr=Buffer(f"w{number}"),
            bias_ptr=bias,
            saved_ptr=context.saved(saved),
            matmul=matmul,
            scale=scale,
            ACTIVATION=activation,
            HAS_BIAS=bool(bias),
            SAVES_LOGIT=context.saves and number == 1,
            SAVES_DERIVATIVE=context.saves and number == 2,
        )

    hidden = context.intermediate("hidden", context.batch * context.sizes["R"])
    return [
        [],
        [layer(1, z, hidden, context.op.act, "hidden_logit")],
        [layer(2, Vector(hidden), gate, context.op.gate, "gate_derivative")],
        apart,
    ]


def backward(context: Context, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Independent]:
    batch, width = context.batch, context.sizes["R"]
    dlogit = dgate.through(context.saved("gate_derivative"), context.op.gate)
    first = [
        gradient_of(context, "w2", dlogit, context.saved("hidden")),
        sum_rows(context, context.gradient("b2"), dlogit, batch, context.channels),
    ]
    if not (dz or context.gradient("w1") or context.gradient("b1")):
        return [first, []]
    matmul = matmul_with(context, "w2", dlogit, transposed=True)
    dhidden = Vector(context.scratch(batch * width))
    to_hidden = context.launch(
        squeeze_excite_hidden_backward,
        matmul.programs,
        dhidden_logit_ptr=dhidden.pointer,
        dlogit=dlogit,
        matmul=matmul,
        ACTIVATION=context.op.act,
        IS_CLIPPED=context.op.act in CLIPPED,
    )
    second = [
        gradient_of(context, "w1", dhidden, z),
        sum_rows(context, context.gradient("b1"), dhidden, batch, width),
        input_gradient(context, "w1", dhidden, dz),
    ]
    return [[*first, to_hidden], second, []]
