"""The scale, y = a · gate, with one gate for each sample and channel.

    dgate = Σ dy·a over each plane
    da    = dy · gate

a is x after any norm and activation, and a `branch_scale` multiplies the gate. `norm_act` has no
gate. After a pool, the pool's backward adds dy · gate itself, so that dx is written once.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import feature_map, neighbours
from ..activations import chain
from ..arithmetic import load_wide, row_sum
from ..context import Context
from ..feature_map import Tile, channel_block, elementwise_tile, load_by_channel, reduction_tile
from ..launcher import Buffer, Launch
from ..neighbours import Source, Tail
from ..tiling import Tiling, elementwise, plane_reduction
from ..vectors import Reduction, Vector, split_sum


class Gate(NamedTuple):
    pointer: Any
    branch_scale: Any
    HAS_GATE: bool
    HAS_BRANCH_SCALE: bool


class ScaleGradient(NamedTuple):
    """What the scale adds to da. A pool on its own may have no scale after it."""

    dy: Any
    gate: Gate
    EXISTS: bool


class NormSums(NamedTuple):
    """What the norm's backward needs from each plane, in arrays of shape (N, splits, C).

    With s = act′, they are Σ dy·s and Σ dy·s·(x − mean), and for a mean pool the same without dy.
    """

    arrays: Any
    splits: int
    COUNT: int


@triton.jit
def gate_of_tile(gate: Gate, tile: Tile, tiling: Tiling) -> tl.tensor:
    value = tl.full((1, 1), 1.0, tiling.SUM_DTYPE)
    if gate.HAS_GATE:
        value = load_by_channel(gate.pointer, tile.sample, tile, tiling)
    if gate.HAS_BRANCH_SCALE:
        value *= load_wide(gate.branch_scale + tile.sample, True)
    return value


@triton.jit
def channel_scale(result_ptr: tl.tensor, x: Source, gate: Gate, tail: Tail, tiling: Tiling) -> None:
    tile = elementwise_tile(tiling)
    raw = feature_map.load(x.pointer, tile, tiling)
    a = neighbours.prologue(x, neighbours.norm_of_tile(x, tile, tiling), raw).value
    neighbours.store_result(result_ptr, a * gate_of_tile(gate, tile, tiling), tail, tile, tiling)


@triton.jit
def channel_scale_backward_sums(
    dgate_ptr: tl.tensor,
    sums: NormSums,
    dsum_ptr: tl.tensor,
    x: Source,
    dy_ptr: tl.tensor,
    result_ptr: tl.tensor,
    gate: Gate,
    tiling: Tiling,
    NEEDS_DGATE: tl.constexpr,
    HAS_POST_ACT: tl.constexpr,
) -> None:
    """All the sums of a backward, in one pass. It also takes dy through the ReLU, into `dsum`."""
    block = channel_block(tl.program_id(0), tiling)
    norm = neighbours.norm_at(x, block.channel, block.mask)
    dgate = tl.zeros((tiling.ROWS, tiling.COLUMNS), tiling.SUM_DTYPE)
    dy_sum, dy_moment, plain_sum, plain_moment = dgate, dgate, dgate, dgate
    for step in range(block.split, tiling.steps, tiling.splits):
        tile = reduction_tile(block, step, tiling)
        a, derivative, centred = neighbours.load(x, norm, tile, tiling)
        dy = feature_map.load_dy(dy_ptr, tile, tiling)
        if HAS_POST_ACT:
            dy = tl.where(feature_map.load(result_ptr, tile, tiling) <= 0.0, 0.0, dy)
            # A vector that two planes share is written twice, with the same values.
            known = tile.inside if tiling.DY_IS_STRIDED else tile.mask
            whole = Tile(tile.sample, tile.channel, tile.position, tile.offset, known, known)
            feature_map.store(dsum_ptr, dy, whole, tiling)
        if tiling.PLANES > 1:
            dy = tl.where(tile.inside, dy, 0.0)
        dgate += dy * a
        term = chain(dy, derivative, x.IS_CLIPPED) if x.ACTIVATION != "" else dy
        dy_sum += term
        dy_moment += term * centred
        plain_sum += derivative
        plain_moment += derivative * centred
    if NEEDS_DGATE:
        total = row_sum(dgate)
        if gate.HAS_BRANCH_SCALE:
            total *= load_wide(gate.branch_scale + block.sample, True)
        tl.store(dgate_ptr + block.offset, total, block.mask)
    totals = dy_sum, dy_moment, plain_sum, plain_moment
    for i in tl.static_range(sums.COUNT):
        tl.store(sums.arrays[i] + block.offset, row_sum(totals[i]), block.mask)


@triton.jit
def scaled_dy(scale: ScaleGradient, tile: Tile, tiling: Tiling) -> tl.tensor:
    """dy · gate, or −0, whose addition the compiler drops."""
    if scale.EXISTS:
        value = gate_of_tile(scale.gate, tile, tiling) * feature_map.load_dy(scale.dy, tile, tiling)
    else:
        value = tl.full((1, 1), -0.0, tiling.SUM_DTYPE)
    return value


@triton.jit
def channel_scale_backward(
    dx_ptr: tl.tensor, x: Source, scale: ScaleGradient, tiling: Tiling
) -> None:
    tile = elementwise_tile(tiling)
    neighbours.store_dx(dx_ptr, scaled_dy(scale, tile, tiling), x, tile, tiling)


def gate_of(context: Context) -> Gate:
    op, branch_scale = context.op, context.input("branch_scale")
    gate: Buffer | None
    if op.excite:
        gate = context.intermediate("gate", context.batch * context.channels)
    else:
        gate = Buffer("outer_gate") if op.pool else context.input("gate")
    return Gate(gate, branch_scale, bool(gate), bool(branch_scale))


def forward(context: Context) -> Launch:
    x, tail = neighbours.source(context), neighbours.tail(context)
    return context.launch_tiles(
        channel_scale, elementwise(context), x=x, gate=gate_of(context), tail=tail
    )


def backward_sums(
    context: Context, dgate: Buffer | None, for_norm: bool
) -> tuple[Reduction, NormSums]:
    tiling = plane_reduction(context, is_light=not (context.op.pre_act or for_norm))
    partial, combine = split_sum(context, dgate, tiling.splits) if dgate else (Vector(None), [])
    count = (4 if context.op.pool == "avg" else 2) if for_norm else 0
    size = context.batch * tiling.splits * context.channels
    sums = NormSums(
        tuple(context.scratch(size) for _ in range(count)) or None, tiling.splits, count
    )
    has_post_act = bool(context.op.post_act)
    launch = context.launch_tiles(
        channel_scale_backward_sums,
        tiling,
        dgate_ptr=partial.pointer,
        sums=sums,
        dsum_ptr=Buffer("dsum") if has_post_act else None,
        x=neighbours.source(context),
        dy_ptr=context.dy,
        result_ptr=Buffer("result") if has_post_act else None,
        gate=gate_of(context)._replace(pointer=None, HAS_GATE=False),
        NEEDS_DGATE=bool(dgate),
        HAS_POST_ACT=has_post_act,
    )
    return Reduction(launch, combine, partial), sums


def scale_gradient(context: Context) -> ScaleGradient:
    if context.dy_strides is None:
        return ScaleGradient(None, Gate(None, None, False, False), False)
    return ScaleGradient(context.dy, gate_of(context), True)


def backward(context: Context) -> Launch:
    x, scale = neighbours.source(context, for_dx=True), scale_gradient(context)
    return context.launch_tiles(channel_scale_backward, elementwise(context), x=x, scale=scale)
