"""Checks `accelerate` on each timm and torchvision family, and on other libraries' models.

    python -m bench.families [FAMILY ...]

A family is one source file of the library. The smallest model with each kind of block is checked.
Exits with 1 if an output, a gradient or a running statistic changes.
"""

import argparse
import copy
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
from torch.utils._pytree import tree_leaves

import chanattn_kernels as ck
from chanattn_kernels.convert import Report, fusions

from . import other_libraries

# Models run in fp64, where the largest error is an fp32 constant in hardsigmoid's gradient.
TOLERANCE = 1e-6
SMALL_INPUT = (3, 64, 64)

Builder = Callable[[], nn.Module]


class Result(NamedTuple):
    report: Report
    error: float  # The largest relative error.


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
    by_classes: dict[frozenset[type], tuple[int, str]] = {}
    for name, build in builders.items():
        model = _without_weights(build)
        candidate = (sum(weight.numel() for weight in model.parameters()), name)
        classes = frozenset(map(type, model.modules()))
        by_classes[classes] = min(candidate, by_classes.get(classes, candidate))
    smallest: dict[tuple[str, str], str] = {}
    for _, name in sorted(by_classes.values()):
        for entry in ck.accelerate(_without_weights(builders[name]), attention_only=True).entries:
            smallest.setdefault((entry.class_name, entry.status), name)
    return sorted(set(smallest.values()))


def _without_weights(build: Builder) -> nn.Module:
    try:
        with _MetaWeights():
            return build()
    except RuntimeError:  # It runs its layers to learn their sizes.
        with torch.device("meta"):
            return build()


def check(build: Builder, make_inputs: Callable[[], list[Tensor]] | None = None) -> Result:
    """A training step with and without acceleration, and then one in evaluation mode."""
    torch.manual_seed(0)
    stock = build().double()
    if type(stock).__module__.startswith("torchvision.models.detection"):
        stock = stock.get_submodule("backbone")  # The rest needs boxes, and has no attention.
    for weight in stock.parameters():
        if weight.abs().max() < 1e-3:  # A residual scale near zero would hide its block.
            fan_in = weight.shape[1:].numel()
            nn.init.uniform_(weight, 0.1 / fan_in, 0.5 / fan_in)
    for module in stock.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 0.9  # type: ignore[assignment]  # Or the signal would die out.
    report = ck.accelerate(fast := copy.deepcopy(stock))
    inputs = make_inputs() if make_inputs else [torch.randn(3, *_input_size(stock))]
    errors = []
    with (  # These feature maps are tiny.
        mock.patch.object(fusions, "FEWEST_ELEMENTS_TO_SPLIT", 0),
        mock.patch.dict(fusions.FEWEST_ELEMENTS_FOR_A_NORM, training=0),
    ):
        for training in (True, False):
            found = list(_step(fast.train(training), inputs, report))
            for ours, exact in zip(
                found, _step(stock.train(training), inputs, report), strict=True
            ):
                # A block that takes no part gives NaN. In training, it may have been dropped.
                errors.append((ours - exact).norm() / (exact.norm() + 1e-300 * training))
    return Result(report, torch.stack(errors).max().item())


def _input_size(model: nn.Module) -> tuple[int, ...]:
    if isinstance(model, torchvision.models.MaxVit):
        return 3, 224, 224
    config = getattr(model, "pretrained_cfg", {})
    if config.get("fixed_input_size"):
        return config["input_size"]
    return config.get("min_input_size") or SMALL_INPUT


def _step(model: nn.Module, inputs: list[Tensor], report: Report) -> Iterator[Tensor]:
    """The output, the buffers, and the gradients of x, all weights and each block's weights."""
    x, *others = (tensor.double() for tensor in inputs)
    torch.manual_seed(1)
    y = _joined(tree_leaves(model(x.requires_grad_().clone(), *others)))
    model.zero_grad()
    y.backward(torch.randn_like(y))
    yield y.detach()
    yield _joined([torch.ones(1), *(t for t in model.buffers() if t.isfinite().all())])
    yield _joined([x.grad])
    for path in ["", *(entry.path for entry in report.fused)]:
        gradients = [weight.grad for weight in model.get_submodule(path).parameters()]
        if any(each is not None for each in gradients):  # A U-Net has blocks that it never calls.
            yield _joined(gradients)


def _joined(tensors: list[Any]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors if isinstance(tensor, Tensor)])


def _checks(family: str, known: dict[str, dict[str, Builder]]) -> Iterator[tuple[str, Result]]:
    if family in known:
        return ((name, check(known[family][name])) for name in representatives(known[family]))
    return ((name, check(*case)) for name, case in other_libraries.FAMILIES[family]().items())


def main() -> int:
    known = families()
    names = [*known, *other_libraries.FAMILIES]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="such as timm.resnet")
    chosen = parser.parse_args().families or names
    if unknown := [family for family in chosen if family not in names]:
        parser.error(f"no family is called {unknown[0]}; there are {', '.join(names)}")
    warnings.filterwarnings("ignore", module="torchvision|timm")
    print(f"Back end: {ck.backend_for(torch.ones(1, dtype=torch.float64))}")
    tally: Counter[tuple[str, str]] = Counter()
    changed = []
    for family in chosen:
        is_fused = set()
        for name, (report, error) in _checks(family, known):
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
