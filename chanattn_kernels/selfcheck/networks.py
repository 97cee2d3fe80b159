"""Times a whole network before and after `accelerate`, and measures its memory."""

import copy
import functools
import importlib.util
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .. import checks, torch_private
from ..convert import Report, accelerate, restore
from . import memory, timing
from .case import LAYOUTS
from .results import Row
from .tables import aligned

_LIBRARIES = ("timm", "torchvision")


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each figure by "stock" and "accelerated", and with `compile` also "stock compiled"."""

    report: Report
    seconds: dict[str, float]  # The median for one step.
    kept_bytes: dict[str, int]  # For the backward, beside the model's own tensors.
    peak_bytes: dict[str, int]  # Beyond what was in use before the step.

    def rows(self) -> list[Row]:
        return [
            {
                "model": name,
                "step, ms": round(1e3 * seconds, 2),
                "speed-up over stock": round(self.seconds["stock"] / seconds, 2),
                "kept for the backward, MiB": round(self.kept_bytes[name] / 2**20, 1),
                "peak, MiB": round(self.peak_bytes[name] / 2**20, 1),
            }
            for name, seconds in self.seconds.items()
        ]

    def __repr__(self) -> str:
        return f"{self.report}\n\n{aligned(self.rows())}"


def benchmark(
    model: nn.Module,
    *inputs: Any,
    training: bool = True,
    autocast: torch.dtype | None = None,
    compile: bool = False,
    rounds: int = 5,
    seconds: float = math.inf,
) -> Comparison:
    """Times `model(*inputs)` on a stock copy and on an accelerated copy, and measures their memory.

    A step is a forward and a backward, or with `training=False` a forward with no gradients.
    `autocast` is a dtype, and `compile` adds the stock model under `torch.compile`. The copies take
    turns for so many `rounds`, or for fewer if the call would last longer than `seconds`.
    """
    end = time.monotonic() + seconds
    checks.integer("rounds", rounds)
    tensors = [leaf for leaf in torch_private.tree_leaves(inputs) if isinstance(leaf, Tensor)]
    if not tensors:
        raise ValueError("inputs must hold the tensors to call the model with; got none")
    device, stock = tensors[0].device, copy.deepcopy(model)
    restore(stock)
    models: dict[str, Any] = {"stock": stock.train(training), "accelerated": copy.deepcopy(stock)}
    report = accelerate(models["accelerated"])
    if compile:
        models["stock compiled"] = torch.compile(stock, dynamic=False)

    def forward(variant: nn.Module) -> list[Tensor]:
        precision = torch.autocast(device.type, autocast, enabled=autocast is not None)
        with precision, torch.set_grad_enabled(training):
            leaves = torch_private.tree_leaves(variant(*inputs))
        return [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad]

    def step(variant: nn.Module) -> None:
        outputs = forward(variant)
        if training:
            if not outputs:
                raise ValueError("model must return a tensor that needs a gradient, to be trained")
            torch.autograd.backward([y.float().square().mean() for y in outputs])
            variant.zero_grad()

    def each(measure: Callable[[nn.Module], int]) -> dict[str, int]:
        return {name: measure(variant) for name, variant in models.items()}

    steps = {name: functools.partial(step, variant) for name, variant in models.items()}
    for first in steps.values():
        first()  # It reads the forwards, or compiles.
    kept = each(lambda variant: memory.kept_bytes(variant, lambda: forward(variant)))
    peaks = each(lambda variant: memory.peak_bytes(lambda: step(variant), device))
    return Comparison(report, timing.time_in_turns(steps, device, rounds, end=end), kept, peaks)


def benchmark_by_name(
    name: str, shape: tuple[int, ...], dtype: str, layout: str, device: torch.device, **options: Any
) -> Row:
    """One row of a result file, for an untrained model. A 16-bit `dtype` means autocast."""
    torch.manual_seed(0)
    torch.compiler.reset()
    library, model = _build(name)
    model.to(device, memory_format=LAYOUTS[layout])
    x = torch.randn(shape, device=device).contiguous(memory_format=LAYOUTS[layout])
    autocast = None if dtype == "float32" else getattr(torch, dtype)
    found = benchmark(model, x, autocast=autocast, **options)
    return {
        "network": name,
        "library": f"{library.__name__} {library.__version__}",
        "mode": "train" if options["training"] else "infer",
        "case": f"{'×'.join(map(str, shape))} {layout} {dtype}",
        "models": found.rows(),
    }


def _build(name: str) -> tuple[Any, Any]:
    """`name` may start with "timm/" or "torchvision/"."""
    prefix, _, model = name.rpartition("/")
    if prefix:
        checks.choice("the model's library", prefix, _LIBRARIES)
    installed = [each for each in _LIBRARIES if importlib.util.find_spec(each)]
    for library in (importlib.import_module(each) for each in installed if prefix in ("", each)):
        if library.__name__ == "timm":
            if library.is_model(model):
                return library, library.create_model(model)
        elif model in library.models.list_models(library.models):
            return library, library.models.get_model(model)
    missing = "".join(f"; {each} is not installed" for each in _LIBRARIES if each not in installed)
    lacks = f"{prefix} has no" if prefix else "neither timm nor torchvision has a"
    raise ValueError(f"{lacks} model called {model}{missing}")
