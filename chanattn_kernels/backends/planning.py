"""Plans for any checked input: what the kernels cannot read in place is copied for them."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from .. import layout, torch_private
from ..ops import Inputs, Op, accumulation_dtype, leading_input
from . import selection
from .interface import Gradients, Plan, Saved, Scaled

_MOST_PLANS = 4096
plans: dict[Hashable, Plan] = {}


def plan_key(choice: str | None, op: Op, inputs: Inputs) -> Hashable:
    """Everything that the checks and a plan depend on."""
    return (
        choice,
        op,
        *[t if t is None else (type(t), t.shape, t.stride(), t.dtype, t.device) for t in inputs],
    )


def make_plan(key: Hashable, backend: str, op: Op, inputs: Inputs) -> Plan:
    """Builds a plan and files it under `key`."""
    with torch.no_grad():
        readable = _readable_inputs(inputs)
    plan = selection.load(backend).plan(op, readable)
    if any(copy is not given for copy, given in zip(readable, inputs, strict=True)):
        plan = _CopyingPlan(plan)
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plans[key] = plan
    return plan


def readable_gradients(op: Op, grad: Tensor, scaled: Scaled | None) -> tuple[Tensor, Scaled | None]:
    """Upstream gradients as `Plan.backward` takes them. A dense map is never copied."""
    if scaled:
        scaled = _readable_gradient(scaled[0], True), scaled[1].contiguous()
    return _readable_gradient(grad, op.gives_map), scaled


def _readable_gradient(grad: Tensor, is_map: bool) -> Tensor:
    if grad.is_sparse:
        grad = grad.to_dense()
    elif grad.is_neg() or torch_private.is_unallocated_zero(grad):
        grad = torch.empty_like(grad).copy_(grad)
    if grad.is_contiguous() or (is_map and layout.flat_strides(grad)):
        return grad
    return layout.empty_map(grad).copy_(grad) if is_map else grad.contiguous()


def _readable_inputs(inputs: Inputs) -> Inputs:
    x, *vectors = inputs
    dtype = accumulation_dtype(leading_input(inputs).dtype)

    def readable(vector: Tensor) -> Tensor:
        return (
            vector if accumulation_dtype(vector.dtype) == dtype else vector.to(dtype)
        ).contiguous()

    if x is not None and not layout.is_dense(x):
        x = layout.empty_map(x).copy_(x)
    return (x, *[None if vector is None else readable(vector) for vector in vectors])


class _CopyingPlan:
    """Copies again in backward, so that no copy stays alive between the two."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def forward(self, inputs: Inputs, noise: Tensor | None, keep: bool) -> tuple[Tensor, Saved]:
        return self.plan.forward(_readable_inputs(inputs), noise, keep)

    def backward(
        self,
        inputs: Inputs,
        noise: Tensor | None,
        saved: Saved,
        grad: Tensor,
        needs: Sequence[bool],
        scaled: Scaled | None = None,
    ) -> Gradients:
        gradients = self.plan.backward(_readable_inputs(inputs), noise, saved, grad, needs, scaled)
        return [
            None if gradient is None or given is None else gradient.to(given.dtype)
            for gradient, given in zip(gradients, inputs, strict=True)
        ]
