"""Sends a call to the kernels, to the registered operators, or to the reference.

An ordinary call with shapes that were seen before costs one dictionary look-up: the checks and the
choice of back end are part of its plan.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx import Proxy

from . import checks, torch_private
from .autograd import functions, operators
from .autograd.gradients import Route
from .backends import planning, selection
from .ops import SCALE, Inputs, Op, leading_input
from .reference import pipeline
from .version import __version__


def run(op: Op, inputs: Inputs) -> Tensor:
    """The result of `op`, with autograd."""
    way = _find_way(op, inputs)
    noise = pipeline.draw_noise(op, leading_input(inputs)) if op.training else None
    if isinstance(way, Route):
        return functions.fused(way, inputs, noise)
    if way == "reference":
        return pipeline.evaluate(op, inputs, noise)
    return _apply("fused", way, op, inputs, noise)[0]


def run_around(squeeze: Op, x: Tensor, excite: Callable[[Tensor], Tensor]) -> Tensor:
    """`x · excite(squeeze(x))`, with the squeeze and the scale linked so that dx takes one pass."""
    way = _find_way(squeeze, (x, None))
    if way == "reference" or not (x.requires_grad and torch.is_grad_enabled()):
        return run(SCALE, (x, excite(run(squeeze, (x, None)))))
    if isinstance(way, Route):
        z, *placeholders = functions.LinkedSqueeze.apply(way, x)
    else:
        z, *placeholders = _apply("squeeze", way, squeeze, (x, None), None)
    gate = excite(z)
    way = _find_way(SCALE, (x, gate))
    if isinstance(way, Route):
        return functions.LinkedScale.apply(way, x, gate, *placeholders)
    if way == "reference":
        return pipeline.evaluate(SCALE, (x, gate), None)
    return _apply("scale", way, SCALE, (x, gate, *placeholders), None)[0]


def _find_way(op: Op, inputs: Inputs) -> Route | str:
    """A direct route to the kernels, or "reference", or the back end to reach by operators."""
    if torch.compiler.is_compiling() or torch_private.is_intercepted():
        return _backend(op, inputs)
    if isinstance(inputs[0], Proxy) or isinstance(inputs[1], Proxy):
        return "reference"  # Reading a proxy's strides would be recorded in its graph.
    try:
        key = planning.plan_key(selection.chosen(), op, inputs)
        plan = planning.plans.get(key)
    except (AttributeError, TypeError, RuntimeError):
        # Not a strided tensor, or an option that is no plain value: the checks will say which.
        return _backend(op, inputs)
    if plan is None:
        backend = _backend(op, inputs)
        if backend == "reference":
            return backend
        plan = planning.make_plan(key, backend, op, inputs)
    return Route(op, plan)


def _backend(op: Op, inputs: Inputs) -> str:
    if checks.is_symbolic(*inputs):
        return "reference"
    checks.call(op, inputs)
    lead = leading_input(inputs)
    if torch_private.is_exporting() or torch_private.is_transformed() or lead.shape[0] == 0:
        return "reference"
    if any(t is not None and not torch_private.is_plain(t) for t in inputs):
        return "reference"  # A subclass may have no memory of its own, or may override operators.
    return selection.resolve(selection.chosen(), lead.device, lead.dtype)


def _apply(
    function: str, backend: str, op: Op, inputs: Inputs, noise: Tensor | None
) -> list[Tensor]:
    call = torch.ops.chanattn_kernels.apply if torch.compiler.is_compiling() else operators.apply
    return call(__version__, function, backend, list(inputs), noise, *op)
