"""Grouping-Shuffle-Aggregation Channel Attention (Zhu et al., Algo. 1)."""

import torch
from torch import Tensor
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from ..ops import DEFAULT_TAU
from .base import (
    Block,
    Device,
    group_count,
    parameter,
    pooling_options,
    takes_neighbours,
    truncated_xavier_,
)


class GSAMLP(Block):
    """GSACA's excitation: (N, C) to logits (N, C). See `functional.gsamlp`.

    The group count is `groups`, or the largest divisor of C that is at most C / `group_width`.
    """

    options: tuple[str, ...] = ("groups", "dropout")

    def __init__(
        self,
        channels: int,
        *,
        group_width: int = 32,
        groups: int | None = None,
        dropout: float = 0.2,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(channels)
        checks.dropout(dropout)
        self.groups = group_count(channels, group_width, groups)
        self.dropout = dropout
        width = channels // self.groups
        self.theta = parameter(self.groups, width, width, device=device, dtype=dtype)
        self.omega = parameter(self.groups, width, width, device=device, dtype=dtype)
        self.w = parameter(self.groups, width, width, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        truncated_xavier_(self.theta, self.omega, self.w)

    def forward(self, z: Tensor) -> Tensor:
        return functional.gsamlp(
            z, self.theta, self.omega, self.w, dropout=self.dropout, training=self.training
        )


class GSACA(GSAMLP):
    """`x · sigmoid(GSAMLP(pool(x)))`. See `GSAMLP` and `functional.gsaca`."""

    options = (*GSAMLP.options, "pool")

    def __init__(
        self,
        channels: int,
        *,
        group_width: int = 32,
        groups: int | None = None,
        pool: str = "ghp",
        tau: float = DEFAULT_TAU,
        dropout: float = 0.2,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            channels,
            group_width=group_width,
            groups=groups,
            dropout=dropout,
            device=device,
            dtype=dtype,
        )
        self.pool, self.tau = pooling_options(pool, tau)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        return functional.gsaca(
            x,
            self.theta,
            self.omega,
            self.w,
            pool=self.pool,
            tau=self.tau,
            dropout=self.dropout,
            training=self.training,
            **neighbours,
        )
