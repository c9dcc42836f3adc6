"""The median rule, by which a trial that is falling behind ends early."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.records.manifest import Round

WITNESSES = 4
"""How many completed trials must have reached a round before any trial is judged there."""


def curve(history: Sequence[Round], metric: str) -> list[float | None]:
    return [entry.metrics.get("validation", {}).get(metric) for entry in history]


@dataclass(frozen=True)
class PruningThreshold:
    """It is set before a trial starts, so the trials that run beside it have no say."""

    metric: str
    sign: int
    """-1 if more is better."""
    limits: dict[int, float]
    """By number of rounds, in ascending order."""

    @classmethod
    def of(
        cls, completed: Sequence[Sequence[float | None]], rounds: int, metric: str, sign: int
    ) -> "PruningThreshold":
        """At a quarter, a half and three quarters of `rounds`: the median of `completed` curves."""
        limits = {}
        for rung in sorted({rounds * quarter // 4 for quarter in (1, 2, 3)} - {0}):
            values = [v for found in completed for v in found[rung - 1 : rung] if v is not None]
            if len(values) >= WITNESSES:
                limits[rung] = statistics.median(values)
        return cls(metric, sign, limits)

    def stops(self, history: Sequence[Round]) -> int | None:
        """The first number of rounds after which the best value so far is worse than the limit."""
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
