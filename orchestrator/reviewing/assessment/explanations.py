"""What the predictions depend on: SHAP values and partial dependence, over a sample of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, Matrix
from orchestrator.ingest.shards import Rows
from orchestrator.model.forest import Forest
from orchestrator.objectives.metrics import defined
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import has_vector_leaves
from orchestrator.records.schema import Column
from orchestrator.results.assessment import Contribution, Dependence, Explanation
from orchestrator.reviewing.assessment.local_model import LocalModel
from orchestrator.reviewing.assessment.scored import Scored

LEADING = 6
"""The number of features whose partial dependence is given."""
_WITH_DIRECTION = 20
_GRID = [at / 40 for at in range(1, 40, 2)]
"""The quantiles of a feature at which its partial dependence is taken."""
_CATEGORIES = 12
_MOST_ROWS, _LEAST_ROWS = 2000, 100
_MOST_STEPS = 2**30
"""A row's SHAP values take about a step for each leaf and each pair of the splits above it."""
_MOST_CELLS = 2**26
_BLOCK_CELLS = 2**22


def sample_rows(forest: Forest, features: int, outputs: int) -> int:
    """Return about how many rows to explain. It follows from the model alone."""
    leaves = [len(tree.left) // 2 + 1 for trees in forest.rounds for tree in trees]
    steps = sum(count * count.bit_length() ** 2 for count in leaves)
    fitting = min(_MOST_STEPS // max(steps, 1), _MOST_CELLS // (features * outputs))
    return min(max(fitting, _LEAST_ROWS), _MOST_ROWS)


@dataclass(frozen=True)
class Sample:
    """A rank's part of the rows to explain."""

    rows: Rows
    scored: Scored
    model: LocalModel
    features: Sequence[Column]

    def explain(self, set_name: str, outputs: dict[int, str]) -> Explanation | None:
        """Explain the given outputs, by their positions. A sample without weight gives None."""
        if not self.scored.total_weight:
            return None
        ranked, splits = [], self.model.split_counts()
        leading = sorted(splits, key=lambda at: (-splits[at], at))
        if not has_vector_leaves(self.model.scoring.params):  # XGBoost has no SHAP values for those
            ranked = self._contributions(sorted(splits), list(outputs))
            leading = [at for at, _ in ranked]
        dependences = (self._dependence(at, list(outputs)) for at in leading[:LEADING])
        return Explanation(
            set=set_name,
            rows=self.scored.count(len(self.rows)),
            outputs=list(outputs.values()),
            contributions=[contribution for _, contribution in ranked],
            dependences=[dependence for dependence in dependences if dependence.values],
        )

    def _contributions(self, used: list[int], outputs: list[int]) -> list[tuple[int, Contribution]]:
        """Return the features' positions and contributions, the largest first."""
        scored, params = self.scored, self.model.scoring.params
        is_sorted = OBJECTIVES[params["objective"]].link == "sorted"
        step = max(_BLOCK_CELLS // len(self.features) // scored.margin.shape[1], 1)
        values = np.empty((len(self.rows), len(outputs), len(used)), np.float32)
        for start in range(0, len(self.rows), step):
            each = self.model.contributions(self.rows.features[start : start + step])
            if is_sorted:  # a row's quantiles are its margins in ascending order
                ranks = scored.margin[start : start + step].argsort(axis=1, kind="stable")
                each = np.take_along_axis(each, ranks[:, :, None], axis=1)
            values[start : start + step] = each[:, outputs][:, :, used]
        cells = len(outputs) * len(used)
        sizes = (np.abs(values) * scored.weight[:, None, None]).ravel()
        places = np.tile(np.arange(cells), len(self.rows))
        totals = sums.totals_by(places, cells, [sizes], scored.comm.allreduce)
        means = np.nan_to_num(totals).reshape(len(outputs), len(used)).T / scored.total_weight
        ranked = sorted(range(len(used)), key=lambda at: -sum(means[at].tolist()))
        contributions = []
        for place, at in enumerate(at for at in ranked if means[at].any()):
            feature = self.features[used[at]]
            ends: Sequence[float | None] = ()
            if place < _WITH_DIRECTION and len(outputs) == 1 and not feature.is_text:
                ends = self._at_the_ends(used[at], values[:, 0, at].astype(np.float64))
            contributions.append((used[at], Contribution(feature.name, means[at].tolist(), *ends)))
        return contributions

    def _column(self, at: int) -> F32:
        if isinstance(self.rows.features, np.ndarray):
            return np.ascontiguousarray(self.rows.features[:, at])
        entries, column = self.rows.features[:, at].tocoo(), np.full(len(self.rows), np.nan, "f")
        column[entries.row] = entries.data
        return column

    def _quantiles(self, column: F32, shares: Sequence[float]) -> list[float]:
        present = column[~np.isnan(column)]
        if not self.scored.count(len(present)):
            return []
        return order.weighted_quantiles(
            present, np.ones_like(present), shares, self.scored.comm.allreduce
        )

    def _at_the_ends(self, at: int, contribution: F64) -> list[float | None]:
        """Return the mean contribution where a feature is low, and where it is high."""
        column = self._column(at)
        quartiles = self._quantiles(column, [0.25, 0.75])
        if not quartiles:
            return []
        low, high = column <= quartiles[0], column >= quartiles[1]
        if quartiles[0] == quartiles[1]:  # most rows have one value, which joins an empty end
            has_lower = self.scored.count(np.count_nonzero(column < quartiles[0]))
            low, high = (low & ~high, high) if has_lower else (low, high & ~low)
        ends = [(self.scored[np.flatnonzero(end)], contribution[end]) for end in (low, high)]
        return [rows.mean(values).value if rows.total_weight else None for rows, values in ends]

    def _dependence(self, at: int, outputs: list[int]) -> Dependence:
        feature, column, scored = self.features[at], self._column(at), self.scored
        names: list[float] | list[str]
        if feature.is_text:
            words, codes = self.model.scoring.coding.categories[at], column[~np.isnan(column)]
            counts = scored.comm.allreduce(
                np.bincount(codes.astype(np.int64), minlength=len(words))
            )
            grid = [
                c for c in np.argsort(-counts, kind="stable")[:_CATEGORIES].tolist() if counts[c]
            ]
            names = [words[code] for code in grid]
        else:
            names = grid = sorted(set(self._quantiles(column, _GRID)))
        (exposure,) = scored.totals(scored.weight * scored.exposure)
        means = []
        for margin in self._margins_with(at, grid):
            predicted = replace(scored, margin=margin).predicted
            totals = scored.totals(*(scored.weight * predicted[:, output] for output in outputs))
            means.append([defined(total / exposure) for total in totals])
        return Dependence(
            feature.name, feature.kind, names, [list(m) for m in zip(*means, strict=True)]
        )

    def _margins_with(self, at: int, grid: Sequence[float]) -> Iterator[F32]:
        """Yield the rows' margins for each value of a feature. Several values share a call."""
        rows = self.rows
        step = max(_BLOCK_CELLS // max(rows.features.size, self.scored.margin.size, 1), 1)
        for start in range(0, len(grid), step):
            values = grid[start : start + step]
            copies = [replace(rows, features=_with(rows.features, at, value)) for value in values]
            yield from np.split(self.model.margins(Rows.join(copies)), len(copies))


def _with(features: Matrix, at: int, value: float) -> Matrix:
    """Return a copy in which every row has `value` for one feature."""
    if isinstance(features, np.ndarray):
        changed = features.copy()
        changed[:, at] = value
        return changed
    entries, every = features.tocoo(), np.arange(features.shape[0])
    kept = entries.col != at
    places = np.r_[entries.row[kept], every], np.r_[entries.col[kept], np.full_like(every, at)]
    values = np.r_[entries.data[kept], np.full(len(every), value, np.float32)]
    return scipy.sparse.csr_matrix((values, places), features.shape)
