"""Rows that are hashed in blocks of columns have the hashes that one column at a time gives."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pytest

from orchestrator.exact import hashing
from orchestrator.ingest import keys
from orchestrator.records.schema import Column, Schema
from orchestrator.store.chunks import Chunk


def words_of(column):
    if pa.types.is_floating(column.type):
        return hashing.number_words(column.to_numpy())
    return keys.hash_text(column.combine_chunks())


@pytest.mark.parametrize("rows", [1, 32, 77])
@pytest.mark.parametrize("kinds", ["n", "t", "nnn", "tnnttnn", "n" * 70 + "tn"])
def test_a_key_folds_in_each_column_in_order(rows, kinds):
    random = np.random.default_rng(0)
    choices = {
        "n": pa.array([None, np.nan, 0.0, -1.5, 1e-40, 3e38], pa.float32()),
        "t": pa.array([None, "a", "Köln", "more than eight bytes"], pa.large_string()),
    }
    roles = ["feature"] * len(kinds) + ["label"]
    kinds += kinds[-1]
    arrays = [choices[kind].take(random.integers(len(choices[kind]), size=rows)) for kind in kinds]
    table = pa.table(arrays, [str(at) for at in range(len(kinds))])
    columns = [
        Column(name=f"c{at}", role=role, kind="number" if kind == "n" else "category")
        for at, (role, kind) in enumerate(zip(roles, kinds, strict=True))
    ]
    schema = Schema(columns=columns)
    expected = reduce(hashing.absorb, map(words_of, table.columns), np.zeros(rows, np.uint64))

    keyed = keys.with_keys(table, schema)
    assert keyed["key"].to_pylist() == expected.tolist()
    coded = [array if array.type == pa.float32() else array.dictionary_encode() for array in arrays]
    assert keys.with_keys(pa.table(coded, table.column_names), schema).cast(keyed.schema) == keyed
    chunk = Chunk.from_table(keyed, expected, expected, schema)
    assert keys.content_hashes(chunk, schema).tolist() == expected.tolist()
