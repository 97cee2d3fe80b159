"""The Channel Locality block (Li)."""

import math

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from .base import Block, Device, parameter, takes_neighbours, zeros_


class CLocal(Block):
    """Mixes each channel's mean and maximum, then filters along channels. See `functional.clocal`.

    By default there are C/4 `filters`, each with a `kernel_size` of C/8 taps.
    """

    options = ("filters", "kernel_size")

    def __init__(
        self,
        channels: int,
        *,
        filters: int | None = None,
        kernel_size: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(channels)
        self.filters = max(1, channels // 4) if filters is None else filters
        self.kernel_size = max(1, channels // 8) if kernel_size is None else kernel_size
        checks.integer("filters", self.filters)
        checks.integer("kernel_size", self.kernel_size)
        self.mix = parameter(self.filters, 2, device=device, dtype=dtype)
        self.mix_bias = parameter(self.filters, device=device, dtype=dtype)
        self.taps = parameter(self.filters, self.kernel_size, device=device, dtype=dtype)
        self.bias = parameter(1, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # He normal: each h reads two values, and each logit reads every tap.
        nn.init.normal_(self.mix, std=1.0)
        nn.init.normal_(self.taps, std=math.sqrt(2 / (self.filters * self.kernel_size)))
        zeros_(self.mix_bias, self.bias)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        checks.module_input(x, self.channels)
        return functional.clocal(x, self.mix, self.mix_bias, self.taps, self.bias, **neighbours)
