"""Predictions, a batch at a time and in the input's order, through the training encoder."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener, Notice, Progress
from orchestrator.exact.arrays import F32, Matrix
from orchestrator.records.schema import sparse_name
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Bundle
from orchestrator.tables import cells, sparse
from orchestrator.tables.categories import recode
from orchestrator.tables.encoder import Encoder
from orchestrator.tables.local import LocalSource
from orchestrator.tables.parts import Batch
from orchestrator.training import boosters, matrices
from orchestrator.training.intercept import offsets
from orchestrator.training.losses import fit_of
from orchestrator.trees import model_file


class Predictor:
    def __init__(self, bundle: Bundle, listener: Listener) -> None:
        self._listener, self._manifest = listener, bundle.manifest
        result = bundle.manifest.result
        self._recipe, self._model = result.inputs.recipe, result.model
        self._schema = result.inputs.dataset.layout.only("feature", "base_margin", "exposure")
        self._ids = [column.name for column in result.inputs.dataset.layout.only("id").columns]
        self._booster = model_file.load(bundle.model)
        self._categories = model_file.categories_of(self._booster)
        self._vocabularies = [pa.array(words, pa.large_string()) for words in self._categories]

    def tables(self, given: Source, frame: Any = None) -> Iterator[pa.Table]:
        """For a `frame` in memory, or else the files of `given`. At least one table."""
        source = given.like(self._manifest.provenance.workflow.data)
        source = source.model_copy(update={"filter": None})  # each row gets its prediction
        if given.filter:
            raise InputError("predict takes no filter: its rows are the input's, one for one.")
        local = LocalSource(source, frame, self._notify)
        columns, width = local.columns, self._schema.sparse
        encoder = Encoder.of(self._schema, source, columns)
        ids = {name: columns.natural_type(name) for name in self._ids if columns.has(name)}
        columns.require(ids, "data.id")
        names = list(dict.fromkeys([*encoder.names, *ids]))
        unseen: Counter[str] = Counter()
        done = 0
        for batch in local.batches(names):
            yield self._predict(batch, encoder, ids, unseen)
            self._listener(Progress("Predicting", done := done + batch.table.num_rows, local.rows))
        if skipped := sum(found.skipped for found in local.surveys):
            self._notify(
                f"{skipped:,} line(s) of only separators are not rows, and get no prediction."
            )
        if width and columns.width and columns.width > width:
            self._notify(
                f"Features from {sparse_name(width)} on were not in training, and are not used."
            )
        if not local.rows:
            nothing = {name: pa.array([], type) for name, type in ids.items()}
            yield pa.table(nothing | self.empty())
        for name, count in (+unseen).items():
            self._notify(
                f"Column {quoted(name)}: {count:,} row(s) have a category that training did "
                "not see. It counts as missing."
            )

    def _notify(self, text: str) -> None:
        self._listener(Notice(text))

    def empty(self) -> dict[str, pa.Array]:
        """The prediction columns, with no rows."""
        row = np.full((1, len(self._schema.features)), np.nan, np.float32)
        return {name: column[:0] for name, column in self._columns(row, None).items()}

    def _predict(
        self, batch: Batch, encoder: Encoder, ids: dict[str, pa.DataType], unseen: Counter[str]
    ) -> pa.Table:
        encoded, _ = encoder.encode(batch)
        features = np.empty((len(self._schema.dense_features), encoded.num_rows), np.float32)
        for at, feature in enumerate(self._schema.dense_features):
            values = encoded[at].combine_chunks()
            features[at] = recode(values, self._vocabularies[at]) if feature.is_text else values
            if feature.is_text:
                unseen[feature.name] += int(np.isnan(features[at]).sum()) - values.null_count
        base_margin, exposure = (
            None if at is None else encoded[at].to_numpy()
            for at in (self._schema.position("base_margin"), self._schema.position("exposure"))
        )
        offset = offsets(base_margin, exposure, self._model.start_margin)
        if self._schema.sparse:
            matrix = sparse.matrix_of(encoded[sparse.COLUMN], self._schema.sparse)
        else:
            matrix = np.ascontiguousarray(features.T)
        predicted = self._columns(matrix, offset)
        for name in set(ids) & set(predicted):
            raise InputError(f"The id column {quoted(name)} has the name of an output column.")
        kept = {name: _as_id(batch, name, type, encoder.source) for name, type in ids.items()}
        return pa.table(kept | predicted)

    def _columns(self, features: Matrix, offset: F32 | None) -> dict[str, pa.Array]:
        params, classes = self._recipe.params, self._model.classes
        matrix = matrices.plain(features, self._categories, -1, offset)
        if params["objective"] in ("binary:logitraw", "multi:softmax"):
            margin = boosters.margins(self._booster, matrix)
            mean = fit_of(margin, np.zeros(len(margin), np.float32), params).mean
            values: F32 = mean.astype(np.float32).reshape(margin.shape)
        else:
            values = self._booster.predict(matrix, strict_shape=True, validate_features=False)
        if classes is None:
            levels = params.get("quantile_alpha") or params.get("expectile_alpha") or []
            names = [f"prediction_{level}" for level in levels] if levels[1:] else ["prediction"]
            return dict(zip(names, map(pa.array, values.T), strict=True))
        if values.shape[1] == 1:
            values = np.hstack([1 - values, values])
        columns = {"prediction": pa.array(classes).take(values.argmax(axis=1))}
        if params["objective"] != "binary:hinge":
            for name, probability in zip(classes, values.T, strict=True):
                columns[f"probability_{name}"] = pa.array(probability)
        return columns


def _as_id(batch: Batch, name: str, type: pa.DataType, source: Source) -> pa.Array:
    column = batch.table[name].combine_chunks()
    if batch.part.format == "csv":
        column = cells.clean(column, source)
    return column.cast(type)
