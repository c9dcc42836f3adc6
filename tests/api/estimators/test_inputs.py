"""Tables and arrays in memory are paired and named rightly, or refused."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from orchestrator import Classifier, InputError, Predictor, Ranker, Regressor

_random = np.random.default_rng(0)
X = pd.DataFrame(_random.normal(size=(300, 2)), columns=["a", "b"])
Y = 2 * X.a + 9
TIME = pd.Series(_random.exponential(np.exp(-X.a)))
SEEN = pd.Series(_random.random(300) < 0.7)
OUTCOME = np.rec.fromarrays([SEEN, TIME], names=["status", "days"])


@pytest.fixture(scope="module")
def fitted(client, tmp_path_factory):
    model = Regressor(n_estimators=5, store=tmp_path_factory.mktemp("inputs"), workers=1)
    model.client = client
    return model.fit(X, Y)


def test_a_reordered_index_is_refused_everywhere(make, fitted, train):
    back, ones, qid = X[::-1], Y * 0 + 1, pd.Series(np.arange(300) // 100)
    calls = [
        lambda: make(Regressor).fit(back, Y),
        lambda: make(Regressor).fit(X, Y[::-1].to_frame()),
        lambda: make(Regressor).fit(back.reset_index(drop=True), Y[::-1]),
        lambda: make(Regressor).fit(X, Y, ones[::-1]),
        lambda: make(Regressor).fit(X.to_numpy(), Y, ones[::-1]),
        lambda: make(Regressor).fit(X, Y, base_margin=ones[::-1]),
        lambda: make(Regressor).fit(X, Y, eval_set=[(back, Y)]),
        lambda: make(Ranker).fit(X, ones, qid=qid[::-1]),
        lambda: make(Ranker).fit(X, ones, qid=2 - qid, sample_weight=pd.Series([1, 2, 3])),
        lambda: fitted.score(back, Y),
        lambda: fitted.score(X, Y, ones[::-1]),
        lambda: fitted.score(back, dask.dataframe.from_pandas(Y, 2)),
        lambda: fitted.score(X.rename({0: np.nan}), Y.rename({0: np.nan})[::-1]),
        lambda: fitted.predict(back, base_margin=ones),
        lambda: fitted.run_.evaluate((back, Y)),
        lambda: train(back, Y),
        lambda: train(X.to_numpy(), Y, weight=ones[::-1]),
        lambda: train(X, Y, validation=(back, Y)),
    ]
    for call in calls:
        with pytest.raises(InputError, match=r"in another order.*to_numpy"):
            call()


def test_an_index_is_compared_by_value(fitted):
    days, expected = pd.date_range("2024", periods=300, tz="UTC"), fitted.score(X, Y)
    for ours, theirs in ((X.index.astype("Int64"), X.index), (days, days.tz_convert("Asia/Tokyo"))):
        assert fitted.score(X.set_axis(ours), Y.set_axis(theirs)) == expected


@pytest.mark.thorough
def test_an_unrelated_index_goes_by_position(make, fitted):
    assert make(Regressor).fit(X, Y.set_axis(Y.index + 7)).run_.digest == fitted.run_.digest
    assert make(Regressor).fit(X[::-1], Y[::-1].to_numpy()).run_.digest == fitted.run_.digest
    rows = X.sample(200, random_state=0)
    assert fitted.score(rows.reset_index(drop=True), Y[rows.index]) > 0.9
    steps = make_pipeline(StandardScaler().set_output(transform="pandas"), make(Regressor))
    folds = KFold(2, shuffle=True, random_state=0)
    assert min(cross_val_score(steps, X[::-1], Y[::-1], cv=folds, error_score="raise")) > 0.9


@pytest.mark.thorough
def test_several_labels_are_matched_by_name(make):
    y = pd.DataFrame({"up": Y, "down": -Y})
    swapped = y[["down", "up"]]
    model = make(Regressor).fit(X, y, eval_set=[(X, swapped)])
    assert model.run_.metrics["validation"] == model.run_.metrics["train"]
    assert model.score(X, swapped) == model.score(X, y)


def test_validation_and_eval_set_are_not_both_taken(make):
    with pytest.raises(ValueError, match="Both validation and eval_set"):
        make(Regressor, validation=0.2).fit(X, Y, eval_set=[(X, Y)])


@pytest.mark.thorough
@pytest.mark.parametrize("objective", ["survival:cox", "survival:aft"])
def test_records_of_event_and_time_are_survival_labels(make, train, client, objective):
    plain = np.where(SEEN, TIME, -TIME)
    if objective == "survival:aft":
        plain = np.c_[TIME, np.where(SEEN, TIME, np.inf)]
    options = {"params": {"objective": objective}, "rounds": 5}
    expected = train(X, plain, validation=(X, plain), **options)
    run = train(X, OUTCOME[["days", "status"]], validation=(X, OUTCOME), **options)
    assert (run.digest, run.metrics) == (expected.digest, expected.metrics)
    lazy = dask.array.from_array(np.asarray(OUTCOME), 100)
    for y in (OUTCOME, pd.DataFrame(OUTCOME), lazy):
        model = make(Regressor, objective=objective).fit(X, y, eval_set=[(X, y)])
        assert (model.run_.digest, model.run_.metrics) == (run.digest, run.metrics)
    risk = model.predict(X) * (1 if objective == "survival:cox" else -1)
    pairs = SEEN.to_numpy()[:, None] & np.less.outer(TIME.to_numpy(), TIME.to_numpy())
    harrell = np.mean((1 + np.sign(np.subtract.outer(risk, risk))[pairs]) / 2)
    assert model.score(X, OUTCOME) == pytest.approx(harrell)


def test_other_records_are_refused_as_labels(make, fitted, train):
    cox, aft = ({"params": {"objective": f"survival:{name}"}} for name in ("cox", "aft"))
    for call, message in (
        (lambda: train(X, OUTCOME), "set the objective to survival:cox"),
        (lambda: make(Regressor).fit(X, OUTCOME), "set the objective to survival:cox"),
        (lambda: fitted.score(X, OUTCOME), "set the objective to survival:cox"),
        (lambda: make(Classifier).fit(X, OUTCOME), "use a Regressor"),
        (lambda: train(X, np.rec.fromarrays([TIME, TIME]), **cox), "needs two fields"),
        (lambda: train(X, np.rec.fromarrays([SEEN, -TIME]), **cox), "cannot be negative"),
        (lambda: train(X, np.c_[SEEN, TIME + 1], **aft), r"0 or 1.*astype\(bool\)"),
        (lambda: train(X, Y, weight=OUTCOME), r"shape \(300, 2\)"),
    ):
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore:X does not have valid")
def test_numpys_other_arrays_give_the_predictions_of_a_frame(fitted):
    holes = X.mask(X > 1)
    masked = np.ma.masked_greater(X.to_numpy(), 1)
    records = np.ma.array(X.to_records(index=False), mask=list(map(tuple, masked.mask)))
    expected = fitted.predict(holes)
    assert not np.array_equal(expected, fitted.predict(X))
    for rows in (masked, records, holes.to_records(index=False), np.matrix(holes)):
        assert np.array_equal(fitted.predict(rows), expected)
    assert np.array_equal(fitted.predict(holes.to_numpy(object)), expected)
    assert np.array_equal(fitted.run_.predict(records).prediction, expected)


@pytest.mark.thorough
def test_a_masked_label_or_weight_is_missing(make, fitted):
    masked = np.ma.masked_greater(Y.to_numpy(), 12)
    for arrays in ((masked,), (Y, masked)):
        with pytest.raises(ValueError, match="missing"):
            make(Regressor).fit(X, *arrays)
    model = make(Regressor).fit(X.to_records(index=False), Y.to_frame().to_records(index=False))
    assert model.run_.digest == fitted.run_.digest


def test_a_named_frame_is_refused_by_a_model_of_an_array(make, tmp_path):
    steps = make_pipeline(StandardScaler(), make(Regressor)).fit(X, Y)
    model, loaded, rows = steps[-1], Regressor(), steps[0].transform(X)
    model.save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    expected, named = steps.predict(X), pd.DataFrame(rows, columns=X.columns)
    for estimator in (model, loaded):
        for frame in (X, pl.from_pandas(X), pd.DataFrame(rows)[[1, 0]]):
            with pytest.raises(ValueError, match=r"named columns.*validate_features=False"):
                estimator.predict(frame)
        assert np.array_equal(estimator.predict(named, validate_features=False), expected)
        for numbered in (
            pd.DataFrame(rows),
            pd.DataFrame(rows, columns=[2, 10]),
            pl.DataFrame(rows),
        ):
            assert np.array_equal(estimator.predict(numbered), expected)
        by_name = pd.DataFrame(rows).add_prefix("f")[["f1", "f0"]]
        assert np.array_equal(estimator.predict(by_name), expected)
    with pytest.raises(ValueError, match="named columns"):
        model.score(X, Y)
    with pytest.raises(ValueError, match="named columns"):
        make(Regressor).fit(rows, Y, eval_set=[(X, Y)])
    with pytest.raises(InputError, match="f0"):
        model.run_.predict(X)


@pytest.mark.thorough
def test_a_loaded_model_takes_the_lists_that_it_was_fitted_on(make, tmp_path):
    rows = pd.DataFrame({"pair": list(X.to_numpy()), "time": TIME})
    model, loaded = make(Regressor).fit(rows, Y), Regressor()
    model.save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    assert np.array_equal(loaded.predict(rows), model.predict(rows))
    with pytest.raises(ValueError, match="time"):
        loaded.predict(rows[["pair"]])


@pytest.mark.thorough
def test_a_polars_lazy_frame_is_collected_once(make, fitted, train, client):
    calls = []
    table = pl.from_pandas(X.assign(y=Y)).lazy()
    counted = table.map_batches(lambda frame: calls.append(1) or frame, streamable=False)
    run = train(counted, "y", rounds=5, validation=table, holdouts={"again": table})
    assert (run.digest, len(calls)) == (fitted.run_.digest, 1)
    assert run.metrics["validation"] == run.metrics["train"]
    features, y = table.drop("y"), table.select("y")
    for label in (y, y.collect()["y"]):
        assert train(features, label, rounds=5).digest == run.digest
    model = make(Regressor).fit(features, y.collect()["y"], eval_set=[(features, Y)])
    assert model.run_.digest == run.digest
    assert model.score(features, y) == fitted.score(X, y.collect())
    assert np.array_equal(model.predict(features), fitted.predict(X))
    for predicted in (run.predict(table), Predictor(run).predict(table)):
        assert np.array_equal(predicted.prediction, fitted.predict(X))
    assert run.evaluate(table, client=client).metrics == run.metrics["train"]


def test_polars_rows_that_may_be_reordered_are_not_paired(make, fitted, train):
    table = pl.from_pandas(X.assign(y=Y)).lazy().unique()
    for y in (table.select("y"), table.collect()["y"]):
        for fit in (make(Regressor).fit, fitted.score, train):
            with pytest.raises(InputError, match=r"another order.*collect\(\)"):
                fit(table.drop("y"), y)
    assert sorted(fitted.predict(table.drop("y"))) == sorted(fitted.predict(X))
    with pytest.raises(InputError, match=r"LazyFrame cannot be collected.*absent"):
        train(table.select("absent"), "y")
