"""Under torchrun: only one process meets each failure, and each prints how it was stopped."""

import math
import os

from experiments import divergence, processes
from experiments.errors import ExperimentError


def fill_the_disk():
    raise ExperimentError("no space")


if __name__ == "__main__":
    with processes.joined("cpu"):
        loss = math.nan if processes.rank() == 1 else 1.0
        for step in (
            lambda: divergence.mean_loss([loss], skips_overflows=False),
            lambda: divergence.require_finite(math.isfinite(loss), "the weights"),
            lambda: processes.from_first(fill_the_disk),
        ):
            try:
                step()
            except ExperimentError as error:
                os.write(1, f"{error}\n".encode())  # One write, so that lines do not interleave.
