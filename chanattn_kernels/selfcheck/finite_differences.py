"""Holds an op's gradients against central differences in fp64, as `gradcheck` does."""

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from .case import LAYOUTS, Shape
from .subjects import Subject

# `torch.autograd.gradcheck`'s defaults, without its further relative tolerance.
STEP, TOLERANCE = 1e-6, 1e-5

_SHAPE = Shape("", 64, 5, 6, 8)  # Two groups, and a last column that lies in no window.
_BATCH = 4
_SINGLE_ELEMENTS = 24


def largest_error(subject: Subject, device: torch.device) -> float:
    """Over both layouts, for every input and weight, in training mode."""
    errors = [error for layout in LAYOUTS.values() for error in _errors(subject, device, layout)]
    return torch.stack(errors).max().item()  # It keeps a NaN.


def _errors(subject: Subject, device: torch.device, layout: torch.memory_format) -> list[Tensor]:
    torch.manual_seed(0)
    module, size = subject.build(_SHAPE).double(), (_BATCH, *_SHAPE[1:4])
    for weight in module.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # Zeros would hide a term.
    inputs = [
        torch.randn(size).contiguous(memory_format=layout) if kind == "x" else torch.randn(size[:2])
        for kind in subject.takes
    ]
    inputs = [tensor.to(device, torch.float64).requires_grad_() for tensor in inputs]
    module.to(device)

    def call() -> Tensor:
        torch.manual_seed(1)  # The same dropout and coin each time.
        return module(*inputs)

    y = call()
    grad, tensors = torch.randn_like(y), [*inputs, *module.parameters()]
    return [
        (_slope(call, tensor, direction).mul(grad).sum() - (gradient * direction).sum()).abs()
        for tensor, gradient in zip(tensors, torch.autograd.grad(y, tensors, grad), strict=True)
        for direction in _directions(tensor)
    ]


def _directions(tensor: Tensor) -> Iterator[Tensor]:
    """One that moves every element, and some that move a single one."""
    generator = torch.Generator().manual_seed(2)
    yield (2.0 * torch.randint(2, tensor.shape, generator=generator) - 1).to(tensor)
    order = torch.randperm(tensor.numel(), generator=generator)
    for index in itertools.islice(order, _SINGLE_ELEMENTS):
        yield torch.zeros(tensor.numel()).index_fill(0, index, 1).view(tensor.shape).to(tensor)


@torch.no_grad()
def _slope(call: Callable[[], Tensor], tensor: Tensor, direction: Tensor) -> Tensor:
    original, results = tensor.clone(), []
    for step in (STEP, -STEP):
        tensor.copy_(original + step * direction)
        results.append(call())
    tensor.copy_(original)
    return (results[0] - results[1]) / (2 * STEP)
