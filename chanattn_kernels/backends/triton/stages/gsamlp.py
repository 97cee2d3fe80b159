"""The GSAMLP (Algo. 1), with a sigmoid after it where it is a block's gate.

    u      = grouped(z, theta)
    g      = sigmoid(dropout(grouped(z, omega)))
    logits = grouped(shuffle(z·(1 − g) + u·g), w)

u and the logit of g are saved in shuffled order, like the blend.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import next_power_of_2

from ..activations import activate, sigmoid_pair
from ..arithmetic import float_bits, from_bits, load_wide, round_down
from ..context import Context
from ..launcher import Buffer, Independent
from ..vectors import Matmul, Vector, dot, grouped_product, load_vector, matmul_tile, matmul_with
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
def gsamlp(
    result_ptr: tl.tensor,
    z: Vector,
    theta_ptr: tl.tensor,
    omega_ptr: tl.tensor,
    w_ptr: tl.tensor,
    dropout: Dropout,
    u_ptr: tl.tensor,
    g_logit_ptr: tl.tensor,
    shuffled_blend_ptr: tl.tensor,
    gate_derivative_ptr: tl.tensor,
    matmul: Matmul,
    IS_GATE: tl.constexpr,
    SAVES: tl.constexpr,
    first_program: tl.tensor,
) -> None:
    """Both layers in one launch: a group of the second computes just the blends that it takes."""
    program = tl.program_id(0) - first_program
    sample, group, output, live = matmul_tile(program, matmul)
    groups, width = matmul.groups, round_down(matmul.inputs, matmul.INPUTS_MULTIPLE)
    channels = groups * width
    is_first_block = program % tl.cdiv(width, matmul.COLUMNS) == 0
    logit = tl.zeros((matmul.ROWS, matmul.COLUMNS), matmul.SUM_DTYPE)
    for first in range(0, width, matmul.DEPTH):
        members = first + tl.arange(0, matmul.DEPTH)
        member = members[None, :]
        shuffled = group * width + member
        origin = shuffled % groups * width
        channel = origin + shuffled // groups
        mask = (sample < matmul.batch) & (member < width)
        u, g_logit = _first_layer(
            z, theta_ptr, omega_ptr, sample, origin, channel, member < width, width, matmul
        )
        g_logit = _drop(g_logit, dropout, sample * channels + channel, mask)
        g, rest = sigmoid_pair(g_logit)
        blend = tl.where(mask, load_vector(z, sample, channel, mask, channels) * rest + u * g, 0.0)
        if SAVES:
            offset = sample * channels + shuffled
            tl.store(u_ptr + offset, u, mask & is_first_block)
            tl.store(g_logit_ptr + offset, g_logit, mask & is_first_block)
            tl.store(shuffled_blend_ptr + offset, blend, mask & is_first_block)
        place = (group * width + output).to(tl.int64) * width + members[:, None]
        w = load_wide(w_ptr + place, (output < width) & (members[:, None] < width))
        logit = dot(blend, w, logit)
    own = sample * channels + group * width + output
    gate, derivative = activate(logit, "sigmoid")
    tl.store(result_ptr + own, gate if IS_GATE else logit, live)
    if SAVES and IS_GATE:
        tl.store(gate_derivative_ptr + own, derivative, live)


@triton.jit
def _first_layer(
    z: Vector,
    theta_ptr: tl.tensor,
    omega_ptr: tl.tensor,
    sample: tl.tensor,
    origin: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
    width: tl.tensor,
    matmul: Matmul,
) -> tuple:
    """Each channel comes from a group of its own, which starts at `origin`, so this is no dot."""
    u = tl.zeros((matmul.ROWS, matmul.DEPTH), matmul.SUM_DTYPE)
    g_logit = tl.zeros_like(u)
    samples = sample[:, :, None]
    for first in range(0, width, matmul.DEPTH):
        term = first + tl.arange(0, matmul.DEPTH)[None, None, :]
        mask = live[:, :, None] & (term < width)
        place = channel[:, :, None].to(tl.int64) * width + term
        exists = mask & (samples < matmul.batch)
        values = load_vector(z, samples, origin[:, :, None] + term, exists, matmul.groups * width)
        u += tl.sum(values * load_wide(theta_ptr + place, mask), 2)
        g_logit += tl.sum(values * load_wide(omega_ptr + place, mask), 2)
    return u, g_logit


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
    matmul = matmul_with(context, "w")
    needs_more_registers = z.IS_SPLIT or context.sum_dtype == tl.float64
    # Each block of columns repeats the first layer, so one should cover the group.
    columns = min(max(next_power_of_2(matmul.outputs), 16), 128)
    matmul = matmul._replace(ROWS=2 if needs_more_registers else 8, COLUMNS=columns)
    options = {"dropout": _dropout(context), "matmul": matmul, "IS_GATE": context.op.scale}
    return [[], [context.launch(gsamlp, matmul.programs, result_ptr=result, z=z, **options)]]


def backward(context: Context, z: Buffer, dresult: Vector, dz: Buffer | None) -> list[Independent]:
    dlogit = dresult.through(context.saved("gate_derivative")) if context.op.scale else dresult
    dw = gradient_of(context, "w", dlogit, context.saved("shuffled_blend"))
    if not (dz or context.gradient("theta") or context.gradient("omega")):
        return [[dw]]
    matmul = matmul_with(context, "w", transposed=True)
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
    parts = {"direct_ptr": direct, "du": Vector(du), "dg_logit": Vector(dg_logit)}
    to_z = context.launch(gsamlp_input_backward, matmul.programs, dz_ptr=dz, matmul=matmul, **parts)
    return [[dw, blend], [dtheta, domega, dz and to_z]]
