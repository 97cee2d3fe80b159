"""The autograd Functions. `forward(ctx, ...)` costs a fraction of any other way into autograd.

Around an excitation of the user's, dx is still written once. `LinkedSqueeze` returns z and two
placeholders, and `LinkedScale` takes them. The scale's backward computes only the gate's gradient,
and hands dy and the gate to the squeeze's backward as the placeholders' gradients.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ..ops import accumulation_dtype
from .gradients import AnyPlan, gradients, scaled_gradient
from .operators import OperatorPlan


def fused(plan: AnyPlan, *inputs: Tensor) -> Tensor:
    """Runs an op, and keeps nothing if no gradient can be asked for."""
    if torch.is_grad_enabled():
        for tensor in inputs:
            if tensor.requires_grad:
                return Fused.apply(plan, *inputs)
    return plan.forward(inputs, False)[0]


class Fused(Function):
    """Any op, forward and backward."""

    @staticmethod
    def forward(ctx: Any, plan: AnyPlan, *inputs: Tensor) -> Tensor:
        result, saved = plan.forward(inputs, True)
        ctx.plan = plan
        ctx.save_for_backward(*inputs[: plan.kept], *saved, *([result] if plan.op.post_act else ()))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        plan, needs = ctx.plan, ctx.needs_input_grad[1:]
        kept = plan.kept
        found = gradients(plan, ctx.saved_tensors, grad, needs[:kept])
        if kept == len(needs) == len(found):
            return None, *found
        # Of the inputs that are not kept, only the shortcut takes a gradient.
        dshortcut = found[-1] if plan.op.post_act else grad
        return None, *found[:kept], *[dshortcut if need else None for need in needs[kept:]]


class LinkedSqueeze(Function):
    """z, and placeholders for dy and the gate that serve exactly one `LinkedScale`."""

    @staticmethod
    def forward(ctx: Any, plan: AnyPlan, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z, saved = plan.forward((x,), True)
        ctx.plan = plan
        ctx.save_for_backward(x, *saved)
        ctx.set_materialize_grads(False)
        return z, _placeholder(x, x.shape, plan), _placeholder(z, x.shape[:2], plan)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[None, Tensor | None]:
        dz, dy, gate = grads
        scaled = None if dy is None or gate is None else (dy, gate)  # None: the loss ignores y.
        if dz is None:  # The gate ignores z.
            return None, scaled_gradient(scaled) if scaled else None
        return None, gradients(ctx.plan, ctx.saved_tensors, dz, (True,), scaled)[0]


class LinkedScale(Function):
    """x · gate, which leaves the gradient of x to the `LinkedSqueeze` behind its placeholders."""

    @staticmethod
    def forward(ctx: Any, plan: AnyPlan, x: Tensor, gate: Tensor, *_placeholders: Tensor) -> Tensor:
        y, _ = plan.forward((x, gate), False)
        ctx.plan = plan
        ctx.save_for_backward(x, gate)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, gate = ctx.saved_tensors
        dgate = None
        if ctx.needs_input_grad[2]:
            dgate = gradients(ctx.plan, (x, gate), dy, (False, True))[1]
        return None, None, dgate, dy, gate.reshape(dy.shape[:2]).to(accumulation_dtype(dy.dtype))


def _placeholder(like: Tensor, shape: torch.Size, plan: AnyPlan) -> Tensor:
    if type(plan) is OperatorPlan:  # An operator's results must be reproducible.
        return like.new_zeros(()).expand(shape)
    return like.new_empty_strided(shape, (0,) * len(shape))
