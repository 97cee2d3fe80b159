"""Gated Channel Transformation (Yang et al.)."""

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from .base import Block, Device, parameter, takes_neighbours, zeros_

EPSILON = 1e-5


class GCT(Block):
    """`x · (1 + tanh(gamma·s / √(mean(s²) + ε) + beta))`, where `s = alpha·√(Σx² + ε)`.

    The parameters have shape (C,), ε is 1e-5, and the block starts as the identity.
    """

    def __init__(
        self, channels: int, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(channels)
        self.alpha = parameter(channels, device=device, dtype=dtype)
        self.gamma = parameter(channels, device=device, dtype=dtype)
        self.beta = parameter(channels, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.alpha)
        zeros_(self.gamma, self.beta)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        checks.module_input(x, self.channels)
        return functional.channel_attention(x, self._excite, pool="energy", **neighbours)

    def _excite(self, energy: Tensor) -> Tensor:
        s = self.alpha * torch.sqrt(energy + EPSILON)
        normalised = s * torch.rsqrt((s * s).mean(1, keepdim=True) + EPSILON)
        return 1 + torch.tanh(self.gamma * normalised + self.beta)
