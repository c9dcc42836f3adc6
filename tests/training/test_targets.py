"""Runs with several labels, from the workflow to the ways out."""

import json
import pickle
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from sklearn import metrics as sk
from typer.testing import CliRunner

import orchestrator
from orchestrator import Classifier, DivergedError, InputError, Regressor
from orchestrator.api import mlflow_logging
from orchestrator.cli.entry import app
from tests.generated import FEATURES
from tests.several_labels import FLAGS, NUMBERS, VALUES, VECTORS, table

FRAME, HELD = table(900), table(300, 1)
SMALL = {"features": FEATURES, "rounds": 3}


def named(prefix, labels):
    return [f"{prefix}_{label}" for label in labels]


@pytest.fixture(scope="module")
def runs(client, tmp_path_factory):
    given = {"weight": "weight", "validation": HELD, "client": client, "workers": 2, **SMALL}
    train = partial(orchestrator.train, store=tmp_path_factory.mktemp("store"), progress=False)
    binary = {"objective": "binary:logistic", "eval_metric": ["error", "auc", "aucpr", "logloss"]}
    return {
        "values": train(FRAME, VALUES, params={"eval_metric": ["mae", "rmse"]}, **given),
        "flags": train(FRAME, FLAGS, params=binary, **given),
    }


def test_regression_metrics_are_scikit_learns(runs):
    found, weights = runs["values"].predict(HELD), {"sample_weight": HELD["weight"]}
    assert list(found) == named("prediction", VALUES)
    assert runs["values"].metrics["validation"] == pytest.approx(
        {
            "mae": sk.mean_absolute_error(HELD[VALUES], found, **weights),
            "rmse": sk.mean_squared_error(HELD[VALUES], found, **weights) ** 0.5,
        }
    )


def test_classification_metrics_are_scikit_learns(runs):
    found, weights = runs["flags"].predict(HELD), {"sample_weight": HELD["weight"]}
    assert list(found) == named("prediction", FLAGS) + named("probability", FLAGS)
    decided, chances, truth = found.iloc[:, :3], found.iloc[:, 3:].to_numpy(), HELD[FLAGS]
    assert np.array_equal(decided, chances > 0.5)
    losses = [sk.log_loss(truth[n], chances[:, at], **weights) for at, n in enumerate(FLAGS)]
    assert runs["flags"].metrics["validation"] == pytest.approx(
        {
            "error": sk.hamming_loss(truth, decided, **weights),
            "auc": sk.roc_auc_score(truth, chances, **weights),
            "aucpr": sk.average_precision_score(truth, chances, **weights),
            "logloss": np.mean(losses),
        },
        rel=1e-5,
    )


def test_stock_xgboost_and_the_predictor_give_the_same(runs, tmp_path):
    runs["flags"].save(tmp_path)
    found, stock = runs["flags"].predict(HELD), xgboost.Booster(model_file=tmp_path / "model.ubj")
    # As codes, since XGBoost before 3.4 garbles a pandas category that is not ASCII.
    features = HELD[FEATURES].copy()
    for name, words in stock.get_categories(export_to_arrow=True).to_arrow():
        if words:
            features[name] = features[name].map({w: at for at, w in enumerate(words.to_pylist())})
    features = features.to_numpy(np.float32)
    assert np.array_equal(stock.inplace_predict(features), found.iloc[:, 3:])
    pd.testing.assert_frame_equal(orchestrator.Predictor(tmp_path).predict(HELD), found)


def test_contributions_add_up_to_each_labels_margin(runs):
    margins = runs["values"].predict(HELD, output="margin")
    parts = runs["values"].predict(HELD, output="contributions")
    for label in VALUES:
        own = parts[[*named(f"contribution_{label}", FEATURES), f"bias_{label}"]]
        np.testing.assert_allclose(own.sum(axis=1), margins[f"margin_{label}"], rtol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["values", "flags"])
def test_every_check_and_every_way_out(kind, runs, client, replay, tmp_path):
    run, labels = runs[kind], {"values": VALUES, "flags": FLAGS}[kind]
    assert replay(run, workers=3).identical
    for independent in (False, True):
        checked = orchestrator.audit(run, rounds="all", independent=independent, client=client)
        assert checked.identical, checked
    assert run.evaluate(HELD, client=client).metrics == run.metrics["validation"]
    stored = run.rows(predictions=True)
    assert {*labels, *named("prediction", labels)} < set(stored)
    pd.testing.assert_frame_equal(stored[list(found := run.predict(stored))], found)
    orchestrator.export(run, tmp_path / "model.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()
    assert [output.name for output in outputs] == list(found)
    orchestrator.report(run, tmp_path / "report.html", validate=False)
    assert f"Model of {', '.join(labels)}" in (tmp_path / "report.html").read_text()


@pytest.mark.thorough
def test_two_labels_are_bounds_or_targets_as_the_objective_says(train, store, client):
    aft = SMALL | {"objective": "survival:aft"}
    bounds = train(FRAME, ["lower", "upper"], **aft, guarantee="pinned").manifest.result.inputs
    assert "several_labels" not in bounds.dataset.table_schema.plain()
    with pytest.raises(InputError, match=r"no survival bounds, set params\[.objective"):
        train(FRAME, ["lower", "cost"], **aft)
    squared = {"params": {"objective": "reg:squarederror"}, "rounds": 1}
    run = train(FRAME[NUMBERS], FRAME[["lower", "cost"]], **squared)
    assert list(run.predict(HELD)) == ["prediction_lower", "prediction_cost"]
    swapped = run.evaluate((FRAME[NUMBERS], FRAME[["cost", "lower"]]), client=client)
    assert swapped.metrics == run.metrics["train"]
    stored = orchestrator.prepare(
        FRAME, ["lower", "upper"], features=NUMBERS, store=store, client=client, progress=False
    )
    with pytest.raises(InputError, match="were stored as survival bounds"):
        train(stored, **squared)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["yes", "rare", "yes"], {}, '^label lists "yes" twice'),
        (["yes", "rare", "kind"], {}, 'The label "kind" is text'),
        (["yes", "rare", "lat"], {}, '"lat"'),
        (FLAGS, {"positive": 1}, "^positive goes with one label"),
        (FLAGS, {"params": {"objective": "multi:softprob"}}, "one column for multi:softprob"),
        (FLAGS, {"params": {"objective": "survival:aft"}}, r"two columns, \[lower, upper\]"),
        (FLAGS, {"params": {"num_target": 2}}, "there are 3 label"),
        (FLAGS, {"params": {"eval_metric": "ndcg"}}, "ndcg takes one label"),
        (FLAGS, {"base_margin": "share"}, "has 3 output"),
        (["yes", "count"], {"params": {"objective": "binary:logistic"}}, '"count": the label'),
        (["value", "cost", "sparse"], {"features": ["x"]}, '"sparse": the label is missing'),
    ],
)
def test_bad_input_is_named(labels, options, message, train):
    with pytest.raises(InputError, match=message):
        train(FRAME, labels, **SMALL | options)


@pytest.mark.thorough
def test_booleans_are_classified_and_predicted_as_booleans(train):
    run = train(FRAME.astype(dict.fromkeys(FLAGS, bool)), FLAGS, **SMALL)
    assert run.manifest.result.inputs.recipe.params["objective"] == "binary:logistic"
    assert list(run.predict(HELD).dtypes) == [bool] * 3 + [np.float32] * 3


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("objective", "labels", "roles"),
    [
        ("count:poisson", ["count", "grade"], {"exposure": "years"}),
        ("binary:logitraw", ["yes", "late"], {"base_margin": ["share", "years"]}),
        ("reg:absoluteerror", ["value", "tiny"], {"weight": "weight"}),
        ("reg:squaredlog1perror", ["cost", "count"], {}),
    ],
)
def test_each_label_gets_the_model_that_it_gets_alone(objective, labels, roles, train):
    given = SMALL | {"params": {"objective": objective, "subsample": 0.8}, "id": "row"}
    frame = FRAME.assign(row=range(len(FRAME)))
    together = train(frame, labels, **given, **roles).predict(frame, output="margin")
    for at, label in enumerate(labels):
        own = {role: name if isinstance(name, str) else name[at] for role, name in roles.items()}
        alone = train(frame, label, **given, **own).predict(frame, output="margin")
        assert np.array_equal(together[f"margin_{label}"], alone["margin"])


@pytest.mark.thorough
def test_a_blow_up_of_one_label_is_repaired_although_the_other_gains_more(train, client):
    frame = FRAME.assign(large=1e4 * FRAME["cost"])
    frame = frame.assign(low=np.log(frame["large"].mean()) + 1, small=-6.0)
    given = SMALL | {"base_margin": ["low", "small"]}
    given["params"] = {"objective": "count:poisson", "max_delta_step": 0, "eta": 1}
    run = train(frame, ["large", "count"], **given)
    assert "deviance of label 1 rose" in run.manifest.result.repairs[0].reason
    assert orchestrator.audit(run, rounds="all", independent=True, client=client).identical
    with pytest.raises(DivergedError, match=r'tree 1 \(label "count"\)'):
        train(frame, ["large", "count"], **given, guard="stop")


@pytest.mark.thorough
def test_early_stopping_and_a_pinned_run(train, replay):
    given = SMALL | {"rounds": 40, "early_stopping": 2, "validation": HELD, "workers": 2}
    given["params"] = {"objective": "binary:logistic", "eta": 0.8}
    portable, pinned = (train(FRAME, FLAGS, **given, guarantee=g) for g in ("auto", "pinned"))
    for run in (portable, pinned):
        losses = run.history["validation_logloss"]
        assert run.booster.num_boosted_rounds() == losses.argmin() + 1 == len(losses) - 2
        assert run.metrics["validation"]["logloss"] == pytest.approx(losses.min())
    assert pinned.metrics["validation"] == pytest.approx(portable.metrics["validation"], rel=0.05)
    assert pinned.manifest.result.inputs.guarantee == "pinned"
    assert replay(pinned).identical
    assert orchestrator.diff(portable, pinned).predictions.other_class < 0.2


@pytest.mark.thorough
def test_a_run_or_a_stock_model_can_be_continued(runs, train, replay, client):
    parent = runs["values"]
    child = train(FRAME, VALUES, parent=parent, weight="weight", rounds=2)
    assert child.metrics["train"]["rmse"] < parent.metrics["train"]["rmse"]
    assert child.predict(HELD, iteration_range=(0, 3)).equals(parent.predict(HELD))
    assert orchestrator.audit(child, rounds="all", independent=True, client=client).identical
    with pytest.raises(InputError, match="in the parent's order"):
        train(FRAME, VALUES[::-1], parent=parent)
    with pytest.raises(InputError, match=r"2 label\(s\), but the parent has 3"):
        train(FRAME, VALUES[:2], parent=parent)
    stock = xgboost.XGBClassifier(n_estimators=2).fit(FRAME[NUMBERS], FRAME[FLAGS])
    child = train(FRAME, FLAGS, parent=stock, rounds=2)
    first = child.predict(HELD, iteration_range=(0, 2))[named("probability", FLAGS)]
    assert np.array_equal(first, stock.predict_proba(HELD[NUMBERS]))
    assert replay(child, workers=2).identical


@pytest.mark.thorough
def test_cross_validation_and_search(client, store):
    given = SMALL | {"client": client, "store": store, "progress": False, "workers": 1}
    given["params"] = {"objective": "binary:logistic", "eval_metric": "error"}
    folded = orchestrator.cv(FRAME, FLAGS, folds=2, **given)
    found = folded.predictions
    wrong = (found[named("prediction", FLAGS)].to_numpy() != FRAME[FLAGS]).mean(axis=1)
    assert folded.metrics["validation"]["error"] == pytest.approx(
        wrong.groupby(found["fold"]).mean().mean()
    )
    space = {"space": {"eta": [1e-6, 0.5]}, "sampler": "grid", "validation": HELD}
    searched = orchestrator.search(FRAME, FLAGS, **space, **given)
    assert searched.best_params == {
        "eta": 0.5,
        "rounds": searched.best.manifest.result.model.rounds,
    }


def squared(label, margin):
    return margin - label, np.ones_like(label), np.square(margin - label) / 2


def apart(label, predicted):
    return np.abs(label - predicted)


@pytest.mark.thorough
@pytest.mark.parametrize("metric", [apart, sk.mean_absolute_error])
def test_your_own_objective_and_metric_get_rows_by_labels(metric, runs, train):
    run = train(FRAME, VALUES, objective=squared, metric=metric, weight="weight", **SMALL)
    assert run.predict(HELD).equals(runs["values"].predict(HELD))
    *_, own = run.metrics["train"].values()
    assert own == pytest.approx(runs["values"].metrics["train"]["mae"])


@pytest.mark.thorough
def test_two_labels_in_a_frame_keep_their_names_when_a_model_is_continued(train):
    X, y = FRAME[NUMBERS], FRAME[["value", "cost"]]
    parent = train(X, y, params={"objective": "reg:squarederror"}, rounds=1)
    for each in (parent, xgboost.XGBRegressor(n_estimators=1, **VECTORS).fit(X, y)):
        assert list(train(X, y, parent=each, rounds=1).predict(X)) == named("prediction", y)
    with pytest.raises(InputError, match="in the parent's order"):
        train(X, y[["cost", "value"]], parent=parent)


@pytest.mark.thorough
def test_the_commands(client, tmp_path, monkeypatch):
    def command(line, *, on_workers=False):
        where = ["--scheduler", client.scheduler.address, "--workers", "2"] * on_workers
        done = CliRunner().invoke(app, [*line.split(), *where, "--json"])
        assert done.exit_code == 0, (done.output, done.exception)
        return json.loads(done.stdout)

    monkeypatch.chdir(tmp_path)
    FRAME[NUMBERS + VALUES].to_csv("rows.csv", index=False)
    two = "rows.csv --label value --label cost"
    roles = [column["role"] for column in command(f"show {two} --label tiny")["columns"]]
    assert roles.count("label") == 3
    command(f"train {two} --param objective=reg:squarederror --rounds 2 --out a", on_workers=True)
    command("train rows.csv --label value --rounds 2 --out b", on_workers=True)
    command("replay a --data rows.csv", on_workers=True)
    command("predict a rows.csv --out found.csv")
    found, labels = pd.read_csv("found.csv"), ["value", "cost"]
    assert list(found) == named("prediction", labels)
    scores = command("evaluate a rows.csv --metric mae", on_workers=True)["metrics"]
    assert scores["mae"] == pytest.approx(sk.mean_absolute_error(FRAME[labels], found))
    command("show a")
    assert orchestrator.diff("a", "b").predictions is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_logged_mlflow_model_predicts_each_label(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pyfunc = pytest.importorskip("mlflow.pyfunc")
    mlflow_logging.save_model(runs["flags"]._bundle, tmp_path / "model")
    served = pyfunc.load_model(str(tmp_path / "model"))
    pd.testing.assert_frame_equal(served.predict(HELD[FEATURES]), runs["flags"].predict(HELD))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (Regressor, FRAME[["value", "cost"]]),
        (Classifier, FRAME[FLAGS].astype(bool)),
        (Classifier, FRAME[["yes", "late"]].astype({"yes": bool})),
        (orchestrator.RFClassifier, FRAME[FLAGS].astype("Int64")),
    ],
)
def test_an_estimator_is_fitted_saved_and_continued(kind, y, client, store, tmp_path):
    X, model = FRAME[NUMBERS], kind(n_estimators=2, store=store, workers=1)
    model.client = client
    predicted = model.fit(X, y, FRAME["weight"], eval_set=[(X, y)]).predict(X)
    assert predicted.shape == y.shape
    model.save_model(tmp_path / "model.ubj")
    (loaded := kind()).load_model(tmp_path / "model.ubj")
    stock = xgboost.XGBRegressor() if kind is Regressor else xgboost.XGBClassifier()
    stock.load_model(tmp_path / "model.ubj")
    for other in (loaded, stock, pickle.loads(pickle.dumps(model))):
        assert np.array_equal(other.predict(X), predicted)
    assert loaded.predict(X).dtype == predicted.dtype
    stock.save_model(tmp_path / "stock.ubj")
    loaded.load_model(tmp_path / "stock.ubj")
    assert np.array_equal(loaded.predict(X), predicted)
    first = (0, stock.get_booster().num_boosted_rounds())
    model.fit(X, y, xgb_model=model)
    assert np.array_equal(model.predict(X, iteration_range=first), predicted)
    assert "prediction_label_1" in model.run_.predict(X)
