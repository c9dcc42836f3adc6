"""The independent check, from a manifest to a verdict: honest runs pass, and forgeries do not."""

import json
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import xgboost

import orchestrator
from benchmarks.campaign.running import run_in_memory, run_in_store
from orchestrator import InputError
from orchestrator.auditing import findings
from orchestrator.display.verdicts import verdict as in_words
from orchestrator.store.store import Store
from tests import forgery, own_code
from tests.clusters import command
from tests.generated import FEATURES, SAMPLED, table

pytestmark = pytest.mark.thorough

FIXTURES = Path(__file__).parents[2] / "fixtures"
NUMBERS, LAST = ["x", "skewed", "steps", "sparse"], 2
ROWS = table(3_000)
VALUES = ROWS[NUMBERS].to_numpy(np.float32)


@pytest.fixture(scope="module")
def prove(client):
    options = {"rounds": "all", "independent": True, "workers": 1, "progress": False}
    return partial(orchestrator.audit, client=client, **options)


@pytest.fixture(scope="module")
def fit(client, tmp_path_factory):
    options = {"features": NUMBERS, "rounds": LAST + 1, "workers": 1, "progress": False}
    store = tmp_path_factory.mktemp("store")
    return partial(orchestrator.train, client=client, store=store, **options)


@pytest.fixture(scope="module")
def plain(fit):
    return fit(ROWS, "value", params={"max_depth": 3, "max_bin": 16})


def kinds(verdict):
    assert not verdict.identical
    return {flaw.kind for flaw in verdict.flaws}


def gaps(verdict):
    return "; ".join(verdict.not_checked)


def test_xgboost_grows_and_predicts_nothing_on_the_workers(plain, prove, client):
    def forbid(dask_worker):
        refusal = mock.Mock(side_effect=AssertionError("XGBoost was called"))
        names = "boost", "update", "predict", "inplace_predict"
        dask_worker.forbidding = mock.patch.multiple(
            xgboost.Booster, **dict.fromkeys(names, refusal)
        )
        dask_worker.forbidding.start()

    client.run(forbid)
    try:
        passed, (headline, *_) = in_words(prove(plain))
        with pytest.raises(Exception, match="XGBoost was called"):
            prove(plain, independent=False)
    finally:
        client.run(lambda dask_worker: dask_worker.forbidding.stop())
    assert (passed, headline[:7]) == (True, "Proved:")


@pytest.mark.exactness
def test_any_number_of_ranks_prove_a_run_and_say_what_they_could_not_check(fit, prove, monkeypatch):
    run = fit(
        table(24_000),
        "kind",
        features=FEATURES,
        weight="weight",
        params=SAMPLED | {"eta": 1.0},
        rounds=12,
        validation=0.1,
        early_stopping=2,
        holdouts={"later": table(500, 1), "tiny": table(2, 2)},
        watch=["tiny"],
        workers=2,
    )
    verdict = prove(run, workers=3)
    assert (verdict.identical, verdict.independent, verdict.ranks) == (True, True, 3)
    assert verdict.audited == list(range(run.manifest.result.model.rounds))
    assert 'the metrics of holdout(s) "later"' in verdict.checked
    for gap in ("which columns XGBoost drew", "subsets of categories"):
        assert gap in gaps(verdict)
    assert "past the best one" in "; ".join(verdict.checked)
    monkeypatch.setattr(findings, "must_use_disk", lambda *_: True)
    assert prove(run, threads=2).summary() == verdict.summary() | {"ranks": 1}
    some = prove(run, rounds=[1])
    assert (some.identical, 'holdout(s) "later"' in gaps(some)) == (True, True)
    assert "past the best one" in gaps(some)
    metrics = run.manifest.result.metrics | {"later": {"mlogloss": 0.1}}
    flattered = prove(forgery.resealed(run.manifest, metrics=metrics))
    assert (kinds(flattered), 'holdout "later"' in flattered.changes[0].detail) == (set(), True)


def test_a_keyed_draw_is_known_and_holds_the_trees_to_it(fit, prove):
    run = fit(ROWS, "value", params={"colsample_bytree": 0.5}, column_sampling="keyed")
    verdict = prove(run)
    assert (verdict.identical, "columns" in gaps(verdict)) == (True, False)
    assert "columns" in kinds(prove(forgery.claiming(run, seed=1)))


def test_sparse_rows_and_a_users_objective(fit, prove):
    X = scipy.sparse.random(2_000, 40, 0.2, "csr", np.float32, 0)
    code = {"objective": own_code.lopsided, "metric": own_code.close}
    run = fit(X, X @ np.arange(40.0), features=None, validation=0.2, maximize=True, **code)
    assert prove(run, workers=3, **code).identical


def test_a_parents_trees_are_applied_and_compared_with_the_stored_ones(fit, plain, prove, tmp_path):
    stock = xgboost.train({"nthread": 1}, xgboost.DMatrix(ROWS[NUMBERS], ROWS["value"]), 2)
    for parent in (stock, plain):
        child = fit(table(1_000, 1), "value", parent=parent, rounds=1)
        verdict = prove(child)
        assert (verdict.identical, "the parent's trees" in gaps(verdict)) == (True, True)
    forgery.with_an_altered_leaf(child, 0).save(tmp_path)
    assert "parent" in {change.kind for change in prove(tmp_path).changes}


def move_by_one_bin(tree, edges, refit):
    own = np.array(edges[tree["split_indices"][0]])
    tree["split_conditions"][0] = float(own[own > np.float32(tree["split_conditions"][0])][0])


def move_off_the_edges(tree, edges, refit):
    tree["split_conditions"][0] = float(np.nextafter(np.float32(tree["split_conditions"][0]), -9))


def split_on_a_worse_feature(tree, edges, refit):
    """Take the best split of any other feature, at a node whose children are leaves."""
    node, own = 4, tree["split_indices"][4]

    def gain(split):
        tree["split_indices"][node], tree["split_conditions"][node] = split
        refit(tree)
        return tree["loss_changes"][node]

    gain(max(((at, e) for at in range(4) if at != own for e in edges[at][1:-1]), key=gain))


def prune_a_subtree(tree, edges, refit):
    forgery.prune(tree, 2)


@pytest.mark.parametrize(
    ("edit", "kind", "words"),
    [
        (move_by_one_bin, "split", "the node at the root gains"),
        (move_off_the_edges, "split", "where its bins do not"),
        (split_on_a_worse_feature, "split", ", but a split on"),
        (prune_a_subtree, "early stop", "is a leaf, but a split on"),
    ],
)
def test_a_forged_split_is_caught_with_its_leaves_refitted(
    edit, kind, words, plain, prove, tmp_path
):
    margin = plain.booster.inplace_predict(VALUES, iteration_range=(0, LAST))
    store = Store.at(plain.manifest.provenance.store)
    edges = store.bins(plain.manifest.result.bins).edges

    gradient = margin - ROWS["value"].to_numpy(np.float32)
    refit = partial(forgery.refit, features=VALUES, gradient=gradient, eta=0.3)

    def forge(document):
        edit(tree := forgery.tree_of(document, LAST), edges, refit)
        refit(tree)
        for node in range(len(tree["parents"])):  # its weight is the value that it has as a leaf
            stub = deepcopy(tree)
            stub["left_children"][node] = -1
            refit(stub, eta=1)
            tree["base_weights"][node] = stub["split_conditions"][node]

    forgery.edited(plain, forge).save(tmp_path)
    assert orchestrator.verify(tmp_path).ok
    verdict = prove(tmp_path)
    assert (kinds(verdict), verdict.differing) == ({kind}, [LAST])
    assert words in verdict.flaws[0].detail


def test_a_leaf_off_by_a_ten_thousandth_is_caught_by_the_command(plain, client, tmp_path):
    forgery.with_an_altered_leaf(plain, LAST).save(tmp_path)
    assert orchestrator.verify(tmp_path).ok
    where = "--scheduler", client.scheduler.address, "--workers", 2
    done = command("audit", tmp_path, "--independent", "--rounds", "all", "--json", *where)
    found = json.loads(done.stdout)
    assert (done.returncode, found["identical"], found["independent"]) == (1, False, True)
    assert [(flaw["round"], flaw["kind"]) for flaw in found["flaws"]] == [(LAST, "leaf")]


def test_a_tree_from_other_rows_is_caught(fit, plain, prove, tmp_path):
    other = fit(ROWS[1:], "value", params={"max_depth": 3, "max_bin": 16})
    theirs = forgery.tree_of(json.loads(other.booster.save_raw("json")), 1)
    forgery.edited(plain, lambda ours: forgery.tree_of(ours, 1).update(theirs)).save(tmp_path)
    verdict = prove(tmp_path)
    assert (verdict.first_difference, "leaf" in kinds(verdict)) == (1, True)
    passed, (headline, first, *_) = in_words(verdict)
    assert (passed, headline[:11], first[:18]) == (False, "Not proved:", "  Round 1, tree 0:")


@pytest.mark.parametrize(
    "constraint",
    [{"monotone_constraints": [-1, 0, 0, 0]}, {"interaction_constraints": [[0], [1], [2, 3]]}],
)
def test_a_broken_constraint_is_caught(constraint, plain, prove):
    assert "constraint" in kinds(prove(forgery.claiming(plain, **constraint)))


def test_the_guards_decisions_are_taken_again(fit, prove):
    params = {"objective": "reg:gamma", "eta": 1, "lambda": 0, "min_child_weight": 0}
    gamma = partial(fit, ROWS, "skewed", features=["x", "tree"], params=params, rounds=1)
    repaired = gamma()
    (repair,) = repaired.manifest.result.repairs
    assert prove(repaired, workers=2).identical
    unguarded = prove(forgery.claiming(gamma(guard="off"), {"guard": "repair"}))
    assert (kinds(unguarded), "not have accepted" in unguarded.flaws[0].detail) == (
        {"repair"},
        True,
    )
    # A sound round with a low eta, passed off as the repair of one with a higher eta.
    timid = gamma(params=params | {"eta": repair.eta / 2})
    needless = [repair.model_copy(update={"retakes": repair.retakes + 1, "eta": repair.eta / 2})]
    assert kinds(prove(forgery.resealed(forgery.claiming(timid, eta=1.0), repairs=needless))) == {
        "repair"
    }


def test_what_the_manifest_says_of_the_rounds_is_checked(plain, prove):
    result = plain.manifest.result
    history = [result.history[0].model_copy(update={"metrics": {"train": {"rmse": 0.1}}})]
    start = result.model.model_copy(update={"start_margin": [result.model.start_margin[0] + 0.01]})
    for words, forged in {
        "metrics of round 0": forgery.resealed(
            plain.manifest, history=history + result.history[1:]
        ),
        "last and best round": forgery.claiming(plain, {"rounds": 9}),
        "start_margin": forgery.resealed(plain.manifest, model=start),
    }.items():
        verdict = prove(forged)
        assert (verdict.identical, words in verdict.changes[0].detail) == (False, True)


@pytest.mark.parametrize("field", ["feature_names", "attributes"])
def test_what_would_mislead_stock_xgboost_is_caught(field, plain, prove, tmp_path):
    def mislead(document):
        learner = document["learner"]
        others = {"feature_names": learner["feature_names"][::-1]}
        learner[field] = others.get(field, {"best_iteration": "0"})

    forgery.edited(plain, mislead).save(tmp_path / "forged")
    verdict = prove(tmp_path / "forged")
    assert not verdict.identical
    assert field.replace("_", " ") in str(verdict.changes)


def test_a_tree_that_points_outside_the_features_is_refused(plain, prove, tmp_path):
    def forge(document):
        forgery.tree_of(document, 0)["split_indices"][0] = 10**6

    forgery.edited(plain, forge).save(tmp_path)
    with pytest.raises(InputError, match="names a feature that is not among the 4"):
        prove(tmp_path)
    with pytest.raises(InputError, match='numbers or "all"'):
        prove(plain, rounds="some")


RELEASED = [
    *sorted(FIXTURES.glob("release-*/*/portable.zip")),
    *sorted(FIXTURES.glob("format-1/xgboost-3.5.0/continued.zip")),
    *sorted(FIXTURES.glob("format-1/xgboost-3.2.0/portable-*")),
    *sorted(FIXTURES.glob("format-1/xgboost-3.[345].*/portable-softmax")),
]


@pytest.mark.parametrize("bundle", RELEASED, ids=lambda path: "/".join(path.parts[-2:]))
def test_a_run_of_any_xgboost_is_proved(bundle, prove):
    verdict = prove(bundle, allow_code=True)
    assert verdict.identical, verdict


def test_cases_of_the_campaign(client, tmp_path):
    stored = [run_in_store(number, client, tmp_path, workers=2) for number in range(3)]
    worker = list(client.nthreads())[:1]
    held = [client.submit(run_in_memory, number, workers=worker).result() for number in range(30)]
    assert [problems for problems, _, _ in stored + held] == [[]] * 33
