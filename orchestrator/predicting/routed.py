"""Sending a large table down the trees ourselves, since XGBoost is slow at categorical splits.

XGBoost still adds the first round and the last. So the intercept and the link function are its own,
and the result has its bytes.
"""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import xgboost

from orchestrator.exact.arrays import F32
from orchestrator.model.forest import Forest
from orchestrator.model.routing import adders_of, routed
from orchestrator.predicting.features import Encoded
from orchestrator.predicting.predictor import BatchPredictor, LoadedModel

_LEAST_ROWS = 2**15
_LEAST_LEAVES = 20_000_000
"""With fewer rows, or rows times trees, for each thread, the start costs more than is saved."""
Adders = list[Callable[[F32, F32], None]]
_ADDERS: WeakKeyDictionary[LoadedModel, dict[range, Adders | None]] = WeakKeyDictionary()
"""A worker's tasks share a model, but each has a predictor of its own."""


def _adders(model: LoadedModel, rounds: range) -> Adders | None:
    known = _ADDERS.get(model, {})
    if rounds not in known:
        forest = Forest.of_file(model.bundle.model)
        some = replace(forest, rounds=[forest.rounds[at] for at in rounds])
        known = _ADDERS[model] = {rounds: adders_of(some)}
    return known[rounds]


class TablePredictor(BatchPredictor):
    """A predictor for whole tables, which may import numba."""

    def _in_place(self, rows: Encoded, offset: F32 | None, rounds: range, margin: bool) -> F32:
        if rows.table_rows < _LEAST_ROWS or not isinstance(rows.features, np.ndarray):
            return super()._in_place(rows, offset, rounds, margin)
        threads = xgboost.get_config()["nthread"] or pa.cpu_count()
        share, trees = rows.table_rows // threads, len(rounds) * len(self._recorded.start_margin)
        pays = share >= _LEAST_ROWS and share * trees >= _LEAST_LEAVES
        adders = _adders(self.model, rounds[1:-1]) if pays and any(self.categories) else None
        if adders:
            first = super()._in_place(rows, offset, rounds[:1], True)
            offset, rounds = routed(adders, rows.features, first, threads), rounds[-1:]
        return super()._in_place(rows, offset, rounds, margin)
