"""Frequency channel attention (Qin et al.)."""

import torch
from torch import Tensor
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from .base import Block, Device, hidden_width, parameter, takes_neighbours, truncated_xavier_


class FCA(Block):
    """Bias-free SE on DCT coefficients in place of means. See `functional.fca`."""

    options = ("rd_channels", "grid")

    def __init__(
        self,
        channels: int,
        *,
        reduction: int = 16,
        rd_channels: int | None = None,
        grid: int = 7,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(channels)
        checks.grid(grid)
        self.rd_channels, self.grid = hidden_width(channels, reduction, rd_channels), grid
        self.w1 = parameter(self.rd_channels, channels, device=device, dtype=dtype)
        self.w2 = parameter(channels, self.rd_channels, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        truncated_xavier_(self.w1, self.w2)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        return functional.fca(x, self.w1, self.w2, grid=self.grid, **neighbours)
