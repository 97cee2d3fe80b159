"""The channel attention gate that Zhu et al. call CAG."""

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Unpack

from .. import checks, functional
from ..backends.reference.pipeline import without_autocast
from ..neighbours import Neighbours
from .base import Block, Device, parameter, takes_neighbours, truncated_xavier_


class CAG(Block):
    """`x · sigmoid(A @ mean + B @ max)`, with `A` and `B` of shape (C, C) and no bias.

    This form is inferred from the parameter counts in Zhu et al., who give no formula.
    """

    def __init__(
        self, channels: int, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(channels)
        self.A = parameter(channels, channels, device=device, dtype=dtype)
        self.B = parameter(channels, channels, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        truncated_xavier_(self.A, self.B)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        checks.module_input(x, self.channels)
        return functional.channel_attention(x, self._excite, pool="avg_max", **neighbours)

    def _excite(self, z: Tensor) -> Tensor:
        mean, peak = z.to(self.A.dtype).unbind(1)
        with without_autocast(z):
            logits = F.linear(mean, self.A) + F.linear(peak, self.B)
        return torch.sigmoid(logits.to(z.dtype))
