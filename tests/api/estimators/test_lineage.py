import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.special import gammaln
from sklearn.base import clone

from orchestrator import Classifier, InputError, Ranker, Regressor
from tests.generated import table
from tests.marks import thorough

ROWS = table(600).assign(loan=lambda rows: [f"L{at}" for at in range(len(rows))])
EARLY, LATE = ROWS[:400], ROWS[400:]
COLUMNS = ["loan", "x", "years", "tree"]


def test_an_estimator_records_what_train_does(make, train, tmp_path):
    (script := tmp_path / "clean.py").write_text("pass")
    options = {"id": "loan", "exposure": "years", "tags": {"team": "risk"}, "upstream": [script]}
    options |= {"review": {"owner": "risk", "by": ["tree"]}, "objective": "count:poisson"}
    model = clone(make(Regressor, holdouts={"late": (LATE[COLUMNS], LATE["count"])}, **options))
    ours = model.fit(EARLY[COLUMNS], EARLY["count"]).run_
    run = train(EARLY[[*COLUMNS, "count"]], "count", holdouts={"late": LATE}, rounds=5, **options)
    assert ours.manifest.result == run.manifest.result
    for field in ("tags", "upstream"):
        assert getattr(ours.manifest.provenance, field) == getattr(run.manifest.provenance, field)
    assert ours.workflow.review == run.workflow.review
    assert list(model.feature_names_in_) == ["x", "tree"]
    expected = run.predict(LATE)["prediction"]
    model.save_model(tmp_path / "model.ubj")
    (loaded := Regressor()).load_model(tmp_path / "model.ubj")
    assert np.array_equal(model.predict(LATE[COLUMNS]), expected)
    assert np.array_equal(model.predict(LATE[COLUMNS[1:]]), expected)
    assert np.array_equal(loaded.predict(LATE[COLUMNS[1:]]), expected)


@pytest.mark.parametrize("form", thorough(["frame", "array", "sparse"], but=["array"]))
def test_ids_and_exposures_can_be_arrays(form, make, tmp_path):
    convert = {"frame": lambda X: X, "array": np.asarray, "sparse": csr_matrix}[form]
    X, later = (convert(rows[["x"]] + 100) for rows in (EARLY, LATE))
    model = make(Regressor, objective="count:poisson")
    scored = {"eval_set": [(later, LATE["count"])], "exposure_eval_set": [LATE["years"]]}
    model.fit(X, EARLY["count"], exposure=EARLY["years"], id=EARLY["loan"], **scored)
    assert set(model.run_.rows(sets="train")["id"]) == set(EARLY["loan"])
    model.save_model(tmp_path / "model.ubj")
    (loaded := Regressor()).load_model(tmp_path / "model.ubj")
    rates = model.predict(later, exposure=np.ones(200))
    for each in (model, loaded):
        counts = each.predict(later, exposure=LATE["years"])
        assert np.allclose(counts, rates * LATE["years"], rtol=1e-5)
    loss = np.mean(counts - LATE["count"] * np.log(counts) + gammaln(LATE["count"] + 1))
    assert model.best_score == pytest.approx(loss, 1e-5)
    with pytest.raises(InputError, match="exposure"):
        model.predict(later)


@pytest.mark.thorough
def test_holdouts_go_beside_eval_set_weights_and_queries(make):
    early, late = (rows[["x"]].assign(qid=rows["month"]) for rows in (EARLY, LATE))
    model = make(Ranker, holdouts={"late": (late, LATE["grade"])})
    model.fit(early, EARLY["grade"], sample_weight=np.ones(400), eval_set=[(late, LATE["grade"])])
    assert model.run_.metrics["late"] == model.run_.metrics["validation"]


@pytest.mark.thorough
def test_a_classifier_is_calibrated_as_its_run_is(make):
    model = make(Classifier, validation=0.5, calibration="sigmoid", threshold=0.2)
    X = ROWS[["x", "tree"]]
    chances = model.fit(X, ROWS["yes"]).predict_proba(X)[:, 1]
    assert model.run_.manifest.result.model.calibration
    assert np.array_equal(chances, model.run_.predict(X)["probability_1"])
    assert np.array_equal(model.predict(X), chances > 0.2)


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({"id": "lone"}, ROWS[COLUMNS], 'no column "lone"'),
        ({"id": "f0"}, ROWS[["x"]].to_numpy(), "Give a frame"),
        ({"exposure": ROWS["years"]}, ROWS[COLUMNS], "Give arrays to fit"),
        ({"holdouts": [(LATE, LATE["yes"])]}, ROWS[["x"]], "holdouts should map names"),
    ],
)
def test_what_names_no_column_is_refused(params, X, message, make):
    with pytest.raises(InputError, match=message):
        make(Classifier, **params).fit(X, ROWS["yes"])
