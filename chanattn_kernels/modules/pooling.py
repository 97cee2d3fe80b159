"""Hierarchical pooling (Zhu et al., Eq. 3 to 5)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from .. import checks, functional
from ..ops import DEFAULT_TAU

Size = int | Sequence[int]


class GlobalHierarchicalPool2d(nn.Module):
    """(N, C, H, W) to (N, C, 1, 1), in place of `AdaptiveAvgPool2d(1)`.

    See `functional.global_hierarchical_pool`.
    """

    def __init__(self, tau: float = DEFAULT_TAU) -> None:
        super().__init__()
        checks.tau(tau)
        self.tau = tau

    def forward(self, x: Tensor) -> Tensor:
        z = functional.global_hierarchical_pool(x, self.tau, training=self.training)
        return z[:, :, None, None]

    def extra_repr(self) -> str:
        return f"tau={self.tau}"


class HierarchicalPool2d(nn.Module):
    """Eq. 3: `functional.smooth_max_pool2d`, then average pooling of its result.

    The average covers the whole result, which gives (N, C, 1, 1), unless `avg_kernel_size` is
    given; that and `avg_stride` are then as in `avg_pool2d`.
    """

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        tau: float = DEFAULT_TAU,
        *,
        avg_kernel_size: Size | None = None,
        avg_stride: Size | None = None,
    ) -> None:
        super().__init__()
        checks.window(kernel_size, stride, padding)
        checks.tau(tau)
        if avg_kernel_size is None and avg_stride is not None:
            raise ValueError(f"avg_stride needs an avg_kernel_size; got {avg_stride!r} and None")
        self.kernel_size, self.stride, self.padding, self.tau = kernel_size, stride, padding, tau
        self.avg_kernel_size = self.avg_stride = None
        if avg_kernel_size is not None:
            self.avg_kernel_size = checks.pair("avg_kernel_size", avg_kernel_size, 1)
            self.avg_stride = checks.pair(
                "avg_stride", avg_kernel_size if avg_stride is None else avg_stride, 1
            )

    def forward(self, x: Tensor) -> Tensor:
        peaks = functional.smooth_max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.tau, training=self.training
        )
        if self.avg_kernel_size is None:
            return functional.global_pool(peaks, "avg")[:, :, None, None]
        return F.avg_pool2d(peaks, self.avg_kernel_size, self.avg_stride)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "tau", "avg_kernel_size", "avg_stride")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
