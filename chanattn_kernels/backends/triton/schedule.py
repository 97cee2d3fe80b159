"""Puts the launches of an op's stages in order, once for each way in which it is called."""

from collections.abc import Hashable, Sequence
from types import ModuleType

import torch
from torch import Tensor
from triton.runtime import driver

from ... import stages as descriptions
from ...call import Call
from ...layout import flat_strides
from ...ops import accumulation_dtype
from ..dct_tables import dct_tables
from ..interface import Gradients, Tensors, Upstream
from . import rules
from .context import Context
from .launcher import Buffer, Independent, Launcher, side_by_side
from .stages import (
    batch_norm,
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
    """The norm's statistics, squeeze, excite, scale."""
    op, result = context.op, Buffer("result")
    if op.pool == "window":
        return smooth_max_pool.forward(context)
    pooled = context.intermediate("z", _pooled_size(context)) if op.pool and op.excite else result
    schedule, reduction = batch_norm.forward(context, pooled) if op.norm else ([], None)
    if op.pool and not reduction:
        reduction = _POOLS[op.pool][0].forward(context, pooled)
    squeeze, combine, z = reduction or (None, [], Vector(Buffer("z")))
    if op.excite:
        gate = channel_scale.gate_of(context).pointer if op.scale else result
        # Its first launches read only weights. The next add up a split z themselves.
        # The last one scales.
        early, first, *rest = _EXCITATIONS[op.excite].forward(context, z, gate)
        return [*schedule, [*early, squeeze], [*(combine if context.saves else []), *first], *rest]
    scale = channel_scale.forward(context) if op.gives_feature_map else None
    return [*schedule, [squeeze], combine, [scale]]


def backward_schedule(context: Context) -> list[Independent]:
    """One pass for all sums, the excitation's and the norm's backward, and one pass for dx."""
    op, wanted = context.op, context.wanted
    if op.pool == "window":
        return smooth_max_pool.backward(context)
    for_norm = batch_norm.needs_backward(context)
    dz = context.gradient("z") if op.excite else Buffer("dvector") if op.pool else None
    if op.pool and op.excite and ("x" in wanted or for_norm):
        dz = context.scratch(_pooled_size(context))
    weights = descriptions.EXCITATIONS[op.excite].inputs if op.excite else ()
    excites = bool(op.excite) and (bool(dz) or any(weight.name in wanted for weight in weights))

    schedule: list[Independent] = []
    dgate, room = Vector(Buffer("dvector")), context.gradient("gate")
    if excites and op.scale:
        room = context.scratch(context.batch * context.channels)
    if room or for_norm or op.post_act:
        (reduce, combine, dgate), sums = channel_scale.backward_sums(context, room, for_norm)
        schedule += [[reduce], [] if excites else combine]
    if op.post_act:
        x = context.call.inputs["x"]
        context.dy, context.dy_strides = Buffer("dsum"), flat_strides(x.shape, x.strides)
    late: Independent = []
    if excites:
        z = context.saved("z") or Buffer("z")
        # Its last launches give only gradients of weights, which dx need not wait for.
        *steps, late = _EXCITATIONS[op.excite].backward(context, z, dgate, dz)
        schedule += steps
    if for_norm:
        schedule.append([batch_norm.backward(context, sums, dz)])
    if "x" not in wanted:
        return [*schedule, late]
    dx = _POOLS[op.pool][1].backward(context, dz) if op.pool else channel_scale.backward(context)
    return [*schedule, [dx, *late]]


def _pooled_size(context: Context) -> int:
    shape = descriptions.POOLS[context.op.pool].output
    return torch.Size(descriptions.shape_of(shape, context.sizes)).numel()


class TritonKernels:
    """See `interface.Kernels`."""

    def __init__(self, call: Call) -> None:
        self.call, self.tables = call, dct_tables(call)
        self.sum_dtype = accumulation_dtype(call.dtype)
        self.names = ("scratch", *("dct_rows", "dct_columns")[: len(self.tables)])
        self.runs: dict[Hashable, _Run] = {}

    def forward(self, inputs: Tensors, result: Tensor, saved: Tensors) -> None:
        key = (driver.active, rules.overridden, bool(saved))
        run = self.runs.get(key)
        if run is None:
            context = Context(self.call, saves=bool(saved))
            run = self._plan(key, context, forward_schedule(context), (*self.call.inputs, "result"))
        self._launch(run, inputs, (result, *saved))

    def backward(
        self, inputs: Tensors, saved: Tensors, upstream: Upstream, gradients: Gradients
    ) -> None:
        dy_strides = upstream.dy_strides
        key = (driver.active, rules.overridden, dy_strides, *[g is None for g in gradients])
        run = self.runs.get(key)
        if run is None:
            names = list(self.call.inputs)[: len(inputs)]
            wanted = [name for name, g in zip(names, gradients, strict=True) if g is not None]
            context = Context(self.call, wanted=wanted, dy_strides=dy_strides)
            extra = (*names, *Upstream._fields, *(f"d{name}" for name in names))
            run = self._plan(key, context, backward_schedule(context), extra)
        self._launch(run, inputs, (*upstream, *gradients, *saved))

    def _plan(
        self, key: Hashable, context: Context, schedule: list[Independent], extra: Sequence[str]
    ) -> _Run:
        launches = [launch for independent in schedule for launch in side_by_side(independent)]
        launcher = Launcher(launches, (*self.names, *extra, *self.call.saved), self.call.device)
        return self.runs.setdefault(key, (launcher, context.scratch_size))

    def _launch(self, run: _Run, inputs: Tensors, extra: Sequence[object]) -> None:
        launcher, size = run
        scratch = inputs[0].new_empty(size, dtype=self.sum_dtype) if size else None
        launcher.run((scratch, *self.tables, *inputs, *extra))
