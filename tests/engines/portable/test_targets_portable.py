"""Several labels, and trees with vector leaves: one model.ubj, and as good a one as stock's."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics as sk

import orchestrator
from benchmarks.faults.drivers import kill
from benchmarks.faults.traps import Journal, Trap
from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.training.scoring import Scoring
from tests.clusters import model_bytes, notices
from tests.engines import public_data
from tests.engines.portable.test_portable import METRICS, assert_trained_on, train_without_vectors
from tests.generated import FEATURES, SAMPLED, shuffled, write
from tests.recovery.harm import bare_cluster, when_held
from tests.several_labels import FLAGS, LABELS, NUMBERS, VALUES, VECTORS, table

pytestmark = pytest.mark.thorough

CASES = {name.replace(":", "-"): (labels, {"objective": name}) for name, labels in LABELS.items()}
CASES |= {
    "absolute": (VALUES, {"objective": "reg:absoluteerror"}),
    "log": (["cost", "lower"], {"objective": "reg:squaredlogerror"}),
    "hinge": (FLAGS, {"objective": "binary:hinge"}),
    "vector-values": (VALUES, {"objective": "reg:squarederror", **VECTORS}),
    "vector-flags": (FLAGS, {"objective": "binary:logistic", **VECTORS}),
    "vector-classes": ("kind", {"objective": "multi:softprob", **VECTORS}),
    "vector-quantiles": (
        "value",
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], **VECTORS},
    ),
}
MAIN = ["reg-squarederror", "binary-logistic", "vector-values", "vector-flags"]


def cases(*in_ci, among=CASES):
    """The ids of those not named begin with "more", as `exhaustive.txt` lists them."""
    return [pytest.param(case, id=case if case in in_ci else f"more-{case}") for case in among]


def options(case, **others):
    label, params = CASES[case]
    return {
        "label": label,
        # Vector leaves take categories from XGBoost 3.3.
        "features": NUMBERS if "vector" in case and INSTALLED < (3, 3) else FEATURES,
        "weight": "weight",
        "validation": 0.15,
        "rounds": 5,
        "params": params | SAMPLED | {"eval_metric": METRICS.get(params["objective"])} | others,
    }


@pytest.fixture(scope="module")
def frame():
    return table(24_000)


def outcome(run, folder):
    assert run.manifest.result.inputs.guarantee == "portable"
    return model_bytes(run, folder), run.manifest.result


@pytest.mark.exactness
@pytest.mark.parametrize("case", cases("reg-squarederror", "vector-flags"))
def test_every_layout_gives_one_model(case, frame, train, tmp_path):
    found = []
    for ranks, threads in ((1, 2), (2, 1), (3, 1), (5, 1)):
        where = {"workers": ranks, "threads": threads, "store": tmp_path / str(ranks)}
        run = train(shuffled(frame, ranks), **options(case), **where)
        assert_trained_on(run, ranks, threads)
        found.append(outcome(run, tmp_path))
    assert found[1:] == found[:-1]
    assert run.history.filter(like="train_").nunique().max() > 1


@pytest.mark.skipif(sys.platform != "linux", reason="the fault harness needs Linux")
@pytest.mark.parametrize("case", cases(among=MAIN))
def test_a_run_goes_on_with_the_survivors(case, frame, train, tmp_path):
    trap = Trap("boost", 4, "1")
    with bare_cluster(3) as (client, _), when_held(client, Journal(tmp_path), trap, kill):
        where = {"client": client, "workers": 3, "store": tmp_path / "other"}
        run = train(frame, **options(case), **where, worker_timeout=10)
    assert len(run.manifest.provenance.ranks) == 2
    assert [restart.from_round for restart in run.manifest.provenance.restarts] == [3]
    assert outcome(run, tmp_path) == outcome(train(frame, **options(case)), tmp_path)


def test_the_bytes_do_not_depend_on_vector_features(frame, train, tmp_path):
    source, jobs = str(write(frame, tmp_path / "rows")), {case: options(case) for case in MAIN}
    for case, there in train_without_vectors(source, jobs, tmp_path).items():
        assert outcome(there, tmp_path) == outcome(train(source, **jobs[case]), tmp_path)


@pytest.mark.parametrize("case", cases("vector-values"))
def test_a_run_resumes_stops_early_is_audited_and_goes_on(case, train, client, tmp_path):
    rows = table(900)
    given = options(case, eta=0.8) | {"rounds": 60, "early_stopping": 2}
    train(rows, **given | {"rounds": 2})
    run = train(rows, **given, workers=2)
    assert run.manifest.provenance.resumed_from == 2
    assert len(run.history) == run.booster.num_boosted_rounds() + 2 < 60
    assert outcome(run, tmp_path) == outcome(train(rows, **given, store=tmp_path / "b"), tmp_path)
    stock = xgboost.Booster(model_file=tmp_path / "model.ubj")
    objective = json.loads(stock.save_config())["learner"]["objective"]["name"]
    assert objective.replace("log1p", "log") == given["params"]["objective"]
    features = rows.astype({"tree": "category", "shop": "category"})[given["features"]]
    margins = stock.inplace_predict(features, predict_type="margin")
    assert np.array_equal(margins, run.predict(rows, output="margin"))
    child = train(rows, **options(case) | {"rounds": 2}, parent=run)
    for each, independent in ((run, False), (run, True), (child, True)):
        where = {"client": client, "workers": 2}
        assert orchestrator.audit(each, rounds="all", independent=independent, **where).identical


def test_a_blow_up_of_vector_leaves_is_repaired(train, client):
    rows = table(900).assign(start=-6.0, low=0.0)
    params = {"objective": "count:poisson", "max_delta_step": 0, "eta": 1, **VECTORS}
    given = {"features": NUMBERS, "base_margin": ["low", "start"], "params": params, "rounds": 3}
    run = train(rows, ["grade", "count"], **given, workers=2)
    assert run.manifest.result.repairs[0].round == 0
    checked = orchestrator.audit(run, rounds="all", independent=True, client=client, workers=2)
    assert checked.identical, checked


def test_vector_leaves_can_still_be_pinned(train, events):
    given = {"features": NUMBERS, "params": {"objective": "multi:softprob", **VECTORS}, "rounds": 1}
    train(table(300), "kind", **given)
    assert any("pinned one with multi_strategy=multi_output_tree" in n for n in notices(events))
    run = train(table(300), "kind", **given, settings={"pinned.ranks": 1})
    assert run.manifest.result.inputs.guarantee == "pinned"
    # Released manifests of such runs have our final metrics, and not XGBoost's.
    params = run.manifest.result.inputs.recipe.params
    assert Scoring(b"", params, [], [], None, ["auc"], pinned=True).exact == ["auc"]


def public(folder, name):
    """Return the features, the labels and the objective."""
    if name == "bike-sharing":
        frame = pd.read_csv(folder / name / "hour.csv.gz").drop(columns=["instant", "dteday"])
        labels = ["casual", "registered"]
        return frame.drop(columns=["cnt", *labels]), frame[labels], "reg:squarederror"
    frame = public_data.read(folder, name).select_dtypes("number")
    labels = frame[["y", "median_income"]]
    return frame.drop(columns=list(labels)), labels > labels.median(), "binary:logistic"


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("name", ["bike-sharing", "california-housing"])
def test_held_out_loss_is_within_the_spread_of_stock(name, strategy, real_data, train):
    """With `-s`, this prints the losses."""
    features, labels, objective = public(real_data, name)
    (X, held), (y, truth) = public_data.split(features), public_data.split(labels)
    params = {"objective": objective, "multi_strategy": strategy, "nthread": 1}
    params |= {"subsample": 0.8, "colsample_bynode": 0.8}

    def loss(booster):
        predicted = booster.inplace_predict(held)
        if objective == "binary:logistic":
            return sk.log_loss(np.ravel(truth), predicted.ravel())
        return sk.mean_squared_error(truth, predicted) ** 0.5

    matrix = xgboost.DMatrix(X, y, nthread=1)
    stock = [loss(xgboost.train(params | {"seed": seed}, matrix, 40)) for seed in range(6)]
    ours = [loss(train(X, y, params=params | {"seed": n}, rounds=40).booster) for n in range(3)]
    noise = np.std(stock, ddof=1)
    print(f"{name}, {strategy}: {np.mean(ours):.4g}, stock {np.mean(stock):.4g} +- {noise:.2g}")
    assert abs(np.mean(ours) - np.mean(stock)) < 2 * noise
