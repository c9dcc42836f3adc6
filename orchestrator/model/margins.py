"""Keeping a matrix's margins up to date, at the cost of the new trees alone.

A row's margin is its offset, or else the intercept, with each tree's leaf added in turn in float32.
Any other order of additions rounds differently, and so leads to other trees.
"""

import numpy as np
from xgboost import Booster, DMatrix

from orchestrator.compat.xgboost_versions import CACHES_OFFSET_MARGINS
from orchestrator.exact.arrays import F32
from orchestrator.exact.series import log
from orchestrator.model import boosters


def offsets(base_margin: F32 | None, exposure: F32 | None, start: list[float]) -> F32 | None:
    """Return the rows' `base_margin` for XGBoost, which stands in place of the intercept."""
    if exposure is None:
        return base_margin
    return np.add.outer(log(exposure), start if start[1:] else start[0]).astype(np.float32)


class RunningMargins:
    """One booster's margins on one matrix. They only move forward.

    XGBoost's own cache does the work where it can. From 3.5 it has none for a matrix with offsets,
    so the margins so far become the matrix's `base_margin`, and only the new rounds are predicted.
    """

    def __init__(self, booster: Booster, matrix: DMatrix, offset: F32 | None, device: str) -> None:
        self._booster, self._matrix, self._rounds = booster, matrix, 0
        # Given several rounds, a GPU adds up their trees first, which training never does.
        self._stepwise = device == "cuda"
        self._carried = None if CACHES_OFFSET_MARGINS else offset
        if offset is not None:
            matrix.set_base_margin(offset)

    def after(self, rounds: int) -> F32:
        """Return the margins after `rounds`, rows by outputs. 0 needs a booster with no trees."""
        for step in range(self._rounds + 1, rounds) if self._stepwise else ():
            self._advance(step)
        return self._advance(rounds)

    def _advance(self, rounds: int) -> F32:
        done, self._rounds = self._rounds, rounds
        if self._carried is None:
            return boosters.margins(self._booster, self._matrix, (0, rounds))
        if rounds == done > 0:
            return self._carried
        self._matrix.set_base_margin(self._carried)
        self._carried = boosters.margins(self._booster, self._matrix, (done, rounds))
        return self._carried
