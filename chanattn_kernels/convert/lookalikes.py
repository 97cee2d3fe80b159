"""Finds modules that seem to be channel attention but have no recipe, so that users are told."""

import re

import torch
from torch import nn

from . import libraries
from .registry import find_recipe, is_own_block, qualified_name

_TELLING_NAME = re.compile(
    r"(?i:squeeze_?(and)?_?excit|channel_?(att|gate)|cbam)"
    r"|(^|[a-z_])(E?SE|ECA|Ese|Eca)(Module|Layer|Block|Unit|Attn|Attention|[123][dD]|$)"
    r"|^(se|eca)_"
)
_GLOBAL_POOLS = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d)


def find_lookalikes(model: nn.Module) -> dict[nn.Module, str]:
    """The innermost such modules, each with the reason why it cannot be converted."""
    found: dict[nn.Module, str] = {}

    def holds_attention(module: nn.Module) -> bool:
        if is_own_block(module) or find_recipe(type(module)):
            return True
        is_container = sum(holds_attention(child) for child in module.children()) > 0
        if not is_container and (reason := _suspicion(module)):
            found[module] = reason
        return is_container or module in found

    holds_attention(model)
    return found


def _suspicion(module: nn.Module) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        is_named_so = _TELLING_NAME.search(getattr(module, "original_name", ""))
        return "it is compiled to TorchScript" if is_named_so else None
    for base in type(module).__mro__:
        if reason := libraries.UNFUSABLE.get(qualified_name(base)):
            return reason
    if _TELLING_NAME.search(type(module).__name__) or _pools_and_gates(module):
        return "its class is unknown; see register_block"
    return None


def _pools_and_gates(module: nn.Module) -> bool:
    if type(module) is nn.Sequential:
        return False  # It cannot multiply by its input; its owner may.
    layers = [
        layer
        for child in module.children()
        for layer in (child if type(child) is nn.Sequential else [child])
    ]
    return any(isinstance(layer, _GLOBAL_POOLS) for layer in layers) and any(
        "sigmoid" in type(layer).__name__.lower() for layer in layers
    )
