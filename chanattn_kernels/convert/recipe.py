"""The description of another library's channel attention class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

POOLED_SHAPES = ("map", "flat", "row", "last")


def _never(block: Any) -> bool:
    return False


def _no_obstacle(block: Any) -> str | None:
    return None


@dataclass(frozen=True)
class Recipe:
    """How a class computes `x · gate`. `register_block` explains the fields that users can set.

    Names and callables are looked up on the block at every call, so later changes take effect.
    """

    layers: tuple[str, ...] = ()
    pool: str | None = None
    spatial_dims: int = 2
    pooled_shape: str = "map"
    excite: Callable[..., Tensor] | None = None
    channels: Callable[[Any], int] | None = None
    # `excite` then gets the mean and the maximum; without one, `layers` get their average.
    uses_max: Callable[[Any], bool] = _never
    adds_input: Callable[[Any], bool] = _never  # The result is x + x · gate.
    squeeze: Callable[[Any, Tensor], Tensor] | None = None  # A pooling that has no kernel.
    obstacle: Callable[[Any], str | None] = _no_obstacle  # Why this instance is no `x · gate`.
