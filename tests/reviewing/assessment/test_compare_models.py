"""Champion against challenger, and recorded metrics that are not of the same rows."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import orchestrator
from orchestrator import InputError
from orchestrator.display.text import diff_lines
from tests.generated import FEATURES, table

approx = pytest.approx
BINARY = {"objective": "binary:logistic", "max_depth": 3}


@pytest.fixture(scope="module")
def fit(client, frame, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    usual = {"label": "yes", "features": FEATURES, "params": BINARY, "validation": 0.3, "rounds": 4}
    return partial(
        orchestrator.train,
        data=frame[:4000],
        client=client,
        workers=1,
        store=store,
        progress=False,
        **usual,
    )


@pytest.fixture(scope="module")
def champion(fit):
    return fit(features=["shop", "steps", "skewed"], categorical=["steps"])


@pytest.fixture(scope="module")
def challenger(fit):
    return fit(features=["x", "steps", "tree", "skewed"])


@pytest.mark.exactness
def test_both_models_are_scored_on_the_same_rows_with_a_paired_interval(
    client, champion, challenger
):
    rows = table(seed=7)
    found, again = (
        orchestrator.diff(champion, challenger, data=rows, client=client, workers=n) for n in (3, 1)
    )
    assert found == again
    contests = {each.metric: each for each in found.comparison.metrics}
    a, b = (run.predict(rows).probability_1.to_numpy(float) for run in (champion, challenger))

    test = stats.ttest_rel(np.square(b - rows.yes), np.square(a - rows.yes))
    difference = contests["brier"].difference
    assert (difference.low, difference.high) == approx(test.confidence_interval(), rel=1e-4)

    def placements(score):
        yes, no = score[rows.yes == 1], score[rows.yes == 0]
        ranks = stats.rankdata(score)
        return (ranks[rows.yes == 1] - stats.rankdata(yes)) / len(no), (
            ranks[rows.yes == 0] - stats.rankdata(no)
        ) / len(yes)

    delong = np.hypot(
        *(stats.sem(new - old) for old, new in zip(placements(a), placements(b), strict=True))
    )
    auc = contests["auc"]
    assert [auc.a.value, auc.b.value] == approx(
        [metrics.roc_auc_score(rows.yes, s) for s in (a, b)]
    )
    assert auc.difference.high - auc.difference.value == approx(1.96 * delong, rel=1e-3)
    assert (auc.better, contests["brier"].better, contests["aucpr"].better) == ("B", "B", None)
    assert (found.comparison.trained_on, found.comparison.notes[1:]) == (
        {"A": approx(0, abs=5), "B": 0},
        [],
    )
    assert "  On the table's 20,000 rows, B has the better auc." in diff_lines(found)


def test_a_model_ties_with_itself_and_its_training_rows_are_pointed_out(client, frame, challenger):
    found = orchestrator.diff(
        challenger, challenger, data=frame[:4000], metrics="logloss", client=client, workers=1
    )
    (contest,) = found.comparison.metrics
    assert (contest.difference.low, contest.difference.high, contest.better) == (0, 0, None)
    assert found.comparison.trained_on["A"] == challenger.manifest.result.rows["train"]
    assert "that A was trained on, which flatters it" in found.comparison.notes[0]


@pytest.mark.thorough
def test_each_model_has_its_own_exposure_and_link(client, fit, later):
    counts = fit(label="count", exposure="years", params={"objective": "count:poisson"})
    squares = fit(label="count", params={"objective": "reg:squarederror"})
    found = orchestrator.diff(squares, counts, data=later, client=client, workers=2).comparison
    new = f'Column "tree": {(later.tree == "elm").sum():,} row(s) have a category that training'
    assert [note.partition(new)[0] for note in found.notes] == ["For A: ", "For B: "]
    rmse = found.metrics[0]
    expected = [
        metrics.root_mean_squared_error(later["count"], run.predict(later).prediction)
        for run in (squares, counts)
    ]
    assert (rmse.metric, rmse.a.value, rmse.b.value) == ("rmse", *map(approx, expected))


def test_only_metrics_that_suit_both_models_are_chosen(client, fit, later, champion):
    hinge = fit(group="query", params={"objective": "binary:hinge", "eval_metric": "ndcg"})
    found = orchestrator.diff(champion, hinge, data=later, client=client, workers=1).comparison
    assert [each.metric for each in found.metrics] == ["auc", "ks", "gini", "aucpr", "error"]
    assert "differ in their group column" in found.notes[-1]


def test_models_of_different_things_are_refused(fit, later, champion):
    with pytest.raises(InputError, match=r"A has the label .*yes.*, and B has .*flag"):
        orchestrator.diff(champion, fit(label="flag", features=["x"]), data=later)
    with pytest.raises(InputError, match=r"A takes .*\[\].* as missing, and B takes .*-999"):
        orchestrator.diff(champion, fit(missing=[-999]), data=later)
    with pytest.raises(InputError, match='"metrics" is of no use without data'):
        orchestrator.diff(champion, champion, metrics=["auc"])


@pytest.mark.thorough
def test_a_redrawn_split_is_named_exactly_when_the_rows_differ(fit, frame, champion, challenger):
    named = frame[:4000].assign(name=range(4000))
    pairs = [
        (champion, challenger, "drawn anew"),
        (
            challenger,
            fit(features=["x", "steps", "tree", "skewed"], validation=0.2),
            "in different ways",
        ),
        (
            challenger,
            fit(features=["x", "steps", "tree", "skewed"], data=frame[:3900]),
            "not the same",
        ),
        (challenger, fit(features=["x", "steps", "tree", "skewed"], rounds=5), None),
        (fit(data=named, id="name"), fit(data=named, id="name", features=["skewed"]), None),
    ]
    for a, b, reason in pairs:
        found = orchestrator.diff(a, b)
        first, second = (sorted(run.rows(sets=["validation"]).skewed) for run in (a, b))
        assert (first != second) == bool(reason) == bool(found.other_rows)
        marked = [line for line in diff_lines(found) if "different rows" in line]
        assert len(marked) == 2 * bool(reason)
        assert not reason or reason in marked[0]
