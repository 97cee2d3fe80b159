"""Checks that a block computes what its recipe says, since a library's code may change.

The check runs on a hook-free fp64 copy with random weights, so it leaves no trace on the model,
works on any device, and is not fooled by weights that start at zero.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import module_private, torch_private
from ..backends.selection import use_backend
from . import forward, layers
from .recipe import Recipe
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


def find_mismatch(block: nn.Module, recipe: Recipe) -> str | None:
    """Why the fused forward cannot be trusted to equal the block's own, or None."""
    with (
        torch_private.without_modes(),
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        use_backend("reference"),
    ):
        torch.default_generator.manual_seed(0)
        try:
            return _compare(block, recipe)
        except Exception as error:  # The code is another library's, and may raise anything.
            summary = str(error).partition("\n")[0]
            return f"it could not be checked ({type(error).__name__}: {summary})"


def _compare(block: nn.Module, recipe: Recipe) -> str | None:
    twin, copies = _stand_in(block)
    twin.eval()
    dims = layers.spatial_dims(twin, recipe)
    if dims is None:
        return "its pool is not a plain global mean"
    fusion = layers.find_fusion(twin, recipe, dims)  # First, since watched layers are never fused.
    calls: list[Call] = []
    for module in copies:
        _watch(module, calls)
    x = _probe(block_widths(block, recipe)[0] or _ANY_CHANNELS, dims, recipe)
    grad = torch.randn_like(x)
    pool = recipe.pool and getattr(twin, recipe.pool)

    def observe(function: Callable[[Tensor], Tensor]) -> _Outcome:
        calls.clear()
        leaf = x.clone().requires_grad_()
        with torch.random.fork_rng(devices=[]):
            y = function(leaf)
        (dx,) = torch.autograd.grad(y, leaf, grad)
        return _Outcome(y, dx, [call for call in calls if call[0] is not pool])

    for twin.training in (False, True):
        stock = observe(twin.forward)
        split = observe(lambda x: forward.around_own_layers(twin, recipe, x))
        whole = observe(lambda x: forward.as_one_op(fusion, recipe, x)) if fusion else split
        if not (_agree(stock, split) and _agree(stock, whole)):
            return "its forward computes another function than the one known for its class"
        if stock.calls != split.calls:
            return "its forward calls other layers than those known for its class"
    return None


def _agree(stock: _Outcome, ours: _Outcome) -> bool:
    return all(
        torch.allclose(found, needed, rtol=_TOLERANCE, atol=_TOLERANCE * needed.std().item())
        for found, needed in ((ours.y, stock.y), (ours.dx, stock.dx))
    )


def _probe(channels: int, dims: int, recipe: Recipe) -> Tensor:
    scales = torch.tensor(_SAMPLE_SCALES, dtype=torch.float64).reshape(-1, 1, *[1] * dims)
    x = scales * torch.randn(len(scales), channels, *_MAP_SIZE[:dims], dtype=torch.float64)
    return x.movedim(1, -1) if recipe.pooled_shape == "last" else x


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
