"""A user's account of a forward that cannot be read, as a forward that can."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

POOLED_SHAPES = ("map", "flat", "row", "last")
_POOL_RANKS: dict[type, int] = {
    nn.AdaptiveAvgPool1d: 3,
    nn.AdaptiveAvgPool2d: 4,
    nn.AdaptiveAvgPool3d: 5,
}


@dataclass(frozen=True)
class Description:
    """`register_block` explains the fields."""

    layers: tuple[str, ...]
    pool: str | None
    spatial_dims: int
    pooled_shape: str
    excite: Callable[..., Tensor] | None
    channels: Callable[[Any], int] | None

    def rank(self, block: nn.Module) -> int:
        """That of the block's input."""
        pool = getattr(block, self.pool, None) if self.pool else None
        return _POOL_RANKS.get(type(pool), self.spatial_dims + 2)

    def forward(self, block: Any, x: Tensor) -> Tensor:
        is_last = self.pooled_shape == "last"
        spatial = tuple(range(1, x.dim() - 1) if is_last else range(2, x.dim()))
        mean = getattr(block, self.pool)(x) if self.pool else x.mean(spatial, keepdim=True)
        if self.pooled_shape in ("flat", "row"):
            mean = mean.flatten(1) if self.pooled_shape == "flat" else mean.flatten(1).unsqueeze(1)
        gate = self.excite(block, mean) if self.excite else mean
        for name in () if self.excite else self.layers:
            layer = getattr(block, name)
            for step in layer if isinstance(layer, nn.ModuleList) else [layer]:
                gate = gate if step is None else step(gate)
        if self.pooled_shape in ("flat", "row"):
            gate = gate.reshape(x.shape[0], -1, *[1] * len(spatial))
        return x * gate
