"""Reads a block's channel count and hidden width from its layers."""

from collections.abc import Iterable, Iterator

from torch import nn

from .recipe import Recipe


def block_widths(block: nn.Module, recipe: Recipe | None) -> tuple[int | None, int | None]:
    """(channels, hidden width). Either is None where the block does not show it, as in ECA."""
    named = [getattr(block, name, None) for name in recipe.layers] if recipe else []
    widths = list(_input_widths(named)) or list(_input_widths(block.children()))
    if recipe and recipe.pooled_shape == "row":
        widths = []  # These layers slide along the channels.
    channels = widths[0] if widths else None
    if recipe and recipe.channels:
        channels = recipe.channels(block)
    return channels, widths[-1] if len(widths) > 1 else None


def output_width(layer: nn.Module) -> int | None:
    """The channel count that a convolution, a linear layer or a norm gives."""
    return _first_count(layer, "out_channels", "out_features", "num_features", "num_channels")


def _input_widths(layers: Iterable[object]) -> Iterator[int]:
    for layer in layers:
        if isinstance(layer, nn.Module):
            width = _first_count(layer, "in_channels", "in_features")
            yield from [width] if width else _input_widths(layer.children())


def _first_count(layer: nn.Module, *names: str) -> int | None:
    counts = (getattr(layer, name, None) for name in names)
    return next((count for count in counts if isinstance(count, int)), None)
