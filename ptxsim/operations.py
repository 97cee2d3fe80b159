"""What an instruction is to the machine, apart from the registers that it names."""

import enum
import functools
from typing import NamedTuple

from .costs import FREE, Cost, cost_of
from .datatypes import bits_of
from .errors import Unsupported
from .semantics import COLLECTIVES, handler_body


class Kind(enum.IntEnum):
    """As in csrc/launch.h."""

    COMPUTE = 0
    COLLECTIVE = enum.auto()
    LOAD_GLOBAL = enum.auto()
    STORE_GLOBAL = enum.auto()
    LOAD_SHARED = enum.auto()
    STORE_SHARED = enum.auto()
    LOAD_MATRIX = enum.auto()
    STORE_MATRIX = enum.auto()
    ATOMIC = enum.auto()
    BRANCH = enum.auto()
    BARRIER = enum.auto()
    EXIT = enum.auto()
    TRAP = enum.auto()


class Operation(NamedTuple):
    kind: Kind
    outputs: int = 0
    operands: int = 0  # It uses the first so many of those that are written, with the address last.
    body: str | None = None  # Its handler's C.
    cost: Cost = Cost(1)
    element_bytes: int = 0
    is_signed: bool = False
    is_transposed: bool = False


_CONTROL = {"bra": Kind.BRANCH, "ret": Kind.EXIT, "exit": Kind.EXIT, "trap": Kind.TRAP}
_ATOMICS = {"add", "min", "max", "and", "or", "xor", "exch"}


@functools.cache
def operation(mnemonic: str, leading: int, others: int) -> Operation:
    """`leading` counts the registers of the first operand, and `others` the rest but an address."""
    name, *parts = mnemonic.replace("::cta", "").split(".")
    if "local" in parts or "const" in parts:
        raise Unsupported(f"{mnemonic}: the simulator has no such memory")
    if name in _CONTROL:
        return Operation(_CONTROL[name])
    if name in ("bar", "barrier") and "warp" not in parts:
        return Operation(Kind.BARRIER)
    if name == "ld" and "param" in parts:
        return Operation(Kind.COMPUTE, 1, 2, handler_body(f"mov.{parts[-1]}", 1, 1), FREE)
    if name == "st" and "param" in parts:  # The only call is that of a failed assertion.
        return Operation(Kind.TRAP)
    if name == "createpolicy":  # Eviction hints are ignored.
        return Operation(Kind.COMPUTE, body="", cost=FREE)
    if name in ("ld", "ldmatrix", "st", "stmatrix"):
        return _access(name, parts, leading)
    if name == "atom" and "global" in parts and others == 1 and _ATOMICS.intersection(parts):
        (step,) = _ATOMICS.intersection(parts)
        body = handler_body(f"{step}.{parts[-1]}", 1, 2)
        return Operation(Kind.ATOMIC, 1, 3, body, element_bytes=bits_of(parts[-1]) // 8)
    kind = Kind.COLLECTIVE if name in COLLECTIVES else Kind.COMPUTE
    outputs = 0 if name == "bar" else leading
    body = handler_body(mnemonic, outputs, others)
    return Operation(kind, outputs, outputs + others, body, cost_of(mnemonic, others))


def _access(name: str, parts: list[str], elements: int) -> Operation:
    loads = name.startswith("ld")
    space = "MATRIX" if name.endswith("matrix") else "SHARED" if "shared" in parts else "GLOBAL"
    return Operation(
        Kind[f"{'LOAD' if loads else 'STORE'}_{space}"],
        outputs=elements if loads else 0,
        operands=elements + 1,
        element_bytes=bits_of(parts[-1]) // 8,
        is_signed=parts[-1][0] == "s",
        is_transposed="trans" in parts,
    )
