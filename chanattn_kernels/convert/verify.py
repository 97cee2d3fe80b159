"""Checks that a registered block computes what its description says.

The check runs on a hook-free fp64 copy with random weights, so it leaves no trace on the model,
works on any device, and is not fooled by weights that start at zero.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import module_private, torch_private
from .description import Description
from .widths import block_widths

_ANY_CHANNELS = 16  # For blocks that take any count.
_MAP_SIZE = (3, 2, 4)
_SAMPLE_SCALES = (0.3, 3.0, 30.0)  # Both the slopes and the flat ends of the nonlinearities.
_TOLERANCE = 1e-6  # PyTorch's hardsigmoid has an fp32 constant in its fp64 gradient.

Call = tuple[nn.Module, list[torch.Size]]


class _Outcome(NamedTuple):
    y: Tensor
    dx: Tensor
    calls: list[Call]


def find_mismatch(block: nn.Module, stock: Any, description: Description) -> str | None:
    """Why the description cannot be trusted to equal `stock.forward`, or None."""
    with (
        torch_private.without_modes(),
        torch.autograd.graph.saved_tensors_hooks(
            Tensor.detach, Tensor.detach
        ),  # Hides a checkpoint's.
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        torch.default_generator.manual_seed(0)
        try:
            return _compare(block, stock, description)
        except Exception as error:  # The code is another library's, and may raise anything.
            summary = str(error).partition("\n")[0]
            return f"its description could not be checked ({type(error).__name__}: {summary})"


def _compare(block: nn.Module, stock: Any, description: Description) -> str | None:
    twin, copies = _stand_in(block)
    twin.eval()
    calls: list[Call] = []
    for module in copies:
        _watch(module, calls)
    x = _probe(block_widths(block)[0] or _ANY_CHANNELS, description.rank(block) - 2)
    x = x.movedim(1, -1) if description.pooled_shape == "last" else x
    grad = torch.randn_like(x)

    def observe(function: Callable[[Tensor], Tensor]) -> _Outcome:
        calls.clear()
        leaf = x.clone().requires_grad_()
        with torch.random.fork_rng(devices=[]):
            y = function(leaf)
        (dx,) = torch.autograd.grad(y, leaf, grad)
        return _Outcome(y, dx, list(calls))

    for twin.training in (False, True):
        written = observe(functools.partial(stock.forward, twin))
        described = observe(functools.partial(description.forward, twin))
        if not _agree(written, described):
            return "its forward computes another function than the registered one"
        if written.calls != described.calls:
            return "its forward calls other layers than the registered ones"
    return None


def _agree(stock: _Outcome, ours: _Outcome) -> bool:
    return all(
        torch.allclose(found, needed, rtol=_TOLERANCE, atol=_TOLERANCE * needed.std().item())
        for found, needed in ((ours.y, stock.y), (ours.dx, stock.dx))
    )


def _probe(channels: int, dims: int) -> Tensor:
    scales = torch.tensor(_SAMPLE_SCALES, dtype=torch.float64).reshape(-1, 1, *[1] * dims)
    return scales * torch.randn(len(scales), channels, *_MAP_SIZE[:dims], dtype=torch.float64)


def _stand_in(block: nn.Module) -> tuple[nn.Module, list[nn.Module]]:
    """A copy with random weights, and every module in it."""
    twins: dict[nn.Module, nn.Module] = {}

    def convert(value: Any, is_buffer: bool) -> Any:
        if isinstance(value, Tensor):
            return _random_like(value, is_buffer)
        if not isinstance(value, nn.Module):
            return copy.copy(value) if isinstance(value, (list, dict, set)) else value
        if value not in twins:
            twins[value] = module_private.bare_copy(value, convert)
        return twins[value]

    return convert(block, False), list(twins.values())


def _watch(module: nn.Module, calls: list[Call]) -> None:
    def call(*args: Any, **kwargs: Any) -> Tensor:
        calls.append((module, [arg.shape for arg in args if isinstance(arg, Tensor)]))
        return module.forward(*args, **kwargs)

    module_private.divert_calls(module, call)


def _random_like(tensor: Tensor, is_buffer: bool) -> Tensor:
    if not tensor.is_floating_point():
        if tensor.is_meta:
            return torch.zeros(tensor.shape, dtype=tensor.dtype)
        return tensor.to("cpu", copy=True)
    values = torch.empty(tensor.shape, dtype=torch.float64)
    if is_buffer:
        return values.uniform_(0.5, 1.5)  # It may be a variance.
    bound = 2 / max(1, tensor.shape[1:].numel()) ** 0.5
    return values.uniform_(-bound, bound)
