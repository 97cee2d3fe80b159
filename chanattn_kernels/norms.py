"""Reads a BatchNorm module, so that the kernels can stand in for calling it."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import checks, interception, module_private, recomputation, torch_private

_RANKS = {nn.BatchNorm1d: (2, 3), nn.BatchNorm2d: (4,), nn.BatchNorm3d: (5,)}
_FROZEN = ("torchvision.ops.misc", "FrozenBatchNorm2d")  # By name, so that it is not imported.


class BatchNorm(NamedTuple):
    """What one call of a norm does."""

    options: tuple[str, float, float, bool]  # The fields of `Op` from `norm` on.
    inputs: dict[str, Tensor | None]


class BatchNormCall(NamedTuple):
    """`F.batch_norm` with all but its input, as a forward was about to call it."""

    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor | None
    bias: Tensor | None
    training: bool
    momentum: float
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, *self)


def read(norm: Any, x: Tensor) -> BatchNorm | None:
    """None for a norm that has to be called: of another kind, watched, or about to raise."""
    if type(norm) is BatchNormCall:
        return _read_call(norm, x)
    found = _read(norm, x) if _can_stand_in(norm, x) else None
    if torch_private.may_be_checkpointed():
        is_fused = recomputation.settle(norm, found is not None, torch_private.checkpoint_runs())
        return (found or _read(norm, x)) if is_fused else None
    return found


def _can_stand_in(norm: Any, x: Tensor) -> bool:
    # Modes come first, since they would see the questions that are put to x.
    if torch_private.has_modes() or not torch_private.is_plain(x) or checks.is_symbolic():
        return False
    kind = type(norm)
    ranks = _RANKS.get(kind) or ((4,) if (kind.__module__, kind.__name__) == _FROZEN else ())
    return (
        x.dim() in ranks
        and x.numel() > 0
        and not (module_private.is_customised(norm) or module_private.has_global_hooks())
        and not interception.find_patch(kind, norm.__dict__)
    )


def _read_call(call: BatchNormCall, x: Tensor) -> BatchNorm | None:
    mean, variance, weight, bias, training, momentum, eps = call
    if (mean is None) != (variance is None) or not eps > 0:
        return None
    if x.numel() == x.shape[1] if training else mean is None:
        return None
    inputs = {"norm_weight": weight, "norm_bias": bias}
    statistics = {"norm_running_mean": mean, "norm_running_var": variance}
    momentum = float(momentum) if training and mean is not None else 0.0
    options = "batch" if training else "running", float(eps), momentum, False
    return BatchNorm(options, inputs | statistics)


def _read(norm: Any, x: Tensor) -> BatchNorm | None:
    weight, bias = module_private.weight_and_bias(norm)
    mean = module_private.buffer(norm, "running_mean")
    variance = module_private.buffer(norm, "running_var")
    if (mean is None) != (variance is None) or not norm.eps > 0:
        return None
    inputs = {"norm_weight": weight, "norm_bias": bias}
    statistics = {"norm_running_mean": mean, "norm_running_var": variance}
    if type(norm) not in _RANKS or not (norm.training or mean is None):
        return BatchNorm(("running", float(norm.eps), 0.0, False), {**inputs, **statistics})
    if x.numel() == x.shape[1]:
        return None
    if not (norm.training and norm.track_running_stats):
        return BatchNorm(("batch", float(norm.eps), 0.0, False), inputs)
    batches = module_private.buffer(norm, "num_batches_tracked")
    if mean is None or batches is None or batches.dtype != torch.int64:
        return None
    options = "batch", float(norm.eps), float(norm.momentum or 0), norm.momentum is None
    return BatchNorm(options, {**inputs, **statistics, "norm_batches": batches})
