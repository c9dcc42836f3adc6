"""The stored rows are the source's, and give the recorded metrics."""

import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import orchestrator
from orchestrator import DamagedError, InputError
from tests.generated import FEATURES, table

COLUMNS = [*FEATURES, "day", "yes", "weight"]


def dated(rows, seed):
    frame = table(rows, seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["count"], "D")
    return frame.assign(
        day=days.mask(frame["steps"] == 0), name=np.arange(rows) + 2**60 * (seed + 1)
    )


def comparable(frame):
    numbers = frame[COLUMNS].select_dtypes(["number", "bool"]).columns
    types = dict.fromkeys(numbers, np.float32) | {"day": "datetime64[us]"}
    return (
        frame[COLUMNS]
        .astype(types)
        .fillna({"tree": ""})
        .sort_values(COLUMNS)
        .reset_index(drop=True)
    )


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    dated(1_500, 0).to_parquet(folder / "source.parquet")
    return orchestrator.train(
        folder / "source.parquet",
        "yes",
        features=[*FEATURES, "day"],
        id="name",
        weight="weight",
        partition_by="flag",
        params={"objective": "binary:logistic", "eval_metric": "auc"},
        rounds=3,
        validation={"folds": 3, "fold": 1, "stratified": True},
        holdouts={"later": dated(300, 1)},
        client=client,
        workers=1,
        store=folder / "store",
        progress=False,
    )


def test_they_are_the_sources_rows_and_give_the_recorded_metrics(run):
    found, source = orchestrator.rows(run, predictions=True), dated(1_500, 0)
    own = found[found["set"] != "later"]
    pd.testing.assert_frame_equal(comparable(own), comparable(source))
    pd.testing.assert_frame_equal(comparable(found.drop(own.index)), comparable(dated(300, 1)))
    by_id = own.set_index(own["name"].astype("int64")).loc[source["name"]]
    assert by_id["probability_1"].tolist() == run.predict(source)["probability_1"].tolist()
    assert found["set"].value_counts().to_dict() == run.manifest.result.rows
    for name, rows in found.groupby("set"):
        auc = roc_auc_score(rows["yes"], rows["probability_1"], sample_weight=rows["weight"])
        assert auc == pytest.approx(run.metrics[name]["auc"], abs=1e-6)


@pytest.mark.thorough
def test_a_file_a_bundle_and_a_dask_frame_agree(run, client, tmp_path):
    asked = {"sets": ["validation", "later"], "predictions": "margin"}
    whole = orchestrator.rows(run, **asked)
    assert list(whole["set"].unique()) == asked["sets"]
    orchestrator.export(run, tmp_path / "run.zip")
    assert orchestrator.rows(tmp_path / "run.zip", tmp_path / "r.parquet", **asked) == len(whole)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "r.parquet"), whole)
    lazy = orchestrator.rows(run, lazy=True, **asked)
    assert lazy.npartitions == 3
    assert client.compute(lazy).result()["margin"].tolist() == whole["margin"].tolist()


def test_what_cannot_be_given_is_refused(run, tmp_path):
    with pytest.raises(InputError, match=r'no set "latr"\. Did you mean "later"'):
        orchestrator.rows(run, sets="latr")
    with pytest.raises(InputError, match="one of the run's sources"):
        orchestrator.rows(run, run.manifest.provenance.sources[0].location)
    orchestrator.export(run, tmp_path / "bare.zip", data=False)
    with pytest.raises(InputError, match="without its rows"):
        orchestrator.rows(tmp_path / "bare.zip")
    store = shutil.copytree(run.manifest.provenance.store, tmp_path / "store")
    (store / "chunks" / run.manifest.provenance.with_ids["later"].chunks[0].id / "key/c.0").unlink()
    with pytest.raises(DamagedError, match="is damaged"):
        orchestrator.rows(run, tmp_path / "r.csv", store=store)
    assert not (tmp_path / "r.csv").exists()


def test_rows_past_a_forward_split_are_unused_and_no_column_is_lost(train, events):
    frame = table(400)[["x", "month", "tree", "value"]].rename(columns={"tree": "set"})
    run = train(frame, "value", rounds=1, validation={"column": "month", "from": 7, "until": 10})
    found = orchestrator.rows(run, progress=events.append)
    expected = np.select(
        [found["month"] < 7, found["month"] < 10], ["train", "validation"], "unused"
    )
    assert found["_set"].tolist() == expected.tolist()
    assert found["set"].value_counts().to_dict() == frame["set"].value_counts().to_dict()
    assert orchestrator.Notice('The data has a column "set", so ours is "_set".') in events


def test_sparse_features_come_as_lists(train, tmp_path):
    matrix = scipy.sparse.random(60, 9, 0.3, "csr", np.float32, random_state=0)
    run = train(matrix, np.arange(60.0), rounds=1)
    found = orchestrator.rows(run, predictions=True)
    found = found.sort_values(run.manifest.result.inputs.dataset.table_schema.label.name)
    assert np.concatenate(found["feature_indices"].tolist()).tolist() == matrix.indices.tolist()
    assert np.concatenate(found["feature_values"].tolist()).tolist() == matrix.data.tolist()
    assert found["prediction"].tolist() == run.predict(matrix)["prediction"].tolist()
    with pytest.raises(InputError, match=r"need a \.parquet file"):
        orchestrator.rows(run, tmp_path / "r.csv")
