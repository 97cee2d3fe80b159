"""What the runs of one row gave."""

import statistics
from dataclasses import dataclass
from typing import Any

from .catalog import Row


@dataclass(frozen=True)
class Outcome:
    row: Row
    backend: str
    results: list[dict[str, Any]]  # From `train`, one for each seed.

    @property
    def block(self) -> str:
        options = (f"{name}={value}" for name, value in self.row.attention.options.items())
        return " ".join((self.row.attention.block, *options))

    @property
    def parameters(self) -> int:
        return self.results[0]["parameters"]

    @property
    def seconds_per_epoch(self) -> float:
        """The median, which a slow first epoch does not move. Testing is not counted."""
        return statistics.median(
            record["seconds"] for result in self.results for record in result["history"]
        )

    def finals(self, metric: str) -> list[float]:
        """After the last epoch, not the best one: that would be choosing by the test set."""
        return [result["history"][-1][metric] for result in self.results]

    def mean(self, metric: str) -> float:
        return statistics.fmean(self.finals(metric))

    def spread(self, metric: str) -> float | None:
        """The sample standard deviation over the seeds, if there are several."""
        return statistics.stdev(self.finals(metric)) if len(self.results) > 1 else None

    def curve(self, metric: str) -> list[float]:
        """Each epoch's mean over the seeds."""
        epochs = zip(*(result["history"] for result in self.results), strict=True)
        return [statistics.fmean(record[metric] for record in records) for records in epochs]
