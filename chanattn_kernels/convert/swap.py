"""Moves one instance to a subclass whose `forward` is fused, and back.

Nothing but the class changes, so parameters, hooks and `state_dict` keys stay as they are. A
`forward` bound to the instance would be simpler, but a replica would run the original's weights.
"""

import functools
import hashlib
import inspect
import warnings
from collections.abc import Callable
from types import CodeType
from typing import Any, ClassVar

from torch import nn

from ..interception import find_patch, forward_methods
from .forward import fused_forward
from .layers import learn_library_nonlinearities
from .recipe import Recipe
from .registry import find_recipe
from .verify import find_mismatch

Methods = tuple[tuple[str, Callable[..., Any]], ...]

# By stock class, recipe and fingerprint, so that a copy gets the class of its original.
_classes: dict[tuple[type, Recipe, str], type[nn.Module]] = {}


class Accelerated(nn.Module):
    """The first base of every accelerated block. The second is its stock class."""

    chanattn_stock: ClassVar[type]
    chanattn_fingerprint: ClassVar[str]  # Of the code that was checked.

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The class is made at run time, so a pickle cannot name it.
        if Accelerated not in type(self).__bases__:
            return super().__reduce_ex__(protocol)
        return blank_block, (self.chanattn_stock, self.chanattn_fingerprint), self.__getstate__()

    def __prepare_scriptable__(self) -> nn.Module:
        warnings.warn(
            "torch.jit.script cannot call the fused kernels, so it has undone accelerate(model)",
            stacklevel=2,
        )
        swap_out(self)
        return self


class _Unchecked(nn.Module):
    """A block that is being loaded. It cannot be checked until it has its layers."""

    stock: Any

    def __setstate__(self, state: dict[str, Any]) -> None:
        block: nn.Module = self
        block.__class__ = vars(self).pop("stock")
        block.__setstate__(state)
        if reason := _swap_in_if_sound(block):
            warnings.warn(
                f"a stored {type(block).__name__} is no longer accelerated: {reason}", stacklevel=2
            )


def swap_in(block: nn.Module, recipe: Recipe) -> None:
    stock: Any = type(block)
    block.__class__ = cls = _accelerated_class(stock, recipe, forward_methods(stock))
    _classes[stock, recipe, _fingerprint(stock, recipe)] = cls


def swap_out(block: nn.Module) -> None:
    block.__class__ = _without_acceleration(type(block))


def is_outdated(block: Accelerated, recipe: Recipe) -> bool:
    """Whether the stock class or its recipe has changed since the swap."""
    return block.chanattn_fingerprint != _fingerprint(block.chanattn_stock, recipe)


def blank_block(stock: type, fingerprint: str) -> nn.Module:
    """For pickles, which name this function. Code that is new to this process is checked first."""
    found = find_recipe(stock)
    if found and (cls := _classes.get((stock, found[1], fingerprint))):
        return object.__new__(cls)
    block = object.__new__(_Unchecked)
    vars(block)["stock"] = stock
    return block


def _swap_in_if_sound(block: nn.Module) -> str | None:
    """Returns why it did not."""
    found = find_recipe(type(block))
    if found is None:
        return "its class is unknown; see register_block"
    if patch := find_patch(type(block)):
        return f"{patch} is patched"
    learn_library_nonlinearities()
    reason = find_mismatch(block, found[1])
    if reason is None:
        swap_in(block, found[1])
    return reason


@functools.cache
def _accelerated_class(stock: Any, recipe: Recipe, methods: Methods) -> type[nn.Module]:
    def is_patched(block: nn.Module) -> bool:
        for name, method in methods:  # These are the ones that were checked.
            if getattr(stock if name == "forward" else type(block), name) is not method:
                return True
        return find_patch(stock, block.__dict__) != ""

    @functools.wraps(stock.forward)  # Tracers read the argument's name from the signature.
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            y = fused_forward(self, recipe, args[0], is_patched)
            if y is not None:
                return y
        return stock.forward(self, *args, **kwargs)

    namespace = {
        "__module__": __name__,
        "forward": forward,
        "chanattn_stock": stock,
        "chanattn_fingerprint": _fingerprint(stock, recipe),
    }
    # The name stays, since libraries choose what to shard or initialise by it.
    return type(stock)(stock.__name__, (Accelerated, stock), namespace)


def _without_acceleration(cls: Any) -> Any:
    if not issubclass(cls, Accelerated):
        return cls
    if Accelerated in cls.__bases__:
        return cls.chanattn_stock
    # FSDP or a parametrization has put a class of its own on top of ours.
    bases = tuple(_without_acceleration(base) for base in cls.__bases__)
    return type(cls)(cls.__name__, bases, dict(vars(cls)))


def _fingerprint(cls: type, recipe: Recipe) -> str:
    plain_fields = (recipe.layers, recipe.pool, recipe.spatial_dims, recipe.pooled_shape)
    digest = hashlib.sha256(repr(plain_fields).encode())
    functions = [recipe.excite, *dict(forward_methods(cls)).values()]
    for code in (function.__code__ for function in functions if inspect.isfunction(function)):
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
        digest.update(repr((code.co_code, code.co_names, constants)).encode())
    return digest.hexdigest()
