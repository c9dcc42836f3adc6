"""Fitting an estimator: its arrays and parameters become one call of `train`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, ClassVar, Self, cast

import numpy as np
from distributed import Client
from sklearn.utils import Tags

from orchestrator.api.arguments import survival
from orchestrator.api.arguments.arrays import is_paired, name_of, unpaired
from orchestrator.api.arguments.xgboost_callbacks import stopping_set
from orchestrator.api.arguments.xgboost_keywords import verbosity_options
from orchestrator.api.estimators import inputs
from orchestrator.api.estimators.inputs import Invalid, Table, as_value_errors
from orchestrator.api.estimators.model_files import given_categories
from orchestrator.api.estimators.parameters import ESTIMATOR
from orchestrator.api.estimators.predicting import Predicting
from orchestrator.api.functions.training import train
from orchestrator.display.markup import Html
from orchestrator.display.notebook_frame import as_text
from orchestrator.errors import quoted
from orchestrator.records.custom import PREFIX
from orchestrator.records.parameters import canonical_name
from orchestrator.records.recipe import DEFAULT_ROUNDS
from orchestrator.records.wording import called_by, methods_from_python
from orchestrator.tables.readers.frames import columns_of

History = dict[str, dict[str, list[float | None]]]
Rows = tuple[Any, Mapping[str, Any]]
"""Features, and the arrays beside them by role, as the user gave them."""
_FOREST = {"eta": 1.0, "subsample": 0.8, "colsample_bynode": 0.8, "lambda": 1e-5}
"""The defaults of XGBoost's random forests."""


@methods_from_python(ESTIMATOR)
class Estimator(Predicting):
    _is_forest: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """Put the run's view above scikit-learn's diagram. A pipeline's diagram does not ask."""
        diagram = super()._repr_html_  # absent if scikit-learn is set to show text

        def view() -> str:
            with called_by(ESTIMATOR):
                run = self.run_._repr_html_() if hasattr(self, "run_") else ""
            return run + as_text(Html(diagram()))

        return view

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        view = getattr(self, "_repr_html_", None)
        return {"text/plain": repr(self)} | ({"text/html": view()} if view else {})

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        exposure: Any = None,
        id: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        exposure_eval_set: Sequence[Any] | None = None,
        verbose: bool | int = False,
        xgb_model: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on the features `X` and the labels `y`, and return the estimator.

        `y` may have a column for each of several labels. Each `(X, y)` pair of `eval_set` is scored
        in each round, and the last decides early stopping. `xgb_model` is a model to add rounds to:
        an estimator, a booster, a file or a run. `exposure` and `id` have a value for each row.
        """
        arrays = {"label": y, "weight": sample_weight, "base_margin": base_margin}
        arrays |= {"exposure": exposure, "id": id}
        scored = evaluation_rows(
            eval_set, sample_weight_eval_set, base_margin_eval_set, exposure_eval_set
        )
        return self._fit((X, arrays), scored, verbose, xgb_model, feature_weights)

    def _fit(
        self, rows: Rows, scored: list[Rows], verbose: Any, parent: Any, feature_weights: Any
    ) -> Self:
        if rows[1]["label"] is None:
            name = type(self).__name__
            raise Invalid(f"{name} requires y to be passed, but the target y is None.")
        for role in ("id", "exposure"):
            if getattr(self, role) is not None and rows[1].get(role) is not None:
                raise Invalid(f"{role} names a column of X, and fit is given one. Leave one out.")
        if parent is self:  # it is about to forget its model
            parent = getattr(self, "run_", None) or self.get_booster()
        self._forget()
        table = self._table(rows, reset=True)
        options = self._train_options() | verbosity_options(verbose) | {"parent": parent}
        options |= self._scored_options(table, [self._table(pair, reset=False) for pair in scored])
        if self.feature_types is not None:
            others = self._not_features()
            names = [name for name in inputs.column_names(table[0]) if name not in others]
            options["categorical"] = inputs.categorical(names, self.feature_types) or None
        self._given = given_categories(table[0], set(options.get("categorical") or ()))
        if self._is_forest:
            options["params"] = _as_forest(options)
        weights = options.get("feature_weights") if feature_weights is None else feature_weights

        def work(client: Client | None) -> Estimator:
            options["feature_weights"] = inputs.computed(weights, client)
            self._choose_objective(options, table[1]["label"], client)
            named = inputs.with_label_name(table, name_of(rows[1]["label"]))
            with as_value_errors():
                self.run_ = train(named, client=client, **options)
            self._after_fit()
            return self

        return cast(Self, self._on_cluster(work))

    def _table(self, rows: Rows, *, reset: bool) -> Table:
        X, arrays = inputs.checked(*rows)
        X = self._features(X, reset=reset)
        if reset:
            self._columns = columns_of(X)
        y = self._in_order(arrays["label"], reset=reset)
        with as_value_errors():
            y = survival.as_records(y, self._objective())
        arrays["label"] = self._labels(inputs.labels(y))
        return X, {role: inputs.without_index(v) for role, v in arrays.items() if v is not None}

    def _in_order(self, y: Any, *, reset: bool) -> Any:
        """Return a frame of the labels that `fit` had with its columns in the same order."""
        if reset:
            self._label_names = columns_of(y)
        names, fitted = columns_of(y), getattr(self, "_label_names", [])
        if names == fitted or survival.is_record(y) or sorted(names) != sorted(fitted):
            return y
        order = [names.index(name) for name in fitted]
        return y.select(order) if hasattr(y, "column_names") else y[[y.columns[at] for at in order]]

    def _objective(self) -> Any:
        if self.__sklearn_is_fitted__():
            return self._model().params["objective"]
        named = self.params.get("objective") if isinstance(self.params, Mapping) else None
        return self.objective or named

    def _labels(self, y: Any) -> Any:
        return y.astype(np.float64) if isinstance(y, np.ndarray) and y.dtype == object else y

    def _scored_options(self, table: Table, scored: list[Table]) -> dict[str, Any]:
        """Return the options that make one table the validation set, and watch the others."""
        named = {f"validation_{at}": pair for at, pair in enumerate(scored)}
        holdouts = self._holdouts()
        if "weight" in table[1]:
            for _, arrays in [*scored, *filter(is_paired, holdouts.values())]:
                arrays.setdefault("weight", inputs.ones_like(arrays["label"]))
        if not named:
            return {"holdouts": holdouts or None}
        if self.validation is not None:
            raise Invalid("Both validation and eval_set give the validation rows. Leave one out.")
        for name in named.keys() & holdouts.keys():
            raise Invalid(
                f"{quoted(name)} names a pair of eval_set. Give the holdout another name."
            )
        deciding = stopping_set(self.callbacks or ()) or list(named)[-1]
        if deciding not in named:
            raise Invalid(
                f"EarlyStopping watches {quoted(deciding)}, but eval_set gives {', '.join(named)}."
            )
        validation = named.pop(deciding)
        watch = list(named) or None
        return {"validation": validation, "holdouts": (named | holdouts) or None, "watch": watch}

    def _holdouts(self) -> dict[str, Any]:
        """Return the holdouts, with each pair checked as those of `eval_set` are."""
        if not isinstance(self.holdouts, Mapping | None):
            raise Invalid("holdouts should map names to (X, y) pairs or to labelled tables.")
        return {
            name: self._held_out(unpaired(rows)) if is_paired(rows) else rows
            for name, rows in (self.holdouts or {}).items()
        }

    def _held_out(self, rows: Rows) -> Table:
        return self._table(rows, reset=False)

    def _choose_objective(self, options: dict[str, Any], y: Any, client: Client | None) -> None:
        """Settle the objective in `train`'s options. A run that continues has its parent's."""
        if options["parent"] is None:
            options["params"].setdefault("objective", "reg:squarederror")

    def _after_fit(self) -> None:
        """Set the attributes that follow from the run."""

    def _evaluated(self, table: Table, metrics: Sequence[str] | None = None) -> float | None:
        """Return the last of the run's metrics, or of these, on a table."""
        run, (X, arrays) = self._fitted_run(), table
        if run.workflow.data.weight:
            arrays.setdefault("weight", inputs.ones_like(arrays["label"]))

        def work(client: Client | None) -> float | None:
            where: dict[str, Any] = {"client": client, "scheduler": self.scheduler}
            with as_value_errors():
                evaluation = run.evaluate((X, arrays), metrics=metrics, store=self.store, **where)
            return list(evaluation.metrics.values())[-1]

        return self._on_cluster(work)

    def evals_result(self) -> History:
        """Return each round's value by set and metric. The sets are named as XGBoost's are."""
        result = self._fitted_run().manifest.result
        numbered = (f"validation_{at}" for at in count())
        names = {"validation": next(name for name in numbered if name not in result.holdouts)}
        history: History = {}
        for name, metrics in result.history[0].metrics.items():
            curves = {m: [entry.metrics[name][m] for entry in result.history] for m in metrics}
            plain = {m.removeprefix(PREFIX): curve for m, curve in curves.items()}
            history[names.get(name, name)] = plain | curves
        return {name: history[name] for name in sorted(history, key=lambda name: (len(name), name))}

    @property
    def evals_result_(self) -> History:
        """What `evals_result` returns."""
        return self.evals_result()


def evaluation_rows(eval_set: Any, weights: Any, margins: Any, exposures: Any = None) -> list[Rows]:
    pairs = inputs.pairs_of(eval_set)
    weights = inputs.for_each_pair("sample_weight_eval_set", weights, len(pairs))
    margins = inputs.for_each_pair("base_margin_eval_set", margins, len(pairs))
    exposures = inputs.for_each_pair("exposure_eval_set", exposures, len(pairs))
    return [
        (X, {"label": y, "weight": weight, "base_margin": margin, "exposure": exposure})
        for (X, y), weight, margin, exposure in zip(pairs, weights, margins, exposures, strict=True)
    ]


def _as_forest(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters for one round, in which `n_estimators` trees grow side by side."""
    params = dict(options["params"])
    if options.get("callbacks") or params.get("early_stopping_rounds"):
        raise Invalid("A random forest has one round, so it takes no early stopping or callbacks.")
    already_set = set(map(canonical_name, params))
    defaults = {name: value for name, value in _FOREST.items() if name not in already_set}
    trees = params.pop("n_estimators", DEFAULT_ROUNDS)
    return defaults | params | {"num_parallel_tree": trees, "n_estimators": 1}
