"""The Style-based Recalibration Module (Lee et al.)."""

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from .base import Block, Device, parameter, takes_neighbours, zeros_


class SRM(Block):
    """`x · sigmoid(BatchNorm(a·mean + b·√(var + 1e-5)))`, with `a` and `b` of shape (C,).

    The variance is unbiased, and 0 on a 1×1 feature map. `a` and `b` start at zero.
    """

    def __init__(
        self, channels: int, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(channels)
        self.a = parameter(channels, device=device, dtype=dtype)
        self.b = parameter(channels, device=device, dtype=dtype)
        self.norm = nn.BatchNorm1d(channels, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        zeros_(self.a, self.b)
        self.norm.reset_parameters()

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        checks.module_input(x, self.channels)
        return functional.channel_attention(x, self._excite, pool="moments", **neighbours)

    def _excite(self, z: Tensor) -> Tensor:
        mean, variance = z.unbind(1)
        style = self.a * mean + self.b * torch.sqrt(variance + 1e-5)
        return torch.sigmoid(self.norm(style.to(self.a.dtype)).to(z.dtype))
