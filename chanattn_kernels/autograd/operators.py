"""The registered operators, through which `torch.compile` and dispatch modes see the kernels.

`forward` and `backward` run a plan's two methods, and take no gradients themselves.
"""

import functools
import json
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import torch_private
from ..backends import planning, selection
from ..backends.interface import Gradients, Tensors
from ..backends.planning import Plan, Scaled, Signature
from ..call import describe
from ..ops import Inputs, Op, leading_input
from ..version import __version__
from . import flops

library = torch.library.Library("chanattn_kernels", "DEF")
for _schema in (
    "forward(str settings, Tensor[] inputs, bool keep) -> Tensor[]",
    "backward(str settings, Tensor[] inputs, Tensor[] saved, Tensor grad, bool[] needs, "
    "Tensor[] scaled) -> Tensor[]",
):
    library.define(_schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))


class OperatorPlan(Signature):
    """Stands in for a `Plan`, and reaches the real one through the operators."""

    def forward(self, inputs: Tensors, keep: bool) -> tuple[Tensor, Tensors]:
        operator = torch.ops.chanattn_kernels.forward
        torch_private.teach_flop_counters(operator, _forward_flops)
        result, *saved = operator(self._settings(self.names), _detached(inputs), keep)
        for index in reversed(self.updated):  # The operator changes nothing, and returns them.
            inputs[index].copy_(saved.pop())
        return result, saved

    def backward(
        self, tensors: Tensors, grad: Tensor, needs: Sequence[bool], scaled: Scaled | None = None
    ) -> Gradients:
        operator = torch.ops.chanattn_kernels.backward
        torch_private.teach_flop_counters(operator, _backward_flops)
        inputs, saved = _detached(tensors[: self.kept]), _detached(tensors[self.kept :])
        settings = self._settings(self.names[: self.kept])
        found = operator(
            settings, inputs, saved, grad.detach(), list(needs), _detached(scaled or ())
        )
        return [found.pop(0) if need else None for need in needs] + found

    def _settings(self, names: Sequence[str]) -> str:
        # The version keeps the compiler's disk caches from serving another release's graphs.
        fields = [__version__, self.backend, names, *self.op]
        return json.dumps(fields, default=lambda number: number.item())


def op_from_fields(fields: Sequence[object]) -> Op:
    """JSON and operators' schemas both turn tuples into lists."""
    return Op._make(tuple(field) if isinstance(field, list) else field for field in fields)


def _forward(settings: str, inputs: Tensors, keep: bool) -> list[Tensor]:
    plan = _plan(settings, inputs)
    inputs = [t.clone() if index in plan.updated else t for index, t in enumerate(inputs)]
    result, saved = plan.forward(inputs, keep)
    return [result, *saved, *(inputs[index] for index in plan.updated)]


def _backward(
    settings: str, inputs: Tensors, saved: Tensors, grad: Tensor, needs: list[bool], scaled: Tensors
) -> list[Tensor]:
    pair = (scaled[0], scaled[1]) if scaled else None
    found = _plan(settings, inputs).backward([*inputs, *saved], grad, needs, pair)
    return [gradient for gradient in found if gradient is not None]


def _fake_forward(settings: str, inputs: Tensors, keep: bool) -> list[Tensor]:
    backend, op, named = _unpack(settings, inputs)
    call = describe(op, backend, named)
    specs = call.result, *(call.saved.values() if keep else ())
    updated = [torch.empty_like(inputs[i]) for i in Signature(backend, op, named).updated]
    return [*(spec.empty(inputs[0]) for spec in specs), *updated]


def _fake_backward(
    settings: str, inputs: Tensors, saved: Tensors, grad: Tensor, needs: list[bool], scaled: Tensors
) -> list[Tensor]:
    backend, op, named = _unpack(settings, inputs)
    call = describe(op, backend, named)
    found = [
        spec._replace(dtype=tensor.dtype).empty(tensor)
        for spec, tensor, need in zip(call.inputs.values(), inputs, needs, strict=True)
        if need
    ]
    return [*found, call.result.empty(grad)] if op.post_act else found


def _forward_flops(settings: str, inputs: Tensors, *_: object, **__: object) -> int:
    return flops.count(*_unpack(settings, inputs)[1:])


def _backward_flops(
    settings: str,
    inputs: Tensors,
    saved: Tensors,
    grad: Tensor,
    needs: list[bool],
    *_: object,
    **__: object,
) -> int:
    return flops.count(*_unpack(settings, inputs)[1:], needs)


@functools.lru_cache(maxsize=1024)
def _parse(settings: str) -> tuple[str, Op, list[str]]:
    _version, backend, names, *fields = json.loads(settings)
    return backend, op_from_fields(fields), names


def _unpack(settings: str, inputs: Tensors) -> tuple[str, Op, Inputs]:
    backend, op, names = _parse(settings)
    return backend, op, dict(zip(names, inputs, strict=True))


def _plan(settings: str, inputs: Tensors) -> Plan:
    """A graph can be run on other tensors than it was traced with."""
    backend, op, named = _unpack(settings, inputs)
    key = planning.plan_key(backend, op, named)
    plan = planning.plans.get(key)
    if plan is None:
        lead = leading_input(named)
        selection.resolve(backend, lead.device, lead.dtype)
        plan = planning.make_plan(key, backend, op, named)
    return plan


def _detached(tensors: Tensors) -> list[Tensor]:
    return [tensor.detach() for tensor in tensors]


library.impl("forward", _forward, "CompositeExplicitAutograd")
library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("chanattn_kernels::forward", _fake_forward, lib=library)
torch.library.register_fake("chanattn_kernels::backward", _fake_backward, lib=library)
