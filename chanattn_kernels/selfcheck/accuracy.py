"""The accuracy rule.

Against the reference in fp64, the error of each output and gradient is at most twice that of the
reference in the same dtype, plus `ROUNDING_UNITS` units of rounding.
"""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..backends.selection import use_backend

ROUNDING_UNITS = 8
Function = Callable[..., Tensor]


def find_errors(
    candidate: Function, definition: Function, inputs: Sequence[Tensor], grad: Tensor | None = None
) -> list[str]:
    """What breaks the rule. `definition` runs on the reference back end, `candidate` as it is."""
    ours, grad = _results(candidate, inputs, grad)
    wide_inputs = [tensor.double() for tensor in inputs]
    # In fp64 the reference is its own yardstick, so its error is gauged in fp32 and scaled down.
    is_double = inputs[0].dtype == torch.float64
    plain_inputs = [tensor.float() for tensor in inputs] if is_double else inputs
    with use_backend("reference"):
        plain = _results(definition, plain_inputs, grad)[0]
        truth = _results(definition, wide_inputs, grad)[0]
        # A gradient's terms may cancel by chance, and their rounding errors do not. With other
        # signs they cancel otherwise, which shows the size that a unit of rounding refers to.
        flipped = [_results(definition, wide_inputs, _flip_signs(grad, seed))[0] for seed in (1, 2)]

    names = ["output", *(f"gradient {i}" for i, t in enumerate(inputs) if t.requires_grad)]
    errors = []
    for name, got, same, exact, *others in zip(names, ours, plain, truth, *flipped, strict=True):
        dtype = torch.float64 if is_double and same.dtype == torch.float32 else same.dtype
        if got.shape != exact.shape or (got.dtype != dtype and not is_double):
            errors.append(f"{name}: got {got.dtype} {got.shape}, expected {dtype} {exact.shape}")
            continue
        finite = exact.to(got.dtype).isfinite()
        expected, found = exact.to(got.dtype)[~finite], got[~finite]
        if not ((found == expected) | (found.isnan() & expected.isnan())).all():
            errors.append(f"{name}: NaN or infinity is missing or misplaced")
        size = max(_largest(tensor) for tensor in (exact, *others))
        kind = torch.finfo(torch.float32 if dtype == torch.float64 and not is_double else dtype)
        units = kind.eps / torch.finfo(torch.float32).eps if is_double else 1
        allowed = 2 * units * _largest(same - exact) + _rounding(kind, size)
        error = (got - exact)[finite].abs().max().item() if finite.any() else 0.0
        if not error <= allowed:
            errors.append(f"{name}: error {error:.3g}, allowed {allowed:.3g}, size {size:.3g}")
    return errors


def as_function(module: nn.Module) -> tuple[Function, list[Tensor]]:
    """The module as a function of its inputs and then its parameters, and those parameters."""
    names = [name for name, _ in module.named_parameters()]

    def function(*tensors: Tensor) -> Tensor:
        split = len(tensors) - len(names)
        twin = copy.deepcopy(module).to(tensors[-1].dtype)  # Its buffers take the weights' dtype.
        weights = dict(zip(names, tensors[split:], strict=True))
        return torch.func.functional_call(twin, weights, tensors[:split])

    return function, list(module.parameters())


def _rounding(kind: torch.finfo, size: float) -> float:
    """Sixteen-bit results are computed in fp32 and rounded once, so they get one unit."""
    return (1 if kind.bits == 16 else ROUNDING_UNITS) * kind.eps * max(size, kind.tiny)


@torch.backends.cudnn.flags(enabled=False)  # Its default, TF32, would slacken the yardstick.
def _results(
    function: Function, inputs: Sequence[Tensor], grad: Tensor | None
) -> tuple[list[Tensor], Tensor]:
    leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]
    torch.manual_seed(0)
    output = function(*leaves)
    if grad is None:
        values = torch.randn(output.shape, generator=torch.Generator().manual_seed(3))
        grad = torch.empty_like(output).copy_(values)
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    gradients = torch.autograd.grad(output, wanted, grad.to(output.dtype)) if wanted else ()
    return [output.detach(), *gradients], grad


def _flip_signs(grad: Tensor, seed: int) -> Tensor:
    keeps = torch.rand(grad.shape, generator=torch.Generator().manual_seed(seed)) < 0.5
    return torch.where(keeps.to(grad.device), grad, -grad)


def _largest(tensor: Tensor) -> float:
    return tensor.nan_to_num(0.0, 0.0, 0.0).abs().max().item() if tensor.numel() else 0.0
