"""A matrix with twins in place of holes gives the bytes of the plain one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from xgboost import Booster

import orchestrator
from benchmarks.campaign.cases import case
from benchmarks.campaign.running import SINGLE_RANK, bins_of, job_of
from orchestrator.compat.model_document import from_ubjson, to_ubjson
from orchestrator.engines.portable import loading, twins
from orchestrator.engines.portable.rank import PortableRank
from orchestrator.engines.portable.twins import Twins, grows_alike
from orchestrator.errors import EngineFault
from orchestrator.model import boosters, matrices, model_file
from orchestrator.model.forest import Forest
from orchestrator.records.parameters import GENERAL
from orchestrator.store.checkpoints import Checkpoint
from tests.clusters import model_bytes
from tests.engines import blow_ups
from tests.engines.portable.test_loading import constant
from tests.generated import shuffled, table

DEFAULTS = {name: GENERAL[name].default for name in GENERAL if GENERAL[name].default is not None}
FEATURES = ["x", "skewed", "steps", "sparse", "flag", "shop"]
UNLIKE = [
    {"colsample_bytree": 0.5},
    {"colsample_bylevel": 0.5},
    {"colsample_bynode": 0.5},
    {"grow_policy": "lossguide"},
    {"max_leaves": 9},
    {"min_child_weight": 0},
    {"gamma": 0.1, "max_depth": 11},
    {"multi_strategy": "multi_output_tree", "num_class": 3},
    {"monotone_constraints": [0, -1]},
]


def awkward_rows(random, rows):
    """Copies, mirror images, few levels, extreme values and categories, with all kinds of holes."""
    x, y = random.normal(size=(2, rows))
    numbers = [x, x, -x, y.round(), y > 1, y * 0, y * 1e-42, (y * 2e38).clip(-3.4e38, 3.4e38), y]
    features = np.stack([*numbers, *random.integers([[3], [300]], size=(2, rows))], 1, dtype="f4")
    features[:, 9:] = features[:, 9:] % random.choice([2, 20, 300])
    for at in range(len(numbers)):
        share = random.choice([0, 0.002, 0.1, 0.7, 1], p=[0.2, 0.2, 0.3, 0.2, 0.1])
        features[random.random(rows) < share, at] = np.nan
    features[0, 0] = np.nan
    words = [[f"{code:03}" for code in range(int(top) + 1)] for top in features[:, 9:].max(axis=0)]
    return features, [[]] * len(numbers) + words


def random_params(random):
    choices = {
        "max_depth": [1, 4, 7, 13],
        "max_bin": [2, 16, 255, 256, 300],
        "alpha": [0, 0, 1],
        "lambda": [0, 1],
        "min_child_weight": [1e-3, 1, 5],
        "max_delta_step": [0, 0, 0.3],
        "num_parallel_tree": [1, 1, 2],
        "interaction_constraints": [None, None, [[0, 3, 10], [3, 4, 8]]],
    }
    params = {name: some[random.integers(len(some))] for name, some in choices.items()}
    params["gamma"] = random.choice([0, 0.5]) if params["max_depth"] <= 10 else 0
    return DEFAULTS | {name: value for name, value in params.items() if value is not None}


def grown(blocks, bins, params, gradients):
    matrix = matrices.binned(blocks, bins, params["max_bin"], 1)
    booster = Booster(boosters.engine_params(params | {"base_score": 0}, 1, "cpu"), [matrix])
    for round, gradient in enumerate(gradients):
        booster.boost(matrix, round, grad=gradient, hess=np.where(gradient, np.float32(1), 0))
    return model_file.to_bytes(booster)


def compare_layouts(seed):
    """Return how many splits send missing values left."""
    random = np.random.default_rng(seed)
    features, categories = awkward_rows(random, random.choice([40, 600, 4_000]))
    params = random_params(random)
    bins = bins_of(features, categories, params["max_bin"])
    # Small whole numbers make many gains equal. A row with 0 is one that was not sampled.
    effects = np.where(np.isnan(features), random.normal(size=11), np.tanh(features - 0.5))
    noise = random.normal(size=(3, len(features)))
    gradients = np.float32(np.rint(random.normal(size=(3, 11)) @ effects.T / 2 + noise))
    holed = np.isnan(features).any(axis=0) | (np.arange(11) == 8)  # a needless twin does no harm
    if random.random() < 0.3:
        directions = np.r_[random.choice([-1, 1], 9), 0, 0]
        params["monotone_constraints"] = np.where(holed, 0, directions).tolist()
    assert grows_alike(params, np.flatnonzero(holed))
    layout = Twins(bins, params["max_bin"], tuple(np.flatnonzero(holed)))
    plain = grown([features], bins, params, gradients)
    dense = grown([layout.codes(features)], layout.bins, layout.params(params), gradients)
    assert to_ubjson(layout.on_features(from_ubjson(dense))) == plain
    assert to_ubjson(layout.on_columns(from_ubjson(plain))) == dense
    trees = [trees[0] for trees in Forest.of_file(plain).rounds]
    return sum(tree.missing_left[tree.feature < 9].sum() for tree in trees)


def test_twins_give_the_bytes_of_the_plain_layout_and_back():
    assert sum(map(compare_layouts, range(30))) > 300


@pytest.mark.parametrize("params", UNLIKE, ids=str)
def test_parameters_under_which_the_trees_could_differ_keep_the_plain_layout(params):
    assert grows_alike(DEFAULTS, [1])
    assert not grows_alike(DEFAULTS | params, [1])


def test_a_hole_that_was_not_counted_is_a_fault():
    features = np.float32([[0, np.nan], [np.nan, 1], [2, 2]])
    with pytest.raises(EngineFault, match="has a hole"):
        Twins(bins_of(features, [[], []], 256), 256, (0,)).codes(features)


def trained(job):
    with loading.loaded(job, SINGLE_RANK) as shard, ThreadPoolExecutor(1) as pool:
        result = PortableRank(job, SINGLE_RANK, shard, pool).train()
        history = result.history
        return bool(shard.twins), (result.model, history.rounds, history.repairs, history.failure)


def compare_runs(number):
    """Return whether a case of the campaign had twins. Call it on a worker."""
    drawn = case(number)
    settings = drawn.recipes[0]
    if not isinstance(drawn.features, pd.DataFrame):
        return False
    for name in {name for params in UNLIKE[:6] for name in params}:
        settings["params"].pop(name, None)
    settings["params"]["max_depth"] = settings["params"].get("max_depth") or 5
    settings.pop("column_sampling", None)
    plain = job_of(drawn, settings)
    holed = np.flatnonzero(np.isnan(plain.sets["train"].block.features).any(axis=0))
    job = replace(plain, sets=plain.sets | {"train": replace(plain.sets["train"], holed=(*holed,))})
    with mock.patch.multiple(twins, _ROWS_PER_LEAF=0, _MOST_CELLS=2):
        if not twins.twinned(job, 1):
            return False
        _, (model, rounds, repairs, failure) = trained(job.ending_at(1))
        for resume in [None] if failure else [None, Checkpoint(rounds, repairs, model)]:
            with mock.patch.object(loading, "is_routed", return_value=False):
                _, expected = trained(replace(plain, resume=resume))
            assert trained(replace(job, resume=resume)) == (True, expected)
    return True


@pytest.mark.thorough
def test_whole_and_resumed_runs_of_any_objective_are_those_of_xgboost_alone(client):
    worker = list(client.nthreads())[:1]
    results = [client.submit(compare_runs, number, workers=worker).result() for number in range(40)]
    assert sum(results) >= 8


def _count_twins(on):
    if on:
        loading.Twins = mock.Mock(wraps=Twins)
        return None
    calls, loading.Twins = loading.Twins.call_count, Twins
    return calls


@contextmanager
def with_twins(client):
    """Give twins to small tables too. Afterwards, the list says how often each worker made some."""
    calls = []
    with (
        constant(client, "twins", "_ROWS_PER_LEAF", 0),
        constant(client, "twins", "_MOST_CELLS", 5),
        constant(client, "loading", "_ORDERED_ROWS", 1),
        constant(client, "loading", "_FEWEST_TREES", 1),
    ):
        client.run(_count_twins, True)
        try:
            yield calls
        finally:
            calls += client.run(_count_twins, False).values()


@pytest.mark.exactness
def test_ranks_with_different_holes_give_the_plain_model(train, client, tmp_path):
    frame = table(24_000)
    frame.loc[7, "skewed"] = frame.loc[[8, 9], "steps"] = np.nan  # some ranks have none of these
    given = {"features": FEATURES, "validation": 0.1}
    given |= {"params": {"max_depth": 7, "subsample": 0.8}, "rounds": 6}
    plain = train(frame, "yes", **given, store=tmp_path / "plain")
    with with_twins(client) as calls:
        dense = train(shuffled(frame), "yes", **given, workers=3)
    assert sum(calls) == 3
    assert model_bytes(dense, tmp_path / "a") == model_bytes(plain, tmp_path / "b")
    assert dense.manifest.result == plain.manifest.result


@pytest.mark.thorough
def test_repairs_and_an_early_stop_are_those_of_the_plain_layout(train, client, tmp_path):
    label, params = blow_ups.CASES["rare positives, no damping"]
    given = {"features": blow_ups.FEATURES, "params": params | {"subsample": 0.9}, "rounds": 60}
    given |= {"validation": 0.2, "early_stopping": 4}
    frame = blow_ups.table(blow_ups.ROWS)
    plain = train(frame, label, **given).manifest.result
    assert plain.repairs
    assert len(plain.history) < 60
    for workers in (1, 3):
        with with_twins(client) as calls:
            dense = train(frame, label, **given, workers=workers, store=tmp_path / str(workers))
        assert sum(calls) == workers
        assert dense.manifest.result == plain


@pytest.mark.thorough
def test_a_child_with_other_bins_and_holes_is_the_plain_one(train, client, tmp_path):
    later = table(seed=1).query("shop != 'shop 3'").assign(sparse=np.nan, x=lambda rows: rows.x * 3)
    given = {"features": FEATURES, "rounds": 3, "validation": 0.1}

    def child(**where):
        parent = train(table(), "kind", **given, params={"max_bin": 16}, **where)
        return train(later, "kind", **given, params={"max_bin": 300}, parent=parent, **where)

    plain = child(store=tmp_path / "plain").manifest.result
    with with_twins(client) as calls:
        assert child(workers=3).manifest.result == plain
    assert sum(calls) == 6


@pytest.mark.thorough
def test_trials_that_share_a_shard_each_get_the_layout_that_suits_them(client, events, tmp_path):
    space = {"colsample_bynode": [1, 0.5], "max_bin": [16, 256], "max_depth": [2, 4]}
    given = {"features": FEATURES, "rounds": 3, "validation": 0.1, "space": space}
    given |= {"sampler": "grid", "client": client, "workers": 1, "progress": events.append}
    plain = orchestrator.search(table(), "yes", **given, store=tmp_path / "plain")
    with with_twins(client) as calls:
        mixed = orchestrator.search(table(), "yes", **given, store=tmp_path / "mixed")
    assert sum(calls) >= 2
    assert mixed.manifest.result == plain.manifest.result
