"""A fold stops early on rows of its own training side, and is scored on rows that chose nothing."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import orchestrator
from orchestrator import InputError
from orchestrator.records.folds import Gap
from orchestrator.tuning.fold_splits import values_before
from tests.generated import FEATURES, SAMPLED, shuffled, table
from tests.marks import thorough

SMALL = {"features": ["x"], "rounds": 2, "early_stopping": 1, "folds": 3}


@pytest.fixture
def cv(client, store):
    where = {"client": client, "workers": 1, "store": store, "progress": False}
    return lambda *arguments, **options: orchestrator.cv(*arguments, **where | options)


def sets_of(run):
    return dict(list(run.rows().groupby("set")))


@pytest.mark.exactness
@pytest.mark.thorough
def test_folds_that_stop_early_are_exact_and_scored_on_untouched_rows(cv, replay, client, tmp_path):
    frame = table(36_000)
    given = {"features": FEATURES, "rounds": 30, "early_stopping": 2, "folds": 4}
    given["params"] = SAMPLED | {"eta": 1, "objective": "binary:logistic"}
    one = cv(frame, "yes", **given, store=tmp_path / "one")
    three = cv(shuffled(frame), "yes", **given, workers=3, store=tmp_path / "three")
    assert [run.manifest.result for run in one.folds] == [r.manifest.result for r in three.folds]
    last = three.folds[-1]
    assert len(last.manifest.provenance.ranks) == 3
    assert last.manifest.result.rows["train"] > 20_000
    for fold, run in enumerate(one.folds):
        result, mine = run.manifest.result, one.predictions.query(f"fold == {fold}")
        curve = [entry.metrics["stopping"]["logloss"] for entry in result.history]
        assert result.model.rounds == np.argmin(curve) + 1 == len(curve) - 2
        loss = log_loss(frame["yes"][mine.index], mine.iloc[:, -1])
        assert run.metrics["validation"]["logloss"] == pytest.approx(loss, rel=1e-5)
    where = {"client": client, "progress": False}
    assert replay(last, workers=2).identical
    assert orchestrator.audit(last, **where)
    assert orchestrator.audit(last, **where, independent=True)
    assert orchestrator.verify(last)
    assert orchestrator.report(last, tmp_path / "report.html", **where)
    again = orchestrator.train(workflow=last.workflow, store=tmp_path / "three", **where)
    assert again.manifest.result == last.manifest.result


@pytest.mark.parametrize("guarantee", thorough(["portable", "pinned"], but=["portable"]))
def test_a_folds_labels_change_nothing_of_its_model(guarantee, cv):
    frame = table(400).assign(sample=range(400))
    given = SMALL | {"id": "sample", "rounds": 30, "early_stopping": 3, "guarantee": guarantee}
    first = cv(frame, "value", **given | {"folds": 2})
    in_fold = first.predictions["fold"] == 0
    other = frame.assign(value=frame["value"].mask(in_fold, -frame["value"]))
    second = cv(other, "value", **given | {"folds": 2})
    assert first.folds[0].metrics["validation"] != second.folds[0].metrics["validation"]
    assert first.predictions[in_fold].equals(second.predictions[in_fold])


@pytest.mark.thorough
def test_the_folds_are_those_without_early_stopping_and_rare_classes_reach_every_set(cv):
    frame = table(900).assign(yes=lambda f: f.index % 300 == 7)
    stopped = cv(frame, "yes", **SMALL, eval_metric="auc")
    plain = cv(frame, "yes", **SMALL | {"early_stopping": None})
    assert stopped.predictions["fold"].equals(plain.predictions["fold"])
    for run in stopped.folds:
        sets = sets_of(run)
        assert {name: rows["yes"].sum() for name, rows in sets.items()} == dict.fromkeys(sets, 1)
        assert {name: len(rows) for name, rows in sets.items()} == run.manifest.result.rows
    assert stopped.folds[0].manifest.result.rows["stopping"] == pytest.approx(120, abs=25)


@pytest.mark.thorough
@pytest.mark.parametrize("role", ["by", "group"])
def test_even_a_few_groups_stay_whole(role, cv):
    frame = table(600).assign(team=lambda f: f.index % 6)
    for run in cv(frame, "value", **SMALL, **{role: "team"}).folds:
        teams = [set(rows["team"]) for rows in sets_of(run).values()]
        assert (len(teams), sum(map(len, teams))) == (3, 6)


@pytest.mark.thorough
@pytest.mark.parametrize("days", [4, 40])
def test_forward_folds_stop_on_their_latest_training_rows(days, cv, replay):
    frame = table(800).assign(day=pd.date_range("2024-01-01", periods=days).repeat(800 // days))
    for fold, run in enumerate(cv(frame, "value", **SMALL, forward="day").folds):
        sets = {name: pd.to_datetime(rows["day"]) for name, rows in sets_of(run).items()}
        assert len(sets["train"]) + len(sets["stopping"]) == 200 * (fold + 1)
        assert sets["stopping"].max() < sets["validation"].min()
        assert (sets["train"].max() < sets["stopping"].min()) == (days > 4 or fold > 0)
        assert days == 4 or len(sets["stopping"]) == 40 * (fold + 1)
    assert replay(run).identical


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_metric": "auc"}, r"Fold \d: early_stopping: auc is not defined on the \d+ stop"),
        ({"holdouts": {"stopping": table(9)}}, "Give the holdout another"),
    ],
)
def test_what_cannot_stop_a_fold_is_refused(options, message, cv):
    with pytest.raises(InputError, match=message):
        cv(table(90).assign(yes=lambda f: f.index == 7), "yes", **SMALL, **options)


MONTH_ENDS = pd.date_range("2023-10-31", periods=8, freq="ME")


@pytest.mark.parametrize(
    ("values", "gap", "trained"),
    [
        (range(1, 9), 2, 4),
        ([0.5, 1, 1.5, 2, 2.5, 3, 3.5], "1.25", 4),
        ([1, 2, 3, 4, 10, 20, 30], 10, 5),
        ([0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8], 0.1, 5),
        (MONTH_ENDS.strftime("%Y-%m-%d"), "2 months", 4),
        (MONTH_ENDS.strftime("%Y-%m-%d"), "61 Days", 4),
        (MONTH_ENDS.strftime("%Y-%m-%dT23:00:00Z"), "9 weeks", 4),
        (MONTH_ENDS.strftime("%Y/%m"), "4 months", 2),
        (MONTH_ENDS.strftime("%Y%m").astype(int), "4 months", 2),
        (MONTH_ENDS.strftime("%Y%m%d").astype(float), "1 month", 5),
        (MONTH_ENDS.strftime("%Y-%m"), "99999 years", 0),
        ([f"202{year}-Q{quarter}" for year in "34" for quarter in "1234"], 3, 3),
    ],
)
def test_a_gap_is_measured_as_its_column_is(values, gap, trained):
    assert values_before(pa.array(list(values)), 6, Gap.parse(gap), "when") == trained


@pytest.mark.parametrize(
    ("values", "gap", "message"),
    [
        ([202311, 202312, 202401], 1, "Give the gap a unit"),
        (["2023-11-30", "2023-12-31", "2024-01-31"], 1, "Give the gap a unit"),
        ([1, 2, 3], "1 month", "a plain number"),
        ([1, 2, 3], -1, "a number from 0"),
        ([1, 2, 3], "3m", "a number from 0"),
    ],
)
def test_a_gap_with_no_one_meaning_is_refused(values, gap, message):
    with pytest.raises(InputError, match=message):
        values_before(pa.array(values), 2, Gap.parse(gap), "when")


@pytest.mark.parametrize("zone", thorough([None, "Asia/Tokyo"], but=[None]))
def test_a_gap_leaves_out_the_rows_that_scikit_learn_does(zone, cv, replay):
    days = pd.date_range("2024-01-01", periods=120, tz=zone)
    frame = table(120).assign(day=days, sample=range(120))
    options = SMALL | {"folds": 2, "forward": "day", "id": "sample", "predictions": False}
    found = cv(shuffled(frame), "value", **options, gap="10 days")
    expected = TimeSeriesSplit(2, gap=10).split(frame)
    for run, (fit, held) in zip(found.folds, expected, strict=True):
        sets = {name: sorted(rows["sample"].astype(int)) for name, rows in sets_of(run).items()}
        assert (sets["train"] + sets["stopping"], sets["validation"]) == (list(fit), list(held))
        assert sets["unused"][:10] == list(range(len(fit), len(fit) + 10))
    assert replay(run, workers=1).identical
    with pytest.raises(InputError, match="leaves fold 0 no training rows"):
        cv(frame, "value", **options, gap="40 days")
