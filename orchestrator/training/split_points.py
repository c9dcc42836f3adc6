"""Holding the points of a split by order to its column's type."""

from dataclasses import replace

from orchestrator.errors import InputError, quoted
from orchestrator.ingest.batching import chunk_batches
from orchestrator.records.column_types import ColumnType
from orchestrator.records.schema import ChunkRef, Kind, Schema
from orchestrator.store import memos
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.surveying.spelling import kind_of_values
from orchestrator.tables.types.literals import (
    Value,
    check_alphabet,
    form_of,
    plain_value,
)
from orchestrator.tables.values.cells import BadCell
from orchestrator.training.reading import Tables, TrainingTable

_UNTYPED: dict[Kind, ColumnType] = {
    "number": ColumnType(holds="number"),
    "boolean": ColumnType(holds="boolean"),
    "time": ColumnType(holds="zoned time"),
    "category": ColumnType(holds="text"),
}
"""All that can be said of a column in a dataset that has no types."""


def with_plain_points(tables: Tables, table: TrainingTable) -> TrainingTable:
    """Return the table with its split's points spelled as the stored values are.

    The recipe records those, so that a replay needs nothing but the chunks to split them.
    """
    split = table.workflow.validation
    if split is None or split.column is None:
        return table
    name = split.column
    kind = table.schema.columns[table.schema.text_position(name)].kind
    type = (table.ingested.types or {}).get(name) or _UNTYPED[kind]
    points: dict[str, Value] = {}
    for field in ("start", "until", "train_through", "stop_from"):
        key, point = "from" if field == "start" else field, getattr(split, field)
        if point is None:
            continue
        try:
            if kind != "category" or kind_of_values(type) == "number":
                points[field] = plain_value(point, type, table.data)
            elif isinstance(point, str) or kind_of_values(type) == "time":
                points[field] = str(point)
                _check_texts(tables, table, name, str(point))
        except BadCell as error:
            problem = f"validation.{key}, for column {quoted(name)}: {error.problem}."
            raise InputError(problem) from None
    workflow = table.workflow.model_copy(update={"validation": split.model_copy(update=points)})
    return replace(table, workflow=workflow)


def _check_texts(tables: Tables, table: TrainingTable, name: str, point: str) -> None:
    dataset, cluster = table.ingested.dataset, tables.cluster
    key = memos.memo_key("order", [dataset.id, name, form_of(point)])
    if memos.recall(tables.store, key):
        return
    calls = [(tables.store, refs, table.schema, name, point) for refs in chunk_batches(dataset)]
    problems = cluster.retrying(lambda: cluster.starmap(_problem_in, calls))
    if any(problems):
        problem = next(filter(None, problems))
        if table.data.dataset:
            problem += ". If it holds dates, prepare the table with a validation by this column"
        raise BadCell(0, problem)
    memos.remember(tables.store, key, {"sorts": True}, [f"datasets/{dataset.id}.json"])


def _problem_in(
    store: Folder, refs: list[ChunkRef], schema: Schema, name: str, point: str
) -> str | None:
    try:
        for ref in refs:
            chunk = read_chunk(store, ref, schema)
            check_alphabet(chunk.vocabularies[schema.text_position(name)], point)
    except BadCell as error:
        return error.problem
    return None
