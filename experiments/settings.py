"""What describes a run: what it trains, and where."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from .recipes import Recipe

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Attention:
    """A block and its options. None stands for the paper's choice in the network at hand."""

    block: str
    pool: str | None = None
    fusion: str | None = None
    reduction: int | None = None
    group_width: int | None = None

    @property
    def options(self) -> dict[str, str | int]:
        """Those that were given."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        del given["block"]
        return given


@dataclass(frozen=True)
class Run:
    """One network trained once."""

    network: str
    attention: Attention
    recipe_name: str
    recipe: Recipe
    backend: str
    seed: int

    def folder_name(self, data_name: str) -> str:
        options = (f"{name}-{value}" for name, value in self.attention.options.items())
        block = (self.attention.block, *options, self.backend)
        return "_".join((self.network, data_name, self.recipe_name, *block, f"seed-{self.seed}"))


@dataclass(frozen=True)
class Machine:
    """Where and how the runs of one command execute."""

    device: torch.device
    precision: str
    channels_last: bool
    workers: int
    data_root: Path
    out: Path

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def autocast(self) -> torch.autocast:
        enabled = self.precision != "fp32"
        return torch.autocast(self.device.type, PRECISIONS[self.precision], enabled=enabled)
