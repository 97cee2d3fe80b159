"""One input to time."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


class Shape(NamedTuple):
    """One attention site. `hidden` is the width of the network's own SE block there."""

    network: str
    channels: int
    height: int
    width: int
    hidden: int


class Case(NamedTuple):
    shape: Shape
    batch: int
    layout: str
    dtype: str

    @property
    def size(self) -> tuple[int, int, int, int]:
        return self.batch, self.shape.channels, self.shape.height, self.shape.width

    @property
    def label(self) -> str:
        return f"{'×'.join(map(str, self.size))} {self.layout} {self.dtype}"

    def random_feature_map(self, device: torch.device) -> Tensor:
        """Values as they come out of a SiLU, which is what most attention blocks get."""
        x = torch.empty(self.size, device=device, memory_format=LAYOUTS[self.layout]).normal_()
        return nn.functional.silu(x, inplace=True).to(getattr(torch, self.dtype))
