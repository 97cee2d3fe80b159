"""What a function does that no stand-in would notice."""

import builtins
import dis
import functools
import inspect
import itertools
import math
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

_HANDLERS = ("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH", "BEFORE_WITH")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

PURE_FUNCTIONS = frozenset(
    (abs, divmod, float, int, len, list, max, min, pow, range, round, slice, tuple)
) | {function for function in vars(math).values() if callable(function)}
# These touch their arguments only through operators, which stand-ins record.
ITERATING_FUNCTIONS = frozenset(
    (all, any, dict, enumerate, iter, map, next, reversed, sum, zip)
) | {itertools.chain, itertools.islice, itertools.repeat}


class Audit(NamedTuple):
    must_not_run: bool  # It could reach real objects, past the stand-ins.
    stores_outside: bool
    obstacle: str
    # The operands of `is None`, which gives an answer without asking a stand-in.
    tested_arguments: frozenset[str]
    tested_attributes: frozenset[str]  # Globals too.
    tests_results: bool
    globals_read: frozenset[str]
    unpacked: dict[int, int]  # How many values each `a, b = ...` takes, by its offset.


@functools.cache
def audit(code: CodeType) -> Audit:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    nested = [audit(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    kinds = {step.opname for step in steps}
    assigned = {
        name for step in steps if step.opname.startswith("STORE_") for name in _names(step.argval)
    }
    obstacles = [each.obstacle for each in nested]
    if kinds.intersection(_HANDLERS):
        obstacles.append("it has a try or with statement")
    tested_locals, attributes = set(), set()
    tests_results = any(each.tests_results or each.tested_arguments for each in nested)
    for index, step in enumerate(steps):
        if step.opname != "IS_OP" and not step.opname.endswith("_NONE"):
            continue
        constant, operand = None, steps[index - 1]
        if step.opname == "IS_OP":
            constant, operand = steps[index - 1], steps[index - 2]
        if constant and (constant.opname != "LOAD_CONST" or constant.is_jump_target):
            obstacles.append("it compares objects with `is`")
        elif (constant or step).is_jump_target:
            tests_results = True  # The operand may come from elsewhere too.
        elif operand.opname in ("LOAD_ATTR", "LOAD_GLOBAL"):
            attributes.add(operand.argval)
        elif operand.opname.startswith("LOAD_FAST") and not (constant and constant.argval):
            tested_locals.add(_names(operand.argval)[-1])
        else:
            tests_results = True
    outer_stores = any(
        step.opname == "STORE_DEREF" and step.argval in code.co_freevars for step in steps
    )
    return Audit(
        "IMPORT_NAME" in kinds or any(each.must_not_run for each in nested),
        bool(outer_stores or kinds & {"STORE_GLOBAL", "DELETE_GLOBAL"})
        or any(each.stores_outside for each in nested),
        next(filter(None, obstacles), ""),
        frozenset(tested_locals),
        frozenset(attributes.union(*(each.tested_attributes for each in nested))),
        tests_results or bool(tested_locals & assigned),
        frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL").union(
            *(each.globals_read for each in nested)
        ),
        {step.offset: step.argval for step in steps if step.opname == "UNPACK_SEQUENCE"},
    )


def suspends(function: FunctionType) -> bool:
    return bool(function.__code__.co_flags & _SUSPENDS)


def is_self_contained(function: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether it can reach only its arguments, PyTorch and constants, and so no model's state."""
    if type(function) is not FunctionType or function.__closure__:
        return False
    found = audit(function.__code__)
    if found.must_not_run or found.stores_outside:
        return False
    for name in found.globals_read:
        value = function.__globals__.get(name)
        if name not in function.__globals__:
            is_harmless = name not in ("eval", "exec", "globals") and hasattr(builtins, name)
        elif isinstance(value, ModuleType):
            is_harmless = value.__name__.partition(".")[0] in ("torch", "math")
        else:
            is_harmless = (
                isinstance(value, (int, float, str))
                or (isinstance(value, type) and value.__module__ == "torch")
                or any(value is each for each in (function, *seen))
                or is_self_contained(value, (function, *seen))
            )
        if not is_harmless:
            return False
    return True


def _names(argument: Any) -> tuple[Any, ...]:
    """From Python 3.13, one instruction may name two variables."""
    return argument if isinstance(argument, tuple) else (argument,)
