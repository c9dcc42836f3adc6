import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss

import orchestrator
from orchestrator import InputError
from orchestrator.tuning import out_of_fold
from tests.clusters import notices
from tests.generated import FEATURES, SAMPLED, shuffled, table, write

SMALL = {"features": FEATURES, "rounds": 2, "folds": 3}


@pytest.fixture
def cv(client, store, events):
    def run(*arguments, **options):
        where = {"client": client, "workers": 1, "store": store, "progress": events.append}
        return orchestrator.cv(*arguments, **where | options)

    return run


@pytest.fixture(scope="module")
def frame():
    return table(1_500)


@pytest.mark.exactness
@pytest.mark.thorough
def test_five_folds_are_the_same_on_one_and_four_workers(cv, replay, tmp_path):
    rows, common = table(26_000), {"features": FEATURES, "rounds": 3, "params": SAMPLED}
    one = cv(rows, "kind", **common, store=tmp_path / "one")
    files = write(other := shuffled(rows), tmp_path / "rows", files=3, format="csv")
    four = cv(files, "kind", **common, workers=4, store=tmp_path / "four", out=tmp_path / "out")
    ranks = [run.manifest.provenance.ranks for run in four.folds]
    assert list(map(len, ranks)) == [1, 1, 1, 1, 4]
    assert len({each[0].worker for each in ranks[:4]}) == 4
    assert [r.manifest.result for r in one.folds] == [r.manifest.result for r in four.folds]
    assert (
        len({run.digest for run in one.folds})
        == len({r.manifest.result.bins for r in one.folds})
        == 5
    )
    assert replay(four.summary()["folds"][3]["manifest"], workers=2).identical
    per_class = pd.crosstab(one.predictions["fold"], rows["kind"])
    assert (per_class.max() - per_class.min()).max() <= 1
    assert np.ptp(per_class.sum(axis=1)) <= 1
    saved = pd.read_parquet(tmp_path / "out/predictions.parquet")
    assert list(saved["row"]) == list(range(len(rows)))
    for fold, run in enumerate(four.folds):
        mine = saved["fold"] == fold
        held, found = other[mine], saved[mine].drop(columns=["row", "fold"])
        pd.testing.assert_frame_equal(found, run.predict(held))
        loss = log_loss(held["kind"], found.drop(columns="prediction"))
        assert run.metrics["validation"]["mlogloss"] == pytest.approx(loss, rel=1e-6)
    scores = [run.metrics["validation"]["mlogloss"] for run in one.folds]
    assert one.metrics["validation"]["mlogloss"] == pytest.approx(np.mean(scores))
    assert one.std["validation"]["mlogloss"] == pytest.approx(np.std(scores, ddof=1))


@pytest.mark.thorough
def test_a_folds_bins_know_nothing_of_its_held_rows(cv, frame, store):
    from orchestrator.store.store import Store

    rows = frame.assign(x=frame["x"].mask(frame.index == 700, 1e6))
    found = cv(rows, "value", **SMALL)
    tops = [Store.at(store).bins(run.manifest.result.bins).edges[0][-1] for run in found.folds]
    assert [top < 1e6 for top in tops] == [f == found.predictions["fold"][700] for f in range(3)]


@pytest.mark.thorough
def test_rare_classes_reach_every_fold(cv, frame):
    rows = frame.assign(yes=frame.index.isin([100, 200, 300]))
    folds = cv(rows, "yes", **SMALL).predictions["fold"]
    assert sorted(folds[rows["yes"]]) == [0, 1, 2]


@pytest.mark.parametrize(
    "how", [{"by": "shop"}, {"group": "query"}, {"validation": {"fraction": 0.1, "by": "shop"}}]
)
@pytest.mark.thorough
def test_groups_stay_whole(how, cv, frame):
    folds = cv(frame, "yes", **SMALL, **how, params={"objective": "binary:logistic"}).predictions[
        "fold"
    ]
    assert set(folds.groupby(frame["query" if "group" in how else "shop"]).nunique()) == {1}
    assert set(folds) == {0, 1, 2}


@pytest.mark.thorough
def test_without_strata_more_rows_move_none(cv, frame):
    few, many = (
        cv(rows, "value", **SMALL).predictions["fold"] for rows in (frame[100:900], frame[100:1400])
    )
    assert few.equals(many[:800])
    assert not few.equals(cv(frame[100:900], "value", **SMALL, seed=1).predictions["fold"])


@pytest.mark.parametrize("kind", ["number", "time", "text"])
@pytest.mark.thorough
def test_forward_folds_train_on_the_past_alone(kind, cv, replay, frame):
    when = {
        "number": frame["month"],
        "time": pd.Timestamp("2020-01-01 00:00:00.5") + pd.to_timedelta(frame["month"], "s"),
        "text": frame["month"].map("week {:02}".format),
    }[kind]
    found = cv(frame.assign(when=when), "value", **SMALL, forward="when")
    months = frame["month"].groupby(found.predictions["fold"]).agg(["min", "max", "size"])
    for fold, run in enumerate(found.folds):
        first, last, size = months.loc[fold]
        assert size == frame["month"].between(first, last).sum() > 200
        assert run.manifest.result.rows == {
            "train": (frame["month"] < first).sum(),
            "validation": size,
        }
    assert list(months["min"].iloc[1:]) == list(months["max"].iloc[:-1] + 1)
    assert replay(found.folds[1]).identical


@pytest.mark.thorough
def test_predictions_keep_the_index_and_ids_of_the_rows_that_pass_the_filter(
    cv, frame, client, store
):
    rows = frame.assign(query=frame.index).set_axis([f"r{at}" for at in range(len(frame))])
    options = {"id": "query", "filter": [["steps", ">", 1]]}
    found = cv(rows, "value", **SMALL, **options)
    kept = rows[rows["steps"] > 1]
    assert found.predictions["query"].equals(kept["query"])
    for fold, run in enumerate(found.folds):
        mine = found.predictions[found.predictions["fold"] == fold]
        errors = mine["prediction"] - kept["value"][mine.index]
        assert run.metrics["validation"]["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    data = orchestrator.prepare(
        rows, "value", features=FEATURES, **options, client=client, store=store
    )
    again = cv(data, folds=3, rounds=2)
    assert all(run.cached for run in again.folds)
    assert sorted(again.predictions["prediction"]) == sorted(found.predictions["prediction"])


@pytest.mark.thorough
def test_rows_that_are_hashed_in_several_parts_get_their_own_predictions(cv):
    matrix = np.random.default_rng(0).random((9_000, 130), np.float32)
    assert matrix.size > 2 * out_of_fold._HASHED_CELLS
    found = cv(matrix, matrix[:, 0], folds=2, rounds=2)
    for fold, mine in found.predictions.groupby("fold"):
        own = found.folds[fold].predict(matrix[mine.index])
        assert list(mine["prediction"]) == list(own["prediction"])
    assert list(found.predictions.index) == list(range(len(matrix)))


@pytest.mark.thorough
def test_sparse_and_dask_data(cv, frame):
    import dask.dataframe

    matrix = scipy.sparse.random(600, 40, 0.2, "csr", np.float32, np.random.default_rng(0))
    found = cv(matrix, matrix @ np.arange(40.0), folds=2, rounds=2)
    mine = found.predictions.query("fold == 1")
    assert list(mine["prediction"]) == list(
        found.folds[1].predict(matrix[mine.index])["prediction"]
    )
    lazy = cv(dask.dataframe.from_pandas(frame, 3), "value", **SMALL)
    assert np.array_equal(lazy.predictions, cv(frame, "value", **SMALL).predictions)


def test_a_notice_is_given_once(cv, frame, events):
    cv(frame, "kind", **SMALL, early_stopping=1, predictions=False)
    assert len(notices(events)) == len(set(notices(events)))
    assert "No objective is set" in " ".join(notices(events))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to 100"),
        ({"by": "flag"}, "Try fewer folds"),
        ({"by": "shops"}, 'Did you mean "shop"'),
        ({"forward": "flag"}, "need 4 distinct values"),
        ({"forward": "x"}, "the value is missing"),
        ({"forward": "month", "by": "shop"}, "do not apply"),
        ({"stratified": True}, "a label with classes"),
    ],
)
def test_folds_that_cannot_be_drawn_are_refused(options, message, cv, frame):
    with pytest.raises(InputError, match=message):
        cv(frame, "value", **SMALL | options)


@pytest.mark.thorough
def test_fewer_folds_leave_nothing_of_the_earlier_ones(cv, frame, tmp_path):
    cv(frame, "value", **SMALL | {"folds": 3}, out=(out := tmp_path / "out"))
    cv(frame, "value", **SMALL | {"folds": np.int64(2)}, predictions=False, out=out)
    assert {file.parent.name for file in out.rglob("*.*")} == {"out", "fold-0", "fold-1"}


@pytest.mark.thorough
def test_folds_of_a_continued_run_read_the_source_as_its_parent_did(cv, train, frame):
    numbered = frame[["x", "value"]].assign(code=frame.index % 5)
    padded = numbered.assign(code=numbered["code"].map("{:05}".format))
    parent = train(padded, "value", categorical=["code"], rounds=1)
    found = [cv(rows, "value", folds=2, rounds=1, parent=parent) for rows in (numbered, padded)]
    assert found[0].predictions.equals(found[1].predictions)
