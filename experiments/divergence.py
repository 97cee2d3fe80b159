"""Notices a run whose numbers have turned NaN or infinite."""

import contextlib
import math
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from . import processes
from .errors import ExperimentError


def all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def require_finite(is_finite: bool, what: str) -> None:
    """Stops every process if any of them saw such a number."""
    if not all(processes.gather([is_finite])):
        raise ExperimentError(
            f"training diverged: {what} turned NaN or infinite. This epoch has no result, and any "
            "earlier checkpoint is intact. Try a lower --learning-rate, or --precision fp32, with "
            "another --out."
        )


def mean_loss(losses: list[float], skips_overflows: bool) -> float:
    """Over all processes. Loss scaling skips a step that overflows, so a few do no harm."""
    losses = processes.gather(losses)
    finite = list(filter(math.isfinite, losses))
    enough = len(losses) // 2 + 1 if skips_overflows else len(losses)
    require_finite(len(finite) >= enough, "the loss")
    return statistics.fmean(finite)


@contextlib.contextmanager
def requiring_finite_outputs(layer: nn.Module) -> Iterator[None]:
    """Finite weights can still overflow, and ranking NaN scores would give an accuracy."""
    verdicts = []

    def watch(module: nn.Module, inputs: Any, outputs: Tensor | dict[str, Tensor]) -> None:
        verdicts.append(all_finite(outputs.values() if isinstance(outputs, dict) else [outputs]))

    with layer.register_forward_hook(watch):
        yield
    require_finite(all(verdicts), "the outputs for the test images")
