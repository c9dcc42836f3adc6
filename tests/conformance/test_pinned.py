"""The pinned guarantee: one model.ubj on the recorded ranks and threads."""

import os
from itertools import pairwise

import numpy as np
import pytest
import xgboost
from sklearn.metrics import roc_auc_score

import orchestrator
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.placement import Placement
from orchestrator.events import ignore
from orchestrator.ingest.census import take_census
from orchestrator.ingest.shards import Coding, Rows
from orchestrator.store.store import Store
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.training.scoring import Scoring
from tests.clusters import local_cluster, model_bytes, notices
from tests.generated import FEATURES, SAMPLED, shuffled, table
from tests.marks import thorough

# benchmarks/gpu.py checks pinned runs on GPUs, where these need three.
pytestmark = [pytest.mark.exactness, pytest.mark.cpu_only]


def options(label, roles=None, **params):
    return {
        "label": label,
        "features": FEATURES,
        "validation": 0.15,
        "rounds": 4,
        "params": SAMPLED | params,
        "workers": 3,
    } | (roles or {})


WEIGHTED = {"weight": "weight"}
SECTION = {"guarantee": "pinned", "pinned": {"ranks": 3}}
QUERIES = {"group": "query"} | SECTION
MAIN = {
    "ranking": options("grade", QUERIES, objective="rank:ndcg"),
    "survival": options(["lower", "upper"], WEIGHTED | SECTION, objective="survival:aft"),
    "quantile": options(
        "value", WEIGHTED | SECTION, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]
    ),
}
OTHERS = {
    "pairwise": options("grade", QUERIES, objective="rank:pairwise", lambdarank_pair_method="mean"),
    "map": options("yes", QUERIES, objective="rank:map", eval_metric=["auc", "map@5"]),
    "absolute": options("value", SECTION, objective="reg:absoluteerror"),
    "squared log": options("cost", SECTION, objective="reg:squaredlogerror"),
    "hinge": options("yes", SECTION, objective="binary:hinge"),
    "approx": options(
        "count", {"exposure": "years"}, objective="count:poisson", tree_method="approx"
    ),
    "dart": options("yes", objective="binary:logistic", booster="dart", rate_drop=0.5),
    "forest": options("kind", objective="multi:softprob", num_parallel_tree=2),
    "vector leaves": options(
        "kind",
        {"features": FEATURES[:5], **SECTION},
        objective="multi:softprob",
        multi_strategy="multi_output_tree",
    ),
    "rows alone": options(
        "value", SECTION, objective="reg:absoluteerror", colsample_bytree=1, colsample_bynode=1
    ),
    "gradient-based": options("value", sampling_method="gradient_based"),
}


@pytest.fixture(scope="module")
def frame():
    return table(24_000)


@pytest.mark.thorough
def test_runs_repeat_on_fresh_clusters_from_shuffled_rows(frame, tmp_path):
    found = {name: [] for name in MAIN}
    for seed in range(3):
        with local_cluster(3) as client:
            for name, given in MAIN.items():
                store = tmp_path / str(seed)
                run = orchestrator.train(
                    shuffled(frame, seed), **given, client=client, store=store, progress=ignore
                )
                assert not run.cached
                assert run.manifest.result.inputs.guarantee == "pinned"
                assert len({rank.worker for rank in run.manifest.provenance.ranks}) == 3
                assert run.manifest.result.rows["train"] >= 20_000
                found[name].append((model_bytes(run, tmp_path), run.manifest.result))
    for name, (first, *others) in found.items():
        assert others == [first, first], name


@pytest.mark.parametrize("case", thorough(OTHERS, but=["map", "dart"]))
def test_every_other_kind_replays_and_verifies(case, frame, train, replay, events):
    run = train(frame, **OTHERS[case])
    was_forced = "guarantee" not in OTHERS[case]
    assert any("makes this run pinned" in text for text in notices(events)) == was_forced
    verdict = replay(run, shuffled(frame), workers=2)
    assert (verdict.identical, verdict.ranks, verdict.changes) == (True, 3, [])
    assert orchestrator.verify(run).problems == []
    assert run.predict(frame.head(50)).notna().all(axis=None)


def test_cox_takes_one_rank(frame, train, replay, events):
    censored = frame.assign(time=np.where(np.isinf(frame["upper"]), -1, 1) * frame["lower"])
    run = train(censored, **options("time", objective="survival:cox"), guarantee="pinned")
    assert run.manifest.result.inputs.pinned.ranks == 1
    assert any("takes one rank" in text for text in notices(events))
    assert replay(run).identical


@pytest.mark.thorough
def test_the_ams_metric_is_left_to_evaluate(frame, train, client):
    with pytest.raises(orchestrator.InputError, match="cannot compute ams while it trains"):
        train(frame, **options("yes", objective="binary:logistic", eval_metric="ams@0.15"))
    run = train(frame, **options("yes", objective="binary:logistic"))
    found = run.evaluate(frame, metrics=["ams@0.15"], client=client).metrics["ams@0.15"]
    features = frame[FEATURES].astype({"tree": "category", "shop": "category"})
    stock = run.booster.copy()
    stock.set_param("eval_metric", "ams@0.15")
    matrix = xgboost.DMatrix(features, frame["yes"], enable_categorical=True)
    assert found == pytest.approx(float(stock.eval(matrix).rpartition(":")[2]), rel=1e-2)


@pytest.mark.parametrize(
    "case", thorough([*MAIN, "approx", "dart", "pairwise", "forest", "rows alone"], but=["ranking"])
)
def test_more_rounds_equal_a_run_from_scratch(case, frame, train, tmp_path):
    given = (MAIN | OTHERS)[case]
    train(frame, **given | {"rounds": 2})
    longer, scratch = train(frame, **given), train(frame, **given, store=tmp_path / "other")
    resumable = case not in ("approx", "dart", "pairwise")
    assert longer.manifest.provenance.resumed_from == (2 if resumable else None)
    assert model_bytes(longer, tmp_path) == model_bytes(scratch, tmp_path)
    assert longer.manifest.result == scratch.manifest.result


def test_no_query_is_split_between_ranks_or_sides(frame, train, client, store):
    uneven = frame.assign(query=np.where(frame.index % 3 == 0, 2**60 + 1, frame["query"]))
    run = train(uneven, **MAIN["ranking"] | {"rounds": 1})
    inputs = run.manifest.result.inputs
    census = take_census(
        Cluster(client, Placement(), ignore),
        Store.at(store),
        inputs.dataset,
        LabelRule("rank:ndcg", "grade"),
        inputs.recipe.split,
    )
    coding = Coding([[] for _ in FEATURES], None)
    shares = [
        Rows.join(list(rows.shard(rank, 3, coding)))
        for rows in (census.training, census.validation)
        for rank in range(3)
    ]
    assert [len(share) for share in shares[:3]] == [r.rows for r in run.manifest.provenance.ranks]
    sizes = np.concatenate([np.bincount(share.queries) for share in shares])
    assert sorted(sizes) == sorted(uneven["query"].value_counts())


@pytest.mark.thorough
def test_early_stopping_keeps_darts_weights_of_the_best_round(frame, train):
    given = options("value", booster="dart", rate_drop=0.3, eta=1.0, max_depth=8) | {"workers": 1}
    stopped = train(frame, **given | {"rounds": 40, "early_stopping": 3})
    rounds = stopped.manifest.result.model.rounds
    assert rounds + 3 == len(stopped.history)
    assert train(frame, **given | {"rounds": rounds}).digest == stopped.digest


def test_one_rank_gives_stock_xgboosts_ranking_metric(frame, train):
    run = train(frame, **MAIN["ranking"] | {"validation": None})
    ordered = frame.sort_values("query")
    features = ordered[FEATURES].astype({"tree": "category", "shop": "category"})
    features = features.drop(columns=["tree", "shop"])
    scores = run.predict(ordered)["prediction"].to_numpy()
    matrix = xgboost.DMatrix(
        features, ordered["grade"], qid=ordered["query"] - 2**60, base_margin=scores
    )
    stock = xgboost.Booster({"objective": "rank:ndcg", "eval_metric": "ndcg"}, [matrix])
    stock.predict(matrix, training=True)  # which readies a booster that has no trees
    assert run.metrics["train"]["ndcg"] == pytest.approx(
        float(stock.eval(matrix).split(":")[-1]), abs=2e-3
    )
    assert all(a < b for a, b in pairwise(run.history["train_ndcg"].iloc[[0, -1]]))


def test_replay_refuses_a_cluster_that_is_too_small(frame, train):
    run = train(frame, **MAIN["quantile"] | {"rounds": 1})
    with (
        local_cluster(1) as small,
        pytest.raises(orchestrator.ClusterError, match="needs 3 worker"),
    ):
        orchestrator.replay(run, client=small, worker_timeout=2, progress=ignore)


@pytest.mark.thorough
def test_a_replay_takes_the_recorded_threads(frame, train, replay, tmp_path):
    run = train(frame, **MAIN["quantile"] | {"rounds": 2}, threads=2)
    threads = min(2, os.cpu_count())
    assert run.manifest.result.inputs.pinned.threads == threads
    assert replay(run, threads=1, out=tmp_path / "again").identical
    ranks = orchestrator.load(tmp_path / "again").manifest.provenance.ranks
    assert [rank.threads for rank in ranks] == [threads] * 3


def test_more_threads_than_a_worker_has_cores_are_refused(train):
    layout = {"guarantee": "pinned", "pinned": {"ranks": 1, "threads": os.cpu_count() + 1}}
    with pytest.raises(orchestrator.ClusterError, match=r"pinned to \d+ threads, but worker"):
        train(table(300), "value", features=["x"], **layout)


def test_the_two_defaults_are_those_of_portable_runs_under_any_xgboost(train):
    given = {"features": ["x", "shop"], "params": {"objective": "count:poisson"}, "rounds": 2}
    run = train(table(2_000), "count", **given, guarantee="pinned")
    params = run.manifest.result.inputs.recipe.params
    assert (params["max_delta_step"], params["max_cat_to_onehot"]) == (0.7, 4)
    splits = run.booster.trees_to_dataframe()
    assert splits["Category"].dropna().map(len).max() > 1  # which no one-hot split has


def test_the_historys_auc_is_a_mean_over_ranks_and_the_final_one_is_of_all_rows(train):
    frame = table(600)
    given = options("yes", SECTION, objective="binary:logistic", eval_metric="auc")
    run = train(frame, **given | {"validation": None})
    of_all_rows = roc_auc_score(frame["yes"], run.predict(frame)["probability_1"])
    assert run.metrics["train"]["auc"] == pytest.approx(of_all_rows, rel=1e-9)
    assert 1e-6 < abs(run.history["train_auc"].iloc[-1] - of_all_rows) < 0.01


@pytest.mark.thorough
def test_vector_leaves_keep_our_final_metrics(train):
    """Released manifests of such runs have ours, and not XGBoost's."""
    run = train(table(300), **OTHERS["vector leaves"] | {"rounds": 1})
    assert run.manifest.result.inputs.guarantee == "pinned"
    params = run.manifest.result.inputs.recipe.params
    assert Scoring(b"", params, [], [], None, ["auc"], pinned=True).exact == ["auc"]
