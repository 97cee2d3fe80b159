"""Tells whether the code that a module would run is still the code that its authors wrote.

A kernel may stand in for a `forward` only while nobody has patched it, or anything that it calls.
What it calls is read from its bytecode, once. After that, a check compares identities.
"""

import dis
import sys
from collections.abc import Callable, Container, Iterator
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import torch_private
from .module_private import CALL_METHODS

# What the arithmetic of a gate or an activation can call, though the bytecode names no method.
_OPERATORS = ("__mul__", "__rmul__", "__imul__", "__add__", "__radd__", "__iadd__", "__truediv__")
_BUILTIN_TYPES = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)

Places = dict[tuple[Any, str], Any]  # Callables, by their owner and name.


class _Survey(NamedTuple):
    """The callables that a class's `forward` reaches."""

    is_current: Callable[[], bool]  # Whether each of them is still in its place.
    functions: tuple[tuple[str, str], ...]  # Those in Python modules, by module and name.
    methods: tuple[str, ...]  # Those of the class itself, which an instance can shadow.
    patch: str  # The name of one that is patched, or "".


_surveys: dict[type, _Survey] = {}


def find_patch(cls: type, attributes: Container[str] = ()) -> str:
    """The name of something patched that `cls.forward` would call, or "".

    `attributes` are those of an instance, which may shadow the methods of its class.
    """
    if torch.compiler.is_dynamo_compiling():
        patch, methods, functions = _survey_as_constants(cls)
        # Reading them makes torch.compile watch them, as it would in the stock model.
        found = [getattr(cls, name) for name in (*methods, *CALL_METHODS)]
        found += [getattr(sys.modules[owner], name) for owner, name in functions]
        if not all(callable(function) for function in found):
            return cls.__name__
    else:
        _, _, methods, patch = _survey(cls)
    for name in methods:
        if name in attributes:
            return f"this instance's {name}"
    return patch


def _survey(cls: type) -> _Survey:
    survey = _surveys.get(cls)
    if survey is None or not survey.is_current():
        survey = _surveys[cls] = _take_survey(cls)
    return survey


@torch_private.constant_when_compiled
def _survey_as_constants(cls: type) -> tuple[str, tuple[str, ...], tuple[tuple[str, str], ...]]:
    survey = _survey(cls)
    return survey.patch, survey.methods, survey.functions


def callees(owner: Any, name: str, cls: type = object) -> Places:
    """A callable and those that it reaches. `cls` is the class whose methods are followed."""
    found: Places = {}

    def visit(owner: Any, name: str) -> None:
        value = getattr(owner, name, None)
        if (owner, name) in found or not callable(value) or isinstance(value, type):
            return
        found[owner, name] = value
        if type(value) is not FunctionType or not _is_original(owner, name, value):
            return
        # Beside its checks, a function such as F.relu only calls the operator of the same name.
        is_thin = owner is not cls and _package(value) == "torch"
        for next_owner, next_name in _lookups(value.__code__, value.__globals__, cls):
            if not is_thin or _stem(next_name) == _stem(name):
                visit(next_owner, next_name)

    visit(owner, name)
    return found


def first_patch(places: Places) -> str:
    """The name of one of them that is patched, or ""."""
    patches = (
        f"{owner.__name__}.{name}"
        for (owner, name), value in places.items()
        if not _is_original(owner, name, value)
    )
    return next(patches, "")


def _take_survey(cls: type) -> _Survey:
    found = callees(cls, "forward", cls)
    methods = tuple(name for owner, name in found if owner is cls)
    found.update({(cls, name): getattr(cls, name) for name in CALL_METHODS})
    functions = tuple(
        (owner.__name__, name)
        for owner, name in found
        if isinstance(owner, ModuleType) and sys.modules.get(owner.__name__) is owner
    )
    return _Survey(_identity_test(found), functions, methods, first_patch(found))


def _identity_test(found: Places) -> Callable[[], bool]:
    """`lambda: owner0.forward is value0 and ...`, which is several times as fast as a loop."""
    scope: dict[str, Any] = {}
    terms = []
    for index, ((owner, name), value) in enumerate(found.items()):
        scope |= {f"owner{index}": owner, f"value{index}": value}
        terms.append(f"owner{index}.{name} is value{index}")
    return eval(f"lambda: {' and '.join(terms)}", scope)


def _lookups(code: CodeType, scope: dict[str, Any], cls: type) -> Iterator[tuple[Any, str]]:
    """Each (owner, name) that the code may read: in a Python module, in `cls` or in `Tensor`."""
    home = sys.modules.get(scope.get("__name__", ""))
    value = None  # What the last instruction loaded, where that is known.
    for step in dis.get_instructions(code):
        name = step.argval
        if step.opname == "LOAD_GLOBAL" and name == "super":
            bases = (base for base in cls.__mro__[1:] if base is not nn.Module)
            yield from ((base, code.co_name) for base in bases if code.co_name in vars(base))
        elif step.opname == "LOAD_GLOBAL":
            value = scope.get(name)
            yield home, name
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if isinstance(value, ModuleType):
                yield value, name
            else:
                yield from ((cls, name), (Tensor, name))
            value = getattr(value, name, None) if isinstance(value, ModuleType) else None
        elif step.opname != "EXTENDED_ARG":
            value = None
            if step.opname.startswith(("BINARY_", "INPLACE_")):
                yield from ((Tensor, method) for method in _OPERATORS)
            elif isinstance(name, CodeType):
                yield from _lookups(name, scope, cls)


def _is_original(owner: Any, name: str, value: Any) -> bool:
    """Judged from the callable alone, since a patch may be older than this library's import."""
    if hasattr(value, "__wrapped__"):
        return False
    has_its_name = _stem(getattr(value, "__name__", "")) == _stem(name)
    if type(value) is not FunctionType:
        return has_its_name and type(value) in _BUILTIN_TYPES
    if isinstance(owner, type):
        return any(
            value.__qualname__ == f"{base.__qualname__}.{value.__code__.co_name}"
            and _package(value) == base.__module__.partition(".")[0]
            for base in owner.__mro__
        )
    # Other libraries' modules import functions from anywhere.
    return has_its_name and (
        _package(value) == "torch" or owner.__name__.partition(".")[0] != "torch"
    )


def _package(function: FunctionType) -> str:
    """Where the function was written. A wrapper can copy `__module__`, but not this."""
    return function.__globals__.get("__name__", "").partition(".")[0]


def _stem(name: str) -> str:
    return name.replace("_", "")
