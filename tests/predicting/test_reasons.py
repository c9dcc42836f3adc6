import numpy as np
import pytest
import scipy.sparse
import xgboost

from orchestrator import InputError, Predictor
from orchestrator.predicting import predictor
from tests.generated import FEATURES, table
from tests.marks import thorough

NUMBERS = ["x", "skewed", "steps", "sparse"]
ROWS = table(300)
KINDS = {
    "binary": ("yes", {"objective": "binary:logistic"}, [""]),
    "classes": ("kind", {"objective": "multi:softprob"}, [""]),
    "labels": (["value", "cost"], {"objective": "reg:squarederror"}, ["_value", "_cost"]),
    "quantiles": (
        "value",
        {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.55]},
        ["_0.45", "_0.55"],
    ),
    "dart": ("value", {"objective": "reg:squarederror", "booster": "dart", "rate_drop": 0.5}, [""]),
}


def assert_leading(predicted, contributions, names, suffix=""):
    for row, own in zip(predicted.to_dict("records"), contributions, strict=True):
        ranked = sorted(zip(names, own, strict=True), key=lambda pair: -abs(pair[1]))
        for rank, (name, value) in enumerate(ranked[:2], 1):
            given = row[f"reason{suffix}_{rank}"]
            assert given == name if value else not isinstance(given, str)
            assert row[f"reason{suffix}_{rank}_contribution"] == value


@pytest.mark.parametrize("kind", thorough(KINDS, but=["classes"]))
def test_reasons_are_xgboosts_largest_contributions(kind, train, monkeypatch):
    monkeypatch.setattr(predictor, "_CONTRIBUTION_CELLS", 1_000)
    label, params, suffixes = KINDS[kind]
    run = train(ROWS, label, features=NUMBERS, params=params, rounds=4)
    matrix = xgboost.DMatrix(ROWS[NUMBERS])
    theirs = run.booster.predict(matrix, pred_contribs=True, strict_shape=True)[:, :, :-1]
    margins = run.booster.predict(matrix, output_margin=True, strict_shape=True)
    for output in ("margin", "prediction"):
        order = np.indices(margins.shape)[1]
        if kind == "classes":
            order = margins.argmax(axis=1)[:, None]
        elif (kind, output) == ("quantiles", "prediction"):
            order = margins.argsort(axis=1, kind="stable")
        predicted, plain = (run.predict(ROWS, output=output, reasons=n) for n in (2, 0))
        assert predicted.iloc[:, : plain.shape[1]].equals(plain)
        for at, suffix in enumerate(suffixes):
            assert_leading(predicted, theirs[np.arange(300), order[:, at]], NUMBERS, suffix)


@pytest.mark.thorough
def test_sparse_rows_with_exposure_have_reasons(train):
    rows = scipy.sparse.random(300, 40, 0.3, "csr", random_state=0)
    beside = {"exposure": ROWS["years"].to_numpy()}
    run = train(rows, ROWS["count"], params={"objective": "count:poisson"}, rounds=3, **beside)
    theirs = run.booster.predict(
        xgboost.DMatrix(rows), pred_contribs=True, validate_features=False
    )[:, :-1]
    assert_leading(run.predict((rows, beside), reasons=2), theirs, [f"f{n}" for n in range(40)])


def test_a_feature_that_adds_nothing_is_no_reason(scorer):
    asked = {"iteration_range": (0, 1)}
    rows = ROWS.assign(tree="alder")
    predicted = Predictor(scorer, reasons=99, **asked).predict(rows)
    contributions = scorer.predict(rows, output="contributions", **asked).filter(like="contrib")
    assert_leading(predicted, contributions.to_numpy(), FEATURES)
    assert predicted.columns[-1] == "reason_7_contribution"
    named = predicted.filter(regex=r"reason_\d$").notna().sum(axis=1)
    assert named.equals((contributions != 0).sum(axis=1))
    assert list(scorer.predict(rows[:0], reasons=99)) == list(predicted)


@pytest.mark.parametrize("asked", [{"reasons": -1}, {"reasons": True}, {"output": "leaves"}])
def test_reasons_that_mean_nothing_are_refused(asked, scorer):
    with pytest.raises(InputError, match=r"(?i)reasons"):
        scorer.predict(ROWS, **{"reasons": 2} | asked)


def test_an_answer_names_the_columns_whose_value_is_unseen(scorer):
    known = ROWS[FEATURES].dropna().iloc[0].to_dict()
    changes = [{}, {"tree": "alder"}, {"tree": None}, {"tree": "yew", "shop": "shop 99"}]
    rows = [known | change for change in changes]
    answer = Predictor(scorer, unseen=True).predict(rows)
    assert answer.pop("unseen").tolist() == [[], ["tree"], [], ["tree", "shop"]]
    assert answer.equals(Predictor(scorer).predict(rows))
