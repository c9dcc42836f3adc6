"""Predicting a batch at a time, in the input's order, through the encoder that training uses."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from xgboost import DMatrix

from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener, Notice, Progress
from orchestrator.exact.arrays import F32, Matrix, side_by_side
from orchestrator.exact.links import predict_from
from orchestrator.model import boosters, matrices, model_file
from orchestrator.predicting.options import PredictOptions
from orchestrator.records.recipe import output_levels
from orchestrator.records.schema import MAX_COLUMNS, Schema, sparse_name
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Bundle
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.local import LocalSource
from orchestrator.tables.readers.frames import Joined
from orchestrator.tables.readers.parts import Batch
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.types.recorded import Known
from orchestrator.tables.values import cells, lists, sparse
from orchestrator.tables.values.categories import recode, unseen_notice

_DEFAULTS = PredictOptions()


@dataclass(frozen=True)
class ReadingPlan:
    """The encoder and the id columns for all parts of one source."""

    encoder: Encoder
    ids: dict[str, pa.DataType]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.encoder.names, *self.ids]))


class BatchPredictor:
    """A run's model, loaded once. The public `orchestrator.Predictor` wraps one.

    `tables` predicts a source. A caller with batches of its own takes its steps: `reading`, `plan`
    and `predict_batches`. `columns` predicts rows that are already encoded.
    """

    def __init__(
        self, bundle: Bundle, listener: Listener, options: PredictOptions = _DEFAULTS
    ) -> None:
        warn_if_untested(listener)
        self._listener = listener
        self.bundle, self.options = bundle, options
        result = bundle.manifest.result
        self._recipe, self._model = result.inputs.recipe, result.model
        schema = result.inputs.dataset.table_schema
        self._schema = schema.only("feature", "base_margin", "exposure")
        if options.output == "leaves":  # no offset changes which leaf a row falls into
            self._schema = schema.only("feature")
        self._targets = schema.targets
        self._ids = schema.names("id")
        self._has_probabilities = self._recipe.objective.link != "step"
        self._is_sorted = self._recipe.objective.link == "sorted"
        self._booster = model_file.load(bundle.model)
        self.categories = model_file.categories_of(self._booster)
        self._vocabularies = [pa.array(words, pa.large_string()) for words in self.categories]
        self._known = Known.of(bundle.manifest.provenance.types, schema, self.categories)
        total = self._booster.num_boosted_rounds()
        rounds = options.rounds(total)
        if len(rounds) < total:
            self._booster = model_file.sliced(self._booster, rounds.start, rounds.stop)

    def source_to_read(self, source: Source) -> Source:
        if source.filter:
            raise InputError("predict takes no filter: its rows are the input's, one for one.")
        reading = source.like(self.bundle.manifest.provenance.workflow.data)
        return reading.model_copy(update={"filter": None}).used_for(
            predicting=True, released=self._known.types is None
        )

    def plan(self, reading: Source, columns: Columns) -> ReadingPlan:
        encoder = Encoder.of(self._schema, reading, columns, known=self._known)
        width = self._schema.sparse
        columns.match_case(self._ids)
        ids = {name: columns.natural_type(name) for name in self._ids if columns.has(name)}
        columns.require(ids, "data.id")
        if width and columns.width and columns.width > width:
            self._notify(
                f"Features from {sparse_name(width)} on were not in training, and are not used."
            )
        return ReadingPlan(encoder, ids)

    def predict_source(self, source: Source, frame: Any = None) -> Iterator[pa.Table]:
        """Yield at least one table of predictions, for `frame` or else the files of `source`."""
        reading = self.source_to_read(source)
        local = LocalSource(reading, frame)
        plan = self.plan(reading, local.columns)
        done = 0
        for table in self.predict_batches(plan, local.batches(plan.names)):
            yield table
            done += table.num_rows
            self._listener(Progress("Predicting", done, local.rows))
        if not local.rows:
            yield self.empty_result(plan)

    def predict_batches(self, plan: ReadingPlan, batches: Iterable[Batch]) -> Iterator[pa.Table]:
        unseen: Counter[str] = Counter()
        for batch in batches:
            if batch.table.num_rows:
                yield self._predict(batch, plan, unseen)
        for name, count in (+unseen).items():
            self._notify(unseen_notice(name, count))

    def empty_result(self, plan: ReadingPlan) -> pa.Table:
        ids = {name: pa.array([], type) for name, type in plan.ids.items()}
        return pa.table(ids | self.empty_columns())

    def _notify(self, text: str) -> None:
        self._listener(Notice(text))

    def empty_columns(self) -> dict[str, pa.Array]:
        """Return the prediction columns, with no rows."""
        row = np.full((1, len(self._schema.features)), np.nan, np.float32)
        return {name: column[:0] for name, column in self.predict_encoded(row, None, None).items()}

    def _predict(self, batch: Batch, plan: ReadingPlan, unseen: Counter[str]) -> pa.Table:
        encoded, _ = plan.encoder.encode(batch)
        features = np.empty((len(self._schema.dense_features), encoded.num_rows), np.float32)
        for at, feature in enumerate(self._schema.dense_features):
            if not feature.is_text:
                features[at] = encoded.column(at).to_numpy()
                continue
            values = encoded.column(at).combine_chunks()
            features[at] = recode(values, self._vocabularies[at])
            unseen[feature.name] += int(np.isnan(features[at]).sum()) - values.null_count
        base_margin, exposure = (
            side_by_side([encoded[at].to_numpy() for at in self._schema.positions(role)])
            for role in ("base_margin", "exposure")
        )
        if self._schema.sparse:
            matrix = sparse.matrix_of(encoded[sparse.COLUMN], self._schema.sparse)
        else:
            matrix = np.ascontiguousarray(features.T)
        predicted = self.predict_encoded(matrix, base_margin, exposure)
        clashes = plan.ids.keys() & predicted.keys()
        if clashes:
            name = min(clashes)
            raise InputError(f"The id column {quoted(name)} has the name of an output column.")
        ids = {n: as_id(batch, n, type, plan.encoder.source) for n, type in plan.ids.items()}
        return pa.table(ids | predicted)

    def predict_encoded(
        self, features: Matrix, base_margin: F32 | None, exposure: F32 | None
    ) -> dict[str, pa.Array]:
        classes = self._model.classes
        offset = boosters.offsets(base_margin, exposure, self._model.start_margin)
        matrix = matrices.plain(features, self.categories, -1, offset)
        if self.options.output == "margin":
            return self._by_output("margin", boosters.margins(self._booster, matrix))
        if self.options.output == "contributions":
            return self._contributions(matrix)
        if self.options.output == "leaves":
            return self._leaves(matrix)
        objective = self._recipe.params["objective"]
        if objective in ("binary:logitraw", "multi:softmax"):  # XGBoost gives a margin or a class
            values = predict_from(objective, boosters.margins(self._booster, matrix))
        else:
            values = self._booster.predict(matrix, strict_shape=True, validate_features=False)
        if self._is_sorted:  # which XGBoost does only from 3.4
            values = np.sort(values, axis=1)
        if self._targets and self._recipe.objective.classifies:
            return self._by_label(values)
        if classes is None:
            return self._by_output("prediction", values)
        if values.shape[1] == 1:
            values = np.hstack([1 - values, values])
        columns = {"prediction": pa.array(classes).take(values.argmax(axis=1))}
        if self._has_probabilities:
            for name, probability in zip(classes, values.T, strict=True):
                columns[f"probability_{name}"] = pa.array(probability)
        return columns

    def _by_label(self, chances: F32) -> dict[str, pa.Array]:
        """Return whether each of several labels applies, and then the probability of each."""
        columns = {}
        for target, applies in zip(self._targets, chances.T > 0.5, strict=True):
            type = np.bool_ if target.kind == "boolean" else np.int64
            columns[f"prediction_{target.name}"] = pa.array(applies.astype(type))
        if self._has_probabilities:
            columns |= self._by_output("probability", chances)
        return columns

    def _by_output(self, prefix: str, values: F32) -> dict[str, pa.Array]:
        names = [prefix + suffix for suffix in self._suffixes()]
        return dict(zip(names, map(pa.array, values.T), strict=True))

    def _suffixes(self) -> list[str]:
        """Return the ending of the column names for each of the model's outputs."""
        if self._targets:
            return [f"_{target.name}" for target in self._targets]
        params, levels = self._recipe.params, output_levels(self._recipe.params)
        outputs = self._model.classes or [] if params.get("num_class") else levels
        return [f"_{output}" for output in outputs] if len(outputs) > 1 else [""]

    def _leaves(self, matrix: DMatrix) -> dict[str, pa.Array]:
        """Return the node at which each row ends in each tree, in the order of the model file."""
        leaves = self._booster.predict(matrix, pred_leaf=True, validate_features=False)
        leaves = leaves.reshape(matrix.num_row(), -1).astype(np.int32)
        return {f"leaf_{tree}": pa.array(nodes) for tree, nodes in enumerate(leaves.T)}

    def _contributions(self, matrix: DMatrix) -> dict[str, pa.Array]:
        """Return the SHAP values. With the bias, those of an output add up to its margin.

        A row's quantiles are its margins in ascending order, and their SHAP values follow them.
        """
        names = []
        for suffix in self._suffixes():
            names += [f"contribution{suffix}_{feature.name}" for feature in self._schema.features]
            names.append(f"bias{suffix}")
        if len(names) > MAX_COLUMNS or len(set(names)) < len(names):
            raise InputError(
                f"The contributions need {len(names):,} distinct column names, of at most "
                f"{MAX_COLUMNS:,}. Use run.booster.predict(..., pred_contribs=True)."
            )
        if self._recipe.params["multi_strategy"] != "one_output_per_tree":
            raise InputError("There are no contributions for trees with vector leaves.")
        values = self._booster.predict(
            matrix, pred_contribs=True, strict_shape=True, validate_features=False
        )
        if self._is_sorted:
            order = boosters.margins(self._booster, matrix).argsort(axis=1, kind="stable")
            values = np.take_along_axis(values, order[:, :, None], axis=1)
        return dict(zip(names, map(pa.array, values.reshape(len(values), -1).T), strict=True))


def index_of(rows: Any) -> "pd.Index | None":
    """Return the index of the user's rows, if they are a pandas frame."""
    rows = rows.features if isinstance(rows, Joined) else rows
    return rows.index if isinstance(rows, pd.DataFrame) else None


def as_pandas(table: pa.Table, rows: Any, ids: list[str]) -> pd.DataFrame:
    """Convert predictions. If `rows` is a pandas frame, they get its index and its id columns."""
    rows = rows.features if isinstance(rows, Joined) else rows
    columns = dict(zip(table.column_names, map(_values, table.columns), strict=True))
    if ids and isinstance(rows, pd.DataFrame):
        columns |= {str(name): rows[name].array for name in rows if str(name) in ids}
    return pd.DataFrame(columns, index_of(rows))


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_floating(column.type):  # the usual case, and many times faster
        return column.to_numpy()
    return column.to_pandas(integer_object_nulls=True).array


def as_id(batch: Batch, name: str, type: pa.DataType, source: Source) -> pa.Array:
    column = batch.table[name].combine_chunks()
    if batch.part.is_untyped:
        column = cells.clean(column, source)
    return column.cast(type)


@dataclass(frozen=True)
class RawColumns:
    """A manifest does not say whether the feature `emb_7` was a column, or a position of `emb`."""

    scalars: list[str]
    """The features and the offsets."""
    positions: list[str]
    """Those of them that may come from a list."""
    nested: list[str]
    """The list and vector columns that may stand in for features."""
    ids: list[str]

    @classmethod
    def of(cls, schema: Schema) -> "RawColumns":
        features = [feature.name for feature in schema.scalar_features]
        offsets = schema.names("base_margin") + schema.names("exposure")
        scalars = dict.fromkeys(features + offsets)
        lists_of = {name: where[0] for name in features if (where := lists.position_of(name))}
        owners = {name: owner for name, owner in lists_of.items() if owner not in scalars}
        nested = [*dict.fromkeys(owners.values()), *([schema.vector.name] if schema.vector else [])]
        return cls(list(scalars), list(owners), nested, schema.names("id"))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.scalars, *self.nested, *self.ids]))
