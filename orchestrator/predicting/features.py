"""Turning a user's rows into what XGBoost predicts from, through the encoder that training uses."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.events import Listener, Notice, Progress
from orchestrator.exact.arrays import F32, Mask, Matrix, side_by_side
from orchestrator.predicting.options import DEFAULTS, PredictOptions
from orchestrator.predicting.plain import PlainNumbers
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Schema, sparse_name
from orchestrator.records.workflow import Source
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.local import LocalSource
from orchestrator.tables.readers import formats, frames
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.readers.threads import in_threads
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey
from orchestrator.tables.types.recorded import Known
from orchestrator.tables.values import cells, lists, sparse
from orchestrator.tables.values.categories import recode, unseen_notice

_MOST_PLANS = 64
_MOST_THREADS = 4
"""Each holds a batch. Encoding takes far less time than XGBoost does, so a few keep it busy."""
_USUAL = {type.id for type in (pa.null(), pa.float64(), pa.int64(), pa.string())}


@dataclass(frozen=True)
class ReadingPlan:
    """The encoder, and the columns that are passed on, for all parts of one source."""

    encoder: Encoder
    ids: dict[str, pa.DataType]
    carried: dict[str, pa.DataType]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.encoder.names, *self.ids, *self.carried]))


@dataclass(frozen=True)
class Encoded:
    """A batch of rows to predict."""

    features: Matrix
    base_margin: F32 | None = None
    exposure: F32 | None = None
    ids: dict[str, pa.Array] = field(default_factory=dict)
    """The id columns, and then those that are carried."""
    is_unseen: dict[str, Mask] = field(default_factory=dict)
    """For each column with categories that training did not see, which rows have one."""
    table_rows: int = 0
    """About how many rows there are to predict, in this batch and the others."""

    @property
    def unseen(self) -> dict[str, int]:
        return {name: int(rows.sum()) for name, rows in self.is_unseen.items()}

    @classmethod
    def empty(cls, plan: ReadingPlan | None = None) -> "Encoded":
        types = plan.ids | plan.carried if plan else {}
        ids = {name: pa.nulls(0, type) for name, type in types.items()}
        return cls(np.empty((0, 0), np.float32), ids=ids)


class FeatureReader:
    """Reads the columns of `schema` for a model, in the input's order. Threads can share one.

    `of_source` reads a source. A caller with batches of its own takes its steps: `source_to_read`,
    `plan` and `of_batches`. Each `of_` method yields at least one batch.
    """

    def __init__(self, manifest: Manifest, schema: Schema, categories: list[list[str]]) -> None:
        whole = manifest.result.inputs.dataset.table_schema
        self._schema, self._data = schema, manifest.provenance.workflow.data
        self._known = Known.of(manifest.provenance.types, whole, categories)
        self._features = schema.dense_features
        self._offsets = [schema.positions(role) for role in ("base_margin", "exposure")]
        self._vocabularies = {
            at: pa.array(categories[at], pa.large_string())
            for at, feature in enumerate(self._features)
            if feature.is_text
        }
        self.raw = RawColumns.of(whole)
        self._folded = set(map(str.casefold, self.raw.names))
        self._scalars = set(self.raw.scalars) - set(self.raw.ids)
        self._as_trained = self.source_to_read(Source())
        self._plain = PlainNumbers(schema, self.raw.ids, self._known, self._as_trained)
        self._plans: dict[Hashable, ReadingPlan] = {}

    def source_to_read(self, source: Source, options: PredictOptions = DEFAULTS) -> Source:
        if source.filter:
            raise InputError("predict takes no filter: its rows are the input's, one for one.")
        reading = source.like(self._data).model_copy(update={"filter": None})
        released = self._known.types is None
        return reading.used_for(predicting=True, carrying=bool(options.carry), released=released)

    def plan(
        self,
        reading: Source,
        columns: Columns,
        listener: Listener,
        options: PredictOptions = DEFAULTS,
    ) -> ReadingPlan:
        encoder = Encoder.of(self._schema, reading, columns, known=self._known)
        width = self._schema.sparse
        columns.match_case(self.raw.ids)
        ids = {name: columns.natural_type(name) for name in self.raw.ids if columns.has(name)}
        columns.require(ids, "data.id")
        names = options.carried([*columns.names, *columns.later_names])
        columns.match_case(names)
        carried = {name: columns.carried_type(name) for name in names if name not in ids}
        if width and columns.width and columns.width > width:
            text = f"Features from {sparse_name(width)} on were not in training, and are not used."
            listener(Notice(text))
        return ReadingPlan(encoder, ids, carried)

    def of_source(
        self, source: Source, frame: Any, listener: Listener, options: PredictOptions = DEFAULTS
    ) -> Iterator[Encoded]:
        """Read `frame`, or else the files or the query of `source`."""
        as_trained = all(option is None for option in vars(source).values())
        if frame is not None and as_trained and not options.carry:
            return self.of_frame(frame, listener)
        reading = self.source_to_read(source, options)
        local = LocalSource(reading, frame)
        plan = self.plan(reading, local.columns, listener, options)
        return self.of_batches(plan, local.batches(plan.names), local.rows, listener)

    def of_frame(self, frame: Any, listener: Listener) -> Iterator[Encoded]:
        """Read a table or an array in memory, with the reading options of training."""
        if self._plain.takes(frame):
            done = 0
            for block in self._plain.blocks(frame):
                yield Encoded(block, table_rows=frame.shape[0])
                done += block.shape[0]
                listener(Progress("Predicting", done, frame.shape[0]))
            if done == frame.shape[0]:  # or else the encoder names the cell that stopped them
                return
        name = frames.frame_name(frame)
        yield from self.of_table(frames.to_arrow(frame, name), name, 0, listener)

    def of_table(
        self, table: pa.Table, name: str, first_row: int, listener: Listener
    ) -> Iterable[Encoded]:
        """Read an Arrow table. How to read a small one is worked out once for each shape."""
        if table.num_rows == 1:  # measuring it would take a twentieth of the time
            parts = [(Part(name, "memory", first_row), table)]
        else:
            parts = frames.slices(table, name)
            parts = [(replace(p, first_row=first_row + p.first_row), rows) for p, rows in parts]

        def by(plan: ReadingPlan) -> Iterator[Encoded]:
            read = (b for part in parts for b in formats.read(*part, self._as_trained, plan.names))
            return self.of_batches(plan, read, table.num_rows, listener)

        shape = self._shape(table)
        if len(parts) == 1 and shape in self._plans:
            with suppress(InputError):  # these cells may tell of another spelling
                return list(by(self._plans[shape]))
        columns = Columns([survey(*part, self._as_trained) for part in parts])
        plan = self.plan(self._as_trained, columns, listener)
        if plan.encoder.is_reusable and len(self._plans) < _MOST_PLANS:
            self._plans[shape] = plan
        return by(plan)

    def _shape(self, table: pa.Table) -> Hashable:
        key: list[Hashable] = [sparse.width_of(table.schema), table.num_rows > 0]
        for name, type in zip(table.schema.names, table.schema.types, strict=True):
            if name in self._scalars and (type.id in _USUAL or cells.kind_of(type)):
                key.append(name)  # the model decides its kind, and each cell is checked later
            elif name.casefold() in self._folded:
                key.append((name, type, table[name].null_count == table.num_rows))
        if self.raw.nested:
            key += lists.spark_names(table.schema.metadata).items()
        return tuple(key)

    def of_batches(
        self, plan: ReadingPlan, batches: Iterable[Batch], rows: int, listener: Listener
    ) -> Iterator[Encoded]:
        """Encode batches of `rows` rows in all, while the caller predicts the earlier ones."""
        unseen: Counter[str] = Counter()
        done, threads = 0, min(pa.cpu_count(), _MOST_THREADS)
        filled = (batch for batch in batches if batch.table.num_rows)
        for encoded in in_threads(partial(self._encode, plan, rows), filled, threads):
            yield encoded
            unseen.update(encoded.unseen)
            done += encoded.features.shape[0]
            listener(Progress("Predicting", done, rows))
        for name, count in unseen.items():
            listener(Notice(unseen_notice(name, count)))
        if not done:
            yield Encoded.empty(plan)

    def _encode(self, plan: ReadingPlan, rows: int, batch: Batch) -> Encoded:
        encoded, _ = plan.encoder.encode(batch)
        by_feature = np.empty((len(self._features), encoded.num_rows), np.float32)
        unseen = {}
        for at, feature in enumerate(self._features):
            if at not in self._vocabularies:
                by_feature[at] = encoded.column(at).to_numpy()
                continue
            values = encoded.column(at).combine_chunks()
            by_feature[at] = recode(values, self._vocabularies[at])
            has_no_code = np.isnan(by_feature[at])
            if np.count_nonzero(has_no_code) > values.null_count:
                unseen[feature.name] = has_no_code & cells.mask_of(values.is_valid())
        base_margin, exposure = (
            side_by_side([encoded[at].to_numpy() for at in places]) for places in self._offsets
        )
        features = by_feature.T
        if self._schema.sparse:
            features = sparse.matrix_of(encoded[sparse.COLUMN], self._schema.sparse)
        ids = {n: as_id(batch, n, type, plan.encoder.source) for n, type in plan.ids.items()}
        ids |= {name: _carried(batch, name, type) for name, type in plan.carried.items()}
        return Encoded(features, base_margin, exposure, ids, unseen, rows)


def as_id(batch: Batch, name: str, type: pa.DataType, source: Source) -> pa.Array:
    column = cells.joined(batch.table[name])
    if batch.part.is_untyped:
        column = cells.clean(column, source)
    return column.cast(type)


def _carried(batch: Batch, name: str, type: pa.DataType) -> pa.Array:
    padded = formats.padded_name(name)
    column = cells.joined(batch.table[padded if padded in batch.table.column_names else name])
    if column.null_count == len(column):
        return pa.nulls(len(column), type)
    try:
        return column.cast(type)
    except pa.ArrowException as error:
        raise InputError(
            f"{batch.part.name}: column {quoted(name)} has another type elsewhere in the table, "
            f"and cannot be carried as {type}: {first_line(error)}."
        ) from None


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
