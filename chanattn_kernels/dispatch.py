"""Sends a call to the kernels, to the registered operators, or to the reference.

An ordinary call with shapes that were seen before costs one dictionary look-up: the checks and the
choice of back end are part of its plan.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from . import checks, torch_private
from .autograd import functions, tracing
from .backends import planning, selection
from .backends.planning import Plan
from .backends.reference import pipeline
from .ops import SCALE, Inputs, Op, leading_input

# Tensors by their names in `stages`. None stands for an optional one that is left out.
Given = Mapping[str, Tensor | None]

_PLAIN_POOLS = ("avg", "max", "avg_max", "moments", "energy")


def run(op: Op, given: Given) -> Tensor:
    """The result of `op`, with autograd."""
    inputs = _present(given)
    route = _find_route(op, inputs)
    if op.training and (op.dropout or op.fusion == "random"):
        _draw_noise(op, inputs)
    if isinstance(route, Plan):
        return functions.fused(route, *[inputs[name] for name in route.names])
    if route == "reference" or _is_for_the_compiler(op, inputs):
        return pipeline.evaluate(op, inputs)
    return tracing.apply("fused", route, op, inputs)[0]


def check(op: Op, given: Given) -> None:
    """Raises what `run` would, at the cost of a look-up for shapes that were seen before."""
    _find_route(op, _present(given))


def run_around(squeeze: Op, x: Tensor, excite: Callable[[Tensor], Tensor]) -> Tensor:
    """`x · excite(squeeze(x))`, with the squeeze and the scale linked so that dx takes one pass."""
    z, link = run_squeeze(squeeze, x)
    return run_scale(x, excite(z), link)


def run_squeeze(squeeze: Op, x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """z, and a link that serves at most one `run_scale`."""
    route = _find_route(squeeze, {"x": x})
    is_plain = route == "reference" or _is_for_the_compiler(squeeze, {"x": x})
    if is_plain or not (x.requires_grad and torch.is_grad_enabled()):
        return run(squeeze, {"x": x}), []
    if isinstance(route, Plan):
        z, *link = functions.LinkedSqueeze.apply(route, x)
    else:
        z, *link = tracing.apply("squeeze", route, squeeze, {"x": x})
    return z, link


def run_scale(x: Tensor, gate: Tensor, link: list[Tensor]) -> Tensor:
    inputs = {"x": x, "gate": gate}
    if not link:
        return run(SCALE, inputs)
    route = _find_route(SCALE, inputs)
    if isinstance(route, Plan):
        return functions.LinkedScale.apply(route, x, gate, *link)
    if route == "reference":
        return pipeline.evaluate(SCALE, inputs)
    return tracing.apply("scale", route, SCALE, inputs, link)[0]


def _is_for_the_compiler(op: Op, inputs: Inputs) -> bool:
    """It fuses a plain reduction or product with the steps around it, but cannot see into ours."""
    if not torch.compiler.is_compiling() or selection.chosen() is not None:
        return False
    if not op.excite:
        return op == SCALE or op.pool in _PLAIN_POOLS
    # On a CPU it matches these too. On a GPU, they save it many launches.
    is_plain = not op.pool or (op.pool, op.excite, op.norm, op.pre_act) == ("avg", "se", "", "")
    return is_plain and leading_input(inputs).is_cpu


def _present(given: Given) -> Inputs:
    return {name: tensor for name, tensor in given.items() if tensor is not None}


def _find_route(op: Op, inputs: Inputs) -> Plan | str:
    """A plan to call directly, or "reference", or the back end to reach through the operators."""
    if torch.compiler.is_compiling() or torch_private.is_intercepted():
        return _backend(op, inputs)
    for tensor in inputs.values():
        if not torch_private.is_real(tensor):  # An fx proxy would record the reading of strides.
            return _backend(op, inputs)
    try:
        key = planning.plan_key(selection.chosen(), op, inputs)
        plan = planning.plans.get(key)
    except (TypeError, RuntimeError):
        # Not a strided tensor, or an option that is no plain value: the checks will say which.
        return _backend(op, inputs)
    if plan is not None:
        return plan
    backend = _backend(op, inputs)
    return backend if backend == "reference" else planning.make_plan(key, backend, op, inputs)


def _backend(op: Op, inputs: Inputs) -> str:
    if checks.is_symbolic(*inputs.values()):
        return "reference"
    checks.call(op, inputs)
    lead = leading_input(inputs)
    if torch_private.is_exporting() or torch_private.is_transformed() or lead.shape[0] == 0:
        return "reference"
    if not all(torch_private.is_plain(tensor) for tensor in inputs.values()):
        return "reference"  # A subclass may have no memory of its own, or may override operators.
    return selection.resolve(selection.chosen(), lead.device, lead.dtype)


def _draw_noise(op: Op, inputs: Inputs) -> None:
    """Adds the uniform numbers behind the dropout or the random branch, for any back end."""
    lead = leading_input(inputs)
    shape = lead.shape[:2] if op.dropout else (1,)
    inputs["noise"] = torch.rand(shape, dtype=torch.float32, device=lead.device)
