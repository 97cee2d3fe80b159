"""Reads one module's forward, or its registered description, and finds its sites."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import interception
from . import registry
from .description import Description
from .matching import Site, find_sites
from .reading import Doubt, Reading, read
from .verify import find_mismatch

# The reference calls these in a site's place, without kernels or for a second derivative.
_SUBSTITUTES = ((F, "linear"), (F, "relu6"), (torch, "sigmoid"), (Tensor, "mean"))


class Analysis(NamedTuple):
    reading: Reading
    sites: list[Site]


def analyse(
    module: nn.Module, stock: Any, args: tuple[Any, ...], kwargs: dict[str, Any], fuses_norms: bool
) -> Analysis:
    """`stock` is the class whose forward is meant."""
    reading = read(module, stock, args, kwargs)
    sites = _sites(reading, fuses_norms)
    description = registry.find_description(stock)
    has_effects = any(doubt.kind == "effect" for doubt in reading.doubts)
    takes_a_map = len(args) == 1 and not kwargs and isinstance(args[0], Tensor)
    if description and takes_a_map and reading.doubts and not (sites or has_effects):
        reading = _read_description(module, stock, args, description, reading)
        sites = _sites(reading, fuses_norms)
    return Analysis(reading, sites)


def _sites(reading: Reading, fuses_norms: bool) -> list[Site]:
    if not reading.is_complete:
        return []
    sites = [site for site in find_sites(reading.graph) if fuses_norms or site.core]
    for owner, name in _SUBSTITUTES if sites else ():
        value = getattr(owner, name)
        reading.graph.guard(f"{{}}.{name} is {{}}", owner, value)
        if patch := interception.first_patch({(owner, name): value}):
            reading.doubts.append(Doubt(f"{patch} is patched"))
            sites = []
    return sites


def _read_description(
    module: nn.Module, stock: Any, args: Any, description: Description, failed: Reading
) -> Reading:
    patch = interception.find_patch(stock, vars(module))
    reason = f"{patch} is patched" if patch else find_mismatch(module, stock, description)
    reading = failed if reason else read(module, stock, args, {}, instead=description.forward)
    graph = reading.graph
    graph.guard("{}({}, {}.__dict__) == {}", interception.find_patch, stock, graph.nodes[0], patch)
    graph.guard("{}({}) is {}", registry.find_description, stock, description)
    if reason:
        return failed._replace(doubts=[Doubt(reason)])
    rank = description.rank(module)
    graph.guard("({}[0].dim() == {}) is {}", graph.nodes[1], rank, args[0].dim() == rank)
    return reading._replace(is_complete=reading.is_complete and args[0].dim() == rank)
