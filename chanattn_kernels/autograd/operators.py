"""The registered operators, through which `torch.compile` and dispatch modes see the kernels.

`apply` is what the compiler's front end records. It is a composite that runs the same Functions as
an eager call, so autograd is written once. Its back end then finds `forward` and `backward`, which
launch the kernels and take no gradients themselves.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import checks, layout
from ..backends import planning, selection
from ..backends.interface import Gradients, Plan, Saved, Scaled
from ..ops import Inputs, Op, leading_input
from . import functions
from .gradients import Route

_SCHEMA_TYPES = {str: "str", bool: "bool", float: "float", int: "int", tuple: "int[]"}
_OP_FIELDS = ", ".join(f"{_SCHEMA_TYPES[type(v)]} {name}" for name, v in Op()._asdict().items())
_CALL = "str settings, Tensor?[] inputs, Tensor? noise"

_library = torch.library.Library("chanattn_kernels", "DEF")
_library.define(
    "apply(str version, str function, str backend, Tensor?[] inputs, Tensor? noise, "
    f"{_OP_FIELDS}) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
for _schema in (
    f"forward({_CALL}, bool keep) -> Tensor[]",
    f"backward({_CALL}, Tensor[] saved, Tensor grad, bool[] needs, Tensor[] scaled) -> Tensor[]",
):
    _library.define(_schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))


class _OperatorPlan:
    """A plan whose two methods are registered operators."""

    def __init__(self, version: str, backend: str, op: Op) -> None:
        self.settings = json.dumps([version, backend, *op], default=lambda number: number.item())

    def forward(self, inputs: Inputs, noise: Tensor | None, keep: bool) -> tuple[Tensor, Saved]:
        operator = torch.ops.chanattn_kernels.forward
        result, *saved = operator(self.settings, _detached(inputs), noise, keep)
        return result, saved

    def backward(
        self,
        inputs: Inputs,
        noise: Tensor | None,
        saved: Saved,
        grad: Tensor,
        needs: Sequence[bool],
        scaled: Scaled | None = None,
    ) -> Gradients:
        found = torch.ops.chanattn_kernels.backward(
            self.settings,
            _detached(inputs),
            noise,
            list(saved),
            grad.detach(),
            list(needs),
            _detached(scaled or ()),
        )
        return [found.pop(0) if need else None for need in needs]


def apply(
    version: str, function: str, backend: str, inputs: Any, noise: Tensor | None, *fields: Any
) -> Any:
    """Runs the Function named "fused", "squeeze" or "scale", and lists its results.

    `version` only keeps the compiler's disk caches from serving graphs that another release traced.
    """
    op = _op(fields)
    route = Route(op, _OperatorPlan(version, backend, op), traced=True)
    if function == "fused":
        return [functions.fused(route, tuple(inputs), noise)]
    if function == "squeeze":
        return list(functions.LinkedSqueeze.apply(route, inputs[0]))
    return [functions.LinkedScale.apply(route, *inputs)]


def _forward(settings: str, inputs: Inputs, noise: Tensor | None, keep: bool) -> list[Tensor]:
    inputs = tuple(inputs)
    result, saved = _plan(settings, inputs).forward(inputs, noise, keep)
    return [result, *saved] if keep else [result]


def _backward(
    settings: str,
    inputs: Inputs,
    noise: Tensor | None,
    saved: Saved,
    grad: Tensor,
    needs: list[bool],
    scaled: list[Tensor],
) -> list[Tensor]:
    inputs = tuple(inputs)
    pair = (scaled[0], scaled[1]) if scaled else None
    grad, pair = planning.readable_gradients(_parse(settings)[1], grad, pair)
    found = _plan(settings, inputs).backward(inputs, noise, saved, grad, needs, pair)
    return [gradient for gradient in found if gradient is not None]


def _fake_forward(settings: str, inputs: Inputs, noise: Tensor | None, keep: bool) -> list[Tensor]:
    backend, op = _parse(settings)
    saved = selection.load(backend).empty_saved(op, tuple(inputs)) if keep else ()
    return [layout.empty_output(op, tuple(inputs)), *saved]


def _fake_backward(
    settings: str,
    inputs: Inputs,
    noise: Tensor | None,
    saved: Saved,
    grad: Tensor,
    needs: list[bool],
    scaled: list[Tensor],
) -> list[Tensor]:
    return [
        tensor.new_empty(tensor.shape) if index else layout.empty_map(tensor)
        for index, tensor in enumerate(inputs)
        if needs[index] and tensor is not None
    ]


def _op(fields: Sequence[Any]) -> Op:
    return Op._make(tuple(field) if isinstance(field, list) else field for field in fields)


@functools.lru_cache(maxsize=1024)
def _parse(settings: str) -> tuple[str, Op]:
    _version, backend, *fields = json.loads(settings)
    return backend, _op(fields)


def _plan(settings: str, inputs: Inputs) -> Plan:
    backend, op = _parse(settings)
    key = planning.plan_key(backend, op, inputs)
    plan = planning.plans.get(key)
    if plan is None:
        # A graph can be run on other tensors than it was traced with.
        checks.call(op, inputs)
        lead = leading_input(inputs)
        selection.resolve(backend, lead.device, lead.dtype)
        plan = planning.make_plan(key, backend, op, inputs)
    return plan


def _detached(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [None if tensor is None else tensor.detach() for tensor in tensors]


_library.impl("apply", apply, "CompositeImplicitAutograd")
_library.impl("forward", _forward, "CompositeExplicitAutograd")
_library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("chanattn_kernels::forward", _fake_forward, lib=_library)
torch.library.register_fake("chanattn_kernels::backward", _fake_backward, lib=_library)
