"""How the work on chunks is cut into tasks changes no dataset, no bins and no count."""

import pickle
from collections import Counter
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

from orchestrator.cluster.cluster import Cluster
from orchestrator.ingest import batching, census, datasets
from tests.generated import FEATURES, table


@pytest.fixture
def tasks(monkeypatch):
    """Counts the tasks by the name of their function."""
    counts, submit = Counter(), Cluster.submit

    def counted(self, function, *arguments):
        counts[function.__name__] += 1
        return submit(self, function, *arguments)

    monkeypatch.setattr(Cluster, "submit", counted)
    return counts


def test_small_items_share_a_task_in_order_and_large_ones_stay_alone():
    large = batching._TASK_CELLS
    assert batching.batched([1, 2, large, large + 1, 3], int) == [[1, 2], [large], [large + 1], [3]]
    assert list(map(len, batching.batched([0] * 40, int))) == [16, 16, 8]


def test_each_thread_gets_a_few_tasks():
    cluster = SimpleNamespace(workers=lambda: [SimpleNamespace(threads=2)])
    assert batching.spread(range(7), cluster) == [range(at, at + 1) for at in range(7)]
    assert batching.spread(range(24), cluster) == [range(at, at + 3) for at in range(0, 24, 3)]


@dataclass(frozen=True)
class Names(batching.Shared):
    names: list[str]


def test_a_shared_argument_is_unpickled_once_and_a_changed_copy_anew():
    shared = Names(["a"])
    first, second = (pickle.loads(pickle.dumps(shared)) for _ in range(2))
    assert first is second
    assert first == shared
    assert pickle.loads(pickle.dumps(replace(first, names=["b"]))).names == ["b"]


@pytest.mark.thorough
def test_many_partitions_take_few_tasks_and_give_the_same_run(train, tasks, monkeypatch, tmp_path):
    frame = table(2_000).assign(day=np.arange(2_000) % 40)
    given = {"features": FEATURES, "partition_by": "day", "validation": 0.2, "rounds": 1}
    together = train(frame, "value", **given).manifest
    assert len(together.result.inputs.dataset.chunks) == 40
    assert (tasks["merge_each"], tasks["_count_chunks"], tasks["_look_up"]) == (3, 3, 3)
    monkeypatch.setattr(batching, "_MOST_IN_A_TASK", 1)
    apart = train(frame, "value", **given, store=tmp_path / "apart").manifest
    assert tasks["merge_each"] == 3 + 40
    assert apart.result == together.result
    assert apart.provenance.overlap == together.provenance.overlap


def test_a_small_table_takes_one_task_to_sort_and_one_to_count(train, tasks, monkeypatch, tmp_path):
    frame = table(2_000).assign(same=1.0)
    given = {"features": [*FEATURES, "same"], "rounds": 1}
    alone = train(frame, "value", **given).manifest
    assert (tasks["_sort_table"], tasks["_count_table"], tasks["spill"]) == (1, 1, 0)
    monkeypatch.setattr(datasets, "_suits_one_task", lambda *_: False)
    spread = train(frame, "value", **given, store=tmp_path / "spread").manifest
    assert tasks["spill"] == 1
    assert alone.result == spread.result
    assert alone.provenance.warnings == spread.provenance.warnings
    assert "is constant" in alone.provenance.warnings[0]


def test_sparse_rows_are_counted_in_one_pass(train, tasks):
    matrix = scipy.sparse.random(1_000, 50, 0.2, "csr", np.float32, np.random.default_rng(0))
    run = train(matrix, matrix.sum(axis=1).A1, rounds=1)
    assert run.manifest.result.bins
    assert tasks[census._count_table.__name__] == 1
