"""The plan of an op: for each way in which it is called, a launcher and what to allocate."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ... import layout
from ...ops import Inputs, Op, leading_input
from ..interface import Gradients, Saved, Scaled
from . import rules
from .launcher import Launcher
from .map_steps import dct_table
from .memory import Memory
from .schedule import backward_steps, forward_steps


class _Route(NamedTuple):
    launcher: Launcher
    scratch_bytes: int
    saved_bytes: int = 0


class TritonPlan:
    def __init__(self, op: Op, inputs: Inputs) -> None:
        lead = leading_input(inputs)
        self.op, self.device = op, lead.device
        self.map_bytes = 0 if inputs[0] is None else lead.numel() * lead.element_size()
        self.gives_map = op.gives_map
        self.tables: tuple[Tensor | None, ...] = (None, None)
        if op.pool == "dct":
            dtype = Memory(op, inputs, False).dtype
            self.tables = tuple(
                dct_table(axis, lead.shape[2 + axis], op.grid, dtype, lead.device)
                for axis in (0, 1)
            )
        self.routes: dict[Hashable, _Route] = {}

    def forward(self, inputs: Inputs, noise: Tensor | None, keep: bool) -> tuple[Tensor, Saved]:
        key = (keep, rules.overridden)
        route = self.routes.get(key) or self._plan_forward(key, inputs)
        launcher, scratch_bytes, saved_bytes = route
        x, device = inputs[0], self.device
        if self.op.scale and x is not None:
            result = torch.empty_like(x)
        else:
            result = layout.empty_output(self.op, inputs)
        saved = torch.empty(saved_bytes, dtype=torch.uint8, device=device) if saved_bytes else None
        scratch = (
            torch.empty(scratch_bytes, dtype=torch.uint8, device=device) if scratch_bytes else None
        )
        launcher.run((*inputs, *self.tables, noise, saved, scratch, result))
        return result, () if saved is None else (saved,)

    def backward(
        self,
        inputs: Inputs,
        noise: Tensor | None,
        saved: Saved,
        grad: Tensor,
        needs: Sequence[bool],
        scaled: Scaled | None = None,
    ) -> Gradients:
        dy, gate = scaled or (grad if self.gives_map else None, None)
        key = (rules.overridden, None if dy is None else dy.stride(), grad.dtype, *needs)
        launcher, scratch_bytes, _ = self.routes.get(key) or self._plan_backward(
            key, inputs, dy, needs
        )
        gradients = [
            torch.empty_like(given) if need and given is not None else None
            for given, need in zip(inputs, needs, strict=True)
        ]
        scratch = (
            torch.empty(scratch_bytes, dtype=torch.uint8, device=self.device)
            if scratch_bytes
            else None
        )
        kept = saved[0] if saved else None
        launcher.run((*inputs, *self.tables, kept, scratch, grad, dy, gate, *gradients))
        return gradients

    def _plan_forward(self, key: tuple[bool, rules.Override], inputs: Inputs) -> _Route:
        memory = Memory(self.op, inputs, key[0])
        steps = forward_steps(self.op, memory, self._rule())
        names = (*memory.names, "down", "across", "noise", "saved", "scratch", "result")
        saved_bytes = max((region.stop for region in memory.regions.values()), default=0)
        route = _Route(Launcher(steps, names, self.device), memory.scratch_bytes, saved_bytes)
        return self.routes.setdefault(key, route)

    def _plan_backward(
        self, key: Hashable, inputs: Inputs, dy: Tensor | None, needs: Sequence[bool]
    ) -> _Route:
        memory = Memory(self.op, inputs, True, needs)
        strides = None if dy is None else layout.flat_strides(dy)
        steps = backward_steps(self.op, memory, self._rule(), strides) if memory.wanted else []
        names = (*memory.names, "down", "across", "saved", "scratch", "grad", "dy", "gate")
        gradients = [f"d{name}" for name in memory.names]
        route = _Route(Launcher(steps, (*names, *gradients), self.device), memory.scratch_bytes)
        return self.routes.setdefault(key, route)

    def _rule(self) -> rules.Rule:
        return rules.choose(rules.card_of(self.device), self.map_bytes, rules.overridden)
