"""A model file that keeps the honest digest predicts what the honest one does, or is refused."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import orchestrator
from orchestrator import DamagedError, InputError, Regressor
from orchestrator.compat.model_document import from_ubjson, model_of, to_ubjson
from orchestrator.model.external import ExternalModel
from orchestrator.model.forest import Forest
from orchestrator.records.base import sha256
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.store.store import Store
from tests.fixtures.model_kinds import ROWS
from tests.forgery import resealed
from tests.generated import FEATURES
from tests.model.mutations import differences, mutations, probing_rows, stock_outputs

MODELS = Path(__file__).parents[1] / "fixtures/models"
OWN = MODELS / f"xgboost-{xgboost.__version__}"
QUICK = ("dart", "vectors", "quantiles")
FRAME = pd.read_csv(ROWS)


def forge(manifest, content, folder, **inputs):
    """Save another file under a run's model digest, with the other hashes recomputed."""
    result = manifest.result
    model = result.model.model_copy(update={"sha256": sha256(content)})
    forged = resealed(manifest, model=model, inputs=result.inputs.model_copy(update=inputs))
    folder.mkdir(exist_ok=True)
    (folder / "model.ubj").write_bytes(content)
    (folder / "manifest.json").write_bytes(forged.to_json())
    return folder


def edited(content, edit):
    document = from_ubjson(content)
    for tree in (trees := model_of(document)["trees"]):
        tree |= {name: v.copy() for name, v in tree.items() if isinstance(v, np.ndarray)}
    edit(document, trees[-1])
    return to_ubjson(document)


def kinds(folders):
    for folder in sorted(folders):
        marks = () if folder.name in QUICK else pytest.mark.thorough
        yield pytest.param(folder, id=f"{folder.parent.name}-{folder.name}", marks=marks)


@pytest.mark.contract
@pytest.mark.parametrize("folder", list(kinds(OWN.glob("*"))))
def test_any_change_is_refused_or_stock_xgboost_predicts_the_same(folder, tmp_path):
    manifest, content = UnverifiedRun.at(folder).manifest, (folder / "model.ubj").read_bytes()
    random = np.random.default_rng(0)
    rows = probing_rows(content, random)
    honest, passed, refused = stock_outputs(content, rows), 0, 0
    for field, forged in mutations(content, random, each=3):
        try:
            orchestrator.Predictor(forge(manifest, forged, tmp_path))
        except InputError:
            refused += 1
            continue
        assert differences(stock_outputs(forged, rows), honest) == [], field
        passed += 1
    assert refused > passed > 0


@pytest.mark.contract
@pytest.mark.parametrize("folder", list(kinds(MODELS.glob("*/dart"))))
def test_any_change_to_a_model_from_elsewhere_is_refused_or_read_as_xgboost_reads_it(folder):
    content, random, read = (folder / "model.ubj").read_bytes(), np.random.default_rng(1), 0
    for field, forged in mutations(content, random, each=2):
        try:
            external = ExternalModel.of(forged, "The model")
        except InputError:
            continue
        rows = random.integers(-1, 5, (40, external.booster.num_features())).astype(np.float32)
        matrix = xgboost.DMatrix(np.where(rows < 0, np.nan, rows), nthread=1)
        leaves = external.booster.predict(matrix, pred_leaf=True, validate_features=False)
        trees = [tree for trees in Forest.of(external.booster).rounds for tree in trees]
        ours = [tree.route(np.where(rows < 0, np.nan, rows)) for tree in trees]
        assert np.array_equal(np.transpose(ours), leaves), field
        read += 1
    assert read > 10


def hide_a_subtree(document, tree):
    """Move a right leaf to the end. In its place: 100 if the first feature is 50 or more."""
    size = tree["parents"].size
    old = int(tree["right_children"].max())
    for name, column in tree.items():
        if isinstance(column, np.ndarray) and column.size == size and "categories" not in name:
            tree[name] = np.append(column, [column[old]] * 3).astype(column.dtype)
    tree["right_children"][tree["parents"][old]] = size
    tree["left_children"][old], tree["right_children"][old] = size + 1, size + 2
    tree["parents"][size + 1 :] = old
    tree["split_conditions"][[old, size + 2]] = 50, 100
    tree["tree_param"]["num_nodes"] = str(size + 3)


def set_in_tree(name, at, value):
    return lambda document, tree: tree[name].put(at, value)


def renumber(document, tree):
    """Swap the last two pairs of leaves, which keeps the tree but not its leaves' numbers."""
    size = tree["parents"].size
    order = np.r_[: size - 4, size - 2, size - 1, size - 4, size - 3]
    for name in ("parents", "split_conditions", "sum_hessian"):
        tree[name] = tree[name][order]
    for name in ("left_children", "right_children"):
        tree[name] = np.where(tree[name] < 0, -1, order[tree[name]]).astype(np.int32)


def misdirect_categories(document, tree):
    stored = model_of(document)["cats"]
    stored["sorted_idx"] = np.r_[stored["sorted_idx"][[1, 0]], stored["sorted_idx"][2:]]


def shift_covers(document, tree):
    """Move some cover between two leaves, so that all sums still hold."""
    tree["sum_hessian"][-2:] += [0.5, -0.5]


FORGERIES = {
    "does not follow its left": hide_a_subtree,
    "names a feature that is not among the 7": set_in_tree("split_indices", 0, 2**30),
    "default_left that is neither 0 nor 1": set_in_tree("default_left", 0, 2),
    "not the sum of its children's": set_in_tree("sum_hessian", 1, 1),
    "not numbered in the order of growth": renumber,
    "does not sort the categories": misdirect_categories,
    "the id is not its place": lambda document, tree: tree.update(id=0),
    "disagree on the attributes": lambda d, _: d["learner"]["attributes"].update(
        best_iteration="0"
    ),
    "disagree on the feature names": lambda d, _: d["learner"]["feature_names"].reverse(),
}


@pytest.mark.parametrize("cause", FORGERIES)
def test_a_forgery_is_named(cause, tmp_path):
    folder = MODELS / "xgboost-3.2.0/squared"
    content = edited((folder / "model.ubj").read_bytes(), FORGERIES[cause])
    forge(UnverifiedRun.at(folder).manifest, content, tmp_path)
    assert cause in " ".join(orchestrator.verify(tmp_path, data=False).problems)
    with pytest.raises(DamagedError, match=cause):
        orchestrator.Predictor(tmp_path)


@pytest.fixture
def run(train):
    return train(FRAME, "value", features=["x", "skewed"], rounds=2, max_depth=2)


def test_a_back_door_gets_through_no_way_in(run, train, replay, client, tmp_path):
    content = edited(bytes(run.booster.save_raw()), hide_a_subtree)
    forged = forge(run.manifest, content, tmp_path / "forged", xgboost="3.5.99")
    assert not orchestrator.verify(forged).ok
    assert "does not follow its left" in str(replay(forged).changes)
    for way_in in (
        lambda: orchestrator.load(forged),
        lambda: orchestrator.predict(forged, FRAME),
        lambda: orchestrator.evaluate(forged, FRAME, client=client),
        lambda: orchestrator.audit(forged, client=client),
        lambda: orchestrator.audit(forged, independent=True, client=client),
        lambda: orchestrator.diff(run, forged),
        lambda: orchestrator.export(forged, tmp_path / "forged.zip"),
        lambda: train(FRAME, "value", parent=forged),
        lambda: train(FRAME, "value", parent=forged / "model.ubj"),
        lambda: Regressor().load_model(forged / "model.ubj"),
    ):
        with pytest.raises((DamagedError, ValueError), match="follow its left"):
            way_in()


def test_covers_that_add_up_are_still_held_to_the_rows(run, replay, client, tmp_path):
    content = edited(bytes(run.booster.save_raw()), shift_covers)
    forged = forge(run.manifest, content, tmp_path / "forged", xgboost="3.5.99")
    honest, changed = (
        orchestrator.predict(each, FRAME, output="contributions") for each in (run, forged)
    )
    assert not honest.equals(changed)
    assert "covers are not those of the rows" in str(replay(forged).changes)
    found = orchestrator.diff(run, forged)
    assert (found.same_model, found.a, found.first_difference.round) == (False, found.b, 1)
    for independent in (False, True):
        audit = orchestrator.audit(forged, rounds="all", independent=independent, client=client)
        assert not audit.identical


@pytest.mark.parametrize("tree_method", ["hist", "approx"])
@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
def test_honest_trees_of_any_shape_pass(train, tree_method, grow_policy):
    growth = {"tree_method": tree_method, "grow_policy": grow_policy, "max_leaves": 40}
    run = train(FRAME, "kind", features=FEATURES, params=growth, rounds=3, max_depth=0)
    assert orchestrator.verify(run).problems == []


def test_the_start_margin_that_offsets_add_to_follows_from_the_file(tmp_path):
    folder = MODELS / "xgboost-3.2.0/poisson"
    manifest = UnverifiedRun.at(folder).manifest
    model = manifest.result.model.model_copy(update={"start_margin": [5.0]})
    forge(resealed(manifest, model=model), (folder / "model.ubj").read_bytes(), tmp_path)
    with pytest.raises(DamagedError, match="disagree on the start_margin"):
        orchestrator.Predictor(tmp_path)


def test_a_model_that_was_altered_in_the_store_is_trained_again(run, train, store, tmp_path):
    content = edited(bytes(run.booster.save_raw()), set_in_tree("split_conditions", -1, 100))
    forged = UnverifiedRun.at(forge(run.manifest, content, tmp_path / "forged")).manifest
    Store.at(store).put_run(forged, content)
    (store / "runs" / forged.result.run / f"{run.manifest.digest}.json").unlink()
    again = train(FRAME, "value", features=["x", "skewed"], rounds=2, max_depth=2)
    assert again.predict(FRAME).equals(run.predict(FRAME))


def test_a_run_is_checked_without_loading_xgboost():
    code = "import sys, orchestrator.training.train; sys.exit('xgboost' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
