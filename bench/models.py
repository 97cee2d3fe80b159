"""Whole models, stock against accelerated: time for a step, and peak memory."""

import copy
import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from tqdm import tqdm

import chanattn_kernels as ck
from chanattn_kernels.selfcheck import timing

from .cases import NETWORKS
from .results import Row

MODELS = ("efficientnet-b0", "mobilenet-v3", "regnet-y-800mf", "se-resnet-50")


def measure(
    device: torch.device, names: list[str], batches: list[int], layouts: list[str], compiled: bool
) -> Iterator[Row]:
    runs = list(itertools.product(names, batches, layouts, ("infer", "train")))
    for name, batch, layout, mode in tqdm(runs, desc="models"):
        build, side = NETWORKS[name]
        memory = torch.channels_last if layout == "nhwc" else torch.contiguous_format
        stock = build().to(device, memory_format=memory).train(mode == "train")  # type: ignore[call-overload]
        models = {"stock": stock, "accelerated": copy.deepcopy(stock)}
        ck.accelerate(models["accelerated"])
        if (name, mode) == ("efficientnet-b0", "train"):
            for block in ("gsaca", "meca"):
                models[block] = copy.deepcopy(stock)
                ck.replace_attention(models[block], block)
        if compiled:
            torch.compiler.reset()
            for kind in ("stock", "accelerated"):
                models[f"{kind} compiled"] = torch.compile(models[kind], dynamic=False)
        x = torch.randn(batch, 3, side, side, device=device).contiguous(memory_format=memory)
        steps = {kind: _step(model, x) for kind, model in models.items()}
        seconds = timing.time_in_turns(steps, device, rounds=15 if batch == 1 else 5)
        row: Row = {"model": name, "batch": batch, "layout": layout, "mode": mode}
        row["stock, ms"] = round(1e3 * seconds["stock"], 1)
        row |= {kind: f"{seconds['stock'] / seconds[kind]:.2f}×" for kind in list(models)[1:]}
        peaks = (_peak_bytes(steps[kind], device) >> 20 for kind in ("stock", "accelerated"))
        yield row | {"peak MiB": " → ".join(map(str, peaks))}


def _step(model: nn.Module, x: Tensor) -> timing.Step:
    if not model.training:
        return torch.no_grad()(lambda: model(x))
    weights = list(model.parameters())
    return lambda: torch.autograd.grad(model(x).square().mean(), weights)


def _peak_bytes(step: Callable[[], object], device: torch.device) -> int:
    """The most that tensors take during a step, beyond what they took before it."""
    with torch.profiler.profile(profile_memory=True) as run:
        step()
    events = run.profiler.kineto_results.events()  # type: ignore[union-attr]
    changes = [
        (event.start_ns(), event.nbytes())
        for event in events
        if event.name() == "[memory]" and event.device_type().name.lower() == device.type
    ]
    return max(itertools.accumulate(size for _, size in sorted(changes)))
