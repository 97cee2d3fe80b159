"""Puts new blocks in the place of a model's channel attention."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeVar

from torch import Tensor, nn

from .. import checks, torch_private
from ..modules.base import Block, hidden_width
from .graph import Node
from .matching import find_blocks, find_unpooled_gates
from .registry import OWN_BLOCKS, check_model, find_description, is_own_block
from .survey import glance_at, holders_of_blocks
from .swap import stock_class
from .verify import find_mismatch
from .widths import block_widths, output_width

Model = TypeVar("Model", bound=nn.Module)

_DEFAULT_REDUCTION = 16
# The replaced block's hidden width is divided by this, as in Zhu et al.
_HIDDEN_DIVISORS = {"se": 1, "fca": 1, "gsop": 1, "meca": 2}


class ChannelsLast(nn.Module):
    """Applies a block to a feature map of shape (N, ..., C), with no copy."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x.movedim(-1, 1)).movedim(1, -1)


def replace_attention(model: Model, block: str | Callable[..., nn.Module], **options: Any) -> Model:
    """Replaces every channel attention block with a freshly initialised one, in place.

    `block` is "gsaca", "meca", "clocal", "se", "eca", "srm", "gct", "fca", "cag", "gsop", "none"
    (`nn.Identity`), or a function `f(channels, rd_channels)` that returns a module. `options` go
    to the class or the function. Unless they hold `rd_channels` or `reduction`, SE, FCA and GSoP
    get the old block's hidden width, and MECA half of it.

    A new block takes the old one's device, dtype and training mode. Make the optimizer afterwards.
    Returns the model, which an error leaves unchanged.
    """
    check_model(model)
    _check_block(block, options)
    with torch_private.without_modes():
        obstacles = _candidates(model)
    blocks = {module for module, obstacle in obstacles.items() if not obstacle}
    if model in blocks:
        raise ValueError(
            f"model must contain the blocks to replace; got a {type(model).__name__}, which is "
            "one itself. Construct the new block directly"
        )
    sites = list(_sites(model, blocks))
    skipped = "; ".join(
        sorted({f"{type(m).__name__} ({reason})" for m, reason in obstacles.items() if reason})
    )
    if not sites:
        raise ValueError(
            f"model must have channel attention to replace; found none in {type(model).__name__}"
            + (f", other than {skipped}" if skipped else "")
        )
    replacements: dict[nn.Module, nn.Module] = {}  # A shared block stays shared.
    for path, old, preceding_width in sites:
        if old not in replacements:
            new = _build(block, options, path, old, preceding_width, _placement(old, model))
            replacements[old] = new.train(old.training)
    for path, old, _ in sites:
        model.set_submodule(path, replacements[old])
    if skipped:
        warnings.warn(f"replace_attention left in place: {skipped}", stacklevel=2)
    return model


def _check_block(block: object, options: dict[str, Any]) -> None:
    if isinstance(block, str):
        checks.choice("block", block, (*OWN_BLOCKS, "none"))
        if block == "none" and options:
            raise TypeError(f"block 'none' takes no options; got {', '.join(options)}")
    elif isinstance(block, nn.Module) or block in OWN_BLOCKS.values() or not callable(block):
        raise TypeError(
            f"block must be a name such as 'gsaca', or a function f(channels, rd_channels); "
            f"got {block if isinstance(block, type) else type(block).__name__}"
        )


def _candidates(model: nn.Module) -> dict[nn.Module, str]:
    """The modules that hold channel attention, each with the reason why it must stay, or ""."""
    holders = holders_of_blocks(model)
    found = {}
    for module in model.modules():
        if is_own_block(module) or isinstance(module, ChannelsLast):
            found[module] = ""
        elif id(module) in holders or find_description(type(module)):
            found[module] = replacement_obstacle(module)
    return found


def replacement_obstacle(module: nn.Module) -> str:
    """Why the module is not just `x · gate` or `x + x · gate`, or ""."""
    stock = stock_class(module)
    if others := list(inspect.signature(stock.forward).parameters)[2:]:
        return f"its forward also takes {', '.join(others)}"
    description = find_description(stock)
    if description and not find_mismatch(module, stock, description):
        return ""
    return "" if _channel_axis(module) else "its forward does more than scale the channels"


def _channel_axis(module: nn.Module) -> int | None:
    """None unless the forward returns a block of its input."""
    graph = glance_at(module).graph
    found = [(each.x, each.product, each.layout.channel_axis) for each in find_blocks(graph)]
    for x, product, axis in [*found, *((*pair, 1) for pair in find_unpooled_gates(graph))]:
        result = graph.result
        if isinstance(result, Node) and result.name == "contiguous":
            result = result.args[0]
        is_residual = isinstance(result, Node) and result.name == "add"
        is_result = result is product or (is_residual and set(result.inputs) == {x, product})
        if is_result and graph.values.get(x) is graph.values[graph.nodes[1]][0]:
            return axis
    return None


def _sites(model: nn.Module, blocks: set[nn.Module]) -> Iterator[tuple[str, nn.Module, int | None]]:
    """Each outermost block with its path, and the width of the last layer before it."""
    inside, width = None, None
    for path, module in model.named_modules(remove_duplicate=False):
        if inside and path.startswith(inside):
            continue
        if module in blocks:
            inside = f"{path}."
            yield path, module, width
        else:
            width = output_width(module) or width


def _placement(old: nn.Module, model: nn.Module) -> dict[str, Any]:
    for weight in chain(old.parameters(), model.parameters()):
        if weight.is_floating_point():
            return {"device": weight.device, "dtype": weight.dtype}
    return {}


def _build(
    block: str | Callable[..., nn.Module],
    options: dict[str, Any],
    path: str,
    old: nn.Module,
    preceding_width: int | None,
    placement: dict[str, Any],
) -> nn.Module:
    if block == "none":
        return nn.Identity()
    channels, hidden, is_channels_last = _geometry(old)
    channels = channels or preceding_width
    if channels is None:
        raise ValueError(
            f"cannot tell the channel count of {path} ({type(old).__name__}): neither it nor a "
            "layer before it shows one"
        )
    hidden = hidden_width(channels, _DEFAULT_REDUCTION, hidden)
    if isinstance(block, str):
        if block in _HIDDEN_DIVISORS and "reduction" not in options:
            options = {"rd_channels": max(1, hidden // _HIDDEN_DIVISORS[block]), **options}
        try:
            new = OWN_BLOCKS[block](channels, **{**placement, **options})
        except (TypeError, ValueError) as error:
            raise type(error)(f"cannot build {block!r} for {path}: {error}") from error
    else:
        new = block(channels, hidden, **options)
        if not isinstance(new, nn.Module):
            raise TypeError(f"block must return a torch.nn.Module; got {type(new).__name__}")
        new.to(**placement)
    return ChannelsLast(new) if is_channels_last else new


def _geometry(old: nn.Module) -> tuple[int | None, int | None, bool]:
    """Channels, hidden width, and whether the feature map is (N, ..., C)."""
    if isinstance(old, ChannelsLast):
        return (*_geometry(old.block)[:2], True)
    if isinstance(old, Block):
        return old.channels, getattr(old, "rd_channels", None), False
    if is_own_block(old):  # A user's excitation, whose layers may read more than C values.
        return None, None, False
    description = find_description(type(old))
    is_last = description.pooled_shape == "last" if description else _channel_axis(old) == -1
    return (*block_widths(old), is_last)
