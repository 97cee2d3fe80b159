"""The squeezes. They compute in the dtype that they are given."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops import DEFAULT_TAU

_UNDERFLOW = 746  # exp(−this) is 0 even in fp64.

# FcaNet's sixteen best frequencies on a 7×7 grid: along the rows, then along the columns.
DCT_FREQUENCIES = (
    (0, 0, 6, 0, 0, 1, 1, 4, 5, 1, 3, 0, 0, 0, 3, 2),
    (0, 1, 0, 5, 2, 0, 2, 0, 0, 6, 0, 4, 6, 3, 5, 2),
)


def smooth_max(windows: Tensor, inside: Tensor, dims: tuple[int, ...], tau: float) -> Tensor:
    """m + τ·ln Σ exp((x − m)/τ) over `dims`. Where `inside` is false, windows hold −∞ padding."""
    peak = windows.detach().amax(dims, keepdim=True)
    distance = torch.where(windows == peak, 0.0, peak - windows.detach())
    rivals = (distance < 3 * tau) & inside
    count = rivals.sum(dims, keepdim=True)
    # Any m gives the same function, so m is mostly a constant. But a clear winner takes its
    # gradient through m, or second derivatives would hold terms of size 1/τ that cancel only
    # roughly. So do infinite maxima, since no gradient passes through ∞ − ∞.
    is_settled = (count == 1) | peak.isinf()
    winners = rivals & is_settled
    m = torch.where(
        is_settled, torch.where(winners, windows, 0.0).sum(dims, keepdim=True) / count, peak
    )
    # Terms that underflow stay apart from m, so that an infinite gradient does not become NaN.
    gap = windows - torch.where(distance > _UNDERFLOW * tau, peak, m)
    gap = torch.where(winners, 0.0, torch.where(inside, gap, -math.inf))
    return m.sum(dims) + tau * torch.log(torch.exp(gap / tau).sum(dims))


def window_pool(x: Tensor, window: tuple[int, ...], tau: float) -> Tensor:
    """Smooth-max pooling with any kernel size, stride and padding (Eq. 3)."""
    rows, columns, row_stride, column_stride, row_padding, column_padding = window

    def taps(plane: Tensor, fill: float) -> Tensor:
        padded = F.pad(plane, (column_padding,) * 2 + (row_padding,) * 2, value=fill)
        down = [padded[:, :, i : i + 1 - rows or None : row_stride] for i in range(rows)]
        across = [slice(j, j + 1 - columns or None, column_stride) for j in range(columns)]
        return torch.stack([band[:, :, :, part] for band in down for part in across])

    return smooth_max(taps(x, -math.inf), taps(_ones_plane(x), 0.0) > 0, (0,), tau)


def hierarchical_pool(x: Tensor, tau: float) -> Tensor:
    """The mean of the smooth maxima of 3×3 windows with stride 3 and padding 1."""
    height, width = x.shape[2], x.shape[3]
    down, across = (height + 2) // 3, (width + 2) // 3

    def tiles(plane: Tensor, fill: float) -> Tensor:
        # One more than is needed at the end, so that an exporter sees one case for all sizes.
        padded = F.pad(plane, (1, 2, 1, 2), value=fill)[:, :, : 3 * down, : 3 * across]
        return padded.reshape(plane.shape[0], plane.shape[1], down, 3, across, 3)

    inside = tiles(_ones_plane(x), 0.0) > 0
    return smooth_max(tiles(x, -math.inf), inside, (3, 5), tau).mean((2, 3))


def moments(x: Tensor) -> Tensor:
    """The mean and the unbiased variance, which is 0 for a single position."""
    flat = x.flatten(2)
    mean = flat.mean(2, keepdim=True)
    freedom = (flat.new_ones(flat.shape[2]).sum() - 1).clamp(min=1)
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
    cell = torch.arange(grid, device=like.device).unsqueeze(1)
    position = torch.arange(length, device=like.device)
    covers = ((position + 1) * grid > cell * length) & (position * grid < (cell + 1) * length)
    share = covers.to(like.dtype)
    return (like.new_tensor(cosines).unsqueeze(2) * (share / share.sum(1, keepdim=True))).sum(1)


def dct_weights(like: Tensor, channels: int, height: int, width: int, grid: int) -> Tensor:
    """(C, H, W): the weight of each element in FcaNet's pooling."""
    basis = torch.arange(channels, device=like.device) * 16 // channels
    rows = dct_profiles(like, 0, height, grid).index_select(0, basis)
    columns = dct_profiles(like, 1, width, grid).index_select(0, basis)
    return rows.unsqueeze(2) * columns.unsqueeze(1)


def squeeze(x: Tensor, pool: str, tau: float = DEFAULT_TAU, grid: int = 7) -> Tensor:
    """A map to (N, C), or to (N, 2, C) for "avg_max" and "moments"."""
    if pool == "ghp":
        return hierarchical_pool(x, tau)
    if pool == "avg":
        return x.flatten(2).mean(2)
    if pool == "max":
        return x.flatten(2).amax(2)
    if pool == "avg_max":
        return torch.stack((squeeze(x, "avg"), squeeze(x, "max")), 1)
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


def _ones_plane(x: Tensor) -> Tensor:
    return x.new_ones((1, 1, x.shape[2], x.shape[3]))
