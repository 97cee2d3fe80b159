"""The GPU back end.

`planner` turns an op into steps, by the choices in `rules`; `launcher` runs them. The device code
is in `kernels`.
"""

from .memory import empty_saved
from .planner import TritonPlan as plan
from .rules import VARIANTS, override
from .runtime import obstacle

__all__ = ["VARIANTS", "empty_saved", "obstacle", "override", "plan"]
