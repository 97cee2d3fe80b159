"""The classes that are known by name: our own blocks, and those that users have described."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from .. import checks, modules
from .description import POOLED_SHAPES, Description

OWN_BLOCKS: dict[str, type[nn.Module]] = {
    "gsaca": modules.GSACA,
    "meca": modules.MECA,
    "clocal": modules.CLocal,
    "se": modules.SqueezeExcite,
    "eca": modules.ECA,
    "srm": modules.SRM,
    "gct": modules.GCT,
    "fca": modules.FCA,
    "cag": modules.CAG,
    "gsop": modules.GSoP,
}

_registered: dict[type, Description] = {}


def register_block(
    cls: type[nn.Module],
    layers: Sequence[str] = (),
    *,
    pool: str | None = None,
    spatial_dims: int = 2,
    pooled_shape: str = "map",
    excite: Callable[[Any, Tensor], Tensor] | None = None,
    channels: Callable[[Any], int] | None = None,
) -> None:
    """Describes a class that computes `x · f(mean of x)` in a forward that cannot be read.

    Args:
        cls: The class. `accelerate` checks each instance against this description.
        layers: The attributes that f applies in order, the gate included. One may be a
            `Sequential` or a `ModuleList`.
        pool: The attribute that holds the `AdaptiveAvgPool`, if the class has one.
        spatial_dims: 1, 2 or 3, for a class with no `pool`.
        pooled_shape: What f takes: "map" (N, C, 1, 1), "flat" (N, C), "row" (N, 1, C), or
            "last" (N, 1, 1, C) for an x of shape (N, H, W, C).
        excite: f as `excite(block, mean)`, where it is more than a chain of layers. The gate has
            the shape of `mean`.
        channels: `channels(block)`, where no convolution or linear layer shows the count.
    """
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise TypeError(f"cls must be a subclass of torch.nn.Module; got {cls!r}")
    if isinstance(layers, str) or not (
        isinstance(layers, Sequence) and all(isinstance(name, str) for name in layers)
    ):
        raise TypeError(f"layers must be a sequence of attribute names; got {layers!r}")
    if not (pool is None or isinstance(pool, str)):
        raise TypeError(f"pool must be an attribute name or None; got {pool!r}")
    for name, function in (("excite", excite), ("channels", channels)):
        if not (function is None or callable(function)):
            raise TypeError(f"{name} must be a function of the block or None; got {function!r}")
    if not layers and excite is None:
        raise ValueError("layers or excite must say how the gate is computed; got neither")
    if spatial_dims not in (1, 2, 3):
        raise ValueError(f"spatial_dims must be 1, 2 or 3; got {spatial_dims!r}")
    checks.choice("pooled_shape", pooled_shape, POOLED_SHAPES)
    _registered[cls] = Description(
        tuple(layers), pool, spatial_dims, pooled_shape, excite, channels
    )


def find_description(cls: type) -> Description | None:
    """That of the class, or of its nearest base that has one."""
    return next((_registered[base] for base in cls.__mro__ if base in _registered), None)


def is_own_block(module: nn.Module) -> bool:
    return isinstance(module, (*OWN_BLOCKS.values(), modules.ChannelAttention))


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}")
