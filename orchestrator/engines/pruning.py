"""The median rule, by which a trial that is falling behind ends early."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.records.manifest import Round

_MIN_TRIALS = 4
"""How many completed trials must have reached a round before any trial is judged there."""


def curve(history: Sequence[Round], metric: str) -> list[float | None]:
    return [entry.metrics.get("validation", {}).get(metric) for entry in history]


@dataclass(frozen=True)
class PruningThreshold:
    """The scores that a trial must reach. They are fixed at its start, whatever runs beside it."""

    metric: str
    sign: int
    """1 if a lower score is better, and -1 if a higher one is."""
    limits: dict[int, float]
    """The score to reach, by number of rounds, in ascending order of rounds."""

    @classmethod
    def of(
        cls, completed: Sequence[Sequence[float | None]], rounds: int, metric: str, sign: int
    ) -> "PruningThreshold":
        """Take the median of the `completed` curves at 1/4, 1/2 and 3/4 of `rounds`."""
        limits = {}
        for rung in sorted({rounds * quarter // 4 for quarter in (1, 2, 3)} - {0}):
            values = [v for found in completed for v in found[rung - 1 : rung] if v is not None]
            if len(values) >= _MIN_TRIALS:
                limits[rung] = statistics.median(values)
        return cls(metric, sign, limits)

    def stops(self, history: Sequence[Round]) -> int | None:
        """Return the first number of rounds at which the best score so far misses its limit."""
        for rung, limit in self.limits.items():
            if rung > len(history):
                break
            values = (
                entry.metrics.get("validation", {}).get(self.metric)
                for entry in history[:rung][::-1]
            )
            if not any(v is not None and self.sign * v <= self.sign * limit for v in values):
                return rung
        return None
