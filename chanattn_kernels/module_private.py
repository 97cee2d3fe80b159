"""The private parts of `nn.Module` that the library uses. A test pins each one."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

_BLANK_STATE = vars(nn.Module())
_TABLES = ("_parameters", "_buffers", "_modules")

# The methods through which a call reaches `forward`, and `forward` its layers and weights.
CALL_METHODS = ("__call__", "_call_impl", "__getattr__")


def has_global_hooks() -> bool:
    return bool(
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def is_customised(layer: nn.Module) -> bool:
    """Whether calling the layer does more than its `forward`: it has hooks, or is compiled."""
    state = layer.__dict__
    return bool(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or "_call_impl" in state
        or state.get("_compiled_call_impl") is not None
    )


def has_legacy_backward_hook(block: nn.Module) -> bool:
    """Such a hook sees the gradients of the block's last operator, whichever that is."""
    return bool(block._backward_hooks) and not block._is_full_backward_hook


def table_of(module: nn.Module, name: str) -> str:
    """Where `Module.__getattr__` would find the name, or ""."""
    tables = () if name in module.__dict__ else _TABLES
    return next((table for table in tables if name in getattr(module, table)), "")


def member(module: nn.Module, table: str, name: str) -> Any:
    return getattr(module, table)[name]


def buffer(module: nn.Module, name: str) -> Any:
    """`getattr`, several times as fast for a buffer."""
    buffers = module._buffers
    return (
        buffers[name] if name in buffers and name not in module.__dict__ else getattr(module, name)
    )


def members(container: nn.Module) -> list[Any]:
    """A `Sequential`'s layers, repeats included."""
    return list(container._modules.values())


def weight_and_bias(layer: nn.Module) -> tuple[Any, Any]:
    own, state, cls = layer._parameters, layer.__dict__, type(layer).__dict__
    is_shadowed = "weight" in state or "bias" in state or "weight" in cls or "bias" in cls
    if "weight" in own and "bias" in own and not is_shadowed:
        return own["weight"], own["bias"]
    return layer.weight, layer.bias  # Plain attributes, as in replicas and FSDP, or properties.


def bare_copy(module: nn.Module, convert: Callable[[Any, bool], Any]) -> nn.Module:
    """A copy with no hooks and no methods of its own; attributes go through `convert`.

    Its second argument says whether the value is a buffer.
    """
    twin = object.__new__(type(module))
    nn.Module.__init__(twin)
    for name, value in vars(module).items():
        if name not in _BLANK_STATE and not _shadows_method(module, name):
            vars(twin)[name] = convert(value, False)
    for table in _TABLES:
        for name, value in getattr(module, table).items():
            getattr(twin, table)[name] = convert(value, table == "_buffers")
    return twin


def _shadows_method(module: nn.Module, name: str) -> bool:
    return name == "_compiled_call_impl" or inspect.isfunction(getattr(type(module), name, None))


def divert_calls(module: nn.Module, function: Callable[..., Tensor]) -> None:
    """Makes `module(...)` call `function`, past all hooks, global ones too."""
    module._compiled_call_impl = function
