"""Decodes a kernel's PTX into the table that the machine runs."""

import re
from array import array

from .errors import Unsupported
from .operations import Kind, Operation, operation

# These two are as in csrc/launch.h.
_SPECIAL_REGISTERS = ("%tid.x", "%laneid", "%ctaid.x", "%ctaid.y", "%ctaid.z")
_MOST_OPERANDS = 17

_UNWRITTEN = 0xFFF8DEAD_FFC0FFC0  # NaN in every float type, and no valid address.
_OPENING = re.compile(r"\s*(?:[{}]|([$\w]+):(?!:))")  # A scope or a label.
_INSTRUCTION = re.compile(r"(?:@(!?)(\S+) )?([\w.:]+) ?(.*)")
_ADDRESS = re.compile(r"\[ ?([^\s+\]]+) ?(?:\+ ?([^\s\]]+) ?)?\]")
_OPERAND = re.compile(r"\{[^}]*\}|[^\s,]+")
_NAME = re.compile(r"[^\s,{}|]+")
_INTEGER = re.compile(r"(-?(?:0x[0-9a-fA-F]+|\d+))U?")


class Kernel:
    def __init__(self, text: str) -> None:
        entry = re.sub(r"//.*", "", text).split(".entry", 1)[1].split(".section")[0]
        header, code = entry.split("{", 1)
        declared = re.findall(r"\.param[^,)]*", header)
        self.parameters = {line.split()[-1]: ".ptr" in line for line in declared}  # Is a pointer.
        self.threads = int(re.findall(r"\.reqntid\s+(\d+)", header)[0])
        self.code = array("i")  # The fields of each `Instruction`.
        self.bodies: dict[str, int] = {}  # Each handler's C, and its index.
        # Constants and parameters are registers too.
        self.registers = {name: index for index, name in enumerate(_SPECIAL_REGISTERS)}
        self._files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text))
        self._statements, labels = _split(code)
        for _, statement in self._statements:
            self.code.extend(self._decode(statement, labels))
        self.first_values = array("Q", map(_first_value, self.registers))

    def describe(self, index: int) -> str:
        """An instruction, and the line of source that it came from."""
        location, statement = self._statements[index]
        if not location:
            return statement
        _, file, line = location.split()
        return f"{self._files[file]}:{line}: {statement}"

    def _decode(self, statement: str, labels: dict[str, int]) -> list[int]:
        ((negation, guard, mnemonic, rest),) = _INSTRUCTION.findall(statement)
        if "!" in rest:
            raise Unsupported(f"{statement}: an operand is negated")
        addresses, offset = [], 0
        if "[" in rest and (address := _ADDRESS.search(rest)):
            addresses, offset = [address[1]], int(address[2] or "0", 0)
            rest = rest.replace(address[0], "")
        names, first = _NAME.findall(rest), _OPERAND.search(rest)
        leading = len(_NAME.findall(first[0])) if first else 0
        if "__assertfail" in rest:
            step = Operation(Kind.TRAP)
        else:
            step = operation(mnemonic, leading, len(names) - leading)
        used = names[: step.operands - len(addresses)] + addresses if step.operands else []
        return [
            step.kind,
            -1 if step.body is None else self.bodies.setdefault(step.body, len(self.bodies)),
            step.outputs,
            step.operands,
            step.element_bytes,
            step.is_signed,
            step.is_transposed,
            *step.cost,
            self._register(guard) if guard else -1,
            bool(negation),
            offset,
            labels[rest] if step.kind is Kind.BRANCH else 0,
            *map(self._register, used),
            *[0] * (_MOST_OPERANDS - len(used)),
        ]

    def _register(self, name: str) -> int:
        return self.registers.setdefault(name, len(self.registers))


def _split(code: str) -> tuple[list[tuple[str, str]], dict[str, int]]:
    """Each instruction after its `.loc`, and the index that each label stands for."""
    statements: list[tuple[str, str]] = []
    labels, location = {}, ""
    for statement in re.sub(r"\.loc\s+(\d+)\s+(\d+).*", r".loc \1 \2;", code).split(";"):
        while opening := _OPENING.match(statement):
            labels[opening[1]], statement = len(statements), statement[opening.end() :]
        statement = " ".join(statement.split())
        if statement.startswith(".loc "):
            location = statement
        elif statement and statement[0] != ".":
            statements.append((location, statement))
    return statements, labels


def _first_value(name: str) -> int:
    if name[0] == "%":
        return 0 if name in ("%tid.y", "%tid.z") else _UNWRITTEN
    if name[:2] in ("0f", "0d"):
        return int(name[2:], 16)
    if integer := _INTEGER.fullmatch(name):
        return int(integer[1], 0) % 2**64
    if name.startswith("global_smem"):
        return int(name.removeprefix("global_smem") or 0)
    return _UNWRITTEN
