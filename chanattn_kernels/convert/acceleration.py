"""Sends an existing model's channel attention through the kernels, and back."""

import inspect

from torch import nn
from torch.nn.utils import parametrize

from ..interception import find_patch, forward_methods
from . import layers, swap
from .lookalikes import find_lookalikes
from .recipe import Recipe
from .registry import check_model, find_recipe, is_own_block
from .report import Entry, Report, Status
from .verify import find_mismatch


def accelerate(model: nn.Module) -> Report:
    """Fuses the model's Squeeze-and-Excitation and ECA blocks, in place.

    The model computes the same function, with the same `Parameter` objects and `state_dict` keys.
    Each block is first checked against its own `forward`; one in doubt is left alone, and the
    report says why.
    """
    check_model(model)
    layers.learn_library_nonlinearities()
    lookalikes = find_lookalikes(model)
    entries = []
    for path, module in model.named_modules():
        name = type(module).__name__
        if found := find_recipe(type(module)):
            entries.append(Entry(path, name, *_accelerate_block(module, *found)))
        elif is_own_block(module):
            entries.append(Entry(path, name, "left alone", "it uses the kernels already"))
        elif module in lookalikes:
            entries.append(Entry(path, name, "left alone", lookalikes[module]))
    return Report(tuple(entries))


def restore(model: nn.Module) -> int:
    """Undoes `accelerate`, in place. Returns the number of blocks restored."""
    check_model(model)
    blocks = [module for module in model.modules() if isinstance(module, swap.Accelerated)]
    for block in blocks:
        swap.swap_out(block)
    return len(blocks)


def _accelerate_block(block: nn.Module, known: type, recipe: Recipe) -> tuple[Status, str]:
    if reason := _foreign_code(block, known):
        return "left alone", reason
    if isinstance(block, swap.Accelerated) and swap.is_outdated(block, recipe):
        swap.swap_out(block)
    is_new = not isinstance(block, swap.Accelerated)
    try:
        reason = _structural_obstacle(block, recipe)
        dims = layers.spatial_dims(block, recipe)
        fusion = dims and layers.find_fusion(block, recipe, dims)
    except AttributeError as error:
        return "left alone", f"it lacks what its class is known to have ({error})"
    if reason or dims is None:
        return "left alone", reason or "its pool is replaced, patched or hooked"
    if is_new:
        if reason := find_mismatch(block, recipe):
            return "left alone", reason
        swap.swap_in(block, recipe)
    if fusion:
        return "fused", ""
    if recipe.squeeze:
        return "passes fused", "only the scale: no kernel has its pooling"
    return "passes fused", "its own layers compute the gate"


def _foreign_code(block: nn.Module, known: type) -> str | None:
    stock = block.chanattn_stock if isinstance(block, swap.Accelerated) else type(block)
    for name, method in forward_methods(known):
        if getattr(stock, name) is not method:
            return f"its class overrides {known.__name__}.{name}"
    patch = find_patch(stock, vars(block))
    return f"{patch} is patched" if patch else None


def _structural_obstacle(block: nn.Module, recipe: Recipe) -> str | None:
    if len(inspect.signature(block.forward).parameters) != 1:
        return "its forward takes more than the feature map"
    if parametrize.is_parametrized(block) and not isinstance(block, swap.Accelerated):
        return "it is parametrized itself"  # Removing a parametrization edits the topmost class.
    return recipe.obstacle(block)
