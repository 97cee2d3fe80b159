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
from .guards import Guard, StridedGuard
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
        self.kernels = selection.load(backend).plan(call)

        device, given = call.device, {name: tensor.dtype for name, tensor in inputs.items()}
        self.input_guards = [
            Guard(name, spec, device, given.get(name)) for name, spec in call.inputs.items()
        ]
        self.converts = any(guard.dtype != guard.spec.dtype for guard in self.input_guards)
        self.saved_guards = [Guard("a saved tensor", spec, device) for spec in self.saved]
        if op.post_act:
            self.saved_guards.append(Guard("the result", call.result, device))
        self.dvector_guard = Guard("the result's gradient", call.result, device)
        if "x" in inputs:
            dy = call.result if op.gives_feature_map else call.inputs["x"]
            shape = dy.shape[:2]
            gate = Spec(shape, layout.dense_strides(shape), accumulation_dtype(call.dtype))
            self.dy_guard = StridedGuard("the result's gradient", dy, device)
            self.gate_guard = Guard("gate", gate, device)

    def forward(self, inputs: Tensors, keep: bool) -> tuple[Tensor, Tensors]:
        """The result, and with `keep` what the backward needs beside the inputs."""
        readable = [guard(tensor) for guard, tensor in zip(self.input_guards, inputs, strict=True)]
        result = self.result.empty(readable[0])
        saved = [spec.empty(result) for spec in self.saved] if keep else ()
        self.kernels.forward(readable, result, saved)
        for index in self.updated:
            if readable[index] is not inputs[index]:
                inputs[index].copy_(readable[index])
        return result, saved

    def backward(
        self,
        inputs: Tensors,
        saved: Tensors,
        grad: Tensor,
        needs: Sequence[bool],
        scaled: Scaled | None = None,
    ) -> Gradients:
        """The gradient of each kept input that `needs` marks.

        With a `post_act`, `saved` ends with the result, and the gradients with that of its input.
        """
        inputs = [guard(tensor) for guard, tensor in zip(self.input_guards, inputs, strict=False)]
        saved = [guard(tensor) for guard, tensor in zip(self.saved_guards, saved, strict=True)]
        dsum = None
        if self.op.post_act:
            result, dsum = saved.pop(), torch.empty_like(inputs[0])
            upstream = Upstream(None, *self.dy_guard.with_strides(grad), None, result, dsum)
        elif self.op.gives_feature_map:
            upstream = Upstream(None, *self.dy_guard.with_strides(grad))
        elif scaled:
            dy, strides = self.dy_guard.with_strides(scaled[0])
            upstream = Upstream(self.dvector_guard(grad), dy, strides, self.gate_guard(scaled[1]))
        else:
            upstream = Upstream(self.dvector_guard(grad))
        gradients = [
            torch.empty_like(tensor) if need else None
            for tensor, need in zip(inputs, needs, strict=True)
        ]
        self.kernels.backward(inputs, saved, upstream, gradients)
        if self.converts:
            gradients = [
                None if gradient is None else gradient.to(guard.dtype)
                for gradient, guard in zip(gradients, self.input_guards, strict=False)
            ]
        return gradients if dsum is None else [*gradients, dsum]


plans: dict[Hashable, Plan] = {}


def plan_key(choice: str | None, op: Op, inputs: Inputs) -> Hashable:
    """Everything that the checks and a plan depend on."""
    return (
        choice,
        op,
        *[(name, type(t), t.shape, t.stride(), t.dtype, t.device) for name, t in inputs.items()],
    )


def make_plan(key: Hashable, backend: str, op: Op, inputs: Inputs) -> Plan:
    """Builds a plan and files it under `key`."""
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plan = plans[key] = Plan(backend, op, inputs)
    return plan
