"""Ranking runs on real workers."""

import json
import sys

import numpy as np
import pytest
import xgboost

import orchestrator
from benchmarks import ranking
from benchmarks.faults.drivers import kill
from benchmarks.faults.traps import Journal, Trap
from orchestrator import InputError
from tests.clusters import model_bytes, notices
from tests.engines.portable.test_portable import assert_trained_on, train_without_vectors
from tests.generated import FEATURES, SAMPLED, shuffled, table, write
from tests.objectives.test_ranking import DRAWN
from tests.objectives.test_survival_runs import assert_same
from tests.own_code import reciprocal_rank, softmax_of_query
from tests.recovery.harm import bare_cluster, when_held

pytestmark = pytest.mark.thorough

BUILT_IN = [f"{name}-{pairs}" for name in ("ndcg", "pairwise", "map") for pairs in ("topk", "mean")]
KINDS = [*BUILT_IN, "own"]
NUMBERS = ["x", "skewed", "steps"]
CODE = {"objective": softmax_of_query, "metric": reciprocal_rank}


def mostly(*kinds, of=KINDS):
    """All cases. The ids of those not named begin with "more", as `exhaustive.txt` lists them."""
    return [pytest.param(case, id=str(case) if case in kinds else f"more-{case}") for case in of]


def in_queries(size):
    """Weighted queries. Some have one row, some equal labels, one is long, and copied rows tie."""
    frame = table(size)
    query = frame["query"].mask(frame.index < 20, frame.index).mask(frame.index % 50 == 25, -1)
    grade = frame["grade"].mask(query % 17 == 0, query % 4)
    return frame.assign(query=query, grade=grade, yes=grade // 3, weight=query % 7 / 3)


def options(kind, **params):
    roles = {"features": FEATURES, "group": "query", "weight": "weight"}
    if kind == "own":
        return options("ndcg-topk", **params) | CODE | {"maximize": True}
    name, pairs = kind.split("-")
    metrics = ["aucpr", "pre@3", "map-", "map@5"] if name == "map" else ["auc", "ndcg-", "ndcg@5"]
    own = {"objective": f"rank:{name}", "lambdarank_pair_method": pairs, "eval_metric": metrics}
    given = {"validation": 0.1, "rounds": 5, "params": own | SAMPLED | params}
    return {"label": "yes" if name == "map" else "grade", **roles, **given}


def last_metric(run):
    return run.manifest.result.inputs.recipe.metrics[-1]


def code_of(kind):
    return CODE if kind == "own" else {}


@pytest.fixture(scope="module")
def frame():
    return in_queries(24_000)


@pytest.fixture(scope="module")
def small():
    return in_queries(1_500)


@pytest.fixture
def where(client):
    return {"client": client, "workers": 2, "progress": False}


@pytest.fixture(scope="module")
def reference(frame, client, tmp_path_factory):
    """The run of each kind on one worker."""
    store, runs = tmp_path_factory.mktemp("reference"), {}

    def run(kind):
        if kind not in runs:
            where = {"client": client, "workers": 1, "threads": 2, "store": store}
            runs[kind] = orchestrator.train(frame, **options(kind), **where, progress=False)
        return runs[kind]

    return run


@pytest.mark.exactness
@pytest.mark.parametrize("kind", mostly("ndcg-topk", "map-mean", "own"))
def test_three_workers_give_the_model_of_one(kind, frame, reference, train, tmp_path):
    run = train(shuffled(frame), **options(kind), workers=3, threads=1)
    assert_trained_on(run, 3, 1)
    assert (run.manifest.result.inputs.guarantee, run.manifest.result.repairs) == ("portable", [])
    first, *_, last = run.history.iloc[:, 0]
    assert last > first
    assert_same(run, reference(kind), tmp_path)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ranks", [2, 5])
def test_other_layouts_give_it_too(kind, ranks, frame, reference, train, tmp_path):
    run = train(shuffled(frame, ranks), **options(kind), workers=ranks, threads=1)
    assert_trained_on(run, ranks, 1)
    assert_same(run, reference(kind), tmp_path)


def test_many_blocks_in_threads_give_one_model(train, tmp_path):
    frame, given = in_queries(160_000), options("ndcg-mean") | {"features": NUMBERS}
    one = train(frame, **given, threads=2, store=tmp_path / "one")
    assert_same(train(shuffled(frame), **given, workers=3, threads=1), one, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="the fault harness needs Linux")
@pytest.mark.parametrize("kind", KINDS)
def test_a_run_goes_on_with_the_survivors(kind, frame, reference, store, tmp_path):
    trap = Trap("boost", 4, "1")
    with bare_cluster(3) as (client, _), when_held(client, Journal(tmp_path), trap, kill):
        where = {"client": client, "workers": 3, "store": store, "worker_timeout": 4}
        run = orchestrator.train(frame, **options(kind), **where, progress=False)
    assert len(run.manifest.provenance.ranks) == 2
    assert [restart.from_round for restart in run.manifest.provenance.restarts] == [3]
    assert_same(run, reference(kind), tmp_path)


def test_the_bytes_do_not_depend_on_vector_features(frame, train, tmp_path):
    source, jobs = str(write(frame, tmp_path / "rows")), {kind: options(kind) for kind in BUILT_IN}
    named = {role: f"tests.own_code:{function.__name__}" for role, function in CODE.items()}
    custom = {"workflow": {"custom": named}, "allow_code": True, "maximize": True}
    jobs["own"] = options("ndcg-topk") | custom
    for kind, there in train_without_vectors(source, jobs, tmp_path).items():
        assert_same(there, train(source, **options(kind)), tmp_path)


@pytest.mark.parametrize("kind", mostly("ndcg-mean"))
def test_a_run_resumes_stops_early_and_passes_both_audits(kind, small, train, where, tmp_path):
    given = options(kind, eta=0.5) | {"rounds": 60, "early_stopping": 2, "base_margin": "years"}
    train(small, **given | {"rounds": 2})
    run = train(small, **given, workers=3)
    assert run.manifest.provenance.resumed_from == 2
    assert_same(run, train(small, **given, store=tmp_path / "other"), tmp_path)
    deciding = run.history[f"validation_{last_metric(run)}"]
    assert run.booster.num_boosted_rounds() == 1 + deciding.argmax()
    assert len(run.history) < 60
    assert orchestrator.replay(run, **where, **code_of(kind)).identical
    for independent in (False, True):
        how = {"rounds": "all", "independent": independent, **code_of(kind)}
        assert orchestrator.audit(run, **how, **where).identical


@pytest.mark.parametrize("kind", mostly("pairwise-mean"))
def test_stock_xgboost_loads_the_model_and_a_child_goes_on(kind, small, train, where, tmp_path):
    given = options(kind) | {"features": NUMBERS, "validation": None}
    run = train(small, **given)
    booster = xgboost.Booster(model_file=bytearray(model_bytes(run, tmp_path)))
    objective = json.loads(booster.save_config())["learner"]["objective"]
    assert objective["name"] == given["params"]["objective"]
    pairs = objective["lambdarank_param"]["lambdarank_pair_method"]
    assert pairs == given["params"]["lambdarank_pair_method"]
    np.testing.assert_array_equal(
        run.predict(small).iloc[:, 0], booster.inplace_predict(small[NUMBERS])
    )
    metrics = {name: run.metrics["train"][name] for name in given["params"]["eval_metric"]}
    assert run.evaluate(shuffled(small), **where).metrics == metrics
    child = train(small, **given, parent=run, workers=2)
    assert child.booster.num_boosted_rounds() == 10
    area = next(iter(metrics))
    assert child.metrics["train"][area] > metrics[area]


@pytest.mark.parametrize("kind", mostly("ndcg-topk"))
def test_the_guard_repairs_a_blow_up_and_leaves_ordinary_rounds(kind, small, train, where):
    ordinary = train(small, **options(kind, max_depth=6) | {"rounds": 40}, guard="stop")
    assert len(ordinary.history) == 40
    wild = options(kind, eta=30) | {"rounds": 3}
    with pytest.raises(orchestrator.DivergedError, match="deviance rose"):
        train(small, **wild, guard="stop")
    repaired = train(small, **wild, workers=3)
    assert repaired.manifest.result.repairs
    assert orchestrator.replay(repaired, **where, **code_of(kind)).identical
    how = {"rounds": "all", "independent": True, **code_of(kind)}
    assert orchestrator.audit(repaired, **how, **where).identical


@pytest.mark.parametrize("kind", KINDS)
def test_tuning_keeps_queries_whole(kind, small, where, store):
    given = options(kind) | {"rounds": 3, "store": store}
    folded = orchestrator.cv(small, **given | {"validation": None}, folds=2, **where)
    assert folded.metrics["validation"][given["params"]["eval_metric"][0]] > 0.4
    space = {"lambdarank_num_pair_per_sample": [1, 8], "subsample": [1, 0.5]}
    given["params"] = {k: v for k, v in given["params"].items() if k not in space}
    found = orchestrator.search(small, **given, space=space, sampler="grid", pruning=False, **where)
    assert found.best.metrics["validation"][last_metric(found.best)] == found.trials["value"].max()
    assert found.trials["value"].nunique() > 1
    assert orchestrator.replay(found.best, **where, **code_of(kind)).identical


@pytest.mark.exactness
def test_a_ranking_metric_leaves_another_objective_portable(frame, train, tmp_path):
    params = {"objective": "binary:logistic", "eval_metric": ["map@3", "ndcg@3"]} | SAMPLED
    given = options("map-topk") | {"params": params, "weight": None}
    three = train(shuffled(frame), **given, workers=3)
    assert_same(three, train(frame, **given, store=tmp_path / "one"), tmp_path)
    plain = train(frame, **given | {"params": params | {"eval_metric": "logloss"}})
    assert plain.digest == three.digest


def test_rounds_with_no_pair_or_no_sampled_query_change_nothing(small, train):
    one = small.assign(query=0, weight=1)
    given = options("ndcg-topk", subsample=0.4) | {"validation": None, "rounds": 8}
    changes = train(one, **given, workers=2).history["train_auc"].diff()
    assert 0 < (changes == 0).sum() < 7
    for no_pairs in (small.assign(grade=2), small.assign(query=small.index)):
        assert not train(no_pairs, **given, workers=2).predict(small).to_numpy().any()


def test_a_fault_on_one_rank_ends_the_run_with_its_cause(small, train, where):
    given, odd = options("map-topk") | {"workers": 3}, small.copy()
    run = train(small, **given)
    odd.loc[25, "weight"] = 9
    with pytest.raises(InputError, match='query "-1" has rows of weight'):
        train(odd, **given)
    with pytest.raises(InputError, match='query "-1" has rows of weight'):
        run.evaluate(odd, **where)
    odd = small.assign(yes=small["yes"].mask(small.index == 25, 2))
    with pytest.raises(InputError, match=r"pre@3 takes labels .*, but one is 2"):
        train(odd, **given | {"params": {"objective": "rank:ndcg", "eval_metric": "pre@3"}})


@pytest.mark.parametrize("kind", mostly("ndcg-topk", of=BUILT_IN))
def test_held_out_quality_is_within_stocks_spread(kind, real_data, train):
    name, pairs = kind.split("-")
    params = {"objective": f"rank:{name}"} | (DRAWN if pairs == "mean" else {})
    ours, stock = ranking.held_out(real_data, params, train)
    print(kind, *(f"{np.mean(each):.3f} ± {np.std(each, ddof=1):.3f}" for each in (ours, stock)))
    assert np.mean(ours) > np.mean(stock) - 2 * np.std(stock, ddof=1)


def test_a_scored_table_whose_queries_are_split_is_refused(small, train, client, store):
    roles = {"label": "grade", "group": "query", "features": NUMBERS}
    parted = orchestrator.prepare(small, **roles, partition_by="flag", client=client, store=store)
    given = roles | {"params": {"objective": "rank:ndcg"}, "rounds": 1}
    with pytest.raises(InputError, match="validation: A query has rows in several partitions"):
        train(small, **given, validation={"dataset": parted.dataset.id})


def test_early_stopping_by_a_metric_that_is_not_defined_says_so(small, train, events):
    given = {"features": NUMBERS, "group": "query", "early_stopping": 2}
    params = {"objective": "rank:ndcg", "eval_metric": "auc"}
    run = train(small, "grade", **given, params=params, validation=small.assign(grade=1))
    assert run.booster.num_boosted_rounds() == 1
    assert any(text.startswith("auc is not defined on the validation") for text in notices(events))
