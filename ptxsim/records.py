"""What is known of each launch."""

import math
from dataclasses import dataclass, field

from torch import Tensor

from .binaries import Binary
from .machine import Span
from .storages import extent_of


@dataclass
class Record:
    """One launch. What its mode did not count or model is NaN."""

    name: str
    grid: tuple[int, int, int] = (0, 0, 0)
    binary: Binary | None = None  # None stands for a call to a library.
    device: object = None
    stream: object = None

    # Counted.
    instructions: float = math.nan  # Summed over threads.
    spans: list[Span] = field(default_factory=list, repr=False)

    # Modelled.
    dram_bytes: float = math.nan
    limits: dict[str, float] = field(default_factory=dict)
    microseconds: float = math.nan

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def registers(self) -> int:
        return self.binary.registers if self.binary else 0

    def loaded(self, tensor: Tensor | None = None) -> dict[int, int]:
        """Bytes that threads asked for, by width of access: of one tensor's storage, or of all."""
        return self._moved("loaded", tensor)

    def stored(self, tensor: Tensor | None = None) -> dict[int, int]:
        """Like `loaded`."""
        return self._moved("stored", tensor)

    def _moved(self, direction: str, tensor: Tensor | None) -> dict[int, int]:
        spans = self.spans
        if tensor is not None:
            wanted = extent_of(tensor.untyped_storage())
            spans = [span for span in spans if range(span.begin, span.end) == wanted]
        rows = [getattr(span, direction) for span in spans]
        totals = map(sum, zip(*rows, strict=True))
        return {1 << power: total for power, total in enumerate(totals) if total}


def table(records: list[Record], elements: int) -> str:
    """One line for each launch; `elements` is the size of the feature map."""
    lines = [f"{'':44}  blocks regs instr/elem DRAM B/elem      µs  limits, µs"]
    for record in records:
        largest = sorted(record.limits.items(), key=lambda limit: -limit[1])[:3]
        lines.append(
            f"{record.name[:44]:44} {record.blocks:7} {record.registers:4} "
            f"{record.instructions / elements:10.1f} {record.dram_bytes / elements:11.2f} "
            f"{record.microseconds:7.1f}  "
            + " ".join(f"{name} {value:.1f}" for name, value in largest)
        )
    return "\n".join(lines)
