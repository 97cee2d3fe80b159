"""The objects that a forward sees while it is read. They pass every use on to the reader."""

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

UNKNOWN: Any = object()

_BINARY = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor".split()
_OTHERS = "abs eq ge getitem gt invert le lt ne neg pos setitem".split()


class Globals(dict[str, Any]):
    """The globals of a function that is being read. Each look-up is recorded."""

    def __init__(self, reader: Any, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=builtins, __name__=real.get("__name__"))
        self.reader, self.real = reader, real

    def __missing__(self, name: str) -> Any:
        return self.reader.read_global(self.real, name)


class StandIn:
    """`ref` is a node or a constant, and `value` is what that holds now, if that is known.

    A `loose` number or size stays out of the conditions until a branch depends on it, so one
    reading serves every batch size and every value of a scheduled drop rate.
    """

    __slots__ = ("loose", "reader", "ref", "value")
    reader: Any
    ref: Any
    value: Any
    loose: bool

    def __init__(self, reader: Any, ref: Any, value: Any = UNKNOWN, loose: bool = False) -> None:
        for name, content in (("reader", reader), ("ref", ref), ("value", value), ("loose", loose)):
            object.__setattr__(self, name, content)

    def __getattribute__(self, name: str) -> Any:
        # The caller decides, so that a model's attribute may have any name, `__class__` too.
        if type(sys._getframe(1).f_globals) is Globals:
            return self.reader.attribute(self, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self.reader.store(self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.reader.call(self, args, kwargs)

    def __bool__(self) -> bool:
        return self.reader.decide(self, bool)

    def __index__(self) -> int:
        return self.reader.decide(self, operator.index)

    def __len__(self) -> int:
        return self.reader.decide(self, len)

    def __hash__(self) -> int:
        return self.reader.decide(self, hash)

    def __repr__(self) -> str:
        return self.reader.decide(self, repr)

    def __str__(self) -> str:
        return self.reader.decide(self, str)

    def __format__(self, style: str) -> str:
        return self.reader.format(self, style)

    def __contains__(self, item: Any) -> bool:
        return bool(self.reader.operate(operator.contains, self, item))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.reader.items(self, sys._getframe(1)))

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.reader.items(self, sys._getframe(1)))

    def __enter__(self) -> "StandIn":
        return self

    def __exit__(self, *error: object) -> None:
        return None


class Intrinsic:
    """A function that the reader supplies itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")
    if is_reflected:
        return lambda self, other: self.reader.operate(function, other, self)
    return lambda self, *others: self.reader.operate(function, self, *others)


for _name in (*_BINARY, *_OTHERS, *(f"i{name}" for name in _BINARY)):
    setattr(StandIn, f"__{_name}__", _operator(_name))
for _name in _BINARY:
    setattr(StandIn, f"__r{_name}__", _operator(_name, is_reflected=True))
