"""The squeezes. They compute in the dtype that they are given.

Core ML's converter lacks `&`, `|`, `new_ones` and `where(mask, tensor, number)`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops import GHP_WINDOW, HARD_MAX_TAU
from . import hard_max
from .hard_max import Span

_UNDERFLOW = 746  # exp(−this) is 0 even in fp64.

# FcaNet's sixteen best frequencies on a 7×7 grid: along the rows, then along the columns.
DCT_FREQUENCIES = (
    (0, 0, 6, 0, 0, 1, 1, 4, 5, 1, 3, 0, 0, 0, 3, 2),
    (0, 1, 0, 5, 2, 0, 2, 0, 0, 6, 0, 4, 6, 3, 5, 2),
)


def window_pool(x: Tensor, window: tuple[int, ...], tau: float, training: bool) -> Tensor:
    """Eq. 3: m + τ·ln Σ exp((x − m)/τ) over each window, where m is its maximum."""
    spans = _trimmed(window[0::2], x.shape[2]), _trimmed(window[1::2], x.shape[3])
    peaks = hard_max.pool(x, *spans, tau, training)
    if peaks is not None:
        return peaks
    # Down, then across, so that the cost grows with a window's side and not with its area.
    # A part of a window has its own m and Σ; for one element they are x and 1.
    m, total = x, torch.ones_like(x[:1, :1, :, :1])
    for span in spans:
        merged = _merge(_taps(m, *span, -math.inf), _taps(total, *span, 0.0), tau)
        m, total = (t.squeeze(2).transpose(2, 3).contiguous() for t in merged)
    # Only now may NaN enter the gradient, since some columns lie in no window.
    return (m + tau * total.log()) * torch.ones_like(m).masked_fill(m != m, math.nan)


def _merge(parts: Tensor, totals: Tensor, tau: float) -> tuple[Tensor, Tensor]:
    """The m and Σ of the parts along dimension 2. Padding has Σ = 0."""
    peak = parts.detach().amax(2, keepdim=True)
    distance = (peak - parts.detach()).masked_fill(~(parts < peak), 0.0)  # Infinities tie.
    if tau <= HARD_MAX_TAU and not hard_max.is_onnx_export():
        # The gradient of Eq. 4 passes through m, with constant shares: at a tie, their derivative
        # is of size 1/τ. Half of the weighted mean cannot overflow, and nansum leaves out 0·∞.
        terms = totals * torch.exp2(distance * (-math.log2(math.e) / tau))
        total = terms.sum(2, keepdim=True)
        half = (parts * (terms / (2 * total))).nansum(2, keepdim=True)
        return peak + 2 * (half - half.detach().nan_to_num(0.0, 0.0, 0.0)), total
    # Any m gives the same function, so m is mostly a constant. But a clear winner takes its
    # gradient through m, or second derivatives would hold terms of size 1/τ that cancel only
    # roughly. So do infinite maxima, since no gradient passes through ∞ − ∞.
    rivals = (distance < 3 * tau).logical_and(totals > 0)
    is_settled = (rivals.sum(2, keepdim=True) == 1).logical_or(~(peak.abs() < math.inf))
    winners = rivals.logical_and(is_settled)
    shares = totals.detach().masked_fill(~winners, 0.0)
    shares = shares / shares.sum(2, keepdim=True).clamp(min=1)
    m = (parts.masked_fill(~winners, 0.0) * shares).sum(2, keepdim=True)
    m = torch.where(is_settled, m, peak)
    # Terms that underflow stay apart from m, so that an infinite gradient does not become NaN.
    gap = parts - torch.where(distance > _UNDERFLOW * tau, peak, m)
    gap = gap.masked_fill(winners.logical_or(totals == 0), 0.0)
    return m, (totals * torch.exp(gap / tau)).sum(2, keepdim=True)


def _taps(x: Tensor, size: int, stride: int, padding: int, fill: float) -> Tensor:
    """(N, C, H, W) to (N, C, size, windows, W). Not every exporter has `Tensor.unfold`."""
    starts = torch.arange(0, x.shape[2] + 2 * padding - size + 1, stride, device=x.device)
    rows = torch.arange(size, device=x.device).unsqueeze(1) + starts
    taps = F.pad(x, (0, 0, padding, padding), value=fill).index_select(2, rows.flatten())
    return taps.reshape(x.shape[0], x.shape[1], size, starts.shape[0], x.shape[3])


def _trimmed(span: tuple[int, ...], length: int) -> Span:
    """The same windows, less the padding that all of them hold at both ends."""
    size, stride, padding = span
    if isinstance(length, int) and size - padding > length:
        spare = min(size - padding - length, padding)
        return size - 2 * spare, stride, padding - spare
    return size, stride, padding


def moments(x: Tensor) -> Tensor:
    """The mean and the unbiased variance, which is 0 for a single position."""
    flat = x.flatten(2)
    mean = flat.mean(2, keepdim=True)
    freedom = (torch.ones_like(flat[:1, :1]).sum() - 1).clamp(min=1)
    return torch.stack((mean.squeeze(2), (flat - mean).square().sum(2) / freedom), 1)


def dct_profiles(like: Tensor, axis: int, length: int, grid: int) -> Tensor:
    """(16, length): adaptive average pooling to the grid, folded into each orthonormal cosine."""
    cosines = [
        [
            _cosine(frequency * (grid // 7) * (2 * cell + 1), grid)
            * math.sqrt((2 if frequency else 1) / grid)
            for cell in range(grid)
        ]
        for frequency in DCT_FREQUENCIES[axis]
    ]
    # A position lies in a few neighbouring cells, each of which averages `width` positions.
    position = torch.arange(length, device=like.device)
    steps = torch.arange(grid // length + 2, device=like.device).unsqueeze(1)
    cell = position * grid // length + steps
    covers = cell * length < (position + 1) * grid
    width = ((cell + 1) * length + grid - 1) // grid - cell * length // grid
    weights = like.new_tensor(cosines)[:, cell.clamp(max=grid - 1).int()]
    return (weights * (covers.to(like.dtype) / width.to(like.dtype))).sum(1)


def dct_weights(like: Tensor, channels: int, height: int, width: int, grid: int) -> Tensor:
    """(C, H, W): the weight of each element in FcaNet's pooling."""
    # Core ML's quotients are floats, so indices that come from one are cast.
    basis = (torch.arange(channels, device=like.device) * 16 // channels).int()
    rows = dct_profiles(like, 0, height, grid).index_select(0, basis)
    columns = dct_profiles(like, 1, width, grid).index_select(0, basis)
    return rows.unsqueeze(2) * columns.unsqueeze(1)


def squeeze(x: Tensor, pool: str, tau: float, grid: int, training: bool) -> Tensor:
    """A feature map to (N, C), or to (N, 2, C) for "avg_max" and "moments"."""
    if pool == "ghp":
        return window_pool(x, GHP_WINDOW, tau, training).mean((2, 3))
    if pool == "avg":
        return x.flatten(2).mean(2)
    if pool == "max":
        return x.flatten(2).amax(2)
    if pool == "avg_max":
        return torch.stack((x.flatten(2).mean(2), x.flatten(2).amax(2)), 1)
    if pool == "moments":
        return moments(x)
    if pool == "energy":
        return x.flatten(2).square().sum(2)
    if pool == "dct":
        return (x * dct_weights(x, x.shape[1], x.shape[2], x.shape[3], grid)).sum((2, 3))
    raise ValueError(f"pool {pool!r} is unknown")


def _cosine(steps: int, quarter: int) -> float:
    """cos(π/2 · steps/quarter). Its zeros and symmetries are exact, so every dtype has the same."""
    folded = abs((steps + 2 * quarter) % (4 * quarter) - 2 * quarter)
    return math.sin(math.pi / 2 * (quarter - folded) / quarter)
