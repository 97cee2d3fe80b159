"""Reads a BatchNorm module, so that the kernels can stand in for calling it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import checks, interception, module_private, recomputation, torch_private
from .ops import accumulation_dtype

_RANKS = {nn.BatchNorm1d: (2, 3), nn.BatchNorm2d: (4,), nn.BatchNorm3d: (5,)}
_FROZEN = ("torchvision.ops.misc", "FrozenBatchNorm2d")  # By name, so that it is not imported.


class BatchNorm(NamedTuple):
    """What one call of a norm does. `mode`, `eps` and `momentum` are as in `Op`."""

    mode: str
    eps: float
    momentum: float
    inputs: dict[str, Tensor | None]
    tracked: Any = None  # The module, if the call updates its running statistics.

    def finish(self) -> None:
        """What is left to do once the op has run."""
        norm = self.tracked
        if norm is None:
            return
        count = module_private.buffer(norm, "num_batches_tracked").add_(1)
        if norm.momentum is None:
            # The mean over all batches. Its factor stays a tensor, so the host need not wait.
            for name in ("running_mean", "running_var"):
                running, batch = getattr(norm, name), self.inputs[f"norm_{name}"]
                assert batch is not None
                running.copy_(running.to(batch.dtype).lerp(batch, 1 / count.to(batch.dtype)))


def read(norm: Any, x: Tensor) -> BatchNorm | None:
    """None for a norm that has to be called: of another kind, watched, or about to raise."""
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


def _read(norm: Any, x: Tensor) -> BatchNorm | None:
    weight, bias = module_private.weight_and_bias(norm)
    mean = module_private.buffer(norm, "running_mean")
    variance = module_private.buffer(norm, "running_var")
    if (mean is None) != (variance is None) or not norm.eps > 0:
        return None
    mode, momentum, tracked = "running", 0.0, None
    if type(norm) in _RANKS and (norm.training or mean is None):
        if x.numel() == x.shape[1]:
            return None
        mode = "batch"
        if not (norm.training and norm.track_running_stats):
            mean = variance = None
        elif mean is None or module_private.buffer(norm, "num_batches_tracked") is None:
            return None
        elif norm.momentum is None:  # The op gives this batch's statistics to `finish`.
            mean, variance = (
                torch.zeros_like(t, dtype=accumulation_dtype(t.dtype)) for t in (mean, variance)
            )
            momentum, tracked = 1.0, norm
        else:
            momentum, tracked = float(norm.momentum), norm
    statistics = {"norm_running_mean": mean, "norm_running_var": variance}
    inputs = {"norm_weight": weight, "norm_bias": bias, **statistics}
    return BatchNorm(mode, float(norm.eps), momentum, inputs, tracked)
