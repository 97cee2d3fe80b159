"""What a forward computes, as steps in their order, and the conditions under which it does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# These read a tensor's shape, dtype or device, and none of its values.
QUERIES = frozenset(
    "shape size dim ndim ndimension numel dtype device is_cuda new_empty new_full new_ones "
    "new_zeros check".split()
)
_TAKE_A_SHAPE_FROM = frozenset(("expand_as", "view_as", "reshape_as"))


@dataclass(eq=False)
class Visit:
    """One call of a module whose forward was read."""

    module_id: int


@dataclass(eq=False, repr=False)
class Node:
    """`target(*args, **kwargs)`. A string is a method of the first argument.

    `name` is that of PyTorch's operator, "python" for arithmetic on sizes and options, or "" for
    code that was not read. A node that `is_known` had its value when the forward was read.
    """

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    name: str
    index: int
    scope: tuple[Visit, ...]
    is_known: bool = False
    mutates: bool = False  # It writes into its first argument, and returns that.
    users: list["Node"] = field(default_factory=list)

    @property
    def inputs(self) -> list["Node"]:
        return list(dict.fromkeys(nodes_in((self.target, self.args, self.kwargs))))

    @property
    def consumers(self) -> list["Node"]:
        """The users that read the values."""
        return [
            user
            for user in self.users
            if user.name not in QUERIES
            and not (user.name in _TAKE_A_SHAPE_FROM and user.args[0] is not self)
        ]

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(keyword, default)

    def evaluate(self, value_of: Callable[["Node"], Any]) -> Any:
        args, kwargs = substitute((self.args, self.kwargs), value_of)
        if isinstance(self.target, str):
            return getattr(args[0], self.target)(*args[1:], **kwargs)
        return self.target(*args, **kwargs)


class Guard(NamedTuple):
    """A Python condition, with a `{}` for each operand."""

    condition: str
    operands: tuple[Any, ...]


@dataclass
class Graph:
    """The first three nodes are the module, its positional arguments and its keywords."""

    nodes: list[Node] = field(default_factory=list)
    guards: dict[Any, Guard] = field(default_factory=dict)
    values: dict[Node, Any] = field(default_factory=dict)  # Of the known nodes.
    result: Any = None

    def guard(self, condition: str, *operands: Any) -> None:
        self.guards.setdefault((condition, *map(id, operands)), Guard(condition, operands))

    def pin(self, value: Any) -> Any:
        """The value of a known node, which is then part of the conditions."""
        if not (isinstance(value, Node) and value.is_known):
            return value
        self.guard("{} == {}", value, self.values[value])
        return self.values[value]


def leaves(value: Any) -> Iterator[Any]:
    kind = type(value)
    if kind is tuple or kind is list:
        for item in value:
            yield from leaves(item)
    elif kind is dict:
        yield from leaves(tuple(value.values()))
    elif kind is slice:
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([map_leaves(item, function) for item in value])
    if kind is dict:
        return {key: map_leaves(item, function) for key, item in value.items()}
    if kind is slice:
        return slice(*map(function, (value.start, value.stop, value.step)))
    return function(value)


def nodes_in(value: Any) -> Iterator[Node]:
    return (leaf for leaf in leaves(value) if type(leaf) is Node)


def substitute(value: Any, value_of: Callable[[Node], Any]) -> Any:
    return map_leaves(value, lambda leaf: value_of(leaf) if type(leaf) is Node else leaf)


def common_scope(nodes: Iterable[Node]) -> tuple[Visit, ...]:
    """The calls, outermost first, within which all of these nodes were made."""
    shared = []
    for visits in zip(*(node.scope for node in nodes), strict=False):
        if any(visit is not visits[0] for visit in visits):
            break
        shared.append(visits[0])
    return tuple(shared)
