"""The CPU back end: one call into csrc for each forward and each backward."""

import torch

from .binding import CppKernels as plan

__all__ = ["obstacle", "plan"]


def obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    return None if device.type == "cpu" else "its kernels run only on the CPU"
