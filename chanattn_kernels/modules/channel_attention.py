"""An excitation of the user's between the fused squeeze and scale."""

from torch import Tensor, nn
from typing_extensions import Unpack

from .. import checks, functional
from ..neighbours import Neighbours
from ..ops import ALL_POOLS, DEFAULT_TAU
from .base import takes_neighbours


class ChannelAttention(nn.Module):
    """`x · excite(pool(x))`, with the gradient of x written in one pass.

    `excite` is any module from the result of `functional.global_pool` to a gate of shape (N, C).
    It gets the pooled vector in the dtype of its first parameter, or in fp32 (fp64 for fp64) if
    it has none. Hooks on it, and losses on its gate, work as usual.
    """

    def __init__(
        self, excite: nn.Module, pool: str = "avg", *, tau: float = DEFAULT_TAU, grid: int = 7
    ) -> None:
        super().__init__()
        if not callable(excite):
            raise TypeError(f"excite must be a module; got {type(excite).__name__}")
        checks.choice("pool", pool, ALL_POOLS)
        checks.tau(tau)
        checks.grid(grid)
        self.excite, self.pool, self.tau, self.grid = excite, pool, tau, grid

    @takes_neighbours
    def forward(self, x: Tensor, **neighbours: Unpack[Neighbours]) -> Tensor:
        return functional.channel_attention(
            x,
            self._excite,
            pool=self.pool,
            tau=self.tau,
            grid=self.grid,
            training=self.training,
            **neighbours,
        )

    def _excite(self, z: Tensor) -> Tensor:
        for weight in self.excite.parameters() if isinstance(self.excite, nn.Module) else ():
            if weight.is_floating_point():
                return self.excite(z.to(weight.dtype))
        return self.excite(z)

    def extra_repr(self) -> str:
        return f"pool={self.pool!r}"
