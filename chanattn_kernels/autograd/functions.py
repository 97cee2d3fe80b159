"""The autograd Functions. `forward(ctx, ...)` costs a fraction of any other way into autograd.

Around an excitation of the user's, dx is still written once. `LinkedSqueeze` returns z and two
placeholders, and `LinkedScale` takes them. The scale's backward computes only the gate's gradient,
and hands dy and the gate to the squeeze's backward as the placeholders' gradients.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ..ops import SCALE, Inputs, accumulation_dtype
from ..reference import pipeline
from .gradients import Route, gradients


def fused(route: Route, inputs: Inputs, noise: Tensor | None) -> Tensor:
    """Runs an op, and keeps nothing if no gradient can be asked for."""
    if torch.is_grad_enabled():
        for tensor in inputs:
            if tensor is not None and tensor.requires_grad:
                return Fused.apply(route, noise, *inputs)
    return route.plan.forward(inputs, noise, False)[0]


class Fused(Function):
    """Any op, forward and backward."""

    @staticmethod
    def forward(ctx: Any, route: Route, noise: Tensor | None, *inputs: Tensor | None) -> Tensor:
        result, saved = route.plan.forward(inputs, noise, True)
        ctx.route = route
        ctx.save_for_backward(noise, *inputs, *saved)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        kept, needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        end = 1 + len(needs)
        return None, None, *gradients(ctx.route, kept[1:end], kept[0], kept[end:], grad, needs)


class LinkedSqueeze(Function):
    """z, and placeholders for dy and the gate that serve exactly one `LinkedScale`."""

    @staticmethod
    def forward(ctx: Any, route: Route, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z, saved = route.plan.forward((x, None), None, True)
        ctx.route = route
        ctx.save_for_backward(x, *saved)
        ctx.set_materialize_grads(False)
        return z, _placeholder(x, x.shape, route), _placeholder(z, x.shape[:2], route)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[None, Tensor | None]:
        dz, dy, gate = grads
        x, *saved = ctx.saved_tensors
        scaled = None if dy is None or gate is None else (dy, gate)  # None: the loss ignores y.
        if dz is None:  # The gate ignores z.
            return None, pipeline.evaluate(SCALE, scaled, None) if scaled else None
        return None, gradients(ctx.route, (x, None), None, saved, dz, (True, False), scaled)[0]


class LinkedScale(Function):
    """x · gate, which leaves the gradient of x to the `LinkedSqueeze` behind its placeholders."""

    @staticmethod
    def forward(ctx: Any, route: Route, x: Tensor, gate: Tensor, *_placeholders: Tensor) -> Tensor:
        y, saved = route.plan.forward((x, gate), None, True)
        ctx.route = route
        ctx.save_for_backward(x, gate, *saved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, *saved = ctx.saved_tensors
        dgate = None
        if ctx.needs_input_grad[2]:
            dgate = gradients(ctx.route, (x, gate), None, saved, dy, (False, True))[1]
        return None, None, dgate, dy, gate.reshape(x.shape[:2]).to(accumulation_dtype(x.dtype))


def _placeholder(like: Tensor, shape: torch.Size, route: Route) -> Tensor:
    if route.traced:  # An operator's results must be reproducible.
        return like.new_zeros(()).expand(shape)
    return like.new_empty_strided(shape, (0,) * len(shape))
