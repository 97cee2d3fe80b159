"""What the launches take from the GPU's properties. Nothing is tuned at run time."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from triton import cdiv
from triton.runtime import driver

from ... import checks

THREADS = 128  # On NVIDIA GPUs. AMD's wavefronts make it 256, with half the work for each.

# staged:   each pass over the feature map starts at the first sample.
# reversed: a pass that writes it starts at the last sample, which L2 may still hold.
VARIANTS = ("staged", "reversed")


class Override(NamedTuple):
    variant: str | None = None
    programs_per_processor: int = 4


class Rule(NamedTuple):
    is_reversed: bool
    processors: int
    programs: int  # As many as keep the GPU busy.

    def splits(self, programs: int, steps: int, extra_steps: int) -> int:
        """How many programs share one reduction of so many steps, where `programs` are too few.

        Readers add up the partial results a few at a time, hence the square root.
        That costs them about `extra_steps`.
        """
        if steps <= 2 * extra_steps:
            return 1
        # A short program is mostly set-up, which pays only on a processor that would be idle.
        most = max(steps // 4, min(steps // 2, self.processors // programs))
        return max(1, min(cdiv(self.programs, programs), most, 2 * math.isqrt(steps)))


overridden = Override()


@contextlib.contextmanager
def override(variant: str | None = None, programs_per_processor: int = 4) -> Iterator[None]:
    """For sweeps. It holds for every thread, since autograd runs a GPU's backward on its own."""
    global overridden
    if variant is not None:
        checks.choice("variant", variant, VARIANTS)
    programs = checks.integer("programs_per_processor", programs_per_processor, most=1024)
    previous, overridden = overridden, Override(variant, programs)
    try:
        yield
    finally:
        overridden = previous


def choose(device: torch.device, feature_map_bytes: int) -> Rule:
    """An input and a result that fit in L2 together gain nothing from the reverse order."""
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        processors, l2_bytes = gpu.multi_processor_count, gpu.L2_cache_size
    else:  # A simulated GPU, which takes CPU tensors.
        described = driver.active.utils.get_device_properties(driver.active.get_current_device())
        processors, l2_bytes = described["multiprocessor_count"], described["l2_cache_size"]
    variant = overridden.variant or ("reversed" if 2 * feature_map_bytes > l2_bytes else "staged")
    return Rule(variant == "reversed", processors, processors * overridden.programs_per_processor)
