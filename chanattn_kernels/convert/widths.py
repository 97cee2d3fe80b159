"""Reads a block's channel count and hidden width from its layers."""

from collections.abc import Iterable, Iterator

from torch import nn

from . import registry


def block_widths(block: nn.Module) -> tuple[int | None, int | None]:
    """(channels, hidden width). Either is None where the block does not show it, as in ECA."""
    description = registry.find_description(type(block))
    named = [getattr(block, name, None) for name in description.layers] if description else []
    layers = list(_weighted_layers(named)) or list(_weighted_layers(block.children()))
    widths = [_first_count(layer, "in_channels", "in_features") for layer in layers]
    if widths[:1] == [1] and isinstance(layers[0], nn.Conv1d):
        widths = []  # These layers slide along the channels.
    channels = widths[0] if widths else None
    if description and description.channels:
        channels = description.channels(block)
    return channels, widths[-1] if len(widths) > 1 else None


def output_width(layer: nn.Module) -> int | None:
    """The channel count that a convolution, a linear layer or a norm gives."""
    return _first_count(layer, "out_channels", "out_features", "num_features", "num_channels")


def _weighted_layers(layers: Iterable[object]) -> Iterator[nn.Module]:
    for layer in layers:
        if isinstance(layer, nn.Module):
            has_width = _first_count(layer, "in_channels", "in_features")
            yield from [layer] if has_width else _weighted_layers(layer.children())


def _first_count(layer: nn.Module, *names: str) -> int | None:
    counts = (getattr(layer, name, None) for name in names)
    return next((count for count in counts if isinstance(count, int)), None)
