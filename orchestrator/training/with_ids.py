"""Storing a validation or holdout table a second time, with its ids and its kept columns.

Its own dataset cannot hold them: they would change its id, and with it the run's.
"""

from dataclasses import asdict, replace

from orchestrator.errors import InputError
from orchestrator.records.schema import Column, Dataset, Schema
from orchestrator.store.chunks import read_chunk
from orchestrator.store.erased import StillHasErased
from orchestrator.store.memos import note_scratch
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.values.codes import Vocabulary
from orchestrator.training.reading import Tables, options_of


def read_with_ids(tables: Tables, name: str, schema: Schema) -> Dataset | None:
    """Read a scored table again with the id and keep columns of `schema`, if it has the ids."""
    if name not in tables.with_ids:
        tables.with_ids[name] = _read(tables, name, schema)
    return tables.with_ids[name]


def all_with_ids(tables: Tables) -> dict[str, Dataset]:
    """Return what has been read so, or for a table taken from the store, what that has."""
    found = {name: dataset for name, dataset in tables.with_ids.items() if dataset}
    for name in tables.with_ids:
        scored = tables.ingested[name]
        if not scored.files:
            for linked in tables.store.with_ids(scored.dataset):
                found[name] = linked
    return found


def _read(tables: Tables, name: str, schema: Schema) -> Dataset | None:
    scored, ids = tables.ingested[name], schema.only("id").columns
    held = set(map(str.casefold, scored.columns))
    if not held.issuperset(column.name.casefold() for column in ids):
        return None
    texts = {c.name for c in scored.dataset.table_schema.columns if c.is_text}
    kept = [
        c.model_copy(update={"role": "keep"})
        for c in schema.only("keep", "partition").columns
        if c.name.casefold() in held and c.name not in texts
    ]
    for added in (ids + kept, ids) if kept else (ids,):
        try:
            dataset = _read_adding(tables, name, schema, added)
        except StillHasErased:
            note_scratch(tables.store, scored.dataset.id)  # it has the row too
            raise
        except InputError:
            continue
        tables.store.link_ids(scored.dataset, dataset)
        return dataset
    return None


def _read_adding(tables: Tables, name: str, schema: Schema, added: list[Column]) -> Dataset:
    """Store a scored table's columns as before, and others as training would spell them."""
    source, rule, known = tables.readings[name]
    known = replace(known, categories={**_some_ids(tables, schema), **known.categories})
    own = tables.ingested[name].dataset.table_schema
    needed = own.model_copy(update={"columns": [*own.columns, *added]})

    def encoder_for(columns: Columns) -> Encoder:
        columns.match_case([column.name for column in needed.columns])
        encoder = Encoder.of(needed, source, columns, rule, known=known)
        bare = Schema(columns=added, sparse=own.sparse, vector=own.vector)
        trained = Encoder.of(bare, source, columns, training=True, known=known)
        whole = encoder.whole | trained.whole
        return replace(encoder, whole=whole, respelled=trained.respelled)

    key = {"source": options_of(source), "schema": needed.plain(), "known": known.key}
    table = tables.ingest(name, source, encoder_for, key | {"labels": asdict(rule)})
    table.remember(tables.store)
    return table.dataset


def _some_ids(tables: Tables, schema: Schema) -> dict[str, Vocabulary]:
    """Return the ids and groups of one training chunk, which show how all are written."""
    chunk = read_chunk(tables.store, tables.ingested["train"].dataset.chunks[0], schema)
    places = [*schema.positions("id"), *schema.positions("group")]
    return {
        schema.columns[at].name: Vocabulary(chunk.vocabularies[at].to_pylist()) for at in places
    }
