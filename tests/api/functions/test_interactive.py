"""What is done many times in one sitting: training on prepared data, and predicting."""

import dask.dataframe
import numpy as np
import pytest

import orchestrator
from orchestrator import Progress
from orchestrator.predicting import predict
from tests.generated import FEATURES, table, write


def test_prepared_data_is_the_same_run_and_is_not_read_again(client, train, events, tmp_path):
    frame, split = table(900), {"column": "month", "from": 10}
    given = {"label": "value", "features": FEATURES, "validation": split}
    data = orchestrator.prepare(
        frame, **given, client=client, store=tmp_path / "own", progress=False
    )
    run = orchestrator.train(data, rounds=2, client=client, workers=1, progress=events.append)
    assert "Encoding train" not in {event.stage for event in events if isinstance(event, Progress)}
    assert (run.manifest.provenance.store, data.rows) == (str(tmp_path / "own"), 900)
    assert run.manifest.result == train(frame, **given, rounds=2).manifest.result
    by_id = {"data": {"dataset": data.id, "label": "value"}, "validation": split, "rounds": 2}
    assert train(workflow=by_id, store=data.store).cached


@pytest.mark.thorough
def test_a_started_cluster_serves_every_call_until_it_is_stopped(store):
    given = {"label": "value", "features": ["x"], "rounds": 1, "store": store, "progress": False}
    client = orchestrator.start_cluster(2, threads=1)
    try:
        workers = set(client.nthreads())
        for seed in (0, 1):
            run = orchestrator.train(table(200, seed), **given)
            assert {rank.worker for rank in run.manifest.provenance.ranks} == workers
    finally:
        orchestrator.stop_cluster()
    assert client.status == "closed"


@pytest.mark.parametrize(
    ("label", "ends"), [("value", [""]), ("kind", ["_high", "_low", "_middle"])]
)
def test_contributions_add_up_to_the_margins(label, ends, train):
    frame = table(500).rename(columns={"x": "x[cm]"})
    run = train(frame, label, features=["x[cm]", "tree"], rounds=3)
    margins, parts = (run.predict(frame, output=kind) for kind in ("margin", "contributions"))
    assert list(margins) == [f"margin{end}" for end in ends]
    for end in ends:
        mine = parts[[f"contribution{end}_x[cm]", f"contribution{end}_tree", f"bias{end}"]]
        assert np.allclose(mine.sum(axis=1), margins[f"margin{end}"], atol=1e-5)
        assert mine.iloc[:, 0].std() > mine.iloc[:, 1].std() > 0
    assert list(run.importance.index) == ["x[cm]", "tree"]


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.thorough
def test_large_files_give_a_lazy_frame_that_workers_compute(
    format, train, client, tmp_path, monkeypatch
):
    frame = table(600).assign(row=np.arange(600) + 2**60)
    run = train(frame, "kind", features=FEATURES, id="row", rounds=2)
    folder = write(frame, tmp_path / "rows", files=3, format=format)
    eager = run.predict(folder)
    monkeypatch.setattr(predict, "LAZY_BYTES", 1_000)
    lazy = run.predict(folder)
    assert isinstance(lazy, dask.dataframe.DataFrame)
    assert lazy.npartitions == 3
    found = client.compute(lazy).result()
    assert found.to_dict() == eager.to_dict() == run.predict(folder, lazy=False).to_dict()
