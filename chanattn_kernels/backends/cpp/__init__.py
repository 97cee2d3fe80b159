"""The CPU back end: one call into csrc for each forward and each backward."""

import torch

from .planner import CppPlan as plan
from .planner import empty_saved

__all__ = ["empty_saved", "obstacle", "plan"]


def obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    return None if device.type == "cpu" else "its kernels run only on the CPU"
