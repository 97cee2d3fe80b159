"""What an `Op` means: its stages in order, in the accumulation dtype, with one final rounding."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layout import is_channels_last
from ...ops import Inputs, Op, accumulation_dtype, leading_input
from . import excitations, pooling


def evaluate(op: Op, inputs: Inputs) -> Tensor:
    """The result of `op`, from differentiable standard operators."""
    lead = leading_input(inputs)
    dtype = accumulation_dtype(lead.dtype)
    widened = {
        name: t if name in ("noise", "norm_batches") else t.to(dtype) for name, t in inputs.items()
    }
    with without_autocast(lead):
        result = _between_neighbours(op, widened)
    for name in ("norm_running_mean", "norm_running_var") if op.norm == "batch" else ():
        if name in inputs and inputs[name].dtype != dtype:
            inputs[name].copy_(widened[name])
    if not (op.keeps_precision or result.dtype is lead.dtype):  # An idle cast is a copy in ONNX.
        result = result.to(lead.dtype)
    return _in_layout_of(lead, result) if op.pool == "window" else result


def is_autocast(tensor: Tensor) -> bool:
    has_device = isinstance(tensor, Tensor) and not tensor.is_meta
    return has_device and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Keeps products in the dtype of their operands. With autocast off, tracers see nothing."""
    if is_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def _between_neighbours(op: Op, t: Inputs) -> Tensor:
    if op.norm:
        statistics = t.get("norm_running_mean"), t.get("norm_running_var")
        affine = t.get("norm_weight"), t.get("norm_bias")
        batches = t["norm_batches"].add_(1) if "norm_batches" in t else 0
        momentum = 1 / float(batches) if op.is_cumulative else op.momentum
        t["x"] = F.batch_norm(t["x"], *statistics, *affine, op.norm == "batch", momentum, op.eps)
    if op.pre_act:
        t["x"] = excitations.NONLINEARITIES[op.pre_act](t["x"])
    y = _stages(op, t) if op.pool or op.excite or op.scale else t["x"]
    if "branch_scale" in t:
        y = y * t["branch_scale"].reshape(y.shape[:1] + (1,) * (y.dim() - 1))
    if "shortcut" in t:
        y = y + t["shortcut"]
    return F.relu(y) if op.post_act else y


def _stages(op: Op, t: Inputs) -> Tensor:
    if op.pool == "window":
        return pooling.window_pool(t["x"], op.window, op.tau, op.training)
    if op.pool:
        vector = pooling.squeeze(t["x"], op.pool, op.tau, op.grid, op.training)
    else:
        vector = t["z" if op.excite else "gate"].flatten(1)
    if op.excite:
        vector = _excite(op, vector, t)
    return _scale(t["x"], vector) if op.scale else vector


def _scale(x: Tensor, gate: Tensor) -> Tensor:
    """x times one factor for each sample and channel."""
    return x * gate.reshape(x.shape[:2] + (1,) * (x.dim() - 2))


def _excite(op: Op, z: Tensor, t: Inputs) -> Tensor:
    if op.excite == "grouped":
        result = excitations.grouped(z, t["weight"])
        return excitations.shuffle(result, t["weight"].shape[0]) if op.shuffle else result
    if op.excite == "gsamlp":
        logits = excitations.gsamlp(z, t["theta"], t["omega"], t["w"], op.dropout, t.get("noise"))
        return torch.sigmoid(logits) if op.scale else logits
    if op.excite == "mixed":
        return excitations.mixed_encoding(z, t["w1"], t["w2"], t["w3"], t["theta"], _blend(op, t))
    if op.excite == "se":
        weights = t["w1"], t.get("b1"), t["w2"], t.get("b2")
        return excitations.squeeze_excite(z, *weights, op.act, op.gate)
    if op.excite == "eca":
        return excitations.eca(z, t["weight"], op.gate)
    return excitations.clocal(z, t["mix"], t["mix_bias"], t["taps"], t["bias"])


def _blend(op: Op, t: Inputs) -> Tensor | float | None:
    if op.fusion == "random":
        return (t["noise"] < 0.5).to(t["noise"].dtype)
    if op.fusion == "tensor":
        return t["fusion"].reshape(1)
    if op.fusion == "adaptive":
        return torch.sigmoid(t["fusion"]).reshape(1)
    return None if op.fusion == "mul" else op.blend


def _in_layout_of(x: Tensor, result: Tensor) -> Tensor:
    if isinstance(x, Tensor) and not torch.jit.is_tracing() and is_channels_last(x):
        return result.contiguous(memory_format=torch.channels_last)
    return result.contiguous()
