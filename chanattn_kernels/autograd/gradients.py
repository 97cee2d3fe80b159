"""Which backward runs: the kernels', directly or through the operators, or the reference's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import torch_private
from ..backends.interface import Gradients, Tensors
from ..backends.planning import Plan, Scaled
from ..backends.reference import pipeline
from ..ops import SCALE
from .operators import OperatorPlan

AnyPlan = Plan | OperatorPlan


def gradients(
    plan: AnyPlan,
    tensors: Tensors,
    grad: Tensor,
    needs: Sequence[bool],
    scaled: Scaled | None = None,
) -> Gradients:
    """From the kernels, unless the backward is itself differentiated or batched."""
    if type(plan) is Plan and torch_private.is_intercepted():
        plan = OperatorPlan(plan.backend, plan.op, plan.names)
    if (
        torch.is_grad_enabled()
        or _is_unreadable(grad, plan)
        or (scaled and _is_unreadable(scaled[0], plan))
    ):
        return _reference_gradients(plan, tensors, grad, needs, scaled)
    return plan.backward(tensors, grad, needs, scaled)


def scaled_gradient(scaled: Scaled) -> Tensor:
    """dy · gate."""
    return pipeline.evaluate(SCALE, {"x": scaled[0], "gate": scaled[1]})


def _is_unreadable(grad: Tensor, plan: AnyPlan) -> bool:
    if torch_private.is_transformed() if type(plan) is OperatorPlan else type(grad) is not Tensor:
        return True
    return torch_private.is_batched(grad)


def _reference_gradients(
    plan: AnyPlan,
    tensors: Tensors,
    grad: Tensor,
    needs: Sequence[bool],
    scaled: Scaled | None,
) -> Gradients:
    create_graph, op = torch.is_grad_enabled(), plan.op
    if op.post_act:  # The shortcut is gone, but the result shows where the ReLU was open.
        grad = torch.where(tensors[-1] <= 0, 0.0, grad)
    with torch.enable_grad():
        # Aliases give partial derivatives even where one input was computed from another.
        aliases = [tensor.view_as(tensor) for tensor in tensors[: plan.kept]]
        result = pipeline.evaluate(
            op._replace(post_act=""), dict(zip(plan.names, aliases, strict=False))
        )
    wanted = [alias for alias, need in zip(aliases, needs, strict=True) if need]
    found = list(torch.autograd.grad(result, wanted, grad, None, create_graph) if wanted else ())
    if scaled:
        found[0] = found[0] + scaled_gradient(scaled)
    return [found.pop(0) if need else None for need in needs] + ([grad] if op.post_act else [])
