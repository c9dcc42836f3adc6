import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss, roc_auc_score

import orchestrator
from orchestrator import InputError
from tests.clusters import notices
from tests.generated import FEATURES, shuffled, table, write


@pytest.fixture(scope="module")
def frame():
    rows = table(2_000)
    return rows.assign(
        ticket=np.arange(2_000) + 2**60, answer=np.where(rows["yes"], "=late", "on time")
    )


@pytest.fixture(scope="module")
def run(frame, client, tmp_path_factory):
    return orchestrator.train(
        frame,
        "answer",
        positive="=late",
        features=FEATURES,
        id="ticket",
        filter=[("steps", "<", 6)],
        rounds=5,
        client=client,
        workers=1,
        store=tmp_path_factory.mktemp("store"),
        progress=False,
    )


def test_order_index_ids_and_classes_are_kept(run, frame):
    rows = frame.sample(frac=1, random_state=0).drop(columns="answer")
    predicted = run.predict(rows)
    assert list(predicted) == ["ticket", "prediction", "probability_on time", "probability_=late"]
    assert predicted.index.equals(rows.index)
    assert predicted["ticket"].equals(rows["ticket"])
    assert predicted.sort_index().equals(run.predict(frame))
    assert ((predicted["prediction"] == "=late") == (predicted["probability_=late"] > 0.5)).all()
    assert roc_auc_score(rows["yes"], predicted["probability_=late"]) > 0.75


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_files_predict_as_frames_do(format, run, frame, tmp_path):
    source = write(frame[frame.columns[::-1]], tmp_path / "in", 3, format)
    assert run.predict_to(source, tmp_path / "out.parquet") == 2_000
    assert pd.read_parquet(tmp_path / "out.parquet").equals(run.predict(frame))


def test_a_dask_frame_stays_lazy(run, frame):
    lazy = run.predict(dd.from_pandas(frame, npartitions=3))
    assert lazy.npartitions == 3
    computed = lazy.compute(scheduler="sync")
    assert computed["probability_=late"].equals(run.predict(frame)["probability_=late"])


def test_csv_output_holds_no_formula(run, frame, tmp_path):
    run.predict_to(frame.head(50).assign(ticket=["=1+1", "-5", *["@x"] * 48]), tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["ticket"].tolist()[:3] == ["'=1+1", "-5", "'@x"]
    assert set(written["prediction"]) == {"'=late", "on time"}


def test_an_unseen_category_counts_as_missing(run, frame, events):
    unseen = run.predict(frame.assign(tree="alder"), progress=events.append)
    assert unseen.equals(run.predict(frame.assign(tree=None)))
    assert not unseen.equals(run.predict(frame.assign(tree="cèdre")))
    assert notices(events) == [
        'Column "tree": 2,000 row(s) have a category that training did not see. '
        "It counts as missing."
    ]


def test_a_failed_prediction_leaves_no_file(run, frame, tmp_path):
    source = write(
        frame.assign(x=frame["x"].mask(frame.index == 1_999, np.inf)), tmp_path / "in", 2
    )
    with pytest.raises(InputError, match='row 1500, column "x"'):
        run.predict_to(source, tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [source]
    with pytest.raises(InputError, match='no column "shop"'):
        run.predict(frame.drop(columns="shop"))


@pytest.mark.parametrize("rounds", [None, (0, 0), (0, 2), (1, 4), (3, 0)])
def test_leaves_and_ranges_of_rounds_are_xgboosts(rounds, run, frame):
    rows = frame.dropna(subset="tree")
    codes = {name: rows[name].astype("category").cat.codes for name in ("tree", "shop")}
    matrix = xgboost.DMatrix(
        rows[FEATURES].assign(**codes).to_numpy(np.float32),
        feature_names=FEATURES,
        feature_types=run.booster.feature_types,
        enable_categorical=True,
    )
    start, stop = rounds or (0, 0)
    margin = run.booster.predict(matrix, output_margin=True, iteration_range=(start, stop))
    found = run.predict(rows, output="margin", iteration_range=rounds)
    assert np.array_equal(found["margin"], margin)
    leaves = run.predict(rows, output="leaves", iteration_range=rounds).drop(columns="ticket")
    assert np.array_equal(leaves, run.booster.predict(matrix, pred_leaf=True)[:, start : stop or 5])
    assert (leaves.columns[0], set(leaves.dtypes)) == ("leaf_0", {np.dtype("int32")})


def test_lazy_results_take_the_output_and_the_rounds(run, frame, tmp_path):
    wanted = {"output": "leaves", "iteration_range": (1, 3)}
    expected = run.predict(frame, **wanted).drop(columns="ticket")
    for data in (dd.from_pandas(frame, npartitions=2), write(frame, tmp_path / "in", 2)):
        lazy = run.predict(data, lazy=True, **wanted).drop(columns="ticket")
        assert lazy.compute(scheduler="sync").equals(expected)


@pytest.mark.parametrize("rounds", [(0, 6), (-1, 2), (2, 2), (3, 1), (5, 0), 3, (1,), (0, 2.0)])
def test_a_range_outside_the_model_is_refused(rounds, run, frame):
    with pytest.raises(InputError, match="iteration_range"):
        run.predict(frame, iteration_range=rounds)


def test_no_rows_give_the_columns(run, frame):
    assert list(run.predict(frame.head(0))) == list(run.predict(frame))


@pytest.mark.parametrize("role", ["exposure", "base_margin"])
def test_an_offset_is_needed_and_used(role, frame, train):
    params = {"objective": "count:poisson"}
    run = train(frame, "count", features=FEATURES, params=params, rounds=2, **{role: "years"})
    one, two = (run.predict(frame.assign(years=years))["prediction"] for years in (1, 2))
    assert np.allclose(two / one, 2 if role == "exposure" else np.e)
    with pytest.raises(InputError, match='no column "years"'):
        run.predict(frame.drop(columns="years"))


def test_numbered_classes_map_back(frame, train):
    rows = frame.assign(grade=frame["grade"] * 2 + 1)
    run = train(rows, "grade", features=FEATURES, params={"objective": "multi:softmax"}, rounds=8)
    predicted = run.predict(rows)
    assert list(predicted)[1:] == [f"probability_{grade}" for grade in (1, 3, 5, 7, 9)]
    assert log_loss(rows["grade"], predicted.iloc[:, 1:]) == pytest.approx(
        run.metrics["train"]["mlogloss"]
    )
    assert (predicted["prediction"] == rows["grade"]).mean() > 0.5


def test_evaluate_gives_the_training_metric_on_the_training_rows(run, frame, client, events):
    found = run.evaluate(shuffled(frame), client=client, workers=3, progress=events.append)
    assert (found.rows, found.metrics) == ((frame["steps"] < 6).sum(), run.metrics["train"])
    assert any("filter applies" in text for text in notices(events))
    everything = run.evaluate(frame, metrics=["auc"], filter=[], client=client, workers=2)
    scores = run.predict(frame)["probability_=late"]
    assert everything.rows == 2_000
    assert everything.metrics == {
        "auc": pytest.approx(roc_auc_score(frame["yes"], scores), abs=1e-6)
    }
