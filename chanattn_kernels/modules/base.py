"""What the modules share: sizes, initial weights and printing."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .. import checks

Forward = TypeVar("Forward", bound=Callable[..., Tensor])
Device = torch.device | str | int | None


class Block(nn.Module):
    """A module for a fixed number of channels. `options` names the attributes that it prints."""

    options: tuple[str, ...] = ()

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = checks.integer("channels", channels)

    def extra_repr(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self.options)
        return ", ".join((str(self.channels), *shown))


def takes_neighbours(forward: Forward) -> Forward:
    """Marks a `forward(self, x, **neighbours)`.

    Tracing a block on its own, torch.fx would make the keywords one more input of the graph. It
    looks through `__wrapped__`, and so sees x alone. Other tools stop at `__signature__`.
    """

    def without_neighbours(self: nn.Module, x: Tensor) -> Tensor:
        return forward(self, x)

    marks: dict[str, Any] = {
        "__signature__": inspect.signature(forward),
        "__wrapped__": without_neighbours,
    }
    vars(forward).update(marks)
    return forward


def parameter(*shape: int, device: Device, dtype: torch.dtype | None) -> nn.Parameter:
    """An unwritten parameter, for `reset_parameters` to fill."""
    checks.element_count("each weight of the block", shape)
    return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))


def group_count(channels: int, group_width: int, groups: int | None) -> int:
    """`groups`, or else the most groups that divide the channels and are `group_width` wide."""
    if groups is None:
        checks.integer("group_width", group_width)
        return next(g for g in range(max(1, channels // group_width), 0, -1) if channels % g == 0)
    checks.integer("groups", groups)
    if channels % groups:
        raise ValueError(f"groups must divide channels, {channels}; got {groups}")
    return groups


def hidden_width(channels: int, reduction: int, rd_channels: int | None) -> int:
    """`rd_channels`, or else the channels divided by `reduction`."""
    if rd_channels is None:
        checks.integer("reduction", reduction)
        return max(1, channels // reduction)
    checks.integer("rd_channels", rd_channels)
    return rd_channels


def truncated_xavier_(*weights: Tensor) -> None:
    """Xavier normal, cut at two standard deviations, with the fans of the last two dimensions."""
    for weight in weights:
        std = math.sqrt(2 / (weight.shape[-1] + weight.shape[-2]))
        nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std)


def zeros_(*biases: Tensor | None) -> None:
    for bias in biases:
        if bias is not None:
            nn.init.zeros_(bias)


def pooling_options(pool: str, tau: float) -> tuple[str, float]:
    """The checked `pool=` and `tau=` of a fused block."""
    checks.tau(tau)
    return checks.block_pool(pool), float(tau)
