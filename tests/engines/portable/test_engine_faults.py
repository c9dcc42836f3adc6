"""A faulty engine is reported and never repaired away. A sound one is never accused."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.errors import DivergedError, EngineFault
from orchestrator.model.forest import Forest
from tests.clusters import notices
from tests.engines import faults
from tests.engines.faults import ROUND, injected
from tests.generated import FEATURES, LABELS, table

pytestmark = pytest.mark.exactness

DENSE = {"label": "value", "features": FEATURES, "params": {"max_depth": 3}, "rounds": ROUND + 1}
SPARSE = {"label": "y", "rounds": ROUND + 1, "workers": 2}


@pytest.fixture(scope="module")
def frame():
    frame = table(1_500)
    return frame.assign(some=frame["weight"] * (frame["month"] > 4))


@pytest.fixture(scope="module")
def sparse():
    """Labels in 0..2, and nine cells in ten missing."""
    random = np.random.default_rng(0)
    values = random.normal(size=(1_500, 12))
    values[random.random(values.shape) < 0.9] = np.nan
    label = np.digitize(np.nansum(values, axis=1), [-0.3, 0.3])
    return pd.DataFrame(values).add_prefix("x").assign(y=label)


def tree_fault(edit, method="boost", **options):
    return {"method": method, "fault": faults.wrong_tree, "edit": edit} | options


def pairs_fault(edit):
    return {"method": "boost", "fault": faults.wrong_pairs, "edit": edit}


FAULTS = {
    "a lost row": (
        pairs_fault(faults.lose_a_row),
        r"the root of tree \d covers a hessian of \S+, but the rows' hessians add up to",
    ),
    "a leaf of -845": (
        tree_fault(faults.set_minus_845),
        r"tree \d.* has a leaf of value -845 and hessian \S+ at .* no leaf can exceed",
    ),
    "a NaN that no row reaches": (
        tree_fault(faults.add_an_unreachable_nan),
        r"tree \d.* has a leaf of value nan and hessian 0 at .* < -1e\+30, but no leaf can exceed",
    ),
    "ranks that disagree": (
        tree_fault(faults.nudge_a_leaf, everywhere=False),
        "rank 1 holds other trees than rank 0",
    ),
    "leaves of the wrong sign": (
        tree_fault(faults.negate_the_leaves),
        r"tree \d.* but the rows in that leaf give a value of",
    ),
    "a wrong file": (
        {"method": "save_raw", "fault": faults.wrong_file},
        r"the saved model does not give the training margins on \d+ of \d+ rows",
    ),
    "a wrong margin": (
        {"method": "predict", "fault": faults.wrong_margin},
        "this round's model does not give the training margins on 1 of 1500 rows",
    ),
}


def caught_in(train, *arguments, problem, **options):
    with pytest.raises(EngineFault, match=f"^Engine fault in round {ROUND}: {problem}") as caught:
        train(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_reported_and_leaves_no_trace(name, sparse, client, train, events, tmp_path):
    """Squared error on mostly missing features and labels in 0..2, at eta=0.1."""
    fault, problem = FAULTS[name]
    options = SPARSE | {"params": {"eta": 0.1}, "out": tmp_path / "out"}
    with injected(client, **fault):
        error = caught_in(train, sparse, **options, problem=problem)
    assert (error.exit_code, error.last_sound) == (1, None)
    assert not any(text.startswith("Repaired") for text in notices(events))
    assert not list(tmp_path.glob("out/*"))
    assert not list(tmp_path.glob("store/checkpoints/*/*"))


@pytest.mark.parametrize("name", ["a lost row", "a leaf of -845"])
def test_a_fault_in_the_last_of_three_classes_is_found(name, sparse, client, train):
    fault, problem = FAULTS[name]
    options = SPARSE | {"params": {"objective": "multi:softprob", "eta": 0.1}}
    with injected(client, **fault):
        assert "tree 2 " in str(caught_in(train, sparse, **options, problem=problem))


def test_the_bound_on_leaves_is_tight(frame, client, train):
    """With a leaf for each label and no damping, the largest leaf is right at the bound."""
    options = DENSE | {"label": "steps", "features": ["copy"], "params": {"lambda": 0}}
    frame = frame.assign(copy=frame["steps"])
    with injected(client, "boost", faults.leap):
        caught_in(train, frame, **options, problem=".* no leaf can exceed")
    assert train(frame, **options).manifest.result.repairs == []


OVERSHOOTING = DENSE | {"params": {"eta": 3, "max_depth": 3}}
"""Each of its rounds needs a repair."""


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        (tree_fault(faults.halve_the_smallest_leaf), ".* the rows in that leaf give"),
        (tree_fault(faults.halve_a_cover), ".* the rows in that leaf give"),
        ({"method": "__getitem__", "fault": faults.wrong_rewind}, "the model before this round"),
    ],
    ids=["a lesser leaf", "a leaf's cover", "going back"],
)
def test_a_fault_does_not_hide_behind_a_real_blow_up(fault, problem, frame, client, train):
    with injected(client, **fault):
        caught_in(train, frame, **OVERSHOOTING, problem=problem)


def test_a_monotone_constraint_excuses_only_the_leaves_below_it(frame, client, train):
    settings = {"params.monotone_constraints": {"steps": 1}}
    with injected(client, **pairs_fault(faults.reverse_gradients)):
        caught_in(train, frame, **DENSE, settings=settings, problem=".* the rows in that leaf give")


def test_stop_and_replay_report_faults_too_and_off_does_not(frame, client, train, replay):
    fault, problem = FAULTS["a leaf of -845"]
    sound = train(frame, **DENSE)
    with injected(client, **fault):
        caught_in(train, frame, **DENSE, guard="stop", problem=problem)
        caught_in(replay, sound, workers=1, problem=problem)
        assert train(frame, **DENSE, guard="off").history["largest_leaf"][ROUND] == 845


def test_a_pinned_run_reports_ranks_that_disagree(frame, client, train):
    with injected(client, **tree_fault(faults.nudge_a_leaf, "update", everywhere=False)):
        caught_in(train, frame, **DENSE, guarantee="pinned", workers=2, problem="rank 1 holds")


def test_a_pinned_run_stops_at_a_nan_that_no_row_reaches(frame, client, train):
    with (
        injected(client, **tree_fault(faults.add_an_unreachable_nan, "update")),
        pytest.raises(DivergedError, match=f"round {ROUND}: a leaf is not finite") as caught,
    ):
        train(frame, **DENSE, guarantee="pinned")
    assert caught.value.last_sound.booster.num_boosted_rounds() == ROUND


SOUND = {
    "alpha and pruning": ("reg:squarederror", {"alpha": 5, "gamma": 20}),
    "capped leaves": ("reg:gamma", {"max_delta_step": 0.3, "max_cat_to_onehot": 50}),
    "monotone": ("reg:tweedie", {"monotone_constraints": {"x": -1, "skewed": 1}}),
    "a forest": ("multi:softprob", {"num_parallel_tree": 3, "colsample_bynode": 0.5}),
    "lossguide": ("count:poisson", {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0}),
    "no damping": ("binary:logistic", {"lambda": 0, "min_child_weight": 0, "subsample": 0.3}),
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_engine_is_never_accused(case, frame, train):
    """A third of the weights are zero. The eta forces repairs, so that every check runs."""
    objective, params = SOUND[case]
    params = {"objective": objective, "eta": 12, "max_depth": 4} | params
    run = train(frame, LABELS[objective], features=FEATURES, weight="some", params=params, rounds=4)
    assert run.manifest.result.repairs
    assert {"tree", "shop"} & set(run.booster.get_score())


def test_a_root_lighter_than_min_child_weight_is_no_fault(frame, train):
    """XGBoost 3.2 gives such a root the value 0, and 3.4 gives it the usual step."""
    settings = {"params.min_child_weight": 1e6, "params.base_score": 0}
    run = train(frame, **OVERSHOOTING, settings=settings)
    assert [tree.nodes.size for (tree,) in Forest.of(run.booster).rounds] == [1] * (ROUND + 1)
