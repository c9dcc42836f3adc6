"""The squared log error and the hinge loss."""

from orchestrator.training.objectives.interface import Objective

LOSSES: dict[str, type[Objective]] = {}
