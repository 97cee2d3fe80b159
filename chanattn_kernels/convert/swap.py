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

from .forward import fused_forward
from .layers import learn_library_nonlinearities
from .recipe import Recipe
from .registry import find_recipe

Methods = tuple[tuple[str, Callable[..., Any]], ...]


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


def swap_in(block: nn.Module, recipe: Recipe) -> None:
    block.__class__ = _accelerated_class(type(block), recipe)


def swap_out(block: nn.Module) -> None:
    block.__class__ = _without_acceleration(type(block))


def is_outdated(block: Accelerated, recipe: Recipe) -> bool:
    """Whether the stock class or its recipe has changed since the swap."""
    return block.chanattn_fingerprint != _fingerprint(block.chanattn_stock, recipe)


def blank_block(stock: type, fingerprint: str) -> nn.Module:
    """For pickles, which name this function. It stays stock if the class has changed since."""
    found = find_recipe(stock)
    if found is None or _fingerprint(stock, found[1]) != fingerprint:
        return object.__new__(stock)
    return object.__new__(_accelerated_class(stock, found[1]))


def forward_methods(cls: type) -> Methods:
    """`forward`, and the methods that it names."""
    forward = inspect.unwrap(cls.forward)  # type: ignore[attr-defined]
    names = ("forward", *forward.__code__.co_names)
    methods = {name: getattr(cls, name, None) for name in names}
    return tuple(
        (name, method)
        for name, method in methods.items()
        if inspect.isfunction(method) and (name == "forward" or not hasattr(nn.Module, name))
    )


def _accelerated_class(stock: type, recipe: Recipe) -> type[nn.Module]:
    learn_library_nonlinearities()
    return _make_class(stock, recipe, forward_methods(stock))


@functools.cache
def _make_class(stock: Any, recipe: Recipe, methods: Methods) -> type[nn.Module]:
    @functools.wraps(stock.forward)  # Tracers read the argument's name from the signature.
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and _is_unpatched(self, stock, methods):
            y = fused_forward(self, recipe, args[0])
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


def _is_unpatched(block: nn.Module, stock: type, methods: Methods) -> bool:
    for name, method in methods:
        if getattr(stock, name) is not method or name in block.__dict__:
            return False
    return True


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
