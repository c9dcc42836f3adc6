"""Predicting a batch at a time, in the input's order."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from xgboost import Booster, DMatrix

from orchestrator.compat.openmp import one_thread_after_fork
from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener
from orchestrator.exact.arrays import F32, Array, Matrix
from orchestrator.exact.calibration import is_positive, predictions
from orchestrator.model import boosters, matrices, model_file
from orchestrator.predicting import reasons
from orchestrator.predicting.features import Encoded, FeatureReader
from orchestrator.predicting.options import DEFAULTS, PredictOptions
from orchestrator.records.recipe import output_levels
from orchestrator.records.schema import MAX_COLUMNS
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Bundle
from orchestrator.tables.readers.frames import Joined

_CONTRIBUTION_CELLS = 2**22
"""So many contributions are held at a time, to choose reasons from."""
UNSEEN = "unseen"
_WIDEST_IN_PLACE = 2**15
"""In place, XGBoost spreads out 64 sparse rows at once, which must fit in the processor's cache."""


class LoadedModel:
    """What all predictions of a model share. Nobody else gets its booster, so that never changes.

    A pickle has only the bundle: that of a booster is sound only for the XGBoost that wrote it.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.schema = bundle.manifest.result.inputs.dataset.table_schema

    def __reduce__(self) -> tuple[type, tuple[Bundle]]:
        return LoadedModel, (self.bundle,)

    @property
    def digest(self) -> str:
        return self.bundle.manifest.result.model.digest

    @cached_property
    def booster(self) -> Booster:
        one_thread_after_fork()
        return model_file.load(self.bundle.model)

    @cached_property
    def rounds(self) -> int:
        return self.booster.num_boosted_rounds()

    @cached_property
    def categories(self) -> list[list[str]]:
        return model_file.categories_of(self.booster)

    @cached_property
    def feature_names(self) -> pa.Array:
        return pa.array([feature.name for feature in self.schema.features], pa.string())

    @cached_property
    def reader(self) -> FeatureReader:
        schema = self.schema.only("feature", "base_margin", "exposure")
        return FeatureReader(self.bundle.manifest, schema, self.categories)

    @cached_property
    def leaf_reader(self) -> FeatureReader:
        """No offset changes which leaf a row falls into."""
        return FeatureReader(self.bundle.manifest, self.schema.only("feature"), self.categories)


class BatchPredictor:
    """One kind of output of a model. Given a `LoadedModel`, it costs nothing to make.

    `values` gives the numbers for encoded rows, and `tables` names them and adds the ids.
    """

    def __init__(
        self, model: LoadedModel | Bundle, listener: Listener, options: PredictOptions = DEFAULTS
    ) -> None:
        warn_if_untested(listener)
        self.model = model if isinstance(model, LoadedModel) else LoadedModel(model)
        self.listener, self.options = listener, options
        result = self.model.bundle.manifest.result
        self._recipe, self._recorded = result.inputs.recipe, result.model
        self._targets = self.model.schema.targets
        self._has_probabilities = self._recipe.objective.link != "step"
        self._is_sorted = self._recipe.objective.link == "sorted"
        self._rounds = options.rounds(self.model.rounds)
        is_partial = len(self._rounds) < self.model.rounds
        if result.model.calibration and is_partial and options.output == "prediction":
            raise InputError(
                "iteration_range leaves rounds out, and the calibration holds only for all of "
                "them. Leave it out, or ask for the margins."
            )
        explains = options.reasons or options.output == "contributions"
        if explains and self._recipe.params["multi_strategy"] != "one_output_per_tree":
            raise InputError("There are no contributions for trees with vector leaves.")

    @property
    def categories(self) -> list[list[str]]:
        return self.model.categories

    @property
    def reader(self) -> FeatureReader:
        return self.model.leaf_reader if self.options.output == "leaves" else self.model.reader

    @cached_property
    def _booster(self) -> Booster:
        """The rounds that were asked for."""
        if len(self._rounds) == self.model.rounds:
            return self.model.booster
        return model_file.sliced(self.model.booster, self._rounds.start, self._rounds.stop)

    def predict_source(self, source: Source, frame: Any = None) -> Iterator[pa.Table]:
        """Yield at least one table of predictions, for `frame` or else the files of `source`."""
        yield from self.tables(self.reader.of_source(source, frame, self.listener, self.options))

    def tables(self, batches: Iterable[Encoded]) -> Iterator[pa.Table]:
        for rows in batches:
            predicted = self._answers(rows)
            clashes = rows.ids.keys() & predicted.keys()
            if clashes and rows.features.shape[0]:
                name = min(clashes)
                kind = "id" if name in self.reader.raw.ids else "carried"
                raise InputError(
                    f"The {kind} column {quoted(name)} has the name of an output column."
                )
            yield pa.table(rows.ids | predicted)

    def empty_columns(self) -> dict[str, pa.Array]:
        """Return the prediction columns, with no rows."""
        return self._answers(Encoded.empty())

    def _answers(self, rows: Encoded) -> dict[str, pa.Array]:
        values = self.values(rows)
        columns = self._named(values)
        if self.options.reasons:
            columns |= self._reasons(rows, values)
        if self.options.unseen:
            columns[UNSEEN] = _unseen_columns(rows)
        return columns

    def predict_encoded(
        self, features: Matrix, base_margin: F32 | None, exposure: F32 | None
    ) -> dict[str, pa.Array]:
        return self._named(self.values(Encoded(features, base_margin, exposure)))

    def values(self, rows: Encoded) -> Array:
        """Return a row of numbers for each row. Of two classes, only the second may have one."""
        if not rows.features.shape[0]:
            row = np.full((1, len(self.categories)), np.nan, np.float32)
            return self.values(Encoded(row))[:0]
        offset = boosters.offsets(rows.base_margin, rows.exposure, self._recorded.start_margin)
        if self.options.output == "margin":
            return self._sums(rows, offset, margin=True)
        if self.options.output != "prediction":
            matrix = matrices.plain(rows.features, self.categories, -1, offset)
            is_leaves = self.options.output == "leaves"
            return self._leaves(matrix) if is_leaves else self._contributions(matrix)
        objective, calibration = self._recipe.params["objective"], self._recorded.calibration
        # For these two, XGBoost gives a margin or a class.
        if calibration or objective in ("binary:logitraw", "multi:softmax"):
            margins = self._sums(rows, offset, margin=True)
            return predictions(objective, calibration, margins)
        values = self._sums(rows, offset, margin=False)
        return np.sort(values, axis=1) if self._is_sorted else values  # XGBoost sorts from 3.4

    def _sums(self, rows: Encoded, offset: F32 | None, *, margin: bool) -> F32:
        """Return XGBoost's margins or predictions. In place, DART's would be rounded otherwise."""
        features = rows.features
        is_wide = not isinstance(features, np.ndarray) and features.shape[1] > _WIDEST_IN_PLACE
        if is_wide or self._recipe.params["booster"] == "dart":
            matrix = matrices.plain(features, self.categories, -1, offset)
            return self._booster.predict(
                matrix, output_margin=margin, strict_shape=True, validate_features=False
            )
        return self._in_place(rows, offset, self._rounds, margin)

    def _in_place(self, rows: Encoded, offset: F32 | None, rounds: range, margin: bool) -> F32:
        sums: F32 = self.model.booster.inplace_predict(
            rows.features,
            iteration_range=(rounds.start, rounds.stop),
            predict_type="margin" if margin else "value",
            validate_features=False,
            base_margin=offset,
            strict_shape=True,
        )
        return sums

    def _named(self, values: Array) -> dict[str, pa.Array]:
        output, classes = self.options.output, self._recorded.classes
        if output == "margin":
            return self._by_output("margin", values)
        if output == "contributions":
            return _columns(self._contribution_names, values)
        if output == "leaves":
            return _columns([f"leaf_{tree}" for tree in range(values.shape[1])], values)
        if self._targets and self._recipe.objective.classifies:
            return self._by_label(values)
        if classes is None:
            return self._by_output("prediction", values)
        columns = {"prediction": pa.array(classes).take(likeliest(values, self._recipe.threshold))}
        if self._has_probabilities:
            columns |= _columns([f"probability_{name}" for name in classes], by_class(values))
        return columns

    def _by_label(self, chances: F32) -> dict[str, pa.Array]:
        """Return whether each of several labels applies, and then the probability of each."""
        columns = {}
        decisions = is_positive(chances.T, self._recipe.threshold)
        for target, applies in zip(self._targets, decisions, strict=True):
            type = np.bool_ if target.kind == "boolean" else np.int64
            columns[f"prediction_{target.name}"] = pa.array(applies.astype(type))
        if self._has_probabilities:
            columns |= self._by_output("probability", chances)
        return columns

    def _by_output(self, prefix: str, values: F32) -> dict[str, pa.Array]:
        return _columns([prefix + suffix for suffix in self._suffixes()], values)

    def _suffixes(self) -> list[str]:
        """Return the ending of the column names for each of the model's outputs."""
        if self._targets:
            return [f"_{target.name}" for target in self._targets]
        params, levels = self._recipe.params, output_levels(self._recipe.params)
        outputs = self._recorded.classes or [] if params.get("num_class") else levels
        return [f"_{output}" for output in outputs] if len(outputs) > 1 else [""]

    def _leaves(self, matrix: DMatrix) -> Array:
        """Return the node at which each row ends in each tree, in the order of the model file."""
        leaves = self._booster.predict(matrix, pred_leaf=True, validate_features=False)
        return leaves.reshape(matrix.num_row(), -1).astype(np.int32)

    @cached_property
    def _contribution_names(self) -> list[str]:
        names, features = [], self.model.schema.features
        for suffix in self._suffixes():
            names += [f"contribution{suffix}_{feature.name}" for feature in features]
            names.append(f"bias{suffix}")
        return names

    def _contributions(self, matrix: DMatrix) -> F32:
        names = self._contribution_names
        if len(names) > MAX_COLUMNS or len(set(names)) < len(names):
            raise InputError(
                f"The contributions need {len(names):,} distinct column names, of at most "
                f"{MAX_COLUMNS:,}. Use run.booster.predict(..., pred_contribs=True)."
            )
        return self._shap_values(matrix).reshape(matrix.num_row(), -1)

    def _shap_values(self, matrix: DMatrix) -> F32:
        """Return rows by outputs by features. With the bias, which is last, they add up to margins.

        A row's quantiles are its margins in ascending order, and their SHAP values follow them.
        """
        values = self._booster.predict(
            matrix, pred_contribs=True, strict_shape=True, validate_features=False
        )
        if self._is_sorted and self.options.output != "margin":
            order = boosters.margins(self._booster, matrix).argsort(axis=1, kind="stable")
            values = np.take_along_axis(values, order[:, :, None], axis=1)
        return values

    def _reasons(self, rows: Encoded, predicted: Array) -> dict[str, pa.Array]:
        """Return the reasons for each output, or of several classes for the likeliest."""
        names, outputs = self.model.feature_names, self._suffixes()
        has_classes = bool(self._recipe.params.get("num_class"))
        suffixes = [""] if has_classes else outputs
        shape = len(predicted), len(suffixes), min(self.options.reasons, len(names))
        places, values = np.empty(shape, np.int64), np.empty(shape, np.float32)
        offset = boosters.offsets(rows.base_margin, rows.exposure, self._recorded.start_margin)
        step = max(_CONTRIBUTION_CELLS // (len(names) * len(outputs)), 1)
        for start in range(0, len(predicted), step):
            some = slice(start, start + step)
            own = None if offset is None else offset[some]
            matrix = matrices.plain(rows.features[some], self.categories, -1, own)
            shap = self._shap_values(matrix)[:, :, :-1]
            if has_classes:
                shap = np.take_along_axis(
                    shap, predicted[some].argmax(axis=1)[:, None, None], axis=1
                )
            places[some], values[some] = reasons.leading(shap, shape[2])
        return reasons.as_columns(places, values, names, suffixes)


def _unseen_columns(rows: Encoded) -> pa.Array:
    """Return for each row the columns in which it has a category that training did not see."""
    lists: list[list[str]] = [[] for _ in range(rows.features.shape[0])]
    for name, is_unseen in rows.is_unseen.items():
        for row in np.flatnonzero(is_unseen):
            lists[row].append(name)
    return pa.array(lists, pa.list_(pa.string()))


def by_class(chances: F32) -> F32:
    """Return a probability for each class. For two, a model may give only that of the second."""
    return np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances


def likeliest(chances: F32, threshold: float | None) -> Array:
    """Return the position of each row's class: the first likeliest, or of two by `threshold`."""
    if chances.shape[1] == 1:
        return is_positive(chances[:, 0], threshold).astype(np.intp)
    return np.asarray(chances.argmax(axis=1))


def _columns(names: list[str], values: Array) -> dict[str, pa.Array]:
    return dict(zip(names, map(pa.array, np.ascontiguousarray(values.T)), strict=True))


def index_of(rows: Any) -> "pd.Index | None":
    """Return the index of the user's rows, if they are a pandas frame."""
    rows = rows.features if isinstance(rows, Joined) else rows
    return rows.index if isinstance(rows, pd.DataFrame) else None


def as_pandas(table: pa.Table, rows: Any, ids: Collection[str]) -> pd.DataFrame:
    """Convert predictions. If `rows` is a pandas frame, they get its index and its own `ids`."""
    rows = rows.features if isinstance(rows, Joined) else rows
    columns = dict(zip(table.column_names, map(_values, table.columns), strict=True))
    if ids and isinstance(rows, pd.DataFrame):
        columns |= {str(name): rows[name].array for name in rows if str(name) in ids}
    return pd.DataFrame(columns, index_of(rows))


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_floating(column.type):  # the usual case, and many times faster
        return column.to_numpy()
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return pd.Series(column.to_pylist(), dtype=object).array  # in NumPy, a null would round
    return column.to_pandas(integer_object_nulls=True).array
