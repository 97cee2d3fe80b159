"""Turns what a forward does with its values into nodes, and what it reads into guards."""

import builtins
import functools
import inspect
import operator
from collections.abc import Callable, Sized
from numbers import Number
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    MappingProxyType,
    ModuleType,
)
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from ... import interception, module_private
from ..graph import QUERIES, Graph, Node, Visit, leaves, map_leaves, nodes_in
from . import bytecode
from .stand_in import UNKNOWN, Intrinsic, StandIn

_SINGLETONS = (type(None), bool, type(...), torch.dtype, torch.memory_format)
_PLAIN = (*_SINGLETONS, int, float, str, torch.device)
_CODE = (FunctionType, BuiltinFunctionType, ModuleType, type)
_CONTAINERS = (tuple, list, dict, range, str, set, frozenset, torch.Size)
_MODULE_CONTAINERS = ("torch.nn.modules.container", "torch.nn.modules.module")
_TENSOR_METADATA = ("shape", "ndim", "dtype", "device", "is_cuda")
_OPERATOR_NAMES = {"mul": "mul", "add": "add", "truediv": "div", "getitem": "getitem"}
_MISSING: Any = object()


class Doubt(NamedTuple):
    """Why running the graph might not equal running the forward."""

    reason: str
    kind: Literal["effect", "size", "other"] = "other"


class Unreadable(Exception):
    """Its argument is a `Doubt`."""


class Recorder:
    """With `is_lenient`, a doubt is only noted. That graph tells what is there, and never runs."""

    def __init__(self, is_lenient: bool) -> None:
        self.graph, self.is_lenient = Graph(), is_lenient
        self.doubts: list[Doubt] = []
        self.scope: tuple[Visit, ...] = ()
        self.audits: list[bytecode.Audit] = []  # Of the functions that are running.
        # Code that was not read has run. It may have changed what the guards found at the start.
        self.is_stale = False
        self.untyped = 0  # How many results might be None.
        self.formatted: list[StandIn] = []  # These are in a string that nothing has taken yet.
        self._folded: dict[Any, Node] = {}
        self._stored: dict[tuple[int, str], Any] = {}
        self._scopes: dict[int, MappingProxyType[str, Any]] = {}
        self._originals: dict[tuple[Any, str], bool] = {}

    def doubt(self, reason: str, kind: Any = "other") -> None:
        if not self.is_lenient:
            raise Unreadable(Doubt(reason, kind))
        self.doubts.append(Doubt(reason, kind))

    def add(self, target: Any, args: Any, kwargs: Any, name: str, **flags: Any) -> Node:
        args, kwargs = self.refs((tuple(args), kwargs))
        node = Node(target, args, kwargs, name, len(self.graph.nodes), self.scope, **flags)
        self.graph.nodes.append(node)
        return node

    def refs(self, value: Any) -> Any:
        def ref(leaf: Any) -> Any:
            if type(leaf) is StandIn:
                return leaf.ref
            if type(leaf) not in _PLAIN and type(leaf) not in (Node, range):
                self.doubt(f"it passes on a {type(leaf).__name__} that it made")
            return leaf

        return map_leaves(value, ref)

    def constant(self, value: Any) -> StandIn:
        return StandIn(self, value, value)

    def step(self, target: Any, args: Any, kwargs: Any, name: str, mutates: bool = False) -> Any:
        """Something that the program will do, with a result that is not known now."""
        if self.formatted:
            self.doubt("it puts a tensor into a string")
        self.untyped += name in ("", "item of a result")
        return StandIn(self, self.add(target, args, kwargs, name, mutates=mutates))

    def call_unread(self, target: Any, args: Any, kwargs: Any, is_harmless: bool = False) -> Any:
        if any(map(_holds_a_mutable, (*args, *kwargs.values()))):
            self.doubt("it hands a list to code that cannot be read")
        is_harmless = is_harmless and all(
            type(leaf) is not StandIn or leaf.value is UNKNOWN or _is_data(leaf.value)
            for leaf in leaves((args, kwargs))
        )
        if not (is_harmless or self.is_lenient or self.is_stale):
            self.is_stale = True
            name = getattr(self.graph.values.get(target, target), "__qualname__", "a layer")
            self.doubts.append(Doubt(f"it calls {name}, which cannot be read"))
        return self.step(target, args, kwargs, "")

    def fold(self, target: Any, args: Any, name: str = "python", value: Any = _MISSING) -> Any:
        """Something with no effect, whose result is known now and is guarded."""
        key = (target, *(_identity(arg) for arg in args))
        node = self._folded.get(key)
        if node is None:
            if value is _MISSING:
                values = map_leaves(tuple(args), _value)
                is_method = isinstance(target, str)
                value = getattr(values[0], target)(*values[1:]) if is_method else target(*values)
            node = self._folded[key] = self.add(target, args, {}, name, is_known=True)
            self.graph.values[node] = value
        is_loose = name in QUERIES or any(
            type(leaf) is StandIn and leaf.loose for leaf in leaves(args)
        )
        return self.known(node, is_loose)

    def known(self, node: Node, is_loose: bool = False) -> Any:
        value = self.graph.values[node]
        kind = type(value)
        if kind in (bool, type(None)) or (isinstance(value, _CODE) and not _is_bound(value)):
            # A built-in method of a class is a new object at each look-up.
            is_builtin = kind is BuiltinFunctionType
            self.graph.guard("{1}.__eq__({0}) is True" if is_builtin else "{} is {}", node, value)
            return value if kind in _PLAIN else self.constant(value)
        if isinstance(value, Tensor):
            self.graph.guard("isinstance({}, {})", node, Tensor)
            return StandIn(self, node, value)
        self.graph.guard("type({}) is {}", node, kind)
        if is_loose or kind is float:
            return StandIn(self, node, value, loose=True)
        if kind in _PLAIN or (kind is tuple and all(type(item) in (int, str) for item in value)):
            return self.graph.pin(node)
        return StandIn(self, node, value)

    def is_original(self, owner: Any, name: str) -> bool:
        """Whether this function of PyTorch, and all that it calls, is as PyTorch wrote it."""
        if (owner, name) not in self._originals:
            found = interception.callees(owner, name)
            for (place, key), value in found.items():
                self.graph.guard(f"{{}}.{key} is {{}}", place, value)
            self._originals[owner, name] = bool(found) and not interception.first_patch(found)
        return self._originals[owner, name]

    def read_global(self, scope: dict[str, Any], name: str) -> Any:
        if name not in scope:
            return self.constant(getattr(builtins, name))
        if self.is_stale and not isinstance(scope[name], _CODE):
            return self._read_late(operator.getitem, self._scope(scope), name)
        return self.fold(operator.getitem, (self._scope(scope), name))

    def _scope(self, scope: dict[str, Any]) -> StandIn:
        """A dictionary among a node's arguments would be taken for a literal."""
        return self.constant(self._scopes.setdefault(id(scope), MappingProxyType(scope)))

    def attribute(self, owner: StandIn, name: str, default: Any = _MISSING) -> Any:
        value = owner.value
        if (id(owner.ref), name) in self._stored:
            return self._stored[id(owner.ref), name]
        if value is UNKNOWN or isinstance(value, Tensor):
            if default is not _MISSING:
                self.doubt("it asks whether a result has an attribute", "size")
            return self._tensor_attribute(owner, name)
        if isinstance(value, _CODE):
            if self.is_stale and not isinstance(getattr(value, name, None), _CODE):
                return self._read_late(getattr, owner, name, default)
        elif self.is_stale and not owner.loose:
            return self._read_late(getattr, owner, name, default)
        elif (found := self._instance_attribute(owner, name)) is not _MISSING:
            return found
        if default is not _MISSING and not self.fold(hasattr, (owner, name)):
            return default
        return self.fold(getattr, (owner, name))

    def _instance_attribute(self, owner: StandIn, name: str) -> Any:
        """`_MISSING` where a plain `getattr` will do, since it runs nobody's code."""
        value, cls = owner.value, type(owner.value)
        described = _class_attribute(cls, name)
        if type(described) is property and described.fget is not None:
            self.graph.guard(f"{{}}.{name} is {{}}", cls, described)
            return self.constant(described.fget)(owner)
        is_module = isinstance(value, nn.Module)
        if (
            type(cls.__getattribute__) is FunctionType
            or type(_class_attribute(type(described), "__get__")) is FunctionType
            or (
                hasattr(cls, "__getattr__")
                and not (is_module and self.is_original(cls, "__getattr__"))
                and described is _MISSING
                and name not in getattr(value, "__dict__", ())
            )
        ):
            self.doubt(f"{cls.__name__} computes its attribute {name}")
            return self.step(getattr, (owner, name), {}, "")
        table = is_module and described is _MISSING and module_private.table_of(value, name)
        if not table:
            return _MISSING
        # Several times as fast as Module.__getattr__, at every call of the program.
        self.graph.guard(f"{name!r} not in {{}}.__dict__", owner.ref)
        self.graph.guard(f"not hasattr({{}}, {name!r})", cls)
        return self.fold(module_private.member, (owner, table, name))

    def _read_late(self, getter: Any, owner: StandIn, name: str, default: Any = _MISSING) -> Any:
        if self.audits and name in self.audits[-1].tested_attributes:
            self.doubt("it tests its state after a layer that is hooked or cannot be read")
        defaults = () if default is _MISSING else (default,)
        return self.step(getter, (owner, name, *defaults), {}, "")

    def _tensor_attribute(self, owner: StandIn, name: str) -> Any:
        is_known = owner.value is not UNKNOWN and not self.is_stale
        if name in _TENSOR_METADATA:
            if is_known:
                return self.fold(getattr, (owner, name), name)
            return self.step(getattr, (owner, name), {}, name)
        if not inspect.isroutine(getattr(Tensor, name, None)):
            return self._read_late(getattr, owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            if not self.is_original(Tensor, name):
                return self.call_unread(name, (owner, *args), kwargs)
            if is_known and name in ("size", "dim", "numel") and not kwargs and _all_known(args):
                return self.fold(name, (owner, *args), name)
            return self.operator(name, name, (owner, *args), kwargs)

        return Intrinsic(method)

    def operator(self, target: Any, name: str, args: Any, kwargs: Any) -> Any:
        """One of PyTorch's operators."""
        if "out" in kwargs:
            return self.call_unread(target, args, kwargs, is_harmless=True)
        in_place = name.endswith("_")
        if type(target) is FunctionType and "inplace" in (parameters := _parameters(target)):
            position = parameters.index("inplace")
            in_place = bool(args[position] if position < len(args) else kwargs.get("inplace"))
        if not args and "input" in kwargs:
            kwargs = dict(kwargs)
            args = (kwargs.pop("input"),)
        return self.step(target, args, kwargs, name.strip("_"), in_place)

    def operate(self, function: Any, *args: Any) -> Any:
        """One of Python's operators, or a pure function such as `len`."""
        word = getattr(function, "__name__", "").strip("_")
        in_place = word == "setitem" or (word[0] == "i" and hasattr(operator, f"__{word[1:]}__"))
        first = args[0].value if args and type(args[0]) is StandIn else None
        if in_place and not (first is UNKNOWN or first is None or _is_data(first)):
            self.doubt("it changes a list or a dictionary that outlives the call", "effect")
            return args[0]
        if _all_known(args) and not any(isinstance(_value(leaf), Tensor) for leaf in leaves(args)):
            for leaf in leaves(args):
                self._check_foldable(leaf, word)
            found = self.fold(function, args)
            is_new_list = word != "getitem" and type(_value(found)) is list
            return self.items(found) if is_new_list else found  # The forward may change it.
        word = word[1:] if in_place and word != "setitem" else word
        in_place = in_place and (first is UNKNOWN or isinstance(first, Tensor))
        if word in _OPERATOR_NAMES:
            # PyTorch's other two methods for a division do not have their own names.
            methods = (
                f"__{side}{word}__" for side in (("",) if word == "truediv" else ("", "i", "r"))
            )
            if not all(self.is_original(Tensor, m) for m in methods if hasattr(Tensor, m)):
                return self.call_unread(function, args, {})
        sources = list(nodes_in(self.refs(args)))
        if all(self._is_python(node) for node in sources):
            return self.step(function, args, {}, "python", in_place)
        if word == "getitem" and sources[0].name in ("", "item of a result"):
            self.untyped += 1
        return self.step(function, args, {}, _OPERATOR_NAMES.get(word, word), in_place)

    def _is_python(self, node: Node) -> bool:
        if node.is_known:
            return not isinstance(self.graph.values[node], Tensor)
        return node.name == "python" or (node.name in QUERIES and not node.name.startswith("new_"))

    def _check_foldable(self, leaf: Any, word: str) -> None:
        if type(leaf) is not StandIn or leaf.loose or isinstance(leaf.value, _CODE):
            return
        cls = type(leaf.value)
        if self.is_stale and cls is not tuple:
            self.doubt("it reads its state after a layer that is hooked or cannot be read")
        names = (f"__{word}__", "__iter__", "__len__", "__bool__", "__getitem__")
        for method in (_class_attribute(cls, name) for name in names):
            is_foreign = type(method) is FunctionType and method.__module__ not in (
                *_MODULE_CONTAINERS,
                "enum",
            )
            if is_foreign or not (hasattr(cls, "__dict__") or cls in _CONTAINERS):
                raise Unreadable(Doubt(f"it computes with a {cls.__name__}"))

    def decide(self, stand_in: StandIn, question: Callable[[Any], Any]) -> Any:
        """What Python itself needs an answer to, such as the test of an `if`."""
        if stand_in.value is UNKNOWN or isinstance(stand_in.value, Tensor):
            if self._is_python(stand_in.ref) and not _reads_values(stand_in.ref):
                self.doubt("it branches on the size of an inner result", "size")
            else:
                self.doubt("it branches on values that it computes or draws")
            return {bool: False, repr: "", str: ""}.get(question, 1)
        if question is hash:
            raise Unreadable(Doubt("it looks an object up in a table of its own"))
        self._check_foldable(stand_in, question.__name__)
        answer = self.fold(question, (stand_in,))
        return self.graph.pin(answer.ref) if type(answer) is StandIn else answer

    def format(self, stand_in: StandIn, style: str) -> str:
        if stand_in.value is UNKNOWN or isinstance(stand_in.value, Tensor):
            self.formatted.append(stand_in)
            return f"\0{style}\0"
        self._check_foldable(stand_in, "format")
        text = self.fold(format, (stand_in, style))
        return self.graph.pin(text.ref) if type(text) is StandIn else text

    def items(self, stand_in: StandIn, frame: FrameType | None = None) -> list[Any]:
        if stand_in.value is UNKNOWN or isinstance(stand_in.value, Tensor):
            count = frame and bytecode.audit(frame.f_code).unpacked.get(frame.f_lasti)
            if not count:
                raise Unreadable(Doubt("it loops over an inner result", "size"))
            name = "python" if self._is_python(stand_in.ref) else "item of a result"
            whole = self.step(_unpack, (stand_in, count), {}, name)
            return [self.step(operator.getitem, (whole, i), {}, name) for i in range(count)]
        if inspect.isgenerator(stand_in.value) or hasattr(stand_in.value, "__next__"):
            raise Unreadable(Doubt("it advances an iterator that outlives the call", "effect"))
        self._check_foldable(stand_in, "iter")
        whole = self.fold(tuple, (stand_in,))
        if type(whole) is tuple:
            return list(whole)
        return [self.fold(operator.getitem, (whole, i)) for i in range(self.decide(whole, len))]

    def store(self, owner: StandIn, name: str, value: Any) -> None:
        self.doubt(f"it stores {name}", "effect")
        self._stored[id(owner.ref), name] = value

    def undo(self, length: int) -> None:
        """Drops the steps since the graph had this length. What was read stays guarded."""
        nodes = self.graph.nodes
        nodes[length:] = [node for node in nodes[length:] if node.is_known]
        for index in range(length, len(nodes)):
            nodes[index].index = index
        self.formatted.clear()


def _unpack(values: Any, count: int) -> tuple[Any, ...]:
    values = tuple(values)
    if len(values) != count:
        amount = "too many" if len(values) > count else "not enough"
        raise ValueError(f"{amount} values to unpack (expected {count}, got {len(values)})")
    return values


def _reads_values(node: Node) -> bool:
    return not (node.is_known or node.name in QUERIES) and (
        node.name != "python" or any(map(_reads_values, node.inputs))
    )


def _class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), _MISSING)


@functools.cache
def _parameters(function: FunctionType) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _is_bound(value: Any) -> bool:
    """Whether it is a method of one object of a built-in type."""
    owner = getattr(value, "__self__", None) if type(value) is BuiltinFunctionType else None
    return isinstance(owner, (Sized, Number))


def _is_data(value: Any) -> bool:
    return type(value) in (*_PLAIN, torch.Size) or isinstance(value, Tensor)


def _holds_a_mutable(value: Any) -> bool:
    kind = type(value)
    return kind in (list, dict) or (kind is tuple and any(map(_holds_a_mutable, value)))


def _value(leaf: Any) -> Any:
    return leaf.value if type(leaf) is StandIn else leaf


def _all_known(args: Any) -> bool:
    return all(_value(leaf) is not UNKNOWN for leaf in leaves(args))


def _identity(value: Any) -> Any:
    kind = type(value)
    if kind is StandIn:
        return id(value.ref)
    if kind in (tuple, list, slice):
        return kind, *map(_identity, leaves(value) if kind is slice else value)
    return (kind, value) if kind in _PLAIN else object()
