"""The fastest plain PyTorch form of each module, on the module's own parameters.

These are what a careful user would write, and are quicker than the reference: they stay in the
input's dtype, and pool with `max_pool2d`, which gives a tie's whole gradient to one element.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backends.reference import pooling
from ..modules import FCA


def plain_form(module: nn.Module) -> Callable[..., Tensor]:
    """A function that computes what the module computes with its default options."""
    if isinstance(module, FCA):
        size = module.grid
        basis = pooling.dct_weights(module.w1.detach().float(), module.channels, size, size, size)
        return functools.partial(_fca, module, basis.to(module.w1.dtype))
    return functools.partial(_FORMS[type(module).__name__], module)


def scale(x: Tensor, gate: Tensor) -> Tensor:
    return x * gate[:, :, None, None]


def grouped(z: Tensor, weight: Tensor) -> Tensor:
    """(N, C) to (G, N, out)."""
    return torch.bmm(
        z.view(z.shape[0], weight.shape[0], -1).transpose(0, 1), weight.transpose(1, 2)
    )


def _ghp(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, 3, 1).mean((2, 3))


def _peak(x: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return x.amax((2, 3))  # It fuses with the mean, but its eager backward takes four passes.
    return (
        x.flatten(2).max(2).values if x.is_contiguous() else F.adaptive_max_pool2d(x, 1).flatten(1)
    )


def _gsamlp(m: Any, z: Tensor) -> Tensor:
    batch = z.shape[0]
    groups = z.view(batch, m.groups, -1).transpose(0, 1)
    u, v = torch.bmm(groups, m.theta.transpose(1, 2)), torch.bmm(groups, m.omega.transpose(1, 2))
    mixed = torch.lerp(groups.to(u.dtype), u, torch.sigmoid(F.dropout(v, m.dropout, m.training)))
    shuffled = mixed.permute(1, 2, 0).reshape(batch, -1)
    return grouped(shuffled, m.w).transpose(0, 1).reshape(batch, -1)


def mixed_encoding(m: Any, z: Tensor) -> Tensor:
    u = torch.sigmoid(F.linear(F.linear(z, m.w2) * torch.sigmoid(F.linear(z, m.w1)), m.w3))
    v = torch.sigmoid(grouped(z, m.theta)).transpose(0, 1).reshape(z.shape)
    if m.training:
        return torch.where(torch.rand(1, device=z.device) < 0.5, v, u)
    return torch.lerp(u, v, 0.5)


def _mlp(z: Tensor, w1: Tensor, b1: Tensor | None, w2: Tensor, b2: Tensor | None) -> Tensor:
    return torch.sigmoid(F.linear(F.relu(F.linear(z, w1, b1)), w2, b2))


def _eca(m: Any, x: Tensor) -> Tensor:
    logits = F.conv1d(x.mean((2, 3))[:, None], m.weight[None, None], padding=m.kernel_size // 2)
    return scale(x, torch.sigmoid(logits[:, 0]))


def _clocal(m: Any, x: Tensor) -> Tensor:
    filters = torch.cat((m.mix, m.mix_bias[:, None]), 1).t() @ m.taps
    mean = x.mean((2, 3))
    signals = torch.stack((mean, _peak(x), torch.ones_like(mean)), 1)
    padded = F.pad(signals, ((m.kernel_size - 1) // 2, m.kernel_size // 2))
    return scale(x, torch.sigmoid(F.conv1d(padded, filters[None], m.bias)[:, 0]))


def _srm(m: Any, x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x, (2, 3))
    return scale(x, torch.sigmoid(m.norm(m.a * mean + m.b * torch.sqrt(variance + 1e-5))))


def _gct(m: Any, x: Tensor) -> Tensor:
    s = m.alpha * torch.sqrt((x * x).sum((2, 3)) + 1e-5)
    normalised = s * torch.rsqrt((s * s).mean(1, keepdim=True) + 1e-5)
    return scale(x, 1 + torch.tanh(m.gamma * normalised + m.beta))


def _fca(m: Any, basis: Tensor, x: Tensor) -> Tensor:
    cells = x if x.shape[2:] == (m.grid, m.grid) else F.adaptive_avg_pool2d(x, m.grid)
    return scale(x, _mlp((cells * basis).sum((2, 3)), m.w1, None, m.w2, None))


def _cag(m: Any, x: Tensor) -> Tensor:
    return scale(x, torch.sigmoid(F.linear(x.mean((2, 3)), m.A) + F.linear(_peak(x), m.B)))


def _gsop(m: Any, x: Tensor) -> Tensor:
    flat = F.relu(m.reduce_norm(m.reduce(F.relu(x)))).flatten(2)
    centred = flat - flat.mean(2, keepdim=True)
    rows = m.row_norm(centred @ centred.mT / flat.shape[2]).flatten(1)
    hidden = grouped(rows, m.row_weight).transpose(0, 1).flatten(1) + m.row_bias
    return scale(x, torch.sigmoid(m.expand(hidden)))


def _hierarchical(m: Any, x: Tensor) -> Tensor:
    return F.max_pool2d(x, m.kernel_size, m.stride, m.padding).mean((2, 3), keepdim=True)


_FORMS: dict[str, Callable[..., Tensor]] = {
    "GSACA": lambda m, x: scale(x, torch.sigmoid(_gsamlp(m, _ghp(x)))),
    "MECA": lambda m, x: scale(x, mixed_encoding(m, _ghp(x))),
    "SqueezeExcite": lambda m, x: scale(x, _mlp(x.mean((2, 3)), m.w1, m.b1, m.w2, m.b2)),
    "ECA": _eca,
    "CLocal": _clocal,
    "GlobalHierarchicalPool2d": lambda m, x: _ghp(x)[:, :, None, None],
    "HierarchicalPool2d": _hierarchical,
    "GSAMLP": _gsamlp,
    "MixedEncoding": mixed_encoding,
    "SRM": _srm,
    "GCT": _gct,
    "CAG": _cag,
    "GSoP": _gsop,
    "ChannelAttention": lambda m, x: scale(x, m.excite(x.mean((2, 3)))),
}
