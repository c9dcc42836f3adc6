"""A row-wise objective at given margins, for rows of which only the label is known."""

import numpy as np

from orchestrator.ingest.shards import Rows
from orchestrator.objectives.registry import objective_of


def objective_at(margin, label, params):
    return objective_of(params)(margin, Rows(None, np.empty(0, np.uint64), label), params)
