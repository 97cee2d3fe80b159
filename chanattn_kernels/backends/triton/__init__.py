"""The GPU back end.

`stages/` has one file for each stage, with its kernels and their launches. `schedule` puts an op's
stages in order, and `launcher` runs them.
"""

from .rules import VARIANTS, override
from .runtime import obstacle
from .schedule import TritonKernels as plan

__all__ = ["VARIANTS", "obstacle", "override", "plan"]
