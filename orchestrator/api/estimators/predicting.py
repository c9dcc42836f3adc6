"""What an estimator does once it has a model: predicting, saving and loading."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data
from xgboost import Booster

from orchestrator.api.arguments.arrays import default_names, joined
from orchestrator.api.estimators import inputs
from orchestrator.api.estimators.inputs import Invalid, as_value_errors
from orchestrator.api.estimators.model_files import FittedModel
from orchestrator.api.estimators.parameters import ESTIMATOR, HasClient, Parameters
from orchestrator.api.run import Run
from orchestrator.compat.dask_graphs import empty_like
from orchestrator.display.progress import listening
from orchestrator.errors import quoted
from orchestrator.events import ignore
from orchestrator.exact.arrays import Array
from orchestrator.model import model_file
from orchestrator.model.forest import Forest
from orchestrator.predicting.features import Encoded
from orchestrator.predicting.options import IterationRange, Output, PredictOptions
from orchestrator.predicting.predict import on_partitions
from orchestrator.predicting.predictor import BatchPredictor, LoadedModel, index_of, likeliest
from orchestrator.predicting.routed import TablePredictor
from orchestrator.records.locations import Location
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.schema import sparse_name
from orchestrator.records.wording import called_by, methods_from_python
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.frames import columns_of, frame_of, is_dask

_IMPORTANCES = ("total_gain", "gain", "weight", "cover", "total_cover")
_MODELS: WeakKeyDictionary[Run, FittedModel] = WeakKeyDictionary()
"""The model of each run in use. scikit-learn requires that predicting set no attribute."""
Finish = Callable[[Array], Array]
"""A function from the model's values for some rows to what a method returns for them."""


@methods_from_python(ESTIMATOR)
class Predicting(HasClient, Parameters):
    run_: Run
    _loaded: FittedModel
    """The model that `load_model` read, which has no run."""
    _given: dict[str, Any]
    """The form in which `fit` was given each column of categories."""
    _columns: list[str]
    """The names of the columns that `fit` was given."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_") or hasattr(self, "_loaded")

    def _forget(self) -> None:
        for name in ("run_", "_loaded", "_given", "feature_names_in_", "_columns", "_label_names"):
            self.__dict__.pop(name, None)

    def _model(self) -> FittedModel:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} needs fit or load_model first.")
        if "_loaded" in vars(self):
            return self._loaded
        run = self.run_
        return _MODELS.get(run) or _MODELS.setdefault(run, FittedModel.of_run(run._bundle))

    def _fitted_run(self) -> Run:
        self._model()
        if not hasattr(self, "run_"):
            raise NotFittedError("A model file has no history. For that, use orchestrator.load.")
        return self.run_

    def _features(self, X: Any, *, reset: bool) -> Any:
        """Validate `X`. Tables are not converted, as they may hold text, times and categories."""
        if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
            X = frame_of(X)
        beside = self._not_features()
        if reset:
            inputs.require_columns(X, beside)
        if is_dask(X) and not hasattr(X, "columns"):
            validate_data(self, np.empty((0, X.shape[1])), reset=reset, skip_check_array=True)
            return X
        if hasattr(X, "columns"):
            if not (reset or hasattr(self, "feature_names_in_")):
                return self._without_names(X)
            if "_loaded" in vars(self) and self._has_lists(X):
                return X
            # Which other tables scikit-learn finds the names of depends on its version.
            header = empty_like(X) if hasattr(X, "iloc") else pd.DataFrame(columns=columns_of(X))
            header = header.drop(columns=beside, errors="ignore") if beside else header
            validate_data(self, header, reset=reset, skip_check_array=True)
            return X
        is_sound = inputs.is_sound(X)
        is_unnamed = not (reset or hasattr(self, "feature_names_in_"))
        if is_sound and is_unnamed and X.shape[1] == self.n_features_in_:
            return X  # scikit-learn would only find, slowly, that it is no kind of frame
        options = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        return validate_data(self, X, reset=reset, skip_check_array=is_sound, **options)

    def _not_features(self) -> list[str]:
        """Return the names of the columns of `X` that have another role."""
        names: list[Any] = [] if self.exposure is None else [self.exposure]
        if self.id is not None:
            names += self.id if isinstance(self.id, list | tuple) else [self.id]
        if not all(isinstance(name, str) for name in names):
            raise Invalid("id and exposure take the names of columns. Give arrays to fit.")
        return names + (
            self._loaded.encoding.layout.names("exposure") if "_loaded" in vars(self) else []
        )

    def _has_lists(self, X: Any) -> bool:
        """A model file names only a list's positions, which prediction finds by those names."""
        others = set(columns_of(X)).difference(self.feature_names_in_)
        return bool(others and others & {*self._loaded.loaded().reader.raw.nested})

    def _without_names(self, X: Any) -> Any:
        """Validate a table for a model whose features have positions or numbers for names."""
        given = inputs.column_names(X)
        validate_data(self, np.empty((0, len(given))), reset=False, skip_check_array=True)
        names = self._fitted_names()
        if set(given) == set(names):
            return X
        if _are_positions(given) or (_are_positions(names) and _are_numbered(given)):
            return inputs.renamed(X, names)
        raise Invalid(
            f"X has named columns, such as {quoted(given[0])}, but the model was fitted without "
            "those names, so nothing tells which feature each one is. If a pipeline made its "
            "array, predict with the pipeline. If they are the same columns in the same order, "
            "pass X.to_numpy(), or validate_features=False."
        )

    def _fitted_names(self) -> list[str]:
        """A model file, or a pickle of an earlier release, has only those of its features."""
        if hasattr(self, "_columns"):
            return self._columns or list(map(sparse_name, range(self.n_features_in_)))
        return [feature.name for feature in self._model().encoding.layout.features]

    def _rows(
        self, X: Any, base_margin: Any = None, validate_features: bool = True, exposure: Any = None
    ) -> tuple[Any, LoadedModel]:
        """Return validated rows, and the model for them. An array's columns go by position."""
        model = self._model()
        X, beside = inputs.checked(X, {"base_margin": base_margin, "exposure": exposure})
        by_position = not validate_features and hasattr(X, "columns")
        if by_position and len(X.columns) == self.n_features_in_:
            X = inputs.renamed(X, list(getattr(self, "feature_names_in_", self._fitted_names())))
        X = self._features(X, reset=False)
        is_sparse = inputs.is_sparse(X)
        has_names = is_sparse or model.is_positional or hasattr(X, "columns")
        if not has_names and len(model.names) == self.n_features_in_:
            X = inputs.renamed(X, model.names)
        sparse = is_sparse and "_loaded" in vars(self)
        arrays = {role: inputs.without_index(v) for role, v in beside.items() if v is not None}
        if not arrays:
            return X, model.loaded(sparse=sparse)
        with as_value_errors():
            names = tuple(np.atleast_1d(default_names(arrays, X).get("base_margin", [])).tolist())
            if names and len(names) != len(model.start_margin):
                raise Invalid(
                    f"base_margin has {len(names)} column(s), for a model of "
                    f"{len(model.start_margin)} output(s)."
                )
            loaded = model.loaded(sparse=sparse, margins=names)
            return joined((X, arrays), loaded.bundle.manifest.provenance.workflow.data), loaded

    def _predicted(
        self,
        X: Any,
        output: Output,
        finish: Finish = np.asarray,
        base_margin: Any = None,
        iteration_range: IterationRange | None = None,
        validate_features: bool = True,
        exposure: Any = None,
    ) -> Any:
        """Return the finished values, which have one dimension if they have one column."""
        rows, model = self._rows(X, base_margin, validate_features, exposure)
        with as_value_errors():
            options = PredictOptions(output, iteration_range)
            if not is_dask(rows):
                values = _values(finish, options, rows, model)
                return values[:, 0] if values.shape[1:] == (1,) else values
            empty = finish(BatchPredictor(model, ignore, options).values(Encoded.empty()))
            predict = partial(_values_as_frame, finish, options)
            frame = on_partitions(predict, rows, model, _as_frame(empty, None))
        return as_array(frame, X).astype(empty.dtype)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        exposure: Any = None,
        iteration_range: IterationRange | None = None,
    ) -> Any:
        """Return an array of predictions or of margins, which is lazy for Dask data.

        A classifier gives each row's likeliest class, or for each of several labels whether it
        applies. Any other estimator gives one probability a row for a binary objective.
        """
        output: Output = "margin" if output_margin else "prediction"
        finish = self._finish(output)
        return self._returned(
            self._predicted(
                X, output, finish, base_margin, iteration_range, validate_features, exposure
            )
        )

    def _finish(self, output: Output) -> Finish:
        """Return the function that gives what `predict` returns."""
        model = self._model()
        if model.encoding.targets:  # scikit-learn requires this of a regressor with several
            return partial(np.asarray, dtype=np.float64)
        has_no_probabilities = OBJECTIVES[model.params["objective"]].link == "step"
        if output == "prediction" and model.encoding.classes and has_no_probabilities:
            return partial(chosen, pd.Series(model.encoding.classes).to_numpy())
        return np.asarray

    def _predict_block(self, X: Any) -> Any:
        return self._predicted(X, "prediction", self._finish("prediction"))

    def apply(self, X: Any, iteration_range: IterationRange | None = None) -> Any:
        """Return the leaf that each row ends in, with a column for each tree."""
        return self._returned(self._predicted(X, "leaves", iteration_range=iteration_range))

    def _booster(self) -> Booster:
        """Return the model on its own codes, to describe it. Predictions use the same object."""
        return self._model().loaded().booster

    def get_booster(self) -> Booster:
        """Return the model as a plain `xgboost.Booster`, for input such as `fit` was given."""
        model = self._model()
        booster = self.run_._booster if hasattr(self, "run_") else model_file.load(model.content)
        with as_value_errors():
            booster = model.for_stock(booster, vars(self).get("_given", {}))
        unnamed = list(map(sparse_name, range(booster.num_features())))
        if booster.feature_names == unnamed and not hasattr(self, "feature_names_in_"):
            booster.feature_names = None  # or it would refuse the arrays that it was trained on
        if hasattr(self, "run_") and self.run_.manifest.result.inputs.recipe.early_stopping:
            score = np.nan if self.best_score is None else self.best_score
            booster.set_attr(best_iteration=str(self.best_iteration), best_score=str(score))
        return booster

    def save_model(self, file: Location) -> None:
        """Write the model to `file` in XGBoost's format. `run_.save` writes the manifest too."""
        with as_value_errors():
            self._model().save(self.get_booster(), file)

    def load_model(self, file: Location | bytes | bytearray) -> None:
        """Predict from now on with a model that `save_model`, or stock XGBoost, wrote."""
        options = self._train_options()
        with as_value_errors():
            reading = Reading.parse(
                {n: options.get(n) for n in ("missing", "missing_in")}, "missing"
            )
            model = FittedModel.of_file(file, reading)
        self._check_loaded(model)
        self._forget()
        self._loaded, features = model, model.encoding.layout.features
        names = [feature.name for feature in features]
        self.n_features_in_: int = len(names)
        if not _are_positions(names):
            self.feature_names_in_ = np.array(names, object)

    def _check_loaded(self, model: FittedModel) -> None:
        """Refuse a model that this kind of estimator cannot predict with."""

    @property
    def best_iteration(self) -> int:
        """The last round of the model, counted from 0."""
        if not hasattr(self, "run_"):
            return self._booster().num_boosted_rounds() - 1
        result = self.run_.manifest.result
        return result.inputs.inherited_rounds + result.model.rounds - 1

    @property
    def best_score(self) -> float | None:
        """The model's value of the last metric, on the validation rows if there are any."""
        result = self._fitted_run().manifest.result
        scores = result.metrics.get("validation", result.metrics["train"])
        return scores[result.inputs.recipe.metrics[-1]]

    @property
    def intercept_(self) -> Array:
        """The `base_score`, with a value for each output."""
        return np.array(Forest.of_round(self._booster(), 0).base_score, np.float32)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the measure that `importance_type` names."""
        booster, measure = self._booster(), self.importance_type or _IMPORTANCES[0]
        if measure not in _IMPORTANCES:
            raise Invalid(
                f"importance_type is {quoted(measure)}, not one of {', '.join(_IMPORTANCES)}."
            )
        scores = booster.get_score(importance_type=measure)
        names = booster.feature_names or map(sparse_name, range(booster.num_features()))
        sizes = np.array([scores.get(name, 0) for name in names], np.float64)
        return sizes / sizes.sum() if 0 < sizes.sum() < np.inf else np.zeros_like(sizes)


def _are_positions(names: list[str]) -> bool:
    return names in ([spell(at) for at in range(len(names))] for spell in (str, sparse_name))


def _are_numbered(names: list[str]) -> bool:
    """Tell whether these are, in their order, the numbers that pandas or Polars give for names."""
    numbers = [name.removeprefix("column_") for name in names]
    return all(map(str.isdecimal, numbers)) and numbers == sorted(numbers, key=int)


def chosen(classes: Array, chances: Array, threshold: float | None = None) -> Array:
    """Return each row's predicted class."""
    return classes.take(likeliest(chances, threshold))


def _values(finish: Finish, options: PredictOptions, rows: Any, model: LoadedModel) -> Array:
    with listening(False) as listener:
        predictor = TablePredictor(model, listener, options)
        blocks = [finish(predictor.values(b)) for b in predictor.reader.of_frame(rows, listener)]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _values_as_frame(
    finish: Finish, options: PredictOptions, rows: Any, model: LoadedModel
) -> pd.DataFrame:
    with called_by(ESTIMATOR):  # a lazy result is computed after `predict` has returned
        return _as_frame(_values(finish, options, rows, model), index_of(rows))


def _as_frame(values: Array, index: Any) -> pd.DataFrame:
    """Dask's optimiser fails on a selected column whose name is a number."""
    return pd.DataFrame(values, index, copy=False).rename(columns=sparse_name)


def as_array(frame: Any, X: Any) -> Any:
    """Convert predictions for `X` to an array, which has one dimension if they have one column."""
    columns = frame[frame.columns[0]] if len(frame.columns) == 1 else frame
    if not inputs.is_lazy(columns):
        return columns.to_numpy()
    sizes = getattr(X, "chunks", [[np.nan]])[0]
    return columns.to_dask_array(None if np.isnan(sizes).any() else sizes)
