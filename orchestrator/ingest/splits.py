"""Which rows of a chunk are set aside for validation. No other row has a say in it."""

import numpy as np
import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.exact import hashing
from orchestrator.exact.arrays import Mask
from orchestrator.ingest.keys import hash_text
from orchestrator.records.schema import Schema
from orchestrator.records.workflow import Reading, Split
from orchestrator.store.chunks import Chunk
from orchestrator.tables import cells
from orchestrator.tables.filters import meets


def held_out(chunk: Chunk, schema: Schema, split: Split | None) -> Mask:
    if split is None:
        return np.zeros(len(chunk.key), np.bool_)
    if split.fraction is None:
        return _from_start(chunk, schema, str(split.column), split.start)
    at = schema.text_position(split.by) if split.by else schema.position("group")
    if at is None:
        words = chunk.identities
    else:
        with_missing = pa.concat_arrays([chunk.vocabularies[at], pa.nulls(1, pa.large_string())])
        words = hash_text(with_missing)[chunk.codes(at)]
    return hashing.below(hashing.draw(words, hashing.SPLIT, split.seed or 0), split.fraction)


def _from_start(
    chunk: Chunk, schema: Schema, name: str, start: bool | int | float | str | None
) -> Mask:
    at = schema.text_position(name)
    kind = schema.columns[at].kind
    if kind == "category" and not isinstance(start, str):
        kind = "number"  # as text, 9 would come after 10
    try:
        values = cells.parse(chunk.vocabularies[at], kind, Reading())
    except cells.BadCell as error:
        raise InputError(
            f"validation.from is a number, but in column {quoted(name)} {error.problem}."
        ) from None
    later = meets(values, kind, (name, ">=", start), "validation.from")
    return np.append(later, False)[chunk.codes(at)]
