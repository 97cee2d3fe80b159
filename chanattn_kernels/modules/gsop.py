"""Global Second-order Pooling (Gao et al.)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import Unpack

from .. import checks, functional
from ..backends.reference.pipeline import is_autocast, without_autocast
from ..neighbours import Neighbours, run_beside
from ..ops import accumulation_dtype
from .base import (
    Block,
    Device,
    hidden_width,
    parameter,
    takes_neighbours,
    truncated_xavier_,
    zeros_,
)


class GSoP(Block):
    """A gate from the covariance of d reduced channels; d is `rd_channels`, or C / `reduction`.

    ReLU, a 1×1 convolution to d channels, BatchNorm and ReLU; their d×d covariance; BatchNorm over
    its rows; four outputs from each row; a linear layer to C; a sigmoid. x is (N, C, H, W).
    """

    options = ("rd_channels",)

    def __init__(
        self,
        channels: int,
        *,
        reduction: int = 16,
        rd_channels: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(channels)
        self.rd_channels = width = hidden_width(channels, reduction, rd_channels)
        checks.element_count("each weight of the block", (4 * width, max(channels, width)))
        self.reduce = nn.Conv2d(channels, width, 1, device=device, dtype=dtype)
        self.reduce_norm = nn.BatchNorm2d(width, device=device, dtype=dtype)
        self.row_norm = nn.BatchNorm1d(width, device=device, dtype=dtype)
        self.row_weight = parameter(width, 4, width, device=device, dtype=dtype)
        self.row_bias = parameter(4 * width, device=device, dtype=dtype)
        self.expand = nn.Linear(4 * width, channels, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        truncated_xavier_(self.row_weight, self.expand.weight)
        nn.init.xavier_normal_(self.reduce.weight)
        zeros_(self.reduce.bias, self.row_bias, self.expand.bias)
        self.reduce_norm.reset_parameters()
        self.row_norm.reset_parameters()

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        checks.module_input(x, self.channels, planar=True)
        return run_beside(self._attend, x, **neighbours)

    def _attend(self, x: Tensor) -> Tensor:
        dtype = self.row_weight.dtype
        active = F.relu(x) if is_autocast(x) else F.relu(x).to(dtype)
        flat = F.relu(self.reduce_norm(self.reduce(active))).flatten(2)
        with without_autocast(x):
            flat = flat.float() if flat.dtype is torch.float16 else flat  # Its sums would overflow.
            centred = flat - flat.mean(2, keepdim=True)
            covariance = centred @ centred.transpose(1, 2) / flat.shape[2]
            rows = self.row_norm(covariance.to(dtype)).flatten(1)
            logits = self.expand(functional.grouped_linear(rows, self.row_weight) + self.row_bias)
        return functional.channel_scale(x, torch.sigmoid(logits.to(accumulation_dtype(dtype))))
