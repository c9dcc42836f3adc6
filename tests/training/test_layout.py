"""How many workers a local cluster gets when nobody has said."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from orchestrator.cluster.placement import Placement
from orchestrator.records.workflow import Workflow
from orchestrator.training import layout
from orchestrator.training.request import Request

MEASURED = {"cores": 16, "memory": 2**37, "rows": 10**7, "columns": 29, "bins": 256 * 2**8}
ROWS = np.zeros((400, 2))


@pytest.mark.parametrize(
    ("change", "workers"),
    [
        ({}, 4),
        ({"cores": 64}, 4),
        ({"cores": 14}, 2),
        ({"cores": 7}, 1),
        ({"rows": 5 * 10**6}, 2),
        ({"rows": 10**6}, 1),
        ({"columns": 200}, 1),
        ({"bins": 256 * 2**12}, 1),
        ({"memory": 2**32}, 1),
    ],
)
def test_only_many_cores_and_long_tables_get_several_workers(change, workers):
    assert layout.local_workers(**MEASURED | change) == workers


@pytest.fixture
def workers_for(monkeypatch):
    monkeypatch.setattr(layout, "CPU_COUNT", 16)
    monkeypatch.setattr(layout, "machine_memory", lambda: 2**37)
    monkeypatch.setattr(layout, "_FEWEST_ROWS", 100)

    def chosen(frame=ROWS, path=None, params=None, placement=None, **settings):
        workflow = Workflow.model_validate({"data": {"label": "y", "path": path}, **settings})
        params = {"max_depth": 1, "max_bin": 2} | (params or {})
        frames = {} if path else {"train": frame}
        unused = SimpleNamespace()
        placement = Placement(**placement or {})
        request = Request(workflow, params, frames, unused, None, placement, unused, print, None)
        return layout.laid_out(request).placement.workers

    return chosen


def test_the_size_is_that_of_a_dense_frame_or_of_parquet_files(workers_for, tmp_path):
    assert workers_for() == 4
    assert workers_for(scipy.sparse.csr_matrix(ROWS)) is None
    for name in "ab":
        pd.DataFrame(ROWS[:100], columns=["x", "y"]).to_parquet(tmp_path / f"{name}.parquet")
    assert workers_for(path=[str(tmp_path)]) == 2
    (tmp_path / "a.parquet").write_bytes(b"PAR1, and no more")
    assert workers_for(path=[str(tmp_path)]) is None
    assert workers_for(path=[str(tmp_path / "absent.parquet")]) is None


def test_a_pinned_run_and_a_chosen_layout_are_left_alone(workers_for, monkeypatch):
    assert workers_for(guarantee="pinned") is None
    assert workers_for(params={"tree_method": "approx"}) is None
    assert workers_for(params={"subsample": 0.5}, parent="0" * 64) is None  # it may be a forest
    assert workers_for(placement={"workers": 3}) == 3
    for placement in ({"threads": 16}, {"scheduler": "tcp://127.0.0.1:1"}, {"device": "cuda"}):
        assert workers_for(placement=placement) is None
    monkeypatch.setattr(layout, "in_notebook", lambda: True)
    assert workers_for() is None
