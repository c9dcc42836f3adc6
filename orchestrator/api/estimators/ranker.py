"""The estimator for learning to rank."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from distributed import Client

from orchestrator.api.estimators import inputs
from orchestrator.api.estimators.base import Rows, evaluation_rows
from orchestrator.api.estimators.inputs import Invalid, as_value_errors
from orchestrator.api.estimators.parameters import documented
from orchestrator.api.estimators.regressors import PredictsValues
from orchestrator.records.objectives import OBJECTIVES

_QID = "qid"
"""As in XGBoost, a column of this name holds the queries, and is no feature."""
_TOP = 32
"""How many of a query's first rows XGBoost pairs, and measures, unless it is told otherwise."""


@documented
class Ranker(PredictsValues):
    """An estimator for ranking that replays exactly, with the arguments of `XGBRanker`."""

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        verbose: bool | int = False,
        xgb_model: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on the features `X` and the grades `y`, and return the estimator.

        The queries are given by `qid`, in any order, by a column of `X` with that name, or by their
        sizes in `group`. A weight is a query's: give it for each row, or once for each query.
        """
        rows: Rows = X, {"label": y, "weight": sample_weight, "base_margin": base_margin}
        scored = evaluation_rows(eval_set, sample_weight_eval_set, base_margin_eval_set)
        qids = inputs.for_each_pair("eval_qid", eval_qid, len(scored))
        groups = inputs.for_each_pair("eval_group", eval_group, len(scored))
        rows, scored = _in_queries(rows, qid, group), list(map(_in_queries, scored, qids, groups))
        return self._fit(rows, scored, verbose, xgb_model, feature_weights)

    def _choose_objective(self, options: dict[str, Any], y: Any, client: Client | None) -> None:
        params = options["params"]
        if options["parent"] is None:
            params.setdefault("objective", "rank:ndcg")
        facts = OBJECTIVES.get(str(params.get("objective")))
        if facts and facts.task == "ranking" and params.get("lambdarank_pair_method") != "mean":
            top = params.get("lambdarank_num_pair_per_sample", _TOP)
            params.setdefault("eval_metric", f"{facts.metric}@{top}")

    def _features(self, X: Any, *, reset: bool) -> Any:
        return super()._features(_without_queries(X), reset=reset)

    def score(self, X: Any, y: Any, *, qid: Any = None) -> float | None:
        """Return the last metric. The queries are `qid`, or else the column of `X` so named."""
        run = self._fitted_run()
        X, arrays = self._table(_in_queries((X, {"label": y}), qid, None), reset=False)
        if run.workflow.data.weight:
            arrays["weight"] = inputs.ones_like(arrays["label"])

        def work(client: Client | None) -> float | None:
            with as_value_errors():
                found = run.evaluate(
                    (X, arrays), client=client, scheduler=self.scheduler, store=self.store
                )
            return list(found.metrics.values())[-1]

        score: float | None = self._on_cluster(work)
        return score


def _has_queries(X: Any) -> bool:
    return hasattr(X, "iloc") and _QID in X.columns


def _without_queries(X: Any) -> Any:
    return X.drop(columns=_QID) if _has_queries(X) else X


def _in_queries(rows: Rows, qid: Any, sizes: Any) -> Rows:
    """Return the rows with their queries, and with a weight for each row if they have weights."""
    X, arrays = rows
    if [qid is not None, sizes is not None, _has_queries(X)].count(True) != 1:
        raise Invalid("Give each table's queries in one way: qid, group, or a column of X, qid.")
    if sizes is not None:
        sizes = np.asarray(sizes)
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 0).any():
            raise Invalid("group should list the number of rows in each query.")
        qid = np.repeat(np.arange(len(sizes)), sizes)
    qid = X[_QID] if qid is None else qid
    weight: Any = arrays.get("weight")
    if not (inputs.is_lazy(qid) or inputs.is_lazy(weight)) and np.ndim(weight) == 1:
        each = np.asarray(qid).ravel()
        queries = np.cumsum(np.r_[False, each[1:] != each[:-1]])
        if len(weight) == queries[-1] + 1 == len(np.unique(each)):
            weight = np.asarray(weight)[queries]
    return X, {**arrays, "weight": weight, "group": qid}
