"""scikit-learn estimators, with the arguments and habits of XGBoost's own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import scipy.sparse
from distributed import Client, default_client
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from orchestrator.api.functions.training import train
from orchestrator.api.run import Run
from orchestrator.errors import InputError
from orchestrator.exact.arrays import Array
from orchestrator.records.locations import Location
from orchestrator.runs.user_code.functions import UserFunction
from orchestrator.tables.readers.frames import is_dask

if TYPE_CHECKING:
    from xgboost import Booster

_WITHOUT_EFFECT = ("verbosity", "enable_categorical")
_OF_TRAIN = ("guarantee", "guard", "maximize", "store", "workers", "scheduler", "validation")


class _Invalid(InputError, ValueError):
    """scikit-learn expects a ValueError for bad input."""


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _Invalid(str(error)) from None


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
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
        """The one that was set, or else Dask's default. With none, `fit` starts a local cluster."""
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
        """The last pair of `eval_set` is the validation data, and earlier ones are holdouts."""
        if y is None:
            raise _Invalid(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        data = self._table(X, y, sample_weight, base_margin, reset=True)
        none = [None] * len(eval_set or ())
        others = zip(
            eval_set or (),
            sample_weight_eval_set or none,
            base_margin_eval_set or none,
            strict=True,
        )
        sets = [self._table(*pair, weight, margin, reset=False) for pair, weight, margin in others]
        for _, beside in sets if sample_weight is not None else ():
            beside.setdefault("weight", (beside["label"] == beside["label"]).astype(float))
        params = {
            name: value for name, value in self.get_params(deep=False).items() if value is not None
        }
        options = {name: params.pop(name) for name in _OF_TRAIN if name in params}
        for name, keyword in (("objective", "objective"), ("eval_metric", "metric")):
            if callable(params.get(name)):
                options[keyword] = params.pop(name)
        if (missing := params.pop("missing", np.nan)) == missing:
            options["missing"] = [missing]
            for role, values in data[1].items():
                if isinstance(values, np.ndarray) and (values == missing).any():
                    raise _Invalid(
                        f"missing={missing} applies to the {role} too, which has that value. "
                        "Put NaN in its place in X instead."
                    )
        if isinstance(self.random_state, np.random.RandomState):
            params["random_state"] = check_random_state(self.random_state).randint(2**31)
        params = (
            {"objective": self._objective(data[1]["label"])} | params.pop("params", {}) | params
        )
        if sets:
            options["validation"] = sets.pop()
            options["holdouts"] = {
                f"validation_{at}": table for at, table in enumerate(sets)
            } or None
        with _as_value_errors():
            self.run_: Run = train(
                data,
                params={name: v for name, v in params.items() if name not in _WITHOUT_EFFECT},
                client=self.client,
                progress=bool(verbose),
                **options,
            )
        return self

    def _objective(self, labels: Any) -> str:
        """For when none is set."""
        return "reg:squarederror"

    def _features(self, X: Any, *, reset: bool) -> Any:
        """Tables are left as they are, since they may hold text, times and categories."""
        if is_dask(X):
            validate_data(
                self,
                getattr(X, "_meta", X) if hasattr(X, "columns") else np.empty((0, X.shape[1])),
                reset=reset,
                skip_check_array=True,
            )
            return X
        if hasattr(X, "columns"):
            X = validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = validate_data(
                self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
        if reset:
            return X
        schema = getattr(self, "run_", None) and self.run_.manifest.result.inputs.dataset.layout
        if (
            schema
            and not schema.sparse
            and not hasattr(X, "columns")
            and not scipy.sparse.issparse(X)
        ):
            return pd.DataFrame(
                X, columns=[feature.name for feature in schema.features], copy=False
            )
        return X

    def _table(
        self, X: Any, y: Any, weight: Any, margin: Any, *, reset: bool
    ) -> tuple[Any, dict[str, Any]]:
        if reset and hasattr(self, "run_"):
            del self.run_
        X = self._features(X, reset=reset)
        if not hasattr(y, "to_delayed"):
            y = self._labels(column_or_1d(y, warn=True))
        beside = {"label": y, "weight": weight, "base_margin": margin}
        return X, {
            role: _positional(values) for role, values in beside.items() if values is not None
        }

    def _labels(self, y: Array) -> Array:
        return y.astype(np.float64) if y.dtype == object else y

    def _predicted(self, X: Any, base_margin: Any, output: Any = "prediction") -> Any:
        check_is_fitted(self, "run_")
        X = self._features(X, reset=False)
        with _as_value_errors():
            data = X if base_margin is None else (X, {"base_margin": _positional(base_margin)})
            return self.run_.predict(data, output=output)

    def predict(self, X: Any, *, output_margin: bool = False, base_margin: Any = None) -> Any:
        """An array, or for Dask data a lazy one."""
        return _values(self._predicted(X, base_margin, "margin" if output_margin else "prediction"))

    def get_booster(self) -> "Booster":
        check_is_fitted(self, "run_")
        return self.run_.booster

    def save_model(self, file: Location) -> None:
        """As a plain XGBoost model. `run_.save` writes the manifest too."""
        self.get_booster().save_model(str(file))

    def evals_result(self) -> dict[str, dict[str, list[float | None]]]:
        """By set and metric, the value after each round. The sets are named as XGBoost's are."""
        check_is_fitted(self, "run_")
        result = self.run_.manifest.result
        names = {"train": "train", "validation": f"validation_{len(result.holdouts)}"}
        return {
            names[name]: {m: [entry.metrics[name][m] for entry in result.history] for m in metrics}
            for name, metrics in result.history[0].metrics.items()
        }

    @property
    def best_iteration(self) -> int:
        """The last round of the model, counted from 0."""
        check_is_fitted(self, "run_")
        return self.run_.manifest.result.model.rounds - 1

    @property
    def best_score(self) -> float | None:
        """The last metric, on the validation rows if there are any."""
        check_is_fitted(self, "run_")
        metrics = self.run_.metrics
        name = self.run_.manifest.result.inputs.recipe.metrics[-1]
        return metrics.get("validation", metrics["train"])[name]

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total gain."""
        check_is_fitted(self, "run_")
        names = [f.name for f in self.run_.manifest.result.inputs.dataset.layout.features]
        return np.asarray(self.run_.importance.reindex(names, fill_value=0), np.float64)


def _positional(values: Any) -> Any:
    return values if hasattr(values, "to_delayed") else np.asarray(values)


def _values(frame: Any) -> Any:
    """One column gives one dimension."""
    chosen = frame[frame.columns[0]] if len(frame.columns) == 1 else frame
    return chosen.to_dask_array() if hasattr(chosen, "to_delayed") else chosen.to_numpy(copy=True)


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor that replays exactly. After `fit`, `run_` is the run, with its manifest.

    It takes the arguments of `xgboost.XGBRegressor`, and others of XGBoost's in `params`.
    `validation`, `guarantee`, `guard`, `store`, `workers` and `scheduler` are those of `train`.
    """

    def predict(self, X: Any, *, output_margin: bool = False, base_margin: Any = None) -> Any:
        """An array, or for Dask data a lazy one. A binary objective gives one probability."""
        found = self._predicted(X, base_margin, "margin" if output_margin else "prediction")
        chances = [name for name in found.columns if name.startswith("probability_")]
        if self.run_.manifest.result.inputs.recipe.objective.task == "binary":
            chances = chances[1:]
        return _values(found[chances] if chances else found)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier that replays exactly. After `fit`, `run_` is the run, with its manifest.

    It takes the arguments of `xgboost.XGBClassifier`, and others of XGBoost's in `params`.
    `validation`, `guarantee`, `guard`, `store`, `workers` and `scheduler` are those of `train`.
    """

    def _labels(self, y: Array) -> Array:
        check_classification_targets(y)
        return y

    def _objective(self, labels: Any) -> str:
        if hasattr(labels, "to_delayed"):
            distinct: Any = labels.unique() if hasattr(labels, "unique") else np.unique(labels)
            labels = np.asarray(distinct.compute(scheduler=self.client))
        self.classes_: Array = np.unique(labels)
        if len(self.classes_) < 2:
            raise _Invalid("The labels hold only one class, so there is nothing to learn.")
        return "binary:logistic" if len(self.classes_) == 2 else "multi:softprob"

    def predict(self, X: Any, *, output_margin: bool = False, base_margin: Any = None) -> Any:
        """The likeliest class of each row. For Dask data it is a lazy array."""
        if output_margin:
            return super().predict(X, output_margin=True, base_margin=base_margin)
        found = self._predicted(X, base_margin)[["prediction"]]
        return _values(found).astype(self.classes_.dtype)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """A column for each of `classes_`."""
        found = self._predicted(X, base_margin).drop(columns="prediction")
        if not len(found.columns):
            raise _Invalid("This objective gives no probabilities.")
        return _values(found)
