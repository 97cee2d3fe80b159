"""The excitations, on z of shape (N, C). Weights have the dtype of z; noise is an argument."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def hardsigmoid(logit: Tensor) -> Tensor:
    # F.hardsigmoid has a slope of fp32 precision even in fp64, and no second derivative.
    # The slope of relu6 at NaN varies with the device; here it is 0.
    return torch.where(logit.isnan(), logit.detach(), F.relu6(logit + 3) / 6)


def relu6(x: Tensor) -> Tensor:
    # The derivative of F.relu6 at NaN varies with the device; here it is 1, like that of F.relu.
    return torch.where(x != x, x, F.relu6(x))


def hardswish(x: Tensor) -> Tensor:
    # The slope of F.hardswish at NaN varies with the instruction set; here it is 1.
    return torch.where(x.isnan(), x, F.hardswish(torch.where(x.isnan(), 0.0, x)))


NONLINEARITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu6": relu6,
    "silu": F.silu,
    "gelu": F.gelu,
    "hardswish": hardswish,
    "leaky_relu": F.leaky_relu,
    "sigmoid": torch.sigmoid,
    "hardsigmoid": hardsigmoid,
}


def grouped(z: Tensor, weight: Tensor) -> Tensor:
    """Group g of z times `weight[g]`, which has shape (out, in)."""
    groups = z.reshape(z.shape[0], weight.shape[0], weight.shape[2]).transpose(0, 1)
    return torch.bmm(groups, weight.transpose(1, 2)).transpose(0, 1).flatten(1)


def shuffle(z: Tensor, groups: int) -> Tensor:
    """out[j·G + g] = in[g·w + j]."""
    return z.reshape(z.shape[0], groups, z.shape[1] // groups).transpose(1, 2).flatten(1)


def gsamlp(
    z: Tensor, theta: Tensor, omega: Tensor, w: Tensor, dropout: float, noise: Tensor | None
) -> Tensor:
    """The logits of Algo. 1."""
    u, v = grouped(z, theta), grouped(z, omega)
    if noise is not None:
        v = v * (noise >= dropout) * (1 / (1 - dropout) if dropout < 1 else 0.0)
    g = torch.sigmoid(v)
    return grouped(shuffle(z * (1 - g) + u * g, theta.shape[0]), w)


def mixed_encoding(
    z: Tensor, w1: Tensor, w2: Tensor, w3: Tensor, theta: Tensor, blend: Tensor | float | None
) -> Tensor:
    """The gate of Algo. 2. `blend` is λ, or None for the product of the branches."""
    u = torch.sigmoid(F.linear(F.linear(z, w2) * torch.sigmoid(F.linear(z, w1)), w3))
    v = torch.sigmoid(grouped(z, theta))
    return u * v if blend is None else (1 - blend) * u + blend * v


def squeeze_excite(
    z: Tensor, w1: Tensor, b1: Tensor | None, w2: Tensor, b2: Tensor | None, act: str, gate: str
) -> Tensor:
    """The gate of Squeeze-and-Excitation."""
    hidden = NONLINEARITIES[act](F.linear(z, w1.flatten(1), b1))
    return NONLINEARITIES[gate](F.linear(hidden, w2.flatten(1), b2))


def channel_filter(signals: Tensor, filters: Tensor) -> Tensor:
    """Signals (N, S, C) through zero-padded filters (S, k), summed: tap ⌊(k−1)/2⌋ is the centre."""
    taps = filters.shape[1]
    padded = F.pad(signals, ((taps - 1) // 2, taps // 2))
    return F.conv1d(padded, filters.unsqueeze(0)).squeeze(1)


def eca(z: Tensor, weight: Tensor, gate: str) -> Tensor:
    """The gate of Efficient Channel Attention."""
    return NONLINEARITIES[gate](channel_filter(z.unsqueeze(1), weight.reshape(1, -1)))


def clocal(z: Tensor, mix: Tensor, mix_bias: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    """The gate of C-Local from means and maxima (N, 2, C), its two linear stages folded."""
    filters = torch.cat((mix, mix_bias.unsqueeze(1)), 1).t() @ taps
    signals = torch.cat((z, torch.ones_like(z[:, :1])), 1)
    return torch.sigmoid(channel_filter(signals, filters) + bias)
