"""Quantiles, the absolute error and expectiles."""

from orchestrator.training.objectives.interface import Objective

LOSSES: dict[str, type[Objective]] = {}
