"""Goes through a model with no example input, and lists what its forwards compute."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from . import registry
from .analysis import Analysis, analyse
from .graph import QUERIES, Graph, Node, common_scope
from .matching import Site, find_blocks, find_sites, find_unpooled_gates
from .reading import Doubt, Reading, read
from .swap import stock_class
from .widths import block_widths

_SIZES = ((8, 8), (8,), (8, 8, 8))
_ANY_CHANNELS = 16

# A block or a norm: which of the two, the id of the module that holds it, and its place there.
Key = tuple[str, int, int]


class Fusable(NamedTuple):
    site: Site
    owners: list[nn.Module]  # The modules within which more and more of it lies, innermost first.


class Survey(NamedTuple):
    fusable: dict[Key, Fusable]
    others: dict[Key, Doubt]


def survey(model: nn.Module, fuses_norms: bool, obstacle: Callable[[nn.Module], str]) -> Survey:
    """`obstacle` says why a module's own forward cannot be replaced, or gives ""."""
    modules = {id(module): module for module in model.modules()}
    fusable: dict[Key, Fusable] = {}
    absorbed: set[Key] = set()  # The norms that are part of a block's site.
    seen: dict[Key, int] = {}
    covered: set[int] = set()
    glanced: set[int] = set()
    for module in modules.values():
        if id(module) in covered or not _has_a_forward(module):
            continue
        reading, sites = _analyse(module, fuses_norms)
        keys = _keys(reading.graph) if sites else {}
        is_covering = reading.is_complete
        for site in sites:
            owners = _owners(site, modules)
            key = keys[site.core[-1] if site.core else site.head[0]]
            if obstacle(owners[-1]):
                is_covering = False  # Its parts are then read on their own.
            elif key not in absorbed:
                usable = [owner for owner in owners if not obstacle(owner)]
                fusable.setdefault(key, Fusable(site, usable))
                absorbed.update([keys[site.norm]] if site.core and site.norm else ())
        covered |= reading.visited if is_covering else set()
        if id(module) not in glanced:
            glance = reading if reading.is_complete and not reading.doubts else glance_at(module)
            glanced |= glance.visited if glance.is_complete else set()
            seen |= _everything(glance.graph, fuses_norms)
    others = {
        key: _why_not(modules[owner], obstacle)
        for key, owner in seen.items()
        if key not in fusable and key not in absorbed and owner in modules
    }
    return Survey(fusable, others)


def holders_of_blocks(model: nn.Module) -> set[int]:
    """The ids of the innermost modules whose forwards hold a whole block."""
    found: set[int] = set()
    glanced: set[int] = set()
    for module in model.modules():
        if id(module) not in glanced and _has_a_forward(module):
            glance = glance_at(module)
            glanced |= glance.visited if glance.is_complete else set()
            found |= {key[1] for key in _everything(glance.graph, fuses_norms=False)}
    return found


def glance_at(module: nn.Module) -> Reading:
    """What the forward seems to compute, whether or not a program could stand in for it."""
    stock = stock_class(module)
    readings = []
    for args in _likely_arguments(module):
        readings.append(reading := read(module, stock, args, {}, is_lenient=True))
        if _is_settled(reading, args[0].dim()):
            return reading
    return max(readings, key=lambda each: (each.is_complete, len(each.graph.nodes)))


def _analyse(module: nn.Module, fuses_norms: bool) -> Analysis:
    attempts = []
    for args in _likely_arguments(module):
        attempts.append(analysis := analyse(module, stock_class(module), args, {}, fuses_norms))
        if _is_settled(analysis.reading, args[0].dim()):
            return analysis
    return max(attempts, key=lambda each: (each.reading.is_complete, len(each.sites)))


def _is_settled(reading: Reading, rank: int) -> bool:
    """Whether an input of another rank could not show more."""
    graph = reading.graph
    asks_the_rank = any(node.is_known and node.name in QUERIES for node in graph.nodes)
    if not (asks_the_rank or registry.find_description(type(graph.values[graph.nodes[0]]))):
        return True
    ranks = {block.layout.rank for block in find_blocks(graph)}
    has_a_norm = any(node.name == "batch_norm" for node in graph.nodes)
    return reading.is_complete and (rank in ranks if ranks else has_a_norm)


def _has_a_forward(module: nn.Module) -> bool:
    is_script = isinstance(module, torch.jit.ScriptModule)
    return not (is_script or registry.is_own_block(module)) and (
        stock_class(module).forward is not nn.Module.forward
    )


def _likely_arguments(module: nn.Module) -> Iterator[tuple[Any, ...]]:
    """A feature map for each required argument, in each rank."""
    parameters = list(inspect.signature(stock_class(module).forward).parameters.values())[1:]
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    count = sum(each.kind in kinds and each.default is each.empty for each in parameters)
    channels = block_widths(module)[0] or _ANY_CHANNELS
    for size in _SIZES:
        yield tuple(torch.empty(2, channels, *size, device="meta") for _ in range(max(1, count)))


def _keys(graph: Graph) -> dict[Node, Key]:
    """A block or a norm has the same key in the graph of any module that contains it."""
    keys: dict[Node, Key] = {}
    counts: Counter[Any] = Counter()
    parts = [("block", block.nodes) for block in find_blocks(graph)]
    parts += [("norm", [node]) for node in graph.nodes if node.name == "batch_norm"]
    for kind, nodes in parts:
        visit = common_scope(nodes)[-1]
        keys[nodes[-1]] = kind, visit.module_id, counts[kind, visit]
        counts[kind, visit] += 1
    for node in graph.nodes:
        if node.name == "block":
            keys[node] = "block", id(graph.values[node.target]), 0
    return keys


def _owners(site: Site, modules: dict[int, nn.Module]) -> list[nn.Module]:
    """A hook or a direct call may take the outer ones out of the way, and leave the inner ones."""
    parts = [site.core if site.block else [], site.before if site.norm and site.pre_act else []]
    ids = [
        common_scope(nodes)[-1].module_id for nodes in (*parts, site.head, site.nodes) if nodes[1:]
    ]
    return [modules[each] for each in dict.fromkeys(reversed(ids)) if each in modules][::-1]


def _everything(graph: Graph, fuses_norms: bool) -> dict[Key, int]:
    """The blocks and norms that a graph shows, each with the id of the module that joins it up."""
    keys = _keys(graph)
    found = {key: key[1] for key in keys.values() if key[0] == "block"}
    for x, product in find_unpooled_gates(graph):
        if product not in keys:
            owner = common_scope([x.consumers[0], product])[-1].module_id
            found["block", owner, 0] = owner
    for site in find_sites(graph) if fuses_norms else ():
        if site.norm and not site.core:
            found[keys[site.norm]] = common_scope(site.nodes)[-1].module_id
    return found


def _why_not(module: nn.Module, obstacle: Callable[[nn.Module], str]) -> Doubt:
    if registry.is_own_block(module):
        return Doubt("it uses the kernels already")
    if reason := obstacle(module):
        return Doubt(reason)
    reading = _analyse(module, fuses_norms=False).reading
    if reading.doubts:
        return reading.doubts[0]
    if any(block.product.mutates for block in find_blocks(reading.graph)):
        return Doubt("it scales its input in place")
    return Doubt("no kernel has its pooling")
