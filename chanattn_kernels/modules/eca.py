"""Efficient Channel Attention (Wang et al.)."""

import math

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from ..ops import DEFAULT_TAU, GATES
from .base import Block, Device, parameter, pooling_options, takes_neighbours


class ECA(Block):
    """A gate from one short filter along the channels. See `functional.eca`.

    By default `kernel_size` is ⌊(log₂C + 1)/2⌋, raised to an odd number of at least 3.
    """

    options = ("kernel_size", "pool", "gate")

    def __init__(
        self,
        channels: int,
        *,
        kernel_size: int | None = None,
        pool: str = "avg",
        tau: float = DEFAULT_TAU,
        gate: str = "sigmoid",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(channels)
        if kernel_size is None:
            kernel_size = max(3, int((math.log2(channels) + 1) / 2) | 1)
        checks.integer("kernel_size", kernel_size)
        checks.choice("gate", gate, GATES)
        self.kernel_size, self.gate = kernel_size, gate
        self.pool, self.tau = pooling_options(pool, tau)
        self.weight = parameter(kernel_size, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.kernel_size)  # As nn.Conv1d starts.
        nn.init.uniform_(self.weight, -bound, bound)

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        checks.module_input(x, self.channels)
        return functional.eca(
            x,
            self.weight,
            pool=self.pool,
            gate=self.gate,
            tau=self.tau,
            training=self.training,
            **neighbours,
        )
