"""The estimator for learning to rank."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from distributed import Client
from xgboost import Booster

from orchestrator.api.arguments.arrays import is_reordered, joined
from orchestrator.api.arguments.options import split_placement
from orchestrator.api.estimators import inputs
from orchestrator.api.estimators.fitting import Estimator, Rows, evaluation_rows
from orchestrator.api.estimators.inputs import Invalid, Table, as_value_errors
from orchestrator.api.estimators.parameters import ESTIMATOR, with_shared_docstring
from orchestrator.api.estimators.predicting import as_array
from orchestrator.predicting.options import PredictOptions
from orchestrator.predicting.predict import predictions
from orchestrator.records.custom import ROLES
from orchestrator.records.objectives import DEFAULT_TOP, OBJECTIVES
from orchestrator.records.parameters import normalise
from orchestrator.records.schema import Column, Schema, sparse_name
from orchestrator.records.wording import methods_from_python
from orchestrator.records.workflow import Data, Source
from orchestrator.reviewing.evaluate import evaluate_ranking
from orchestrator.tables.readers.frames import ALIGN
from orchestrator.training.user_functions import per_query

_QID = "qid"
"""As in XGBoost, a column of this name holds the queries, and is no feature."""
_UNSET = 2**32 - 1
"""What XGBoost saves as the number of pairs if it was given none."""


@with_shared_docstring
@methods_from_python(ESTIMATOR)
class Ranker(Estimator):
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
        id: Any = None,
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
        rows: Rows = X, {"label": y, "weight": sample_weight, "base_margin": base_margin, "id": id}
        scored = evaluation_rows(eval_set, sample_weight_eval_set, base_margin_eval_set)
        qids = inputs.for_each_pair("eval_qid", eval_qid, len(scored))
        groups = inputs.for_each_pair("eval_group", eval_group, len(scored))
        rows = _in_queries(rows, qid, group)
        scored = list(map(_in_queries, scored, qids, groups))
        return self._fit(rows, scored, verbose, xgb_model, feature_weights)

    def _choose_objective(self, options: dict[str, Any], y: Any, client: Client | None) -> None:
        params = options["params"]
        if options["parent"] is None:
            params.setdefault("objective", "rank:ndcg")
        metric = _default_metric(params)
        if metric:
            params.setdefault("eval_metric", metric)
        if str(params.get("objective", "rank:")).startswith("rank:"):
            options |= {role: per_query(options[role]) for role in ROLES if role in options}

    def _features(self, X: Any, *, reset: bool) -> Any:
        return super()._features(X.drop(columns=_QID) if _has_queries(X) else X, reset=reset)

    def _held_out(self, rows: Rows) -> Table:
        return super()._held_out(_in_queries(rows, rows[1].get("group"), None))

    def score(self, X: Any, y: Any, *, qid: Any = None) -> float | None:
        """Return the last metric. The queries are `qid`, or else the column of `X` so named."""
        self._model()
        X, arrays = self._table(_in_queries((X, {"label": y}), qid, None), reset=False)
        if not hasattr(self, "run_"):
            return self._score_loaded(X, arrays)
        return self._evaluated((X, arrays))

    def _score_loaded(self, X: Any, arrays: dict[str, Any]) -> float | None:
        """A model file has no run to evaluate, so measure its predictions."""
        rows, model = self._rows(X)
        with as_value_errors():
            scores = predictions(model, Source(), rows, PredictOptions("margin"), None, False)
        if len(scores.columns) > 1:
            raise Invalid(f"The model gives a row {len(scores.columns)} scores, and not one.")
        name = scores.columns[0]
        if not hasattr(X, "columns"):
            scores, name = as_array(scores, X)[:, None], sparse_name(0)
        columns = [
            Column(name=name, role="feature", kind="number"),
            Column(name="label", role="label", kind="number"),
            Column(name="group", role="group", kind="category"),
        ]
        table = joined((scores, arrays), Data(label="label", group="group"))
        options = self._train_options()

        def work(client: Client | None) -> float | None:
            with as_value_errors():
                params = _scoring_params(self._booster(), options["params"])
                where = {name: options.get(name) for name in ("scheduler", "workers")}
                placement, _ = split_placement({"client": client, **where})
                metrics = evaluate_ranking(
                    table, Schema(columns=columns), params, self.store, placement
                )
            return list(metrics.values())[-1]

        return self._on_cluster(work)


def _default_metric(params: Mapping[str, Any]) -> str | None:
    """Return the metric of a ranking by its top pairs, which XGBoost cuts at the same rank."""
    facts = OBJECTIVES.get(str(params.get("objective")))
    if facts and facts.task == "ranking" and params.get("lambdarank_pair_method") != "mean":
        return f"{facts.metric}@{params.get('lambdarank_num_pair_per_sample', DEFAULT_TOP)}"
    return None


def _scoring_params(booster: Booster, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the ranking parameters that a model was saved with, under the `overrides`."""
    objective = json.loads(booster.save_config())["learner"]["objective"]
    params: dict[str, Any] = {"objective": "rank:ndcg"}
    saved = objective.get("lambdarank_param")
    if saved:
        params["objective"] = objective["name"]
        params["lambdarank_pair_method"] = saved["lambdarank_pair_method"]
        params["ndcg_exp_gain"] = saved["ndcg_exp_gain"] == "1"
        pairs = int(saved["lambdarank_num_pair_per_sample"])
        if pairs != _UNSET:
            params["lambdarank_num_pair_per_sample"] = pairs
    params |= normalise(overrides, lambda _: None) | {"objective": params["objective"]}
    default = _default_metric(params) or OBJECTIVES[params["objective"]].metric
    return params | {"eval_metric": params.get("eval_metric") or [default]}


def _has_queries(X: Any) -> bool:
    return hasattr(X, "iloc") and _QID in X.columns


def _in_queries(rows: Rows, qid: Any, sizes: Any) -> Rows:
    """Return the rows with their queries, and with a weight for each row if they have weights."""
    X, arrays = inputs.checked(rows[0], {**rows[1], "group": qid})
    qid = arrays["group"]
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
        row_queries = np.asarray(qid).ravel()
        queries = np.cumsum(np.r_[False, row_queries[1:] != row_queries[:-1]])
        if len(weight) == queries[-1] + 1 == len(np.unique(row_queries)):
            by_query = isinstance(weight, pd.Series) and len(weight) < len(row_queries)
            if by_query and is_reordered(weight.index, pd.Index(pd.unique(row_queries))):
                raise Invalid(f"The weights' index has the queries in another order. {ALIGN}")
            weight = np.asarray(weight)[queries]
    return X, {**arrays, "weight": weight, "group": qid}
