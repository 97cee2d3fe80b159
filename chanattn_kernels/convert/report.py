"""What `accelerate` did."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from . import fusions

Status = Literal["fused", "passes fused", "left alone"]


class Entry(NamedTuple):
    """One block or norm. `path` names the module that holds it, as in `named_modules()`."""

    path: str
    class_name: str
    status: Status
    reason: str = ""
    steps: str = ""  # What runs in the kernels, such as "norm, silu, block".


@dataclass(frozen=True, repr=False)
class Report:
    """An entry for each block, and one for each norm that is next to none. It prints as a table."""

    entries: tuple[Entry, ...]
    norms: tuple[Entry, ...] = ()

    @property
    def fused(self) -> list[Entry]:
        """The blocks that now run through the kernels, wholly or around their own layers."""
        return [entry for entry in self.entries if entry.status != "left alone"]

    @property
    def left_alone(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.status == "left alone"]

    def __repr__(self) -> str:
        groups: dict[tuple[str, ...], list[str]] = {}
        for path, *kind in (*self.entries, *self.norms):
            groups.setdefault(tuple(kind), []).append(path or "(the model itself)")
        rows = [("Count", "Class", "First", "Result")] if groups else []
        for (class_name, status, reason, steps), paths in groups.items():
            rows.append((str(len(paths)), class_name, paths[0], f"{status}: {reason or steps}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if not self.entries:
            lines.append("No global pool, gate and product was found in the forwards.")
        if any(entry.status == "passes fused" for entry in self.entries):
            lines.append(
                f"Passes are fused on feature maps of {fusions.FEWEST_ELEMENTS_TO_SPLIT:,} "
                "elements or more, which need a gradient or a maximum."
            )
        if any(entry.status == "fused" for entry in self.norms):
            least = fusions.FEWEST_ELEMENTS_FOR_A_NORM
            lines.append(
                f"A norm with no block is fused from {least['training']:,} elements in training, "
                f"{least['inference']:,} in inference and {least['GPU']:,} on a GPU."
            )
        return "\n".join(lines)
