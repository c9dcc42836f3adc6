"""Predicting a batch at a time, in the input's order, through the encoder that training uses."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from xgboost import DMatrix

from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener, Notice, Progress
from orchestrator.exact.arrays import F32, Matrix, side_by_side
from orchestrator.model import boosters, matrices, model_file
from orchestrator.model.margins import offsets
from orchestrator.predicting import probabilities
from orchestrator.predicting.options import PredictOptions
from orchestrator.records.recipe import output_levels
from orchestrator.records.schema import MAX_COLUMNS, sparse_name
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Bundle
from orchestrator.tables import sparse
from orchestrator.tables.columns import Columns
from orchestrator.tables.encoding import cells
from orchestrator.tables.encoding.categories import recode, unseen_notice
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.local import LocalSource
from orchestrator.tables.readers.parts import Batch

_USUAL = PredictOptions()


@dataclass(frozen=True)
class ReadingPlan:
    """The encoder and the id columns for all parts of one source."""

    encoder: Encoder
    ids: dict[str, pa.DataType]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.encoder.names, *self.ids]))


class Predictor:
    def __init__(self, bundle: Bundle, listener: Listener, wanted: PredictOptions = _USUAL) -> None:
        warn_if_untested(listener)
        self._listener, self._manifest, self._output = listener, bundle.manifest, wanted.output
        result = bundle.manifest.result
        self._recipe, self._model = result.inputs.recipe, result.model
        self._schema = result.inputs.dataset.table_schema.only("feature", "base_margin", "exposure")
        if wanted.output == "leaves":  # no offset changes which leaf a row falls into
            self._schema = self._schema.only("feature")
        self._targets = result.inputs.dataset.table_schema.targets
        self._ids = result.inputs.dataset.table_schema.names("id")
        self._booster = model_file.load(bundle.model)
        self.categories = model_file.categories_of(self._booster)
        self._vocabularies = [pa.array(words, pa.large_string()) for words in self.categories]
        rounds = wanted.rounds(total := self._booster.num_boosted_rounds())
        if len(rounds) < total:
            self._booster = model_file.sliced(self._booster, rounds.start, rounds.stop)

    def reading(self, given: Source) -> Source:
        if given.filter:
            raise InputError("predict takes no filter: its rows are the input's, one for one.")
        source = given.like(self._manifest.provenance.workflow.data)
        return source.model_copy(update={"filter": None})

    def plan(self, reading: Source, columns: Columns) -> ReadingPlan:
        encoder, width = Encoder.of(self._schema, reading, columns), self._schema.sparse
        ids = {name: columns.natural_type(name) for name in self._ids if columns.has(name)}
        columns.require(ids, "data.id")
        if width and columns.width and columns.width > width:
            self._notify(
                f"Features from {sparse_name(width)} on were not in training, and are not used."
            )
        return ReadingPlan(encoder, ids)

    def tables(self, given: Source, frame: Any = None) -> Iterator[pa.Table]:
        """Yield at least one table of predictions, for `frame` or else the files of `given`."""
        local = LocalSource(reading := self.reading(given), frame, self._notify)
        plan, done = self.plan(reading, local.columns), 0
        for table in self.predict_batches(plan, local.batches(plan.names)):
            yield table
            self._listener(Progress("Predicting", done := done + table.num_rows, local.rows))
        if skipped := sum(found.skipped for found in local.surveys):
            self._notify(
                f"{skipped:,} line(s) of only separators are not rows, and get no prediction."
            )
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
        return pa.table(ids | self.empty())

    def _notify(self, text: str) -> None:
        self._listener(Notice(text))

    def empty(self) -> dict[str, pa.Array]:
        """Return the prediction columns, with no rows."""
        row = np.full((1, len(self._schema.features)), np.nan, np.float32)
        return {name: column[:0] for name, column in self.columns(row, None, None).items()}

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
        predicted = self.columns(matrix, base_margin, exposure)
        for name in set(plan.ids) & set(predicted):
            raise InputError(f"The id column {quoted(name)} has the name of an output column.")
        ids = {n: as_id(batch, n, type, plan.encoder.source) for n, type in plan.ids.items()}
        return pa.table(ids | predicted)

    def columns(
        self, features: Matrix, base_margin: F32 | None, exposure: F32 | None
    ) -> dict[str, pa.Array]:
        params, classes = self._recipe.params, self._model.classes
        offset = offsets(base_margin, exposure, self._model.start_margin)
        matrix = matrices.plain(features, self.categories, -1, offset)
        if self._output == "margin":
            return self._by_output("margin", boosters.margins(self._booster, matrix))
        if self._output == "contributions":
            return self._contributions(matrix)
        if self._output == "leaves":
            return self._leaves(matrix)
        if params["objective"] in ("binary:logitraw", "multi:softmax"):
            link = probabilities.softmax if params.get("num_class") else probabilities.sigmoid
            values = link(boosters.margins(self._booster, matrix))
        else:
            values = self._booster.predict(matrix, strict_shape=True, validate_features=False)
        if self._targets and self._recipe.objective.classifies:
            return self._by_label(values)
        if classes is None:
            return self._by_output("prediction", values)
        if values.shape[1] == 1:
            values = np.hstack([1 - values, values])
        columns = {"prediction": pa.array(classes).take(values.argmax(axis=1))}
        if params["objective"] != "binary:hinge":
            for name, probability in zip(classes, values.T, strict=True):
                columns[f"probability_{name}"] = pa.array(probability)
        return columns

    def _by_label(self, chances: F32) -> dict[str, pa.Array]:
        """Return whether each of several labels applies, and then the probability of each."""
        columns = {}
        for target, applies in zip(self._targets, chances.T > 0.5, strict=True):
            type = np.bool_ if target.kind == "boolean" else np.int64
            columns[f"prediction_{target.name}"] = pa.array(applies.astype(type))
        hinge = self._recipe.params["objective"] == "binary:hinge"
        return columns if hinge else columns | self._by_output("probability", chances)

    def _by_output(self, prefix: str, values: F32) -> dict[str, pa.Array]:
        names = [prefix + suffix for suffix in self._suffixes()]
        return dict(zip(names, map(pa.array, values.T), strict=True))

    def _suffixes(self) -> list[str]:
        """Return the ending of the column names for each of the model's outputs."""
        if self._targets:
            return [f"_{target.name}" for target in self._targets]
        params, levels = self._recipe.params, output_levels(self._recipe.params)
        outputs = self._model.classes or [] if params.get("num_class") else levels
        return [f"_{output}" for output in outputs] if outputs[1:] else [""]

    def _leaves(self, matrix: DMatrix) -> dict[str, pa.Array]:
        """Return the node at which each row ends in each tree, in the order of the model file."""
        found = self._booster.predict(matrix, pred_leaf=True, validate_features=False)
        leaves = found.reshape(matrix.num_row(), -1).astype(np.int32)
        return {f"leaf_{tree}": pa.array(nodes) for tree, nodes in enumerate(leaves.T)}

    def _contributions(self, matrix: DMatrix) -> dict[str, pa.Array]:
        """Return the SHAP values. With the bias, those of an output add up to its margin."""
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
        return dict(zip(names, map(pa.array, values.reshape(len(values), -1).T), strict=True))


def as_id(batch: Batch, name: str, type: pa.DataType, source: Source) -> pa.Array:
    column = batch.table[name].combine_chunks()
    if batch.part.is_untyped:
        column = cells.clean(column, source)
    return column.cast(type)
