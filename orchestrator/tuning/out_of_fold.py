"""Predicting each row with the model that did not train on it, in the source's order.

The workers predict the stored rows. Those do not record their places in the source, so the two
are matched by a hash of their whole content.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from distributed import Future

from orchestrator.errors import InputError, quoted
from orchestrator.events import ignore
from orchestrator.exact.arrays import U64
from orchestrator.ingest.keys import content_hashes
from orchestrator.ingest.shards import Coding, RowSet, decoded
from orchestrator.ingest.sources import parts_of, survey_files, survey_frame, within_reach
from orchestrator.predicting.features import as_id
from orchestrator.predicting.predictor import BatchPredictor
from orchestrator.records.schema import ChunkRef, Schema
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.output_folder import ROW
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.tables.encoding import packed
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.parts import Part
from orchestrator.training.parent_state import stored_parent
from orchestrator.training.session import Session

_CONTENT = "\0content"
_HASHED_CELLS = 2**19


def predict(session: Session, bundles: Sequence[Bundle], held: Sequence[RowSet]) -> pa.Table:
    cluster, data = session.cluster, session.request.workflow.data
    folds = list(zip(bundles, held, strict=True))

    def both() -> tuple[pa.Table, pa.Table | None]:
        shared = cluster.submit(tuple, folds)  # the models travel once, not with each chunk's task
        tasks = [cluster.submit(_predict, shared, ref) for ref in held[0].dataset.chunks]
        reads = None if data.dataset else _read_source(session, bundles[0])
        stored = pa.concat_tables(cluster.gather(tasks, "Predicting"))
        return stored, reads and pa.concat_tables(chain.from_iterable(cluster.gather(reads)))

    table, source = cluster.retrying(both)
    if source is not None:
        table = _in_order_of(source, table)
    names = table.column_names
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The id column {quoted(twice)} has the name of an output column.")
    return table.filter(table["fold"].is_valid()).drop_columns(_CONTENT)


def _predict(folds: Sequence[tuple[Bundle, RowSet]], ref: ChunkRef) -> pa.Table:
    """Predict every row of a chunk. A row that no fold holds out gets nulls."""
    schema = folds[0][1].dataset.table_schema
    chunk = read_chunk(folds[0][1].store, ref, schema)
    parts: list[pa.Table] = []
    places = np.full(ref.rows, -1)
    for fold, (bundle, held) in enumerate(folds):
        predictor = BatchPredictor(bundle, ignore)
        taken = np.flatnonzero(held.mask(chunk))
        coding = Coding(predictor.categories, bundle.manifest.result.model.classes)
        rows = decoded(chunk, schema, coding.vocabularies(schema), coding.classes)[taken]
        if len(taken):
            columns = predictor.predict_encoded(rows.features, rows.base_margin, rows.exposure)
        else:
            columns = predictor.empty_columns()
        places[taken] = sum(map(len, parts)) + np.arange(len(taken))
        parts.append(pa.table({"fold": np.full(len(taken), fold, np.int32)} | columns))
    table = pa.concat_tables(parts).take(pa.array(places, mask=places < 0))
    for at in reversed(schema.positions("id")):
        codes = pa.array(chunk.codes(at), mask=chunk.codes(at) < 0)
        table = table.add_column(0, schema.columns[at].name, chunk.vocabularies[at].take(codes))
    return table.append_column(_CONTENT, pa.array(content_hashes(chunk, schema)))


def _read_source(session: Session, bundle: Bundle) -> list[Future[list[pa.Table]]]:
    """Start the tasks that give each source row's number, ids and hash."""
    cluster, data = session.cluster, session.request.workflow.data
    frame = session.request.frames.get("train")
    if frame is None:
        parts = parts_of(cluster, session.store, data)
        surveyed = survey_files(cluster, "train", data, parts)
    else:
        surveyed = survey_frame(cluster, data, frame)
    schema = bundle.manifest.result.inputs.dataset.table_schema
    parent = session.request.workflow.parent
    known = stored_parent(session.store, parent).known(schema) if parent else None
    split = bundle.manifest.result.inputs.recipe.split
    ordered_by = split.column if split else None
    encoder = Encoder.of(
        schema, data, surveyed.columns, training=True, ordered_by=ordered_by, known=known
    )
    ids = {name: surveyed.columns.natural_type(name) for name in schema.names("id")}
    before = np.cumsum([0, *surveyed.rows]).tolist()
    reach = within_reach(cluster, surveyed.pieces, encoder.names)
    return [
        cluster.submit(_read_rows, part, table, encoder, ids, before[part.number])
        for part, table in cluster.at_exit.enter_context(reach)
    ]


def _read_rows(
    part: Part, table: pa.Table | None, encoder: Encoder, ids: dict[str, pa.DataType], before: int
) -> list[pa.Table]:
    tables = []
    for batch in read(part, table, encoder.source, encoder.names):
        encoded, rows = encoder.encode(batch)
        if len(rows):
            in_batch = rows - batch.first_row
            kept = [as_id(batch, n, t, encoder.source).take(in_batch) for n, t in ids.items()]
            columns = [before + rows, *kept, _hashes(encoded, encoder.schema)]
            tables.append(pa.table(columns, [ROW, *ids, _CONTENT]))
    return tables


def _hashes(encoded: pa.Table, schema: Schema) -> U64:
    """Hash the rows as they would be in a chunk, a part at a time that fits in the CPU's cache."""
    hashes = []
    step = max(_HASHED_CELLS // len(schema.columns), 4096)
    for part in (encoded.slice(start, step) for start in range(0, encoded.num_rows, step)):
        no_keys = np.zeros(part.num_rows, np.uint64)
        chunk = Chunk.from_table(packed.pack(part, schema), no_keys, no_keys, schema)
        hashes.append(content_hashes(chunk, schema))
    return np.concatenate(hashes)


def _in_order_of(source: pa.Table, stored: pa.Table) -> pa.Table:
    """Put `stored` in the order of `source`. Identical rows are interchangeable."""
    theirs, ours = (table[_CONTENT].to_numpy() for table in (source, stored))
    source_order, stored_order = (np.argsort(words, kind="stable") for words in (theirs, ours))
    if not np.array_equal(theirs[source_order], ours[stored_order]):
        raise InputError("The data changed while the folds were trained. Run the command again.")
    matches = np.empty_like(source_order)
    matches[source_order] = stored_order
    ids = source.num_columns - 2
    columns = [*source.columns[:-1], *stored.take(matches).columns[ids:]]
    return pa.table(columns, [ROW, *stored.column_names])
