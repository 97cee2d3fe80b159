"""Mixed Encoding Channel Attention (Zhu et al., Algo. 2)."""

import torch
from torch import Tensor
from typing_extensions import Unpack

from .. import checks
from ..neighbours import Neighbours, run_block
from ..ops import DEFAULT_TAU, FUSIONS, mixed_op
from .base import (
    Block,
    Device,
    group_count,
    hidden_width,
    parameter,
    pooling_options,
    takes_neighbours,
    truncated_xavier_,
    zeros_,
)


class MixedEncoding(Block):
    """MECA's excitation: (N, C) to a gate (N, C). See `functional.mixed_encoding`.

    The hidden width is `rd_channels`, or C / `reduction`; the groups are as in `GSAMLP`.
    `fusion="adaptive"` learns λ = sigmoid(`alpha`), starting from ½.
    """

    options: tuple[str, ...] = ("rd_channels", "groups", "fusion")

    def __init__(
        self,
        channels: int,
        *,
        reduction: int = 16,
        rd_channels: int | None = None,
        group_width: int = 32,
        groups: int | None = None,
        fusion: str = "random",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(channels)
        checks.choice("fusion", fusion, (*FUSIONS, "adaptive"))
        self.rd_channels = hidden_width(channels, reduction, rd_channels)
        self.groups = group_count(channels, group_width, groups)
        self.fusion = fusion
        width = channels // self.groups
        self.w1 = parameter(self.rd_channels, channels, device=device, dtype=dtype)
        self.w2 = parameter(self.rd_channels, channels, device=device, dtype=dtype)
        self.w3 = parameter(channels, self.rd_channels, device=device, dtype=dtype)
        self.theta = parameter(self.groups, width, width, device=device, dtype=dtype)
        self.alpha = parameter(1, device=device, dtype=dtype) if fusion == "adaptive" else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        truncated_xavier_(self.w1, self.w2, self.w3, self.theta)
        zeros_(self.alpha)

    def forward(self, z: Tensor) -> Tensor:
        return self._run("", DEFAULT_TAU, {}, z=z)

    def _run(self, pool: str, tau: float, neighbours: Neighbours, **source: Tensor) -> Tensor:
        # Not through `functional`, so that the kernels take the sigmoid of alpha too.
        if self.alpha is None:
            checks.fusion(self.fusion)
        elif self.fusion != "adaptive":
            raise ValueError(f"fusion must stay 'adaptive' beside alpha; got {self.fusion!r}")
        op = mixed_op(pool, bool(pool), tau, self.fusion, self.training)
        weights = {"w1": self.w1, "w2": self.w2, "w3": self.w3, "theta": self.theta}
        return run_block(op, neighbours, {**source, **weights, "fusion": self.alpha})


class MECA(MixedEncoding):
    """`x · MixedEncoding(pool(x))`. See `MixedEncoding` and `functional.meca`."""

    options = (*MixedEncoding.options, "pool")

    def __init__(
        self,
        channels: int,
        *,
        reduction: int = 16,
        rd_channels: int | None = None,
        group_width: int = 32,
        groups: int | None = None,
        pool: str = "ghp",
        tau: float = DEFAULT_TAU,
        fusion: str = "random",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            channels,
            reduction=reduction,
            rd_channels=rd_channels,
            group_width=group_width,
            groups=groups,
            fusion=fusion,
            device=device,
            dtype=dtype,
        )
        self.pool, self.tau = pooling_options(pool, tau)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        return self._run(checks.block_pool(self.pool), self.tau, neighbours, x=x)
