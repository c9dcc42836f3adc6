"""The ranking objectives and metrics against stock XGBoost and scikit-learn, with no cluster."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import xgboost
from sklearn import metrics as sk

from orchestrator import InputError
from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.engines.portable.gradients import Gradients
from orchestrator.exact import sums
from orchestrator.ingest.shards import Rows
from orchestrator.model.forest import Forest
from orchestrator.objectives import evaluator
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.records.parameters import OF_OBJECTIVES
from tests.exact.ranks import on_ranks
from tests.objectives.test_losses import ALONE
from tests.objectives.test_metrics import ThreadCommunicator

OBJECTIVES = ["rank:ndcg", "rank:pairwise", "rank:map"]
SIZES = [1, 2, 3, 9, 40, 7, 1, 300, 12]
DRAWN = {"lambdarank_pair_method": "mean"}
every_objective = pytest.mark.parametrize("objective", OBJECTIVES)


def queries(sizes=SIZES, grades=4, weighted=True):
    """Rows and their margins. The labels of the fourth query are equal, and above 0."""
    random, group = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    label = np.where(group == 3, 1, random.integers(0, grades, len(group))).astype(np.float32)
    weight = random.uniform(0.5, 3, len(sizes)).astype(np.float32)[group] if weighted else None
    margin = (label / 2 + random.normal(size=len(group))).astype(np.float32)[:, None]
    identities = np.arange(len(group), dtype=np.uint64)
    return Rows(margin, identities, label, weight=weight, group=group.astype(np.uint64)), margin


def for_objective(objective, *arguments):
    return queries(*arguments, grades=2 if objective == "rank:map" else 4)


def params_of(objective, **given):
    defaults = {name: each.default for name, each in OF_OBJECTIVES.items() if each.default}
    return defaults | {"objective": objective, "subsample": 1, "seed": 0} | given


def gradients_of(rows, params):
    return Gradients(Evaluator(rows, params, [], ALONE, None), guarded=True)


def stock_matrix(rows, margin):
    firsts = np.unique(rows.group, return_index=True)[1]
    weight = None if rows.weight is None else rows.weight[firsts]
    features = np.eye(len(rows), dtype=np.float32)
    return xgboost.DMatrix(
        features, rows.label, weight=weight, qid=rows.queries, base_margin=margin, nthread=1
    )


def stock_pairs(rows, margin, params):
    """XGBoost does not show its gradients, but a tree with a leaf for each row does."""
    matrix, penalty = stock_matrix(rows, margin), 2.0**-60
    lone = {"eta": 1, "lambda": penalty, "min_child_weight": 0, "max_depth": 0, "nthread": 1}
    booster = xgboost.train(params | lone, matrix, 1)
    (tree,) = Forest.of(booster).rounds[0]
    leaves = tree.route(np.eye(len(rows), dtype=np.float32))
    hessian = tree.cover[leaves].astype(np.float64)
    return leaves, -tree.values[leaves, 0] * (hessian + penalty), hessian


@pytest.mark.exactness
@every_objective
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"lambdarank_num_pair_per_sample": 3, "ndcg_exp_gain": False},
        {"lambdarank_normalization": False},
        {"lambdarank_score_normalization": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("scores", ["distinct", "tied", "equal"])
def test_gradients_and_hessians_are_those_of_stock(objective, given, scores):
    rows, margin = for_objective(objective, [1, 2, 3, 9, 40, 7])
    margin = {"distinct": margin, "tied": margin.round(), "equal": 0 * margin}[scores]
    leaves, *theirs = stock_pairs(rows, margin, {"objective": objective} | given)
    ours = gradients_of(rows, params_of(objective, **given)).compute(0, margin).values[:, 0]
    assert len(set(leaves)) >= 10  # rows with equal steps share a leaf
    for mine, stock in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.bincount(leaves, mine)[leaves], stock, rtol=1e-4, atol=1e-6)


@pytest.mark.exactness
@every_objective
def test_drawn_pairs_give_stocks_gradients_on_average(objective):
    rows, margin = for_objective(objective, [1, 2, 3, 9, 8])
    given = DRAWN | {"lambdarank_num_pair_per_sample": 4_000}
    leaves, *theirs = stock_pairs(rows, margin, {"objective": objective} | given)
    ours = gradients_of(rows, params_of(objective, **given)).compute(0, margin).values[:, 0]
    for mine, stock in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.bincount(leaves, mine)[leaves], stock, rtol=0.1, atol=1e-6)


def test_draws_follow_the_seed_and_the_round():
    rows, margin = queries()

    def drawn(seed, round):
        params = params_of("rank:ndcg", seed=seed, **DRAWN)
        return gradients_of(rows, params).compute(round, margin).values.tobytes()

    assert len({drawn(0, 0), drawn(0, 0), drawn(0, 1), drawn(1, 0)}) == 3


@every_objective
@pytest.mark.parametrize("given", [{}, DRAWN], ids=str)
def test_the_guards_loss_is_the_one_that_the_round_descends(objective, given):
    """Even where a step changes the order, the pairs and their weights stay as they were."""
    rows, margin = for_objective(objective)
    margin = (2 * margin).round() / 2
    gradients = gradients_of(rows, params_of(objective, **given))
    old = gradients.compute(0, margin)
    step = np.random.default_rng(1).choice(np.float32([-1, 1]) / 128, margin.shape)
    up, down = (gradients.compute(1, margin + sign * step, old) for sign in (1, -1))
    slope = (up.previous_sample_deviance[0] - down.previous_sample_deviance[0]) / 2
    assert slope == pytest.approx(old.values[0, 0] @ step[:, 0], rel=1e-3)
    exact = sums.value(gradients.rise_tallies(gradients.snap(old, old.exponents), old, up, 0)[1])
    assert exact == pytest.approx(up.previous_sample_deviance[0])


@pytest.mark.parametrize("given", [{}, DRAWN], ids=str)
def test_blocks_change_no_bit_and_subsample_takes_whole_queries(given, monkeypatch):
    rows, margin = queries(SIZES * 8)
    params = params_of("rank:ndcg", subsample=0.5, **given)
    whole = gradients_of(rows, params).compute(3, margin)
    monkeypatch.setattr(evaluator, "_BLOCK_CELLS", 256)
    assert gradients_of(rows, params).compute(3, margin).values.tobytes() == whole.values.tobytes()
    shares = np.bincount(rows.queries, whole.sampled) / np.bincount(rows.queries)
    assert set(shares) == {0, 1}
    assert 0.3 < shares.mean() < 0.7


def measured(rows, margin, names, cuts=(), objective="rank:ndcg", **given):
    """The metrics when the rows are divided between ranks before the queries `cuts`."""
    shares = np.split(np.arange(len(rows)), np.searchsorted(rows.group, cuts))

    def work(rank, allreduce):
        comm = ThreadCommunicator(rank, len(shares), 1, "", collective=allreduce)
        with ThreadPoolExecutor(1) as pool:
            own = Evaluator(rows[shares[rank]], params_of(objective, **given), names, comm, pool)
            return own.metrics(own.evaluate(margin[shares[rank]]))

    first, *others = on_ranks(len(shares), work)
    assert all(other == first for other in others)
    return first


def stock_metric(rows, margin, name, **given):
    matrix = stock_matrix(rows, margin)
    params = {"objective": "rank:ndcg", "eval_metric": name, "base_score": 0, "nthread": 1}
    booster = xgboost.Booster(params | given, [matrix])
    booster.predict(matrix, training=True)  # which readies a booster that has no trees
    return float(booster.eval(matrix).rpartition(":")[2])


@pytest.mark.exactness
@pytest.mark.parametrize("family", ["ndcg", "map", "pre"])
def test_a_name_means_what_it_means_in_stock_xgboost(family):
    rows, margin = queries(grades=4 if family == "ndcg" else 2, weighted=False)
    rows.label[rows.group == 5] = 0
    names = [family + rest for rest in ("", "-", "@1", "@5", "@5-", "@1000")]
    for given in ({}, {"ndcg_exp_gain": False}):
        expected = {name: stock_metric(rows, margin, name, **given) for name in names}
        if INSTALLED >= (3, 5):  # which no longer stops at 32 rows, as we do under every XGBoost
            assert expected[family] == expected[f"{family}@1000"]
            for end in ("", "-"):
                expected[family + end] = stock_metric(rows, margin, f"{family}@32{end}", **given)
        assert measured(rows, margin, names, **given) == pytest.approx(expected, rel=1e-12)


def by_query(judge, rows, margin, counts=lambda label: True):
    parts = [rows.group == query for query in np.unique(rows.group)]
    parts = [part for part in parts if counts(rows.label[part])]
    values = [judge(rows.label[part].astype(float), margin[part, 0]) for part in parts]
    return np.average(values, weights=[float(rows.weight[part][0]) for part in parts])


def ordered_pairs(label, score):
    better, lead = label[:, None] > label, np.sign(score[:, None] - score)
    return (lead[better].mean() + 1) / 2


def test_weights_and_ties_are_scikit_learns_however_the_queries_are_divided():
    def ndcg(label, score):
        return sk.ndcg_score([2**label - 1], [score], k=5) if len(label) > 1 else label[0] > 0

    for grades, judges in {
        4: {"auc": ordered_pairs},
        2: {"auc": sk.roc_auc_score, "aucpr": sk.average_precision_score},
    }.items():
        rows, margin = queries(grades=grades)
        margin, names = margin.round(), [*judges, "ndcg@5-"]
        expected = {name: by_query(judge, rows, margin, np.ptp) for name, judge in judges.items()}
        found = measured(rows, margin, names)
        assert found == pytest.approx(expected | {"ndcg@5-": by_query(ndcg, rows, margin)})
        assert measured(rows, margin, names, cuts=[1, 1, 7]) == found  # one rank has no rows


@pytest.mark.parametrize("name", ["map@3", "map", "pre@3"])
def test_tied_scores_give_the_mean_over_their_orders(name):
    rows, _ = queries([6], weighted=False)
    rows = replace(rows, label=np.float32([1, 0, 1, 0, 1, 0]))
    tied = np.float32([[2], [1], [1], [1], [1], [0]])
    orders = [np.float32([9, *order, 0])[:, None] for order in permutations([1, 2, 3, 4])]
    expected = np.mean([stock_metric(rows, order, name) for order in orders])
    assert measured(rows, tied, [name])[name] == pytest.approx(expected)


def test_an_area_is_undefined_if_no_query_has_two_labels():
    rows, margin = queries([1, 1, 1, 5], grades=2)
    assert measured(rows, margin, ["auc", "aucpr"]) == {"auc": None, "aucpr": None}


@pytest.mark.parametrize(
    ("name", "label", "words"),
    [("map@3", 2, "0 or 1"), ("pre", 2, "0 or 1"), ("ndcg", 0.5, "whole"), ("aucpr", 2, "0 to 1")],
)
def test_a_metric_refuses_labels_that_it_has_no_meaning_for(name, label, words):
    rows, margin = queries(grades=2)
    rows.label[4] = label
    with pytest.raises(InputError, match=f"{name} takes labels .*{words}.*, but one is {label}"):
        measured(rows, margin, [name])
