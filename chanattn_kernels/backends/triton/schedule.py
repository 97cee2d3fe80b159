"""Puts the launches of an op's stages in order, once for each way in which it is called."""

from collections.abc import Hashable, Sequence
from types import ModuleType

import torch
from torch import Tensor
from triton.runtime import driver

from ... import stages as descriptions
from ...call import Call
from ...ops import accumulation_dtype
from ..dct_tables import dct_tables
from ..interface import Gradients, Tensors, Upstream
from . import rules
from .context import Context
from .launcher import Buffer, Independent, Launcher, side_by_side
from .stages import (
    channel_scale,
    clocal,
    eca,
    ghp_backward,
    ghp_forward,
    grouped_matmul_shuffle,
    gsamlp,
    max_pool,
    mixed_encoding,
    moments,
    smooth_max_pool,
    squeeze_excite,
    sum_pool,
)
from .vectors import Vector

_Run = tuple[Launcher, int]  # With the size of its scratch buffer.

# The modules that hold each pool's forward and its backward.
_POOLS = {
    "ghp": (ghp_forward, ghp_backward),
    "moments": (moments, moments),
    **dict.fromkeys(("max", "avg_max"), (max_pool, max_pool)),
    **dict.fromkeys(("avg", "energy", "dct"), (sum_pool, sum_pool)),
}
_EXCITATIONS: dict[str, ModuleType] = {
    "grouped": grouped_matmul_shuffle,
    "gsamlp": gsamlp,
    "mixed": mixed_encoding,
    "se": squeeze_excite,
    "eca": eca,
    "clocal": clocal,
}


def forward_schedule(context: Context) -> list[Independent]:
    """Squeeze, excite, scale. An excitation's first launches read only weights, if it has any."""
    op, result = context.op, Buffer("result")
    if op.pool == "window":
        return smooth_max_pool.forward(context)
    squeeze = combine = None
    z, gate = Vector(Buffer("z")), Buffer("gate")
    if op.pool:
        pooled = context.intermediate("z", _pooled_size(context)) if op.excite else result
        squeeze, combine, z = _POOLS[op.pool][0].forward(context, pooled)
    schedule = [[squeeze], [combine]]
    if op.excite:
        gate = (
            context.intermediate("gate", context.batch * context.channels) if op.scale else result
        )
        # The first layer adds up a split z itself, so it need not wait for the combined one.
        early, first, *rest = _EXCITATIONS[op.excite].forward(context, z, gate)
        schedule = [[*early, squeeze], [combine if context.saves else None, *first], *rest]
    return [*schedule, [channel_scale.forward(context, gate)]] if op.scale else schedule


def backward_schedule(context: Context) -> list[Independent]:
    """The gate's gradient, the excitation's backward, and one pass that writes dx."""
    op = context.op
    if op.pool == "window":
        return smooth_max_pool.backward(context)
    needs_dx = "x" in context.wanted
    dz = context.gradient("z") if op.excite else Buffer("dvector")
    if op.pool and op.excite and needs_dx:
        dz = context.scratch(_pooled_size(context))

    schedule: list[Independent] = []
    if op.excite and (dz or any(name != "x" for name in context.wanted)):
        dgate = Vector(Buffer("dvector"))
        if op.scale:
            room = context.scratch(context.batch * context.channels)
            reduce, _, dgate = channel_scale.gate_gradient(context, room)
            schedule.append([reduce])
        schedule += _EXCITATIONS[op.excite].backward(
            context, context.saved("z") or Buffer("z"), dgate, dz
        )
    elif "gate" in context.wanted:
        reduce, combine, _ = channel_scale.gate_gradient(context, Buffer("dgate"))
        schedule += [[reduce], [combine]]
    if needs_dx and op.pool:
        schedule.append([_POOLS[op.pool][1].backward(context, dz)])
    elif needs_dx:
        schedule.append([channel_scale.backward(context)])
    return schedule


def _pooled_size(context: Context) -> int:
    shape = descriptions.POOLS[context.op.pool].output
    return torch.Size(descriptions.shape_of(shape, context.sizes)).numel()


class TritonKernels:
    """See `interface.Kernels`."""

    def __init__(self, call: Call) -> None:
        self.call, self.tables = call, dct_tables(call)
        self.sum_dtype = accumulation_dtype(call.dtype)
        self.names = ("scratch", *call.inputs, *("dct_rows", "dct_columns")[: len(self.tables)])
        self.runs: dict[Hashable, _Run] = {}

    def forward(self, inputs: Tensors, result: Tensor, saved: Tensors) -> None:
        key = (driver.active, rules.overridden, bool(saved))
        run = self.runs.get(key)
        if run is None:
            context = Context(self.call, saves=bool(saved))
            run = self._plan(key, context, forward_schedule(context), ("result",))
        self._launch(run, inputs, (result, *saved))

    def backward(
        self, inputs: Tensors, saved: Tensors, upstream: Upstream, gradients: Gradients
    ) -> None:
        dvector, dy, dy_strides, gate = upstream
        key = (driver.active, rules.overridden, dy_strides, *[g is None for g in gradients])
        run = self.runs.get(key)
        if run is None:
            names = self.call.inputs
            wanted = [name for name, g in zip(names, gradients, strict=True) if g is not None]
            context = Context(self.call, wanted=wanted, dy_strides=dy_strides)
            extra = ("dvector", "dy", "outer_gate", *(f"d{name}" for name in names))
            run = self._plan(key, context, backward_schedule(context), extra)
        self._launch(run, inputs, (dvector, dy, gate, *gradients, *saved))

    def _plan(
        self, key: Hashable, context: Context, schedule: list[Independent], extra: Sequence[str]
    ) -> _Run:
        launches = [launch for independent in schedule for launch in side_by_side(independent)]
        launcher = Launcher(launches, (*self.names, *extra, *self.call.saved), self.call.device)
        return self.runs.setdefault(key, (launcher, context.scratch_size))

    def _launch(self, run: _Run, inputs: Tensors, extra: Sequence[Tensor | None]) -> None:
        launcher, size = run
        scratch = inputs[0].new_empty(size, dtype=self.sum_dtype) if size else None
        launcher.run((scratch, *inputs, *self.tables, *extra))
