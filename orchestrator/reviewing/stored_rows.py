"""A run's stored rows as tables, a chunk at a time, with the set that each row was in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_matrix

from orchestrator.errors import DamagedError, InputError, StoreError, quoted, suggest
from orchestrator.events import Listener, Notice, Progress, ignore
from orchestrator.exact.arrays import F32, Matrix, side_by_side
from orchestrator.ingest.folds import strata_of
from orchestrator.ingest.shards import Coding, decoded
from orchestrator.ingest.splits import Strata
from orchestrator.predicting.options import Output, PredictOptions
from orchestrator.records.column_types import ColumnType, Types
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import ChunkRef, Column, Dataset, Role, Schema
from orchestrator.records.workflow import Split
from orchestrator.replaying import changes
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.runs.parents import ancestors, home_of
from orchestrator.runs.sets import UNUSED, set_of_each_row, set_prefix, tables_of
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.erased import refuse_erased, tombstone_of
from orchestrator.store.store import MARKER, Store
from orchestrator.tables.values import codes, dates
from orchestrator.tables.values.categories import recode

if TYPE_CHECKING:
    from orchestrator.predicting.predictor import BatchPredictor

SET = "set"
_SPARSE = {
    "feature_indices": pa.large_list(pa.int32()),
    "feature_values": pa.large_list(pa.float32()),
}


@dataclass(frozen=True)
class _Table:
    """A table of the run or of one that it continues, whose sets' names start with `prefix`."""

    prefix: str
    name: str
    dataset: Dataset
    store: Store
    split: Split | None
    sets: list[str]


@dataclass(frozen=True)
class Piece:
    """One chunk of a table. `name` is the set of its rows, unless `split` divides them."""

    prefix: str
    name: str
    store: Store
    table_schema: Schema
    ref: ChunkRef
    split: Split | None
    strata: Strata | None


@dataclass(frozen=True)
class StoredRows:
    bundle: Bundle
    sources: list[_Table]
    sets: list[str]
    types: Types
    output: Output | None
    """The predictions to add, if any."""
    notices: list[str]

    @classmethod
    def of(
        cls,
        opened: UnverifiedRun,
        store_at: Location | None,
        sets: Sequence[str] | None,
        output: Output | None,
    ) -> "StoredRows":
        bundle, store = Bundle.of(opened, store_at), opened.store(store_at)
        edits = list(changes.edits(bundle.manifest, None))
        if edits:
            raise DamagedError(f"{opened.name} was edited: {edits[0].detail}.")
        if not store.exists(MARKER):
            raise InputError(f"There is no store at {store}. Say where it is.")
        if store_at is None and opened.lacks_rows(store):
            raise InputError(f"{opened.folder} was exported without its rows.")
        tables, notices = list(_tables_of(bundle.manifest, store, "")), []
        types = bundle.manifest.provenance.types or {}
        try:
            for generation, parent in enumerate(ancestors(store, bundle.manifest), 1):
                home, prefix = home_of(parent.manifest, store), set_prefix(generation)
                types = (parent.manifest.provenance.types or {}) | types
                for table in _tables_of(parent.manifest, home, prefix):
                    if sets or home.lists_chunks_of(table.dataset):
                        tables.append(table)
                    else:
                        notices.append(_why_left_out(table))
        except (InputError, StoreError) as error:
            notices.append(f"The rows of a run that this one continues are left out. {error}")
        known = [name for table in tables for name in table.sets]
        name = next((name for name in sets or () if name not in known), None)
        if name is not None:
            hint = suggest(name, known) or f" It has {', '.join(map(quoted, known))}."
            raise InputError(f"The run has no set {quoted(name)}.{hint}")
        return cls(bundle, tables, list(sets or known), types, output, notices)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the predictor, which each process makes for itself."""
        return {key: value for key, value in vars(self).items() if key != "_predictor"}

    @cached_property
    def _predictor(self) -> "BatchPredictor | None":
        if not self.output:
            return None
        from orchestrator.predicting.predictor import BatchPredictor  # it loads XGBoost

        return BatchPredictor(self.bundle, ignore, PredictOptions(self.output))

    @cached_property
    def _columns(self) -> list[Column]:
        """The training tables' columns. One that is stored for two roles is given once."""
        first: dict[str, Column] = {}
        for table in self.sources:
            if table.name == "train" and (not table.prefix or self._is_wanted(table)):
                for column in table.dataset.table_schema.columns:
                    first.setdefault(column.name, column)
        return list(first.values())

    @cached_property
    def _added(self) -> dict[str, pa.DataType]:
        """The columns that follow the table's own."""
        sparse = _SPARSE if self.bundle.manifest.result.inputs.dataset.table_schema.sparse else {}
        predicted = self._predictor.empty_columns() if self._predictor else {}
        return sparse | {SET: pa.large_string()} | {n: c.type for n, c in predicted.items()}

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns of every table. An added one whose name is taken gets underscores first."""
        fields = {c.name: _type_of(c, self.types.get(c.name)) for c in self._columns}
        for name, type in self._added.items():
            while name in fields:
                name = f"_{name}"
            fields[name] = type
        return pa.schema(fields)

    def _is_wanted(self, table: _Table) -> bool:
        return not set(table.sets).isdisjoint(self.sets)

    def pieces(self, listener: Listener) -> list[Piece]:
        """Return the chunks that hold the wanted sets, those of the training table first."""
        for name, written in zip(self._added, self.schema.names[len(self._columns) :], strict=True):
            if name != written:
                listener(
                    Notice(f"The data has a column {quoted(name)}, so ours is {quoted(written)}.")
                )
        for text in self.notices:
            listener(Notice(text))
        pieces = []
        for table in filter(self._is_wanted, self.sources):
            store, dataset, split = table.store, table.dataset, table.split
            refuse_erased(store, [dataset.id])
            strata = strata_of(store, dataset, split) if split and split.stratified else None
            pieces += [
                Piece(table.prefix, table.name, store, dataset.table_schema, ref, split, strata)
                for ref in dataset.chunks
            ]
        return pieces

    def tables(self, listener: Listener) -> Iterator[pa.Table]:
        pieces = self.pieces(listener)
        for done, piece in enumerate(pieces, 1):
            yield self.table(piece)
            listener(Progress("Reading rows", done, len(pieces)))

    def table(self, piece: Piece) -> pa.Table:
        """Read a chunk, check it against its hash, and return its rows that are wanted."""
        table_schema = piece.table_schema
        chunk = read_chunk(piece.store, piece.ref, table_schema)
        names = set_of_each_row(piece.name, chunk, table_schema, piece.split, piece.strata)
        names = pc.utf8_replace_slice(names, 0, 0, piece.prefix)
        columns = [self._cells(chunk, table_schema, column) for column in self._columns]
        columns += _sparse_lists(chunk.features) if table_schema.sparse else []
        columns.append(names)
        predictor = self._predictor
        if predictor:
            coding = Coding(predictor.categories, self.bundle.manifest.result.model.classes)
            if table_schema.sparse:  # a parent may have had fewer features
                chunk.features.resize(len(chunk.key), self.sources[0].dataset.table_schema.sparse)
            rows = decoded(chunk, table_schema, coding.vocabularies(table_schema), coding.classes)
            columns += predictor.predict_encoded(
                rows.features, rows.base_margin, rows.exposure
            ).values()
        is_kept = pc.is_in(names, pa.array(self.sets, names.type))
        return pa.table(columns, schema=self.schema).filter(is_kept)

    def _cells(self, chunk: Chunk, table_schema: Schema, column: Column) -> pa.Array:
        """Return a column's values. A scored table need not store one that is no feature."""
        type = self.schema.field(column.name).type
        alike = (at for at, c in enumerate(table_schema.columns) if c.name == column.name)
        at = next((at for at in alike if table_schema.columns[at].is_text == column.is_text), None)
        if at is None:
            return pa.nulls(len(chunk.key), type)
        if not column.is_text:
            return _numbers(chunk.others[at] if at in chunk.others else chunk.features[:, at], type)
        words, places = chunk.vocabularies[at], chunk.codes(at)
        if type != words.type:
            reading = self.types[column.name].reading(self.bundle.manifest.provenance.workflow.data)
            if pa.types.is_timestamp(type):
                words = dates.parse(words, reading.date_format).cast(type)
            else:
                days = codes.values_of(words.to_pylist(), "duration", reading)
                words = _numbers(np.array([each or "nan" for each in days], np.float64), type)
        return words.take(pa.array(places, mask=places < 0))


def _tables_of(manifest: Manifest, store: Store, prefix: str) -> Iterator[_Table]:
    """Yield a run's tables. A scored one is taken with its ids, if the store has those."""
    result = manifest.result
    split = result.inputs.recipe.split
    tables = tables_of(result.inputs, result.holdouts)
    divided = [name for name in result.rows if name == "train" or name not in tables]
    if split and (split.until, split.train_through) != (None, None):
        divided.append(UNUSED)
    yield _Table(prefix, "train", tables.pop("train"), store, split, [prefix + n for n in divided])
    recorded = manifest.provenance.with_ids or {}
    for name, scored in tables.items():
        copies = [recorded[name]] if name in recorded else store.with_ids(scored)
        dataset = next(filter(store.lists_chunks_of, copies), scored)
        yield _Table(prefix, name, dataset, store, None, [prefix + name])


def _why_left_out(table: _Table) -> str:
    erased = tombstone_of(table.store, table.dataset.id)
    why = f"some were {erased.story(table.store)}" if erased else f"{table.store} lacks them"
    return f"The rows of {', '.join(map(quoted, table.sets))} are left out: {why}."


def _type_of(column: Column, type: ColumnType | None) -> pa.DataType:
    """A category is text, unless that has lost its zone or its unit, which `predict` needs."""
    holds = type and type.holds
    if column.is_text and not (column.role == "feature" and holds in ("zoned time", "duration")):
        return pa.large_string()
    if column.kind == "time" or holds == "zoned time":
        return pa.timestamp("us", "UTC" if holds == "zoned time" else None)
    return pa.duration("us") if holds == "duration" else pa.float32()


def _numbers(values: np.ndarray, type: pa.DataType) -> pa.Array:
    """Convert stored numbers, in which times and durations are days."""
    if type == pa.float32():
        return pa.array(values, mask=np.isnan(values))
    microseconds = np.rint(np.nan_to_num(values).astype(np.float64) * dates.DAY).astype(np.int64)
    return pa.array(microseconds, type, mask=np.isnan(values))


def _sparse_lists(features: csr_matrix) -> list[pa.Array]:
    offsets = pa.array(features.indptr, pa.int64())
    entries = (pa.array(features.indices, pa.int32()), pa.array(features.data))
    return [pa.LargeListArray.from_arrays(offsets, values) for values in entries]


def inputs_for(
    chunk: Chunk, stored: Schema, trained: Schema, categories: list[list[str]]
) -> tuple[Matrix, F32 | None, F32 | None]:
    """Return a chunk's features, base margin and exposure for a model with the `trained` schema."""
    if trained.sparse:
        features = chunk.features.copy()
        features.resize(len(chunk.key), trained.sparse)
    else:
        places = {(c.name, c.is_text): at for at, c in enumerate(stored.dense_features)}
        sources = [places[column.name, column.is_text] for column in trained.features]
        features = chunk.features[:, sources]
        for at, source in enumerate(sources):
            if trained.features[at].is_text:
                words = pa.array(categories[at], pa.large_string())
                codes = np.append(recode(chunk.vocabularies[source], words), np.nan)
                features[:, at] = codes[chunk.codes(source)]

    def offset(role: Role) -> F32 | None:
        columns = trained.only(role).columns
        return side_by_side([chunk.others[stored.columns.index(column)] for column in columns])

    return features, offset("base_margin"), offset("exposure")
