"""Sends an existing model's attention and norms through the kernels, and back."""

from collections import Counter

import torch
from torch import nn
from torch.nn.utils import parametrize

from .. import torch_private
from . import registry, swap
from .matching import Site
from .reading import Doubt
from .replace import replacement_obstacle
from .report import Entry, Report
from .survey import Key, survey


def accelerate(model: nn.Module, *, attention_only: bool = False) -> Report:
    """Fuses the model's channel attention with its neighbours, and its other norms, in place.

    It reads what the forwards compute, and needs no example input. The model computes the same
    function, with the same `Parameter` objects and `state_dict` keys. A part in doubt is left
    alone, and the report says why. With `attention_only`, norms are fused only next to a block.
    """
    restore(model)
    with torch_private.without_modes():
        fusable, others = survey(model, not attention_only, _obstacle)
    paths = {id(module): (path, module) for path, module in model.named_modules()}
    results: dict[Key, tuple[str, str, str]] = {}
    blocks: Counter[nn.Module] = Counter()
    for key, (site, owners) in fusable.items():
        results[key] = _describe(site)
        blocks.update(dict.fromkeys(owners, 0))
        blocks[owners[0]] += key[0] == "block"
    for key, doubt in others.items():
        if key[1] in paths:
            results[key] = "left alone", _explain(doubt, key, paths[key[1]][1]), ""
    scripted: set[nn.Module] = set()
    for _, module in paths.values():
        if registry.is_own_block(module):
            unchanged = "left alone", "it uses the kernels already", ""
            results.setdefault(("block", id(module), 0), unchanged)
        elif isinstance(module, torch.jit.ScriptModule) and module not in scripted:
            scripted.update(module.modules())
            results["block", id(module), 0] = "left alone", "it is compiled to TorchScript", ""
    places = {module_id: place for place, module_id in enumerate(paths)}
    entries: dict[str, list[Entry]] = {"block": [], "norm": []}
    for key in sorted(results.keys(), key=lambda key: (places.get(key[1], -1), key[2])):
        if key[1] in paths:
            path, module = paths[key[1]]
            entries[key[0]].append(Entry(path, type(module).__name__, *results[key]))  # type: ignore[arg-type]
    for module, count in blocks.items():
        swap.swap_in(module, not attention_only, count)
    return Report(tuple(entries["block"]), tuple(entries["norm"]))


def restore(model: nn.Module) -> int:
    """Undoes `accelerate`, in place. Returns the number of attention blocks that were fused."""
    registry.check_model(model)
    swapped = [module for module in model.modules() if isinstance(module, swap.Accelerated)]
    return sum(map(swap.swap_out, swapped))


def _obstacle(module: nn.Module) -> str:
    cls = type(module)
    if "forward" in vars(module):
        return "its forward is replaced on the instance"
    if parametrize.is_parametrized(module):
        return "it is parametrized itself"  # Removing a parametrization edits the topmost class.
    if cls.__reduce__ is not object.__reduce__ or cls.__reduce_ex__ is not object.__reduce_ex__:
        return "its class has its own way of being copied"
    return ""


def _describe(site: Site) -> tuple[str, str, str]:
    tail = site.tail
    steps = (
        site.norm and "norm",
        site.pre_act and site.pre_act.name,
        site.core and "block",
        tail and tail.mask and "stochastic depth",
        tail and tail.shortcut and "shortcut",
        tail and tail.post_act,
    )
    chain = ", ".join(step for step in steps if isinstance(step, str))
    if site.is_split:
        return "passes fused", "its own layers compute the gate", chain
    return "fused", "", chain


def _explain(doubt: Doubt, key: Key, module: nn.Module) -> str:
    may_register = (
        key[0] == "block"
        and doubt.kind == "size"
        and not registry.find_description(type(module))
        and not replacement_obstacle(module)
    )
    return doubt.reason + "; see register_block" * may_register
