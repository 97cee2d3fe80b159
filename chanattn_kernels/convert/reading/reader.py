"""Follows a forward into the modules and functions that it calls."""

import inspect
from collections import OrderedDict
from collections.abc import Callable
from operator import getitem
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import interception, module_private, torch_private
from ...modules.base import Block
from ..graph import Graph, Node, Visit, leaves, nodes_in
from . import bytecode
from .recorder import Doubt, Recorder, Unreadable
from .stand_in import UNKNOWN, Globals, Intrinsic, StandIn

_LISTINGS = {dict: ("items", "keys", "values"), nn.Module: ("children", "named_children")}


class Reading(NamedTuple):
    graph: Graph
    is_complete: bool  # Otherwise only the guards are of use: while they hold, it stays so.
    doubts: list[Doubt]  # In a complete strict reading, about parts that are called unread.
    visited: set[int]  # The ids of the modules whose whole forward is in the graph.


def read(
    module: nn.Module,
    cls: type,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    is_lenient: bool = False,
    instead: Any = None,
) -> Reading:
    """Reads `cls.forward(module, *args, **kwargs)`, or the bound method `instead`.

    It changes nothing and computes no tensor.
    """
    reader = _Reader(is_lenient)
    graph, is_complete = reader.graph, True
    reader.scope = (Visit(id(module)),)
    for value in (module, args, kwargs):
        graph.values[reader.add(None, (), {}, "input", is_known=True)] = value
    try:
        graph.result = reader.refs(reader.enter(cls, instead))
    except Exception as error:  # The code is another library's, and may raise anything.
        reader.doubts.append(_doubt_of(error))
        is_complete = False
    for node in graph.nodes:
        for source in node.inputs:
            source.users.append(node)
    end = Node(None, (graph.result,), {}, "", len(graph.nodes), ())
    for node in nodes_in(graph.result):
        node.users.append(end)
    return Reading(graph, is_complete, reader.doubts, {*reader.visited, id(module)})


class _Reader(Recorder):
    def __init__(self, is_lenient: bool) -> None:
        super().__init__(is_lenient)
        self.visited: list[int] = []
        self._methods: list[tuple[FunctionType, tuple[Any, ...]]] = []  # For `super()`.

    def enter(self, cls: type, instead: Any) -> Any:
        module, args, kwargs = (
            StandIn(self, node, self.graph.values[node]) for node in self.graph.nodes
        )
        self.graph.guard("type({}) is {}", module.ref, type(module.value))
        keywords = {name: self.operate(getitem, kwargs, name) for name in self.items(kwargs)}
        function = self._stock(self.fold(getattr, (self.constant(cls), "forward")))
        leading = [module]
        if instead:
            function, leading = (
                self.constant(instead.__func__),
                [self.constant(instead.__self__), module],
            )
        if type(function.value) is not FunctionType:
            raise Unreadable(Doubt("its forward is not a Python function"))
        result = self._run(function.value, (*leading, *self.items(args)), keywords)
        if self.formatted:
            self.doubt("it puts a tensor into a string")
        return result

    def call(self, callee: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        value = callee.value
        if isinstance(value, nn.Module):
            return self._call_module(callee, args, kwargs)
        bound = value.__self__ if type(value) in (MethodType, BuiltinFunctionType) else None
        if isinstance(bound, type) and issubclass(bound, torch.autograd.Function):
            self.graph.guard("{}.__self__ is {}", callee.ref, bound)
            self.graph.guard("{}.forward is {}", bound, bound.forward)
            is_harmless = value.__name__ == "apply" and bytecode.is_self_contained(bound.forward)
            return self.call_unread(callee.ref, args, kwargs, is_harmless)
        if type(value) is MethodType:
            return self._call_method(callee, args, kwargs)
        if type(value) is FunctionType:
            return self._call_function(self._stock(callee), args, kwargs)
        if type(value) is BuiltinFunctionType or isinstance(value, type):
            return self._call_builtin(callee, args, kwargs)
        return self.call_unread(callee.ref, args, kwargs)

    def _stock(self, function: StandIn) -> StandIn:
        """The forward for which an accelerated one stands."""
        if hasattr(function.value, "chanattn_stock"):
            return self.fold(getattr, (self.constant(function.value.chanattn_stock), "forward"))
        return function

    def _attempt(self, reading: Callable[[], Any], instead: Callable[[], Any]) -> Any:
        length, visited = len(self.graph.nodes), len(self.visited)
        before = self.scope, self.is_stale, self.untyped
        try:
            return reading()
        except Exception as error:
            self.doubts.append(_doubt_of(error))
            self.undo(length)
            del self.visited[visited:]
            self.scope, self.is_stale, self.untyped = before
            return instead()

    def _call_module(self, layer: StandIn, args: Any, kwargs: Any) -> Any:
        module, cls = layer.value, type(layer.value)
        if self.is_stale:
            return self.call_unread(layer.ref, args, kwargs)
        is_hooked = module_private.is_customised(module)
        self.graph.guard("{}({}) is {}", module_private.is_customised, layer.ref, is_hooked)
        if is_hooked or not all(self.is_original(cls, m) for m in module_private.CALL_METHODS):
            self.doubts.append(Doubt(f"its {cls.__name__} is hooked, compiled or patched"))
            if not self.is_lenient:
                return self.call_unread(layer.ref, args, kwargs)

        if isinstance(module, Block):
            self.graph.guard("{}.forward is {}", cls, cls.forward)
            self.graph.guard(
                "('forward' in {}.__dict__) is {}", layer.ref, "forward" in vars(module)
            )
            if _is_ours(cls.forward) and "forward" not in vars(module):
                return self.step(layer.ref, args, kwargs, "block")

        def inline() -> Any:
            outer, self.scope = self.scope, (*self.scope, Visit(id(module)))
            forward = self.attribute(layer, "forward")
            if type(forward.value) is not MethodType or forward.value.__self__ is not module:
                raise Unreadable(Doubt(f"the forward of its {cls.__name__} is replaced"))
            function = self._function_of(forward, layer)
            result = self._run(function.value, (layer, *args), kwargs)
            self.scope = outer
            self.visited.append(id(module))
            return result

        def call() -> Any:
            is_harmless = False
            if cls.__module__.startswith("torch.nn.") and not module_private.members(module):
                is_harmless = not (patch := interception.find_patch(cls, vars(module)))
                operands = interception.find_patch, cls, layer.ref, patch
                self.graph.guard("{}({}, {}.__dict__) == {}", *operands)
            return self.call_unread(layer.ref, args, kwargs, is_harmless)

        return self._attempt(inline, call)

    def _function_of(self, method: StandIn, owner: StandIn) -> StandIn:
        self.graph.guard("{}.__self__ is {}", method.ref, owner.ref)
        return self._stock(self.fold(getattr, (method, "__func__")))

    def _call_method(self, method: StandIn, args: Any, kwargs: Any) -> Any:
        bound, name = method.value.__self__, getattr(method.value, "__name__", "")
        source = method.ref.args[0] if isinstance(method.ref, Node) and method.ref.args else None
        if isinstance(source, Node) and self.graph.values.get(source) is bound:
            owner = StandIn(self, source, bound)
        else:
            owner = self.fold(getattr, (method, "__self__"))
        function = self._function_of(method, owner)
        if name in _LISTINGS[nn.Module] and function.value is getattr(nn.Module, name):
            return self._listing(owner, name)
        return self.call(function, (owner, *args), kwargs)

    def _listing(self, owner: StandIn, name: str) -> list[Any]:
        if self.is_stale:
            self.doubt("it reads its state after a layer that is hooked or cannot be read")
        return self.items(self.fold(_listed, (owner, name)))

    def _call_function(self, callee: StandIn, args: Any, kwargs: Any) -> Any:
        function = callee.value
        name = function.__name__
        if function is torch_private.assertion:
            return self._assert(*args, **kwargs)
        if getattr(F, name, None) is function and not name.startswith("_"):
            if self.is_original(F, name):
                return self.operator(function, name, args, kwargs)
            self.doubts.append(Doubt(f"F.{name} is patched"))
            return self.call_unread(function, args, kwargs)
        if torch_private.is_rank_check(function):
            return self.step(function, args, kwargs, "check")
        return self._attempt(
            lambda: self._run(function, args, kwargs),
            lambda: self.call_unread(function, args, kwargs, bytecode.is_self_contained(function)),
        )

    def _assert(self, condition: Any, message: Any) -> None:
        values, self.formatted = tuple(self.formatted), []
        if condition is not True:
            self.step(_assert, (condition, message, values), {}, "python")

    def _run(self, function: FunctionType, args: Any, kwargs: Any) -> Any:
        code = function.__code__
        self.graph.guard("{}.__code__ is {}", function, code)
        found = bytecode.audit(code)
        if _is_ours(function):
            raise Unreadable(Doubt("it calls the kernels itself"))
        if found.must_not_run or bytecode.suspends(function):
            raise Unreadable(Doubt("it imports a module or yields"))
        if found.stores_outside:
            self.doubt("it changes a variable that outlives the call", "effect")
        if found.obstacle:
            self.doubt(found.obstacle)
        twin = self._twin(function)
        untyped = self.untyped
        if untyped and (found.tested_arguments or found.tests_results):
            given = inspect.signature(twin).bind(*args, **kwargs).arguments
            tested = given if found.tests_results else found.tested_arguments & given.keys()
            if any(_may_be_none(leaf) for name in tested for leaf in leaves(given[name])):
                self.doubt("it tests whether an inner result is None")
        self.audits.append(found)
        self._methods.append((function, args))
        try:
            result = twin(*args, **kwargs)
        finally:
            del self.audits[-1], self._methods[-1]
        if found.tests_results and self.untyped > untyped:
            self.doubt("it tests whether an inner result is None")
        return result

    def _twin(self, function: FunctionType) -> FunctionType:
        """The same code, with stand-ins for all that it can reach."""
        source = self.constant(function)

        def outside(getter: Callable[..., Any], key: Any) -> Any:
            if self.is_stale and not isinstance(getter(function, key), (type, FunctionType)):
                self.doubt("it reads its state after a layer that is hooked or cannot be read")
            return self.fold(getter, (source, key))

        def default(getter: Callable[..., Any], key: Any) -> Any:
            value = getter(function, key)
            is_plain = value is None or type(value) in (bool, int, float, str)
            return value if is_plain else outside(getter, key)

        cells = tuple(CellType(outside(_cell, i)) for i in range(len(function.__closure__ or ())))
        defaults = tuple(default(_default, i) for i in range(len(function.__defaults__ or ())))
        scope = Globals(self, function.__globals__)
        twin = FunctionType(function.__code__, scope, function.__name__, defaults, cells)
        twin.__kwdefaults__ = {key: default(_default, key) for key in function.__kwdefaults__ or ()}
        return twin

    def _call_builtin(self, callee: StandIn, args: Any, kwargs: Any) -> Any:
        function = callee.value
        name, home = function.__name__, function.__module__ or ""
        is_symbolic = any(type(arg) is StandIn for arg in args)
        if isinstance(callee.ref, Node):  # A method of a built-in type.
            owner = self.fold(getattr, (callee, "__self__"))
            if type(function.__self__) in (dict, OrderedDict) and name in _LISTINGS[dict]:
                return self._listing(owner, name)
            if name in ("append", "extend", "add", "update"):
                self.doubts.append(Doubt("it adds to a list that outlives the call", "effect"))
        elif function is super:
            return self._super(*args)
        elif function in (getattr, hasattr) and type(args[0]) is StandIn:
            return self._has(*args) if function is hasattr else self.attribute(*args)
        elif function in (isinstance, callable, type) and len(args) < 3:
            return self._ask_type(function, args)
        elif function in bytecode.ITERATING_FUNCTIONS or function in (bool, str):
            return function(*args, **kwargs)
        elif function in bytecode.PURE_FUNCTIONS and not kwargs:
            if function in (list, tuple) and is_symbolic and args[0].value is not UNKNOWN:
                return function(self.items(args[0]))
            is_native = not is_symbolic or function is slice
            return function(*args) if is_native else self.operate(function, *args)
        elif home.partition(".")[0] == "torch" and type(function) is BuiltinFunctionType:
            if not args and not kwargs and name.lstrip("_").startswith("is_"):
                return self.fold(function, ())
            if hasattr(torch.ops.aten, name) or function is torch_private.log_api_usage:
                return self.operator(function, name, args, kwargs)
        return self.call_unread(callee.ref, args, kwargs, is_harmless=function is print)

    def _has(self, owner: StandIn, name: str) -> bool:
        absent = Intrinsic(bool)
        if self.is_stale:
            self.doubt("it tests its state after a layer that is hooked or cannot be read")
        return self.attribute(owner, name, absent) is not absent

    def _ask_type(self, question: Any, args: Any) -> Any:
        subject = args[0]
        if type(subject) is not StandIn:
            classes = [leaf.value if type(leaf) is StandIn else leaf for leaf in leaves(args[1:])]
            answer = isinstance(subject, tuple(classes)) if classes else question(subject)
            return self.constant(answer) if question is type else answer
        if subject.value is UNKNOWN:
            self.doubt("it asks for the type of an inner result", "size")
            return any(type(leaf) is StandIn and leaf.value is Tensor for leaf in leaves(args[1:]))
        return self.fold(question, args)

    def _super(self, *given: Any) -> Any:
        function, args = self._methods[-1]
        if not given:
            cell = function.__code__.co_freevars.index("__class__")
            given = self.constant(_cell(function, cell)), args[0]
        return _Super(self, *given)


class _Super:
    def __init__(self, reader: _Reader, cls: StandIn, instance: StandIn) -> None:
        self._parts = reader, cls, instance

    def __getattr__(self, name: str) -> Intrinsic:
        reader, cls, instance = self._parts
        function = reader.fold(_inherited, (cls, instance, name))
        return Intrinsic(lambda *args, **kwargs: function(instance, *args, **kwargs))


def _is_ours(function: Any) -> bool:
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return home.startswith(("chanattn_kernels.modules", "chanattn_kernels.functional"))


def _inherited(cls: type, instance: Any, name: str) -> Any:
    return getattr(super(cls, instance), name).__func__


def _listed(owner: Any, name: str) -> tuple[Any, ...]:
    return tuple(getattr(owner, name)())


def _cell(function: Any, index: int) -> Any:
    return function.__closure__[index].cell_contents


def _default(function: Any, key: int | str) -> Any:
    return (function.__defaults__ if isinstance(key, int) else function.__kwdefaults__)[key]


def _assert(condition: Any, message: str, values: tuple[Any, ...]) -> None:
    if not condition:
        parts = message.split("\0")
        parts[1::2] = map(format, values, parts[1::2])
        raise AssertionError("".join(parts))


def _may_be_none(leaf: Any) -> bool:
    is_unknown = type(leaf) is StandIn and leaf.value is UNKNOWN
    return is_unknown and leaf.ref.name in ("", "getitem", "item of a result")


def _doubt_of(error: Exception) -> Doubt:
    if isinstance(error, Unreadable):
        return error.args[0]
    summary = str(error).partition("\n")[0]
    return Doubt(f"reading it raised {type(error).__name__}: {summary}")
