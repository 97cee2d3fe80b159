"""What `accelerate` did."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Status = Literal["fused", "passes fused", "left alone"]


class Entry(NamedTuple):
    """One block. `path` is its name in `named_modules()`."""

    path: str
    class_name: str
    status: Status
    reason: str = ""


@dataclass(frozen=True, repr=False)
class Report:
    """One entry for each block. It prints as a table, with like blocks on one line."""

    entries: tuple[Entry, ...]

    @property
    def fused(self) -> list[Entry]:
        """The blocks that now run through the kernels, wholly or around their own layers."""
        return [entry for entry in self.entries if entry.status != "left alone"]

    @property
    def left_alone(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.status == "left alone"]

    def __repr__(self) -> str:
        if not self.entries:
            return "No channel attention found."
        groups: dict[tuple[str, ...], list[str]] = {}
        for path, *kind in self.entries:
            groups.setdefault(tuple(kind), []).append(path or "(the model itself)")
        rows = [("Blocks", "Class", "First", "Result", "Why")]
        for (class_name, status, reason), paths in groups.items():
            rows.append((str(len(paths)), class_name, paths[0], status, reason))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
