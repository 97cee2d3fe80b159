"""The launches of one direction of an op."""

from ...ops import PAIR_POOLS, Op
from .excitations import EXCITATIONS, Excitation
from .map_geometry import Strides
from .map_steps import MapSteps
from .memory import Memory
from .rules import Rule
from .steps import Buffer, Phase, Step, Vector, chained, staged
from .vector_steps import Operand, VectorSteps


def forward_steps(op: Op, memory: Memory, rule: Rule) -> list[Step]:
    """They read the inputs and "noise", and write "result" and the workspaces."""
    result = Buffer("result")
    maps = MapSteps(op, memory, rule, None) if "x" in memory.inputs else None
    if maps and op.pool == "window":
        return [maps.window_pool(result)]
    batch, channels = _batch_and_channels(memory)
    excitation = _excitation(op, memory, rule)
    first = excitation.prepare() if excitation else []
    z = Vector(Buffer("z"))
    combine: Phase = []
    if maps and op.pool:
        target = memory.saved("pooled") if excitation or op.scale else result
        # Moments are no sum or maximum of their parts, so they are combined before they are read.
        z, squeeze, combine = maps.squeeze(target, bool(excitation) and op.pool != "moments")
        first += squeeze
    rest, gate = [combine], z.buffer
    if excitation:
        gate = memory.needed("gate", batch * channels) if op.scale else result
        is_maximum = op.pool == "max" and z.parts > 1
        rest = excitation.forward(Operand(z, reading="max" if is_maximum else ""), gate)
        rest = [combine + rest[0], *rest[1:]] if z.parts > 1 else [combine, *rest]
    if maps and op.scale:
        rest.append([maps.scale(result, Buffer("x"), gate)])
    return _arrange(first, rest, rule, batch, is_forward=True)


def backward_steps(op: Op, memory: Memory, rule: Rule, dy: Strides | None) -> list[Step]:
    """They also read a vector "grad", a map "dy" and a given "gate", and write the gradients."""
    maps = MapSteps(op, memory, rule, dy) if "x" in memory.inputs else None
    if maps and op.pool == "window":
        return staged(maps.window_gradient())
    batch, channels = _batch_and_channels(memory)
    excitation = _excitation(op, memory, rule)
    z = memory.saved("pooled") or Buffer("z")
    needs_dx = "x" in memory.wanted
    dz = memory.gradient("z")
    if op.pool and needs_dx and (excitation or op.scale):
        dz = memory.scratch(batch * channels * (2 if op.pool in PAIR_POOLS else 1))
    needs_dgate = dz or any(name != "x" for name in memory.wanted)

    first: Phase = []
    rest: list[Phase] = []
    dgate = Vector(Buffer("grad"))
    if maps and op.scale and needs_dgate:
        dgate, first, combine = maps.gate_gradient(None if excitation else dz)
        rest.append(combine)
    if excitation and needs_dgate:
        rest += excitation.backward(z, dgate, dz)
    if maps and needs_dx:
        gate = (memory.saved("gate") or z) if op.scale else Buffer("gate")
        if op.pool:
            rest.append([maps.gradient(dz or dgate.buffer, gate if dy else None)])
        else:
            rest.append([maps.scale(Buffer("dx"), Buffer("dy"), gate)])
    return _arrange(first, rest, rule, batch, is_forward=False)


def _arrange(
    first: Phase, rest: list[Phase], rule: Rule, batch: int, is_forward: bool
) -> list[Step]:
    """Steps over the whole batch prepare a forward's chain, and follow a backward's."""
    if not rule.chains:
        return staged([first, *rest])
    if rule.variant == "per_sample":
        before, (chain, others) = [], chained([first, *rest], batch, 1)
    else:
        before, (chain, others) = staged([first]), chained(rest, batch, -(-rule.programs // batch))
    return before + (others + chain if is_forward else chain + others)


def _batch_and_channels(memory: Memory) -> tuple[int, int]:
    batch, channels = next(iter(memory.inputs.values())).shape[:2]
    return batch, channels


def _excitation(op: Op, memory: Memory, rule: Rule) -> Excitation | None:
    if not op.excite:
        return None
    batch, channels = _batch_and_channels(memory)
    return EXCITATIONS[op.excite](op, VectorSteps(memory, rule, batch), channels)
