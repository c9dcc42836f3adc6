"""The sort through the store, with chunks small enough that a small table needs many."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.ingest import shuffle
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.splits import sides
from orchestrator.records.workflow import Data, Split
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.encoding.roles import build_schema
from orchestrator.tables.readers.frames import to_arrow
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey
from tests.generated import FEATURES, shuffled, table


@pytest.fixture
def sort(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "CHUNK_CELLS", 2**11)
    monkeypatch.setattr(shuffle, "_SEGMENT_CELLS", 2**9)
    monkeypatch.setattr(shuffle, "_RUN_CELLS", 2**12)
    store = Folder(str(tmp_path))

    def chunks_of(frame, pieces=1, narrowings=0, **roles):
        data, part = Data(label="value", features=FEATURES, **roles), Part("frame", "memory")
        columns = Columns([survey(part, to_arrow(frame, "frame"), data)])
        schema = build_schema(data, None, columns, print)
        encoder = Encoder.of(schema, data, columns, training=True)
        segments, how = [], shuffle.SourceSpill(schema, store, "tmp", len(frame), encoder=encoder)
        for start in range(pieces):
            rows = to_arrow(frame.iloc[start::pieces], "frame")
            segments += shuffle.spill([(part, rows)], how)[0]
        for _ in range(narrowings):
            segments, groups = shuffle.too_wide(segments)
            segments += [s for group in groups for s in shuffle.narrow(group, how)]
        buckets = shuffle.plan(segments)
        chunks_of.merges = len(buckets)
        chunks_of.reads = sum(len(bucket.segments) for bucket in buckets)
        refs = [ref for bucket in buckets for ref in shuffle.merge(bucket, schema, store)]
        return {ref.id: read_chunk(store, ref, schema) for ref in refs}, schema

    return chunks_of


@pytest.mark.parametrize(
    "roles", [{}, {"id": ["steps"]}, {"group": "query", "partition_by": "flag"}]
)
def test_chunks_do_not_depend_on_order_or_pieces(roles, sort):
    frame = table(900)
    chunks, schema = sort(frame, **roles)
    assert list(chunks) == list(sort(shuffled(frame), 5, **roles)[0])
    assert len(chunks) >= 3
    labels = np.concatenate([chunk.others[schema.position("label")] for chunk in chunks.values()])
    assert sorted(labels) == sorted(frame["value"].astype(np.float32))


def test_text_is_stored_alike_whether_its_runs_code_or_spell_it(sort):
    words = np.random.default_rng(0).choice(np.array(["b", "a", "é", None]), 900)
    words[::3] = [f"rare {at % 200}" for at in range(300)]  # the first of three pieces is spelled
    frame = table(900).assign(shop=words)
    frame = pd.concat([frame, frame[:90]])  # copies tie, and are ordered by their content
    chunks, schema = sort(frame, 3)
    assert list(chunks) == list(sort(frame, 3, narrowings=2)[0]) == list(sort(frame, 16)[0])
    at, label = schema.text_position("shop"), schema.position("label")
    stored = Counter(
        (value, chunk.vocabularies[at][code].as_py() if code >= 0 else "")
        for chunk in chunks.values()
        for value, code in zip(chunk.others[label], chunk.codes(at), strict=True)
    )
    given = zip(frame["value"].to_numpy(np.float32), frame["shop"].fillna(""), strict=True)
    assert stored == Counter(given)


@pytest.mark.thorough
def test_narrowing_spares_each_merge_most_files_and_changes_no_chunk(sort):
    frame = table(8_000)
    direct = list(sort(frame, 150)[0])
    merges, reads = sort.merges, sort.reads
    assert reads > 50 * merges
    assert list(sort(frame, 150, narrowings=4)[0]) == direct
    assert sort.reads < reads / 3


def test_copies_of_a_row_are_cut_by_count_and_told_apart(sort):
    chunks, schema = sort(table(50).iloc[[0] * 2_000], 3)
    assert [len(chunk.key) for chunk in chunks.values()] == [512, 512, 512, 464]
    assert len({word for chunk in chunks.values() for word in chunk.identities}) == 2_000
    held = np.concatenate(
        [sides(chunk, schema, Split(fraction=0.2))[1] for chunk in chunks.values()]
    )
    assert held.mean() == pytest.approx(0.2, abs=0.03)


def test_appending_rows_moves_none_across_a_split(sort):
    def validation_labels(frame):
        chunks, schema = sort(frame)
        at, split = schema.position("label"), Split(fraction=0.3, seed=4)
        return {
            v for chunk in chunks.values() for v in chunk.others[at][sides(chunk, schema, split)[1]]
        }

    old = table(400).drop_duplicates("value")
    before, after = validation_labels(old), validation_labels(pd.concat([old, table(500, 1)]))
    assert before == after & set(old["value"].astype(np.float32)) != set()


@given(st.lists(st.integers(1, 50), min_size=1, max_size=12), st.integers(1, 8))
def test_shares_start_at_groups_and_none_is_empty(sizes, ranks):
    starts = np.cumsum([0, *sizes]).tolist()
    bounds = RowSet(None, None, None, False, [starts[-1]], starts[:-1]).bounds(ranks)
    assert set(bounds) <= set(starts)
    assert (bounds[0], bounds[-1]) == (0, starts[-1])
    assert (np.diff(bounds) > 0).tolist() == [rank < len(sizes) for rank in range(ranks)]


@pytest.mark.parametrize("roles", [{}, {"group": "query", "id": ["steps"]}])
def test_merges_of_several_chunks_write_the_same_ones(roles, sort, monkeypatch):
    frame = table(1_500)
    apart, merges = list(sort(frame, 3, **roles)[0]), sort.merges
    monkeypatch.setattr(shuffle, "_FEWEST_MERGES_BITS", 0)
    assert list(sort(frame, 3, **roles)[0]) == apart
    assert sort.merges <= merges / 3
