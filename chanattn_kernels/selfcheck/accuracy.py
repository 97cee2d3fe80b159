"""The accuracy rule.

Against the reference in fp64, the error of each output and gradient is at most twice that of the
reference in the same dtype, plus `ROUNDING_UNITS` units of rounding.

- The pooling term of a feature map's gradient can be smaller than the rounding of the rest. So the
  rule also holds for that gradient where a second upstream gradient is zero, which leaves the term.
- Where a result rests on few roundings, the reference may be nearly exact by chance. So an error
  also passes if it is no outlier among the reference's errors on `NEARBY_RUNS` nearby inputs.
"""

import copy
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..backends.selection import use_backend
from . import upstream

ROUNDING_UNITS = 8
SIZE_RUNS = 2
NEARBY_RUNS = 48
# An outlier lies this many interquartile ranges above the third quartile. That is five standard
# deviations for a single rounding error, and about twice the usual value for the largest of many.
FENCE = 4.5

Function = Callable[..., Tensor]


class _Name(NamedTuple):
    tensor: str
    part: str = ""


class _Gauge(NamedTuple):
    """The largest error and value in one result of one run of the reference."""

    error: float
    inner_error: float  # Less the final rounding, which is bounded and so needs no sampling.
    size: float


def find_errors(
    candidate: Function, definition: Function, inputs: Sequence[Tensor], grad: Tensor | None = None
) -> list[str]:
    """What breaks the rule. `definition` runs on the reference back end, `candidate` as it is."""
    ours, grads = _results(candidate, inputs, [] if grad is None else [grad])
    # In fp64 the reference is its own yardstick, so its error is gauged in fp32 and scaled down.
    is_double = inputs[0].dtype == torch.float64
    plain_inputs = [tensor.float() for tensor in inputs] if is_double else inputs
    plain, truth = _reference_results(definition, plain_inputs, inputs, grads)

    faults: dict[_Name, str] = {}
    errors: dict[_Name, float] = {}
    for name, got in ours.items():
        exact = truth[name]
        dtype = got.dtype if is_double else plain[name].dtype
        if (got.dtype, got.shape) != (dtype, exact.shape):
            faults[name] = f"got {got.dtype} {got.shape}, expected {dtype} {exact.shape}"
            continue
        finite = exact.to(dtype).isfinite()
        expected, found = exact.to(dtype)[~finite], got[~finite]
        if not ((found == expected) | (found.isnan() & expected.isnan())).all():
            faults[name] = "NaN or infinity is missing or misplaced"
            continue
        errors[name] = (got - exact)[finite].abs().max().item() if finite.any() else 0.0

    # Further runs can only allow more, so they are made only while a result is over its limit.
    runs = [_gauges(plain, truth)]
    for count in (0, SIZE_RUNS, NEARBY_RUNS):
        runs += [_nearby(definition, plain_inputs, grads, i) for i in range(len(runs), count + 1)]
        excesses = {}
        for name, error in errors.items():
            allowed = _allowed([run[name] for run in runs], plain[name].dtype, is_double)
            if not error <= allowed:
                size = runs[0][name].size
                excesses[name] = f"error {error:.3g}, allowed {allowed:.3g}, size {size:.3g}"
        if not excesses:
            break
    faults |= excesses
    return [
        f"{name.tensor}{name.part}: {fault}"
        for name, fault in faults.items()
        if not (name.part and _Name(name.tensor) in faults)
    ]


def as_function(module: nn.Module) -> tuple[Function, list[Tensor]]:
    """The module as a function of its inputs and then its parameters, and those parameters."""
    names = [name for name, _ in module.named_parameters()]

    def function(*tensors: Tensor) -> Tensor:
        split = len(tensors) - len(names)
        twin = copy.deepcopy(module).to(tensors[-1].dtype)  # Its buffers take the weights' dtype.
        weights = dict(zip(names, tensors[split:], strict=True))
        return torch.func.functional_call(twin, weights, tensors[:split])

    return function, list(module.parameters())


def _allowed(gauges: Sequence[_Gauge], dtype: torch.dtype, is_double: bool) -> float:
    """The limit for one result. The first gauge is from its own inputs."""
    spread = 2 * gauges[0].error
    if len(gauges) > NEARBY_RUNS:
        # Quartiles, since one run in which rounding crosses a ReLU's kink would ruin a maximum.
        low, _, high = statistics.quantiles(gauge.inner_error for gauge in gauges)
        spread = max(spread, high + FENCE * (high - low))
    # A gradient's terms may cancel by chance, and their rounding errors do not. With other signs
    # they cancel otherwise, which shows the size that a unit of rounding refers to.
    size = max(gauge.size for gauge in gauges[: 1 + SIZE_RUNS])
    if is_double:
        kind = torch.finfo(torch.float64)
        spread *= kind.eps / torch.finfo(torch.float32).eps
    else:
        kind = torch.finfo(torch.float32 if dtype == torch.float64 else dtype)
    # Sixteen-bit results are computed in fp32 and rounded once, so they get one unit.
    return spread + (1 if kind.bits == 16 else ROUNDING_UNITS) * kind.eps * max(size, kind.tiny)


def _nearby(
    definition: Function, inputs: Sequence[Tensor], grads: Sequence[Tensor], seed: int
) -> dict[_Name, _Gauge]:
    """The reference on a problem that is as hard, but rounds otherwise at every step."""
    # One factor below 1 for each tensor keeps its ties, zeros and infinities, and adds no overflow.
    factors = 1 - torch.rand(len(inputs), generator=torch.Generator().manual_seed(seed)) / 64
    moved = [
        (tensor.detach() * factor).requires_grad_(tensor.requires_grad)
        for tensor, factor in zip(inputs, factors.tolist(), strict=True)
    ]
    flipped = [upstream.with_flipped_signs(grad, seed) for grad in grads]
    return _gauges(*_reference_results(definition, moved, moved, flipped))


def _reference_results(
    definition: Function,
    plain_inputs: Sequence[Tensor],
    exact_inputs: Sequence[Tensor],
    grads: Sequence[Tensor],
) -> tuple[dict[_Name, Tensor], dict[_Name, Tensor]]:
    with use_backend("reference"):
        plain = _results(definition, plain_inputs, grads)[0]
        return plain, _results(definition, [t.double() for t in exact_inputs], grads)[0]


@torch.backends.cudnn.flags(enabled=False)  # Its default, TF32, would slacken the yardstick.
def _results(
    function: Function, inputs: Sequence[Tensor], grads: Sequence[Tensor]
) -> tuple[dict[_Name, Tensor], list[Tensor]]:
    """The results, and the dense and the thinned upstream gradient, which are made if not given."""
    leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]
    torch.manual_seed(0)
    output = function(*leaves)
    results = {_Name("output"): output.detach()}
    wanted = {f"gradient {i}": leaf for i, leaf in enumerate(leaves) if leaf.requires_grad}
    if not wanted:
        return results, []

    def gradients(grad: Tensor, keeps_graph: bool) -> dict[str, Tensor]:
        found = torch.autograd.grad(
            output, list(wanted.values()), grad.to(output.dtype), retain_graph=keeps_graph
        )
        return dict(zip(wanted, found, strict=True))

    # Only a feature map of the output's shape has a direct term that could hide the pooling term.
    hiding = [name for name, leaf in wanted.items() if leaf.shape == output.shape]
    is_hidden = bool(hiding) and output.dim() > 2 and output.numel() > 0
    dense = grads[0] if grads else upstream.random_like(output)
    results |= {_Name(name): found for name, found in gradients(dense, is_hidden).items()}
    if not is_hidden:
        return results, [dense]
    thin = grads[1] if len(grads) > 1 else upstream.thinned(dense)
    found = gradients(thin, False)
    for name in hiding:
        results[_Name(name, ", pooling term")] = torch.where(thin == 0, found[name], 0)
    return results, [dense, thin]


def _gauges(plain: dict[_Name, Tensor], truth: dict[_Name, Tensor]) -> dict[_Name, _Gauge]:
    gauges = {}
    for name, exact in truth.items():
        error = (plain[name] - exact).abs()
        inner = (error - torch.finfo(plain[name].dtype).eps / 2 * exact.abs()).relu()
        gauges[name] = _Gauge(_largest(error), _largest(inner), _largest(exact))
    return gauges


def _largest(tensor: Tensor) -> float:
    return tensor.nan_to_num(0.0, 0.0, 0.0).abs().max().item() if tensor.numel() else 0.0
