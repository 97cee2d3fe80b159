"""A plan runs one back end's kernels on inputs of fixed shapes, strides, dtypes and device.

It guards what goes in and allocates what comes out, so that the back ends do neither.
"""

from collections.abc import Container, Hashable, Sequence

import torch
from torch import Tensor

from .. import checks, layout, stages
from ..call import Spec, describe
from ..ops import Inputs, Op, accumulation_dtype
from . import selection
from .guards import Guard, Memo, StridedGuard
from .interface import Gradients, Tensors, Upstream

Scaled = tuple[Tensor, Tensor]  # The dy and the gate of a scale that follows a lone pool.

_MOST_PLANS = 4096


class Signature:
    """An op's inputs in their order. The first `kept` of them go to the backward too."""

    def __init__(self, backend: str, op: Op, names: Container[str]) -> None:
        described = stages.given_inputs(op, names)
        self.backend, self.op, self.names = backend, op, tuple(each.name for each in described)
        self.kept = sum(each.is_kept for each in described)
        self.updated = [i for i, each in enumerate(described) if each.role is stages.Role.UPDATED]


class Plan(Signature):
    """A copy that a guard makes never outlives the method that needs it."""

    def __init__(self, backend: str, op: Op, inputs: Inputs) -> None:
        call = describe(op, backend, inputs)
        checks.kernel_limits(op, inputs, call.sizes)
        super().__init__(backend, op, inputs)
        self.result, self.saved = call.result, list(call.saved.values())
        self.is_like_x = call.result is call.inputs.get("x")
        self.kernels = selection.load(backend).plan(call)

        device, given = call.device, {name: tensor.dtype for name, tensor in inputs.items()}
        self.input_guards = [
            Guard(name, spec, device, given.get(name)) for name, spec in call.inputs.items()
        ]
        self.converts = any(guard.dtype != guard.spec.dtype for guard in self.input_guards)
        saved = [*self.saved, call.result] if op.post_act else self.saved
        self.kept_guards = self.input_guards[: self.kept]
        self.kept_guards += [Guard("a saved tensor", spec, device) for spec in saved]
        self.grad_guard = StridedGuard("the result's gradient", call.result, device)
        self.forward_memo = Memo(self.input_guards)
        self.backward_memo = Memo([*self.kept_guards, self.grad_guard])
        self.takes_dy = op.gives_feature_map
        if op.pool and not self.takes_dy:
            shape = call.inputs["x"].shape[:2]
            gate = Spec(shape, layout.dense_strides(shape), accumulation_dtype(call.dtype))
            self.dy_guard = StridedGuard("dy", call.inputs["x"], device)
            self.gate_guard = Guard("gate", gate, device)

    def forward(self, inputs: Tensors, keep: bool) -> tuple[Tensor, Tensors]:
        """The result, and with `keep` what the backward needs beside the inputs."""
        readable = inputs
        if not self.forward_memo.knows(inputs):
            readable = [guard(t) for guard, t in zip(self.input_guards, inputs, strict=True)]
            self.forward_memo.note(inputs, readable)
        lead = readable[0]
        result = torch.empty_like(lead) if self.is_like_x else self.result.empty(lead)
        saved = [spec.empty(lead) for spec in self.saved] if keep else ()
        self.kernels.forward(readable, result, saved)
        for index in self.updated if readable is not inputs else ():
            if readable[index] is not inputs[index]:
                inputs[index].copy_(readable[index])
        return result, saved

    def backward(
        self, tensors: Tensors, grad: Tensor, needs: Sequence[bool], scaled: Scaled | None = None
    ) -> Gradients:
        """The gradient of each kept input that `needs` marks.

        `tensors` are the kept inputs, then what the forward saved. With a `post_act` they end with
        the result, and the gradients end with that of the activation's input.
        """
        strides, kept = self.grad_guard.strides, self.kept
        given = (*tensors, grad)
        if not self.backward_memo.knows(given):
            tensors = [guard(t) for guard, t in zip(self.kept_guards, tensors, strict=True)]
            dense = self.grad_guard
            grad, strides = dense.with_strides(grad) if self.takes_dy else (dense(grad), strides)
            if grad.stride() == self.result.strides:
                self.backward_memo.note(given, (*tensors, grad))
        inputs, saved = tensors[:kept], tensors[kept:]
        if self.op.post_act:
            upstream = Upstream(None, grad, strides, None, saved[-1], torch.empty_like(inputs[0]))
            saved = saved[:-1]
        elif self.takes_dy:
            upstream = Upstream(None, grad, strides)
        elif scaled:
            dy, strides = self.dy_guard.with_strides(scaled[0])
            upstream = Upstream(grad, dy, strides, self.gate_guard(scaled[1]))
        else:
            upstream = Upstream(grad)
        gradients = [torch.empty_like(t) if need else None for t, need in zip(inputs, needs)]  # noqa: B905
        self.kernels.backward(inputs, saved, upstream, gradients)
        if self.converts:
            gradients = [
                None if gradient is None else gradient.to(guard.dtype)
                for gradient, guard in zip(gradients, self.input_guards, strict=False)
            ]
        return gradients if upstream.dsum is None else [*gradients, upstream.dsum]


plans: dict[Hashable, Plan] = {}


def plan_key(choice: str | None, op: Op, inputs: Inputs) -> Hashable:
    """Everything that the checks and a plan depend on."""
    return choice, op, *inputs, *[(t.shape, t.stride(), t.dtype, t.device) for t in inputs.values()]


def make_plan(key: Hashable, backend: str, op: Op, inputs: Inputs) -> Plan:
    """Builds a plan and files it under `key`."""
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plan = plans[key] = Plan(backend, op, inputs)
    return plan
