"""Checks `accelerate` on the smallest model of each timm and torchvision family.

    python -m bench.families [FAMILY ...]

A family is one source file of the library. Where it uses several kinds of block, the smallest
model with each kind is checked. Exits with 1 if an output or a gradient changes.
"""

import argparse
import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import chanattn_kernels as ck
from chanattn_kernels.convert import Report, forward
from chanattn_kernels.convert.lookalikes import find_lookalikes
from chanattn_kernels.convert.registry import find_recipe

# Models run in fp64, where the largest error is an fp32 constant in hardsigmoid's gradient.
TOLERANCE = 1e-6
SMALL_INPUT = (3, 64, 64)

Builder = Callable[[], nn.Module]


class Result(NamedTuple):
    report: Report
    error: float  # The largest relative error; 0 where nothing was changed.


class _MetaWeights(TorchFunctionMode):
    """Weights go to the meta device unwritten. The rest stays real, since builders read it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:
            return func(*args, **{**kwargs, "device": "meta"})
        target = args[0] if args else kwargs.get("tensor")
        name = getattr(func, "__name__", "")
        if isinstance(target, Tensor) and target.is_meta and name[-1:] == "_" != name[:1]:
            return target
        return func(*args, **kwargs)


def families() -> dict[str, dict[str, Builder]]:
    """The builders of every model, by family and name."""
    found: dict[str, dict[str, Builder]] = {}
    for family in timm.list_modules():
        names = timm.list_models(module=family)
        found[f"timm.{family}"] = {name: partial(timm.create_model, name) for name in names}
    for name in torchvision.models.list_models():
        build = torchvision.models.get_model_builder(name)
        family = build.__module__.replace(".models", "")
        if "weights_backbone" in inspect.signature(build).parameters:
            build = partial(build, weights_backbone=None)  # Its default is a download.
        found.setdefault(family, {})[name] = build
    return found


def representatives(builders: dict[str, Builder]) -> list[str]:
    """The smallest model with each class of channel attention."""
    smallest: dict[type, tuple[int, str]] = {}
    for name, build in builders.items():
        model = _without_weights(build)
        candidate = (sum(weight.numel() for weight in model.parameters()), name)
        known = [module for module in model.modules() if find_recipe(type(module))]
        for cls in map(type, [*known, *find_lookalikes(model)]):
            smallest[cls] = min(candidate, smallest.get(cls, candidate))
    return sorted({name for _, name in smallest.values()})


def _without_weights(build: Builder) -> nn.Module:
    try:
        with _MetaWeights():
            return build()
    except RuntimeError:  # It runs its layers to learn their sizes.
        with torch.device("meta"):
            return build()


def check(build: Builder) -> Result:
    """Outputs and gradients with and without acceleration."""
    torch.manual_seed(0)
    model = build()
    if type(model).__module__.startswith("torchvision.models.detection"):
        model = model.get_submodule("backbone")  # The rest needs boxes, and has no attention.
    report = ck.accelerate(model.double().eval())
    if not report.fused:
        return Result(report, 0.0)
    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.train()  # Untrained statistics would let the signal die out.
    for weight in model.parameters():
        if weight.abs().max() < 1e-3:  # A residual scale near zero would hide its block.
            fan_in = weight.shape[1:].numel()
            nn.init.uniform_(weight, 0.1 / fan_in, 0.5 / fan_in)
    x = torch.randn(3, *_input_size(model), dtype=torch.float64, requires_grad=True)
    with mock.patch.object(forward, "FEWEST_ELEMENTS_TO_SPLIT", 0):  # These feature maps are tiny.
        found = list(_step(model, x, report))
    ck.restore(model)
    pairs = zip(found, _step(model, x, report), strict=True)
    # Dividing by a gradient of zero gives NaN, so a block that takes no part fails too.
    errors = torch.stack([(ours - stock).norm() / stock.norm() for ours, stock in pairs])
    return Result(report, errors.max().item())


def _input_size(model: nn.Module) -> tuple[int, ...]:
    if isinstance(model, torchvision.models.MaxVit):
        return 3, 224, 224
    config = getattr(model, "pretrained_cfg", {})
    if config.get("fixed_input_size"):
        return config["input_size"]
    return config.get("min_input_size") or SMALL_INPUT


def _step(model: nn.Module, x: Tensor, report: Report) -> Iterator[Tensor]:
    """The output, the gradient of x, that of all weights, and that of each block's weights."""
    output = model(x)
    y = _joined(list(output.values()) if isinstance(output, dict) else [output])
    model.zero_grad()
    x.grad = None
    torch.manual_seed(1)
    y.backward(torch.randn_like(y))
    yield y.detach()
    yield _joined([x.grad])
    for path in ["", *(entry.path for entry in report.fused)]:
        yield _joined([weight.grad for weight in model.get_submodule(path).parameters()])


def _joined(tensors: list[Tensor | None]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None])


def main() -> int:
    known = families()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="such as timm.resnet")
    chosen = parser.parse_args().families or known
    if unknown := [family for family in chosen if family not in known]:
        parser.error(f"no family is called {unknown[0]}; there are {', '.join(known)}")
    warnings.filterwarnings("ignore", module="torchvision|timm")
    print(f"Back end: {ck.backend_for(torch.ones(1, dtype=torch.float64))}")
    tally: Counter[tuple[str, str]] = Counter()
    changed = []
    for family in chosen:
        is_fused = set()
        for name in representatives(known[family]):
            report, error = check(known[family][name])
            print(f"\n{family}: {name}, relative error {error:.1e}\n{report}", flush=True)
            is_fused |= {entry.status != "left alone" for entry in report.entries}
            if not error <= TOLERANCE:
                changed.append(name)
        verdict = (
            "partly fused" if len(is_fused) == 2 else "fused" if any(is_fused) else "left alone"
        )
        tally[family.partition(".")[0], verdict if is_fused else "no channel attention"] += 1
    print()
    for (library, verdict), count in sorted(tally.items()):
        print(f"{library} families, {verdict}: {count}")
    print(f"Changed by accelerate: {', '.join(changed) or 'none'}")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main())
