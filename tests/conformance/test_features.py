"""Every objective works with early stopping, the audits, parents, the guard and tuning."""

import json
from functools import partial

import numpy as np
import pytest
import xgboost

import orchestrator
from orchestrator.compat.xgboost_versions import LACKED_OBJECTIVES
from orchestrator.model.forest import Forest
from orchestrator.records.objectives import is_maximised
from tests.clusters import model_bytes
from tests.conformance.cases import (
    CASES,
    LEVELS,
    OBJECTIVES,
    ONE_OF_EACH,
    RANKING,
    ROUNDS,
    SMALL,
    SURVIVAL,
    for_cases,
    table,
)
from tests.conformance.checks import assert_same
from tests.generated import shuffled
from tests.several_labels import NUMBERS, VECTORS


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture
def where(client, at_most):
    return {"client": client, "workers": at_most(2), "progress": False}


@pytest.fixture
def audit(case, where):
    return partial(orchestrator.audit, rounds="all", **where, **case.code)


def metrics_of(run):
    return run.manifest.result.inputs.recipe.metrics


def as_losses(metric, values):
    """The values, negated if higher is better. That holds for the cases' own metrics too."""
    is_score = is_maximised(metric) or metric.startswith("custom_")
    return -np.asarray(values) if is_score else np.asarray(values)


@pytest.mark.cpu_only  # a proof cannot tell which columns a GPU drew
@for_cases(OBJECTIVES, in_ci=ONE_OF_EACH)
def test_a_resumed_run_stops_early_replays_and_passes_both_audits(
    name, case, train, audit, where, tmp_path
):
    options = case.options(eta=0.8, max_depth=6) | {"rounds": 80, "early_stopping": 2}
    if name in RANKING | SURVIVAL:
        options["base_margin"] = "years"
    train(table(SMALL), **options | {"rounds": 2})
    run = train(table(SMALL), **options, workers=3)
    assert run.manifest.provenance.resumed_from == 2
    assert_same(run, train(table(SMALL), **options, store=tmp_path / "whole"), tmp_path)

    deciding, kept = metrics_of(run)[-1], run.booster.num_boosted_rounds()
    assert kept == 1 + np.nanargmin(as_losses(deciding, run.history[f"validation_{deciding}"]))
    assert kept + 2 == run.manifest.result.model.rounds + 2 == len(run.history) < 80
    assert orchestrator.replay(run, **where, **case.code).identical
    for independent in (False, True):
        verdict = audit(run, independent=independent)
        assert verdict.identical, verdict


@pytest.mark.cpu_only
@for_cases(OBJECTIVES, in_ci=ONE_OF_EACH)
def test_a_child_goes_on_from_its_parent_and_passes_both_audits(case, train, audit):
    rows = table(SMALL)
    parent = train(rows, **case.options())
    child = train(rows, **case.options(), parent=parent, workers=2)
    assert child.booster.num_boosted_rounds() == 2 * ROUNDS
    assert child.predict(rows, iteration_range=(0, ROUNDS)).equals(parent.predict(rows))
    metric = metrics_of(parent)[0]
    before, after = as_losses(metric, [run.metrics["train"][metric] for run in (parent, child)])
    assert after < before
    for independent in (False, True):
        verdict = audit(child, rows, independent=independent)
        assert verdict.identical, verdict


@for_cases(OBJECTIVES, quick=["quantiles", "log1p"])
def test_stock_xgboost_loads_the_model_and_predicts_alike(case, train, where, tmp_path):
    rows, options = table(SMALL), case.options() | {"validation": None}
    # Before 3.4, XGBoost misreads the categories of `tree`, which are not ASCII.
    options["features"] = [name for name in options["features"] if name != "tree"]
    run, objective = train(rows, **options), case.params["objective"]
    evaluated = run.evaluate(shuffled(rows), **where).metrics
    built_in = [metric for metric in metrics_of(run) if not metric.startswith("custom_")]
    assert evaluated == {metric: run.metrics["train"][metric] for metric in built_in}

    content = bytearray(model_bytes(run, tmp_path))
    if objective in LACKED_OBJECTIVES:
        with pytest.raises(xgboost.core.XGBoostError, match=objective):
            xgboost.Booster(model_file=content)
        return
    with xgboost.config_context(verbosity=0):
        stock = xgboost.Booster(model_file=content)
    configured = json.loads(stock.save_config())["learner"]["objective"]
    assert configured["name"].replace("log1p", "log") == objective.replace("log1p", "log")
    assert Forest.of(stock).objective == objective
    pair_method = configured.get("lambdarank_param", {}).get("lambdarank_pair_method")
    assert pair_method == case.params.get("lambdarank_pair_method")

    features = rows.astype({"shop": "category"})[options["features"]]
    matrix = xgboost.DMatrix(features, enable_categorical=True)
    margins = stock.predict(matrix, output_margin=True, strict_shape=True)
    np.testing.assert_array_equal(run.predict(rows, output="margin"), margins)
    predicted = run.predict(rows)
    if predicted.filter(like="probability").empty:  # test_against_stock.py has the classifiers
        theirs = stock.predict(matrix, strict_shape=True)
        if objective == "reg:quantileerror":  # which XGBoost sorts only from 3.4 on
            theirs = np.sort(theirs)
        np.testing.assert_array_equal(predicted, theirs)


@for_cases(OBJECTIVES, in_ci=ONE_OF_EACH)
def test_the_guard_leaves_a_healthy_run_alone(name, case, train):
    if name in LEVELS:  # their hessians are stand-ins, so they get longer to go wrong
        rows = table(2 * SMALL).assign(yes=lambda rows: rows["yes"] * rows["flag"])
        options = case.options() | {"rounds": 120}
    else:
        rows, options = table(SMALL), case.options(max_depth=6) | {"rounds": 60}
    assert len(train(rows, **options, guard="stop").history) == options["rounds"]


@pytest.mark.cpu_only
@for_cases(OBJECTIVES, in_ci=ONE_OF_EACH)
def test_the_guard_stops_or_repairs_a_blow_up(case, train, audit, where):
    rows, wild = table(SMALL), case.options(eta=40) | {"rounds": 3}
    with pytest.raises(orchestrator.DivergedError, match=r"deviance (of label \d )?rose"):
        train(rows, **wild, guard="stop")
    repaired = train(rows, **wild, workers=3)
    assert repaired.manifest.result.repairs
    assert orchestrator.replay(repaired, **where, **case.code).identical
    verdict = audit(repaired, independent=True)
    assert verdict.identical, verdict


@pytest.mark.cpu_only
@pytest.mark.thorough
def test_the_guard_repairs_vector_leaves_that_start_far_off(train, where):
    rows = table(900).assign(start=-6.0, low=0.0)
    params = {"objective": "count:poisson", "max_delta_step": 0, "eta": 1, **VECTORS}
    options = {"features": NUMBERS, "base_margin": ["low", "start"], "params": params, "rounds": 3}
    run = train(rows, ["grade", "count"], **options, workers=2)
    assert run.manifest.result.repairs[0].round == 0
    verdict = orchestrator.audit(run, rounds="all", independent=True, **where)
    assert verdict.identical, verdict


@for_cases(OBJECTIVES, in_ci=ONE_OF_EACH)
def test_cross_validation_and_a_search_take_the_objective(name, case, where, store, device):
    options = case.options() | where | {"rounds": 3, "store": store, "device": device}
    folded = orchestrator.cv(table(SMALL), **options | {"validation": None}, folds=2)
    for metric, floor in {"auc": 0.4, "aucpr": 0.4, "concordance": 0.6}.items():
        assert folded.metrics["validation"].get(metric, 1) > floor

    space = {"eta": [1e-30, 0.3]}
    if name in RANKING:
        space = {"lambdarank_num_pair_per_sample": [1, 8], "subsample": [1, 0.5]}
    options["params"] = {key: v for key, v in options["params"].items() if key not in space}
    search = orchestrator.search(
        table(SMALL), **options, space=space, sampler="grid", pruning=False
    )
    deciding, values = metrics_of(search.best)[-1], search.trials["value"]
    best = values.iloc[as_losses(deciding, values).argmin()]
    assert search.best.metrics["validation"][deciding] == best
    assert values.nunique() > 1
    for run in (*folded.folds, search.best):
        assert run.manifest.result.inputs.guarantee == "portable"
    assert orchestrator.replay(search.best, **where, **case.code).identical
