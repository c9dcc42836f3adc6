"""Ranking."""

from orchestrator.training.objectives.interface import Objective, SetMetric

LOSSES: dict[str, type[Objective]] = {}
SET_METRICS: dict[str, type[SetMetric]] = {}
