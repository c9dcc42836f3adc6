"""The keys that a census makes give the counts that a pass of their own does."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.cluster.cluster import Cluster
from orchestrator.ingest import batching, shuffle
from orchestrator.training import leakage
from tests.generated import FEATURES, table


@pytest.mark.parametrize("roles", [{}, {"id": "row"}], ids=["content", "id"])
def test_a_split_table_is_read_once_for_bins_and_overlap(train, roles, monkeypatch, tmp_path):
    tasks, submit, count = [], Cluster.submit, leakage.count_overlap

    def noted(self, function, *arguments):
        tasks.append(function.__name__)
        return submit(self, function, *arguments)

    monkeypatch.setattr(Cluster, "submit", noted)
    monkeypatch.setattr(shuffle, "CHUNK_CELLS", 2**12)
    monkeypatch.setattr(batching, "_MOST_IN_A_TASK", 2)
    rows = table(1_000)
    frame = pd.concat([rows, rows[:300]]).assign(row=np.arange(1_300))
    given = {"features": FEATURES, "validation": 0.3, "rounds": 1, **roles}
    once = train(frame, "value", **given).manifest.provenance.overlap
    assert tasks.count("_count_chunks") > 1
    assert "_keys" not in tasks
    monkeypatch.setattr(leakage, "count_overlap", lambda *a, by_id, **_: count(*a, by_id=by_id))
    twice = train(frame, "value", **given, store=tmp_path / "other").manifest.provenance.overlap
    assert tasks.count("_keys") > 1
    assert once == twice
    assert once["validation"].by == ("id" if roles else "content")
    assert bool(once["validation"].rows) == (not roles)
