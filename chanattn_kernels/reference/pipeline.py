"""What an `Op` means: its stages in order, in the accumulation dtype, with one final rounding."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ..layout import is_channels_last
from ..ops import FIXED_BLENDS, Inputs, Op, accumulation_dtype, leading_input
from . import excitations, pooling


def draw_noise(op: Op, lead: Tensor) -> Tensor | None:
    """The uniform numbers behind the dropout or the coin. Every back end takes these."""
    if op.drops:
        return torch.rand((lead.shape[0], lead.shape[1]), dtype=torch.float32, device=lead.device)
    if op.tosses:
        return torch.rand((1,), dtype=torch.float32, device=lead.device)
    return None


def evaluate(op: Op, inputs: Inputs, noise: Tensor | None) -> Tensor:
    """The result of `op`, from differentiable standard operators."""
    lead = leading_input(inputs)
    with without_autocast(lead):
        return _evaluate(op, lead, inputs, noise)


def is_autocast(tensor: Tensor) -> bool:
    has_device = isinstance(tensor, Tensor) and not tensor.is_meta
    return has_device and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Keeps products in the dtype of their operands. With autocast off, tracers see nothing."""
    if is_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def _evaluate(op: Op, lead: Tensor, inputs: Inputs, noise: Tensor | None) -> Tensor:
    dtype = accumulation_dtype(lead.dtype)
    widened: list[Any] = [None if tensor is None else tensor.to(dtype) for tensor in inputs]
    x, z, *weights = widened
    if op.pool == "window":
        peaks = pooling.window_pool(x, op.window, op.tau, op.training)
        return _in_layout_of(lead, peaks.to(lead.dtype))
    if op.pool:
        z = pooling.squeeze(x, op.pool, op.tau, op.grid, op.training)
    if op.excite:
        z = _excite(op, z, weights, noise)
    if op.scale:
        y = _scale(x, z)
        return y if y.dtype is lead.dtype else y.to(lead.dtype)  # An idle cast is a copy in ONNX.
    return z if op.wide else z.to(lead.dtype)


def _scale(x: Tensor, gate: Tensor) -> Tensor:
    """x times one factor for each sample and channel."""
    return x * gate.reshape(x.shape[:2] + (1,) * (x.dim() - 2))


def _excite(op: Op, z: Tensor, weights: list[Any], noise: Tensor | None) -> Tensor:
    if op.excite == "grouped":
        result = excitations.grouped(z, weights[0])
        return excitations.shuffle(result, weights[0].shape[0]) if op.shuffle else result
    if op.excite == "gsamlp":
        theta, omega, w = weights
        logits = excitations.gsamlp(z, theta, omega, w, op.dropout, noise)
        return torch.sigmoid(logits) if op.scale else logits
    if op.excite == "mixed":
        w1, w2, w3, theta, given = weights
        return excitations.mixed_encoding(z, w1, w2, w3, theta, _blend(op, given, noise))
    if op.excite == "se":
        w1, b1, w2, b2 = weights
        return excitations.squeeze_excite(z, w1, b1, w2, b2, op.act, op.gate)
    if op.excite == "eca":
        return excitations.eca(z, weights[0], op.gate)
    return excitations.clocal(z, *weights)


def _blend(op: Op, given: Tensor | None, noise: Tensor | None) -> Tensor | float | None:
    if given is not None:
        return (torch.sigmoid(given) if op.fusion == "adaptive" else given).reshape(1)
    if noise is not None:
        return (noise < 0.5).to(noise.dtype)
    if op.fusion == "mul":
        return None
    return FIXED_BLENDS["avg" if op.fusion == "random" else op.fusion]


def _in_layout_of(x: Tensor, result: Tensor) -> Tensor:
    if isinstance(x, Tensor) and not torch.jit.is_tracing() and is_channels_last(x):
        return result.contiguous(memory_format=torch.channels_last)
    return result.contiguous()
