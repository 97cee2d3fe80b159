"""The choice between a plan's backward and the reference's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import torch_private
from ..backends.interface import Gradients, Plan, Saved, Scaled
from ..backends.planning import readable_gradients
from ..ops import SCALE, Inputs, Op
from ..reference import pipeline


class Route(NamedTuple):
    """How one op reaches its kernels: directly, or `traced`, through registered operators."""

    op: Op
    plan: Plan
    traced: bool = False


def gradients(
    route: Route,
    inputs: Inputs,
    noise: Tensor | None,
    saved: Saved,
    grad: Tensor,
    needs: Sequence[bool],
    scaled: Scaled | None = None,
) -> Gradients:
    """From the kernels, unless the backward is itself differentiated or batched."""
    op, plan, traced = route
    if (
        torch.is_grad_enabled()
        or torch_private.is_transformed()
        or _is_unreadable(grad, traced)
        or (scaled and _is_unreadable(scaled[0], traced))
    ):
        return _reference_gradients(op, inputs, noise, grad, needs, scaled)
    if not traced:
        grad, scaled = readable_gradients(op, grad, scaled)
    return plan.backward(inputs, noise, saved, grad, needs, scaled)


def _is_unreadable(grad: Tensor, traced: bool) -> bool:
    return (type(grad) is not Tensor and not traced) or torch_private.is_batched(grad)


def _reference_gradients(
    op: Op,
    inputs: Inputs,
    noise: Tensor | None,
    grad: Tensor,
    needs: Sequence[bool],
    scaled: Scaled | None,
) -> Gradients:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases give partial derivatives even where one input was computed from another.
        aliases = tuple(None if t is None else t.view_as(t) for t in inputs)
        result = pipeline.evaluate(op, aliases, noise)
    wanted = [t for t, need in zip(aliases, needs, strict=True) if need and t is not None]
    found = list(torch.autograd.grad(result, wanted, grad, create_graph=create_graph))
    if scaled:
        found[0] = found[0] + pipeline.evaluate(SCALE, scaled, None)
    return [found.pop(0) if need else None for need in needs]
