"""Squeeze-and-Excitation (Hu et al.)."""

import torch
from torch import Tensor
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from ..ops import ACTIVATIONS, DEFAULT_TAU, GATES
from .base import (
    Block,
    Device,
    hidden_width,
    parameter,
    pooling_options,
    takes_neighbours,
    truncated_xavier_,
    zeros_,
)


class SqueezeExcite(Block):
    """A gate from a two-layer MLP. See `functional.squeeze_excite`.

    The hidden width is `rd_channels`, or C / `reduction`.
    """

    options = ("rd_channels", "pool", "act", "gate")

    def __init__(
        self,
        channels: int,
        *,
        reduction: int = 16,
        rd_channels: int | None = None,
        bias: bool = True,
        pool: str = "avg",
        tau: float = DEFAULT_TAU,
        act: str = "relu",
        gate: str = "sigmoid",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(channels)
        checks.choice("act", act, ACTIVATIONS)
        checks.choice("gate", gate, GATES)
        self.rd_channels = hidden_width(channels, reduction, rd_channels)
        self.pool, self.tau = pooling_options(pool, tau)
        self.act, self.gate = act, gate
        self.w1 = parameter(self.rd_channels, channels, device=device, dtype=dtype)
        self.b1 = parameter(self.rd_channels, device=device, dtype=dtype) if bias else None
        self.w2 = parameter(channels, self.rd_channels, device=device, dtype=dtype)
        self.b2 = parameter(channels, device=device, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        truncated_xavier_(self.w1, self.w2)
        zeros_(self.b1, self.b2)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        return functional.squeeze_excite(
            x,
            self.w1,
            self.b1,
            self.w2,
            self.b2,
            pool=self.pool,
            act=self.act,
            gate=self.gate,
            tau=self.tau,
            training=self.training,
            **neighbours,
        )
