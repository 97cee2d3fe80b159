"""An accelerated block's forward: one fused op, or fused passes around its own layers."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .. import checks, functional, layout, module_private, recomputation, torch_private
from . import layers
from .recipe import Recipe

# Fused passes around a block's layers are two ops. Smaller inputs do not repay their host time.
FEWEST_ELEMENTS_TO_SPLIT = 2**19

_HALF_DTYPES = (torch.float16, torch.bfloat16)


# The block's stock `forward`, fused passes around its own layers, or one op.
Path = Literal["stock", "passes"] | layers.Fusion


def fused_forward(
    block: nn.Module, recipe: Recipe, x: Any, is_patched: Callable[[nn.Module], bool]
) -> Tensor | None:
    """The block's result, or None where its stock `forward` is safer or faster."""
    path = _choose_path(block, recipe, x, is_patched)
    if torch_private.may_be_checkpointed():
        # A reentrant checkpoint builds its graph when it recomputes, so any path suits it.
        path = recomputation.settle(block, path, torch_private.checkpoint_runs())
    if isinstance(path, tuple):
        return as_one_op(path, recipe, x)
    return around_own_layers(block, recipe, x) if path == "passes" else None


def _choose_path(
    block: nn.Module, recipe: Recipe, x: Any, is_patched: Callable[[nn.Module], bool]
) -> Path:
    # Modes come first, since they would see the questions that are put to x.
    if torch_private.has_modes() or not _is_ordinary_map(x) or is_patched(block):
        return "stock"
    if module_private.has_global_hooks() or module_private.has_legacy_backward_hook(block):
        return "stock"
    dims = layers.spatial_dims(block, recipe)
    if dims is None or x.dim() != dims + 2 or recipe.obstacle(block):
        return "stock"
    fusion = None if _is_promoted_by_autocast(x) else layers.find_fusion(block, recipe, dims)
    if fusion is None and not _is_worth_splitting(block, recipe, x):
        return "stock"
    if not layout.is_dense(_channels_first(recipe, x)):
        return "stock"  # A copy would cost what fusing saves, and change the result's strides.
    return fusion or "passes"


def as_one_op(fusion: layers.Fusion, recipe: Recipe, x: Tensor) -> Tensor:
    return _in_stock_order(recipe, layers.run_fusion(fusion, _channels_first(recipe, x)))


def around_own_layers(block: nn.Module, recipe: Recipe, x: Tensor) -> Tensor:
    """Fuses the pooling and the scale, and calls the layers with their usual shapes."""
    x = _channels_first(recipe, x)
    batch, channels = x.shape[:2]
    ones = (1,) * (x.dim() - 2)
    shape = {
        "map": (batch, channels, *ones),
        "flat": (batch, channels),
        "row": (batch, 1, channels),
        "last": (batch, *ones, channels),
    }[recipe.pooled_shape]
    uses_max, adds_input = recipe.uses_max(block), recipe.adds_input(block)
    irregular_gates = []

    def excite(z: Tensor) -> Tensor:
        pooled = [part.to(x.dtype).reshape(shape) for part in (z.unbind(1) if uses_max else [z])]
        gate = _own_gate(block, recipe, pooled)
        if not _is_regular_gate(gate, shape, x):
            irregular_gates.append(gate)
            return x.new_ones(batch, channels)
        gate = gate if recipe.pooled_shape == "map" else gate.reshape(batch, channels)
        return gate.to(z.dtype) + 1 if adds_input else gate

    if recipe.squeeze:
        y = functional.channel_scale(x, excite(recipe.squeeze(block, x)))
    else:
        y = functional.channel_attention(x, excite, pool="avg_max" if uses_max else "avg")
    y = _in_stock_order(recipe, y)
    for gate in irregular_gates:  # y is x so far; PyTorch broadcasts and promotes as it did before.
        if recipe.pooled_shape in ("flat", "row"):
            gate = gate.reshape(batch, -1, *ones)
        y = y * gate + y if adds_input else y * gate
    return y


def _channels_first(recipe: Recipe, x: Tensor) -> Tensor:
    return x.movedim(-1, 1) if recipe.pooled_shape == "last" else x


def _in_stock_order(recipe: Recipe, y: Tensor) -> Tensor:
    return y.movedim(1, -1) if recipe.pooled_shape == "last" else y


def _own_gate(block: nn.Module, recipe: Recipe, pooled: list[Tensor]) -> Any:
    if recipe.excite:
        return recipe.excite(block, *pooled)
    z = pooled[0] if len(pooled) == 1 else torch.lerp(pooled[0], pooled[1], 0.5)
    for name in recipe.layers:
        layer = module_private.child(block, name)
        for step in layer if type(layer) is nn.ModuleList else [layer]:
            z = z if step is None else step(z)
    return z


def _is_ordinary_map(x: Any) -> bool:
    """Recorders get the stock operators, so an exported graph is the stock model's."""
    return (
        torch_private.is_plain(x)
        and not (torch.jit.is_tracing() or torch_private.is_exporting())
        and x.dtype in checks.DTYPES
        and (x.is_cuda or x.is_cpu)
        and x.layout == torch.strided
        and not x.is_nested
        and x.numel() > 0
    )


def _is_worth_splitting(block: nn.Module, recipe: Recipe, x: Tensor) -> bool:
    # Under torch.compile, a test of the size would recompile a dynamic graph.
    if not torch.compiler.is_compiling() and x.numel() < FEWEST_ELEMENTS_TO_SPLIT:
        return False
    # A mean and a product take PyTorch no more passes than us; the saving is in their backward.
    has_backward = x.requires_grad and torch.is_grad_enabled()
    return has_backward or recipe.uses_max(block) or recipe.squeeze is not None


def _is_regular_gate(gate: Any, shape: tuple[int, ...], x: Tensor) -> bool:
    return (
        torch_private.is_plain(gate)
        and gate.shape == shape
        and gate.dtype in checks.DTYPES
        and gate.device == x.device
        and (gate.dtype == x.dtype or gate.element_size() < x.element_size())
    )


def _is_promoted_by_autocast(x: Tensor) -> bool:
    """An fp16 input times a bf16 gate, or the other way round, is fp32."""
    if x.dtype not in _HALF_DTYPES:
        return False
    device = "cuda" if x.is_cuda else "cpu"
    return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) != x.dtype
