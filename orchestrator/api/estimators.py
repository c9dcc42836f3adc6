"""scikit-learn estimators, with the arguments and habits of XGBoost's own."""

import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
import pandas as pd
from distributed import Client, default_client
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from orchestrator.api.arguments.docstrings import with_parameters
from orchestrator.api.arguments.requests import RunOptions
from orchestrator.api.functions.training import train
from orchestrator.api.run import Run
from orchestrator.compat.dask_graphs import empty_like
from orchestrator.errors import InputError
from orchestrator.exact.arrays import Array
from orchestrator.records.locations import Location
from orchestrator.runs.user_code.functions import UserFunction
from orchestrator.tables.readers.frames import is_dask

if TYPE_CHECKING:
    from xgboost import Booster

E = TypeVar("E", bound=type)
_WITHOUT_EFFECT = ("verbosity", "enable_categorical")
_TRAIN_OPTIONS = ("guarantee", "guard", "maximize", "store", "workers", "scheduler", "validation")


class _Invalid(InputError, ValueError):
    """An InputError that is also the ValueError that scikit-learn expects for bad input."""


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _Invalid(str(error)) from None


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """After `fit`, `run_` is the Run, with its manifest. A parameter left at None has XGBoost's
    default. To train on a Dask client, set the `client` attribute, as with `xgboost.dask`.

    Parameters
    ----------
    n_estimators
        How many boosting rounds. The default is 100.
    max_depth, max_leaves, grow_policy, gamma, min_child_weight
        XGBoost's controls on how far a tree grows.
    max_bin, max_cat_to_onehot, max_cat_threshold
        XGBoost's limits on the splits that are tried for numbers and for categories.
    learning_rate, max_delta_step, reg_alpha, reg_lambda
        XGBoost's shrinkage, cap, and L1 and L2 penalties on the leaves.
    objective, eval_metric
        The name of one of XGBoost's, or a row-wise function of your own.
    booster, tree_method, num_parallel_tree
        XGBoost's kind of model, its training algorithm, and how many trees it grows in a round.
    subsample, sampling_method, colsample_bytree, colsample_bylevel, colsample_bynode, random_state
        XGBoost's sampling of rows and features, and its seed.
    scale_pos_weight, base_score
        The weight of the positive class, and the prediction that boosting starts from.
    monotone_constraints, interaction_constraints
        XGBoost's constraints on features.
    early_stopping_rounds
        Stop after this many rounds with no improvement. The model ends at the best round.
    missing
        A value that means missing, besides NaN. No label or weight may have it.
    n_jobs
        Threads for each worker.
    verbosity, enable_categorical
        Accepted as in XGBoost's estimators, but without effect.
    params
        Any other parameters of XGBoost, by name.
    store
        The store's folder or URL. The default is `.orchestrator`.
    """

    n_estimators: int | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    max_bin: int | None = None
    grow_policy: str | None = None
    learning_rate: float | None = None
    objective: str | UserFunction | None = None
    booster: str | None = None
    tree_method: str | None = None
    gamma: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    subsample: float | None = None
    sampling_method: str | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    scale_pos_weight: float | None = None
    base_score: float | Sequence[float] | None = None
    random_state: int | np.random.RandomState | None = None
    num_parallel_tree: int | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    eval_metric: str | Sequence[str] | UserFunction | None = None
    early_stopping_rounds: int | None = None
    missing: float | None = None
    n_jobs: int | None = None
    device: str | None = None
    verbosity: int | None = None
    enable_categorical: bool | None = None
    params: Mapping[str, Any] | None = None
    validation: float | Mapping[str, Any] | None = None
    maximize: bool | None = None
    guarantee: Literal["auto", "portable", "pinned"] | None = None
    guard: Literal["repair", "stop", "off"] | None = None
    store: Location | None = None
    workers: int | None = None
    scheduler: str | None = None

    @property
    def client(self) -> Client | None:
        """The client that was set, or else Dask's default. With none, `fit` starts a cluster."""
        given: Client | None = vars(self).get("_client")
        with suppress(ValueError):
            return given or (None if self.scheduler else default_client())
        return None

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __sklearn_clone__(self) -> Self:
        copy: Self = super().__sklearn_clone__()
        if hasattr(self, "_client"):
            copy.client = self._client
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_client"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        verbose: bool | int = False,
    ) -> Self:
        """Train on the features `X` and the labels `y`, and return the estimator.

        The last `(X, y)` pair of `eval_set` is scored in each round, and earlier ones at the end.
        """
        if y is None:
            name = type(self).__name__
            raise _Invalid(f"{name} requires y to be passed, but the target y is None.")
        if hasattr(self, "run_"):
            del self.run_
        data = self._table(X, y, sample_weight, base_margin, reset=True)
        pairs = eval_set or ()
        none = [None] * len(pairs)
        others = zip(
            pairs, sample_weight_eval_set or none, base_margin_eval_set or none, strict=True
        )
        sets = [self._table(*pair, weight, margin, reset=False) for pair, weight, margin in others]
        if sample_weight is not None:
            for _, arrays in sets:  # weights of 1, in the labels' own kind of array
                arrays.setdefault("weight", (arrays["label"] == arrays["label"]).astype(float))
        options = self._train_options(data[1])
        if sets:
            options["validation"] = sets.pop()
        if sets:
            options["holdouts"] = {f"validation_{at}": table for at, table in enumerate(sets)}
        with _as_value_errors():
            self.run_: Run = train(data, client=self.client, progress=bool(verbose), **options)
        return self

    def _train_options(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters as arguments of `train`. `arrays` are the labels and weights."""
        params = {name: v for name, v in self.get_params(deep=False).items() if v is not None}
        options = {name: params.pop(name) for name in _TRAIN_OPTIONS if name in params}
        for name, keyword in (("objective", "objective"), ("eval_metric", "metric")):
            if callable(params.get(name)):
                options[keyword] = params.pop(name)
        if (missing := params.pop("missing", np.nan)) == missing:  # it is not NaN
            options["missing"] = [missing]
            for role, values in arrays.items():
                if isinstance(values, np.ndarray) and (values == missing).any():
                    raise _Invalid(
                        f"missing={missing} applies to the {role} too, which has that value. "
                        "Put NaN in its place in X instead."
                    )
        if isinstance(self.random_state, np.random.RandomState):
            params["random_state"] = self.random_state.randint(2**31)
        default = {"objective": self._default_objective(arrays["label"])}
        params = default | params.pop("params", {}) | params
        return options | {"params": {n: v for n, v in params.items() if n not in _WITHOUT_EFFECT}}

    def _default_objective(self, labels: Any) -> str:
        return "reg:squarederror"

    def _features(self, X: Any, *, reset: bool) -> Any:
        """Validate `X`. Tables are not converted, as they may hold text, times and categories."""
        if is_dask(X):
            empty = empty_like(X) if hasattr(X, "columns") else np.empty((0, X.shape[1]))
            validate_data(self, empty, reset=reset, skip_check_array=True)
            return X
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
        )

    def _table(
        self, X: Any, y: Any, weight: Any, margin: Any, *, reset: bool
    ) -> tuple[Any, dict[str, Any]]:
        arrays = {"label": y, "weight": weight, "base_margin": margin}
        _check_order(X, arrays)
        X = self._features(X, reset=reset)
        if not hasattr(y, "to_delayed"):
            y = self._labels(column_or_1d(y, warn=True))
        elif y.ndim == 2 and len(getattr(y, "columns", ())) == 1:
            y = y[y.columns[0]]
        arrays["label"] = y
        return X, {role: _without_index(v) for role, v in arrays.items() if v is not None}

    def _labels(self, y: Array) -> Array:
        return y.astype(np.float64) if y.dtype == object else y

    def _fitted_run(self) -> Run:
        check_is_fitted(self, "run_")
        return self.run_

    def _predicted(self, X: Any, base_margin: Any, output_margin: bool = False) -> Any:
        schema = self._fitted_run().manifest.result.inputs.dataset.layout
        _check_order(X, {"base_margin": base_margin})
        X = self._features(X, reset=False)
        if isinstance(X, np.ndarray) and not schema.sparse:
            X = pd.DataFrame(X, columns=[feature.name for feature in schema.features], copy=False)
        with _as_value_errors():
            data = X if base_margin is None else (X, {"base_margin": _without_index(base_margin)})
            return self.run_.predict(data, output="margin" if output_margin else "prediction")

    def get_booster(self) -> "Booster":
        """Return the model as a plain `xgboost.Booster`."""
        return self._fitted_run().booster

    def save_model(self, file: Location) -> None:
        """Write the model to `file` in XGBoost's format. `run_.save` writes the manifest too."""
        self.get_booster().save_model(str(file))

    def evals_result(self) -> dict[str, dict[str, list[float | None]]]:
        """Return each round's value by set and metric. The sets are named as XGBoost's are."""
        result = self._fitted_run().manifest.result
        names = {"train": "train", "validation": f"validation_{len(result.holdouts)}"}
        return {
            names[name]: {m: [entry.metrics[name][m] for entry in result.history] for m in metrics}
            for name, metrics in result.history[0].metrics.items()
        }

    @property
    def best_iteration(self) -> int:
        """The last round of the model, counted from 0."""
        return self._fitted_run().manifest.result.model.rounds - 1

    @property
    def best_score(self) -> float | None:
        """The model's value of the last metric, on the validation rows if there are any."""
        result = self._fitted_run().manifest.result
        scores = result.metrics.get("validation", result.metrics["train"])
        return scores[result.inputs.recipe.metrics[-1]]

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total gain."""
        names = [f.name for f in self._fitted_run().manifest.result.inputs.dataset.layout.features]
        return np.asarray(self.run_.importance.reindex(names, fill_value=0), np.float64)


def _check_order(X: Any, arrays: Mapping[str, Any]) -> None:
    """Object to X's index in another order. Others are ignored, as in scikit-learn."""
    for role, values in arrays.items():
        if isinstance(X, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame):
            ours, theirs = X.index, values.index
            if len(ours) == len(theirs) and not ours.equals(theirs) and set(ours) == set(theirs):
                problem = (
                    f"The {role} has the index of X in another order. Align it with "
                    ".loc[X.index], or pass .to_numpy() if the rows do match by position."
                )
                if not any(index.equals(pd.RangeIndex(len(X))) for index in (ours, theirs)):
                    raise _Invalid(problem)
                warnings.warn(problem, stacklevel=4)  # a default index may have been lost, or reset


def _without_index(values: Any) -> Any:
    return values if hasattr(values, "to_delayed") else np.asarray(values)


def _values(frame: Any) -> Any:
    """Convert a frame to an array, which has one dimension if the frame has one column."""
    chosen = frame[frame.columns[0]] if len(frame.columns) == 1 else frame
    return chosen.to_dask_array() if hasattr(chosen, "to_delayed") else chosen.to_numpy(copy=True)


def _documented(estimator: E) -> E:
    """Add the docstring that both estimators share, and describe the options of `train`."""
    text = f"{estimator.__doc__}\n\n{inspect.getdoc(_Estimator)}"
    names = inspect.signature(estimator).parameters
    estimator.__doc__ = with_parameters(text, names, RunOptions.__annotations__)
    return estimator


@_documented
class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn regressor that replays exactly, with the arguments of `XGBRegressor`."""

    def predict(self, X: Any, *, output_margin: bool = False, base_margin: Any = None) -> Any:
        """Return an array, lazy for Dask data. A binary objective gives one probability a row."""
        found = self._predicted(X, base_margin, output_margin)
        probabilities = [name for name in found.columns if name.startswith("probability_")]
        if self.run_.manifest.result.inputs.recipe.objective.task == "binary":
            probabilities = probabilities[1:]
        return _values(found[probabilities] if probabilities else found)


@_documented
class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn classifier that replays exactly, with the arguments of `XGBClassifier`."""

    def _labels(self, y: Array) -> Array:
        check_classification_targets(y)
        return y

    def _default_objective(self, labels: Any) -> str:
        """Set `classes_`, and return the objective for that many classes."""
        if hasattr(labels, "to_delayed"):
            distinct: Any = labels.unique() if hasattr(labels, "unique") else np.unique(labels)
            labels = np.asarray(distinct.compute(scheduler=self.client))
        self.classes_: Array = np.unique(labels)
        if len(self.classes_) < 2:
            raise _Invalid("The labels hold only one class, so there is nothing to learn.")
        return "binary:logistic" if len(self.classes_) == 2 else "multi:softprob"

    def predict(self, X: Any, *, output_margin: bool = False, base_margin: Any = None) -> Any:
        """Return the likeliest class of each row, or its margins. Dask data gives a lazy array."""
        if output_margin:
            return _values(self._predicted(X, base_margin, output_margin))
        found = self._predicted(X, base_margin)[["prediction"]]
        return _values(found).astype(self.classes_.dtype)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """Return the probabilities, with a column for each of `classes_`."""
        found = self._predicted(X, base_margin).drop(columns="prediction")
        if not len(found.columns):
            raise _Invalid("This objective gives no probabilities.")
        return _values(found)
