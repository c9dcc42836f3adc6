"""Runs with offsets: the margins are stock XGBoost's, and a round costs one round's trees."""

from functools import partialmethod

import numpy as np
import pytest
import xgboost
from xgboost import Booster

from orchestrator.compat.xgboost_versions import CACHES_OFFSET_MARGINS
from orchestrator.engines.pinned import SeparateRounds, StockRounds
from orchestrator.model import boosters
from orchestrator.model.boosters import RunningMargins
from orchestrator.model.forest import Forest
from orchestrator.records.recipe import Recipe
from tests.clusters import model_bytes
from tests.generated import FEATURES, SAMPLED, table
from tests.marks import thorough

pytestmark = pytest.mark.exactness

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2_000, 5))
COUNTS, OFFSET = RANDOM.poisson(np.exp(X[:, 0])), RANDOM.normal(size=(2_000, 1)).astype("f4")
POISSON = {"objective": "count:poisson", "tree_method": "hist", "seed": 3, "colsample_bylevel": 1}


@pytest.mark.parametrize("device", ["cpu", "cuda"], ids=["at once", "a round at a time"])
@pytest.mark.parametrize("offset", [None, OFFSET], ids=["intercept", "offset"])
def test_margins_are_those_of_a_fresh_prediction(offset, device):
    def matrix():
        return xgboost.DMatrix(X, COUNTS, base_margin=offset, nthread=1)

    booster, rows = xgboost.train(POISSON | {"nthread": 1}, matrix(), 9), matrix()
    running = RunningMargins(booster, rows, offset, device)
    for rounds in (1, 2, 2, 7, 9):
        fresh = boosters.margins(booster[:rounds], matrix())
        assert running.after(rounds).tobytes() == fresh.tobytes()


@pytest.mark.skipif(CACHES_OFFSET_MARGINS, reason="one booster is fast enough before XGBoost 3.5")
@pytest.mark.parametrize("objective", ["count:poisson", "reg:absoluteerror"])
def test_separate_rounds_give_the_model_and_metrics_of_one_booster(objective):
    params = boosters.engine_params(POISSON | SAMPLED | {"objective": objective}, 1, "cpu")
    settings = {"objective": objective, "eval_metric": []}
    recipe = Recipe(params=settings, rounds=8, guard="off", eta_schedule=[0.3, 0.1, 0.4])

    def trained(kind):
        rows, held = (xgboost.DMatrix(X[s], COUNTS[s], base_margin=OFFSET[s]) for s in halves)
        rounds, log = kind(Booster(params, [rows, held]), recipe, params, 0), []
        for round in range(8):
            rounds.update(rows, round, None)
            log.append(rounds.eval_set([(rows, "train"), (held, "validation")], round))
        return bytes(rounds.model().save_raw()), log

    halves = slice(1_500), slice(1_500, None)
    assert trained(SeparateRounds) == trained(StockRounds)


OFFSETS = {
    "label": "count",
    "features": FEATURES,
    "exposure": "years",
    "validation": 0.15,
    "params": SAMPLED | {"objective": "count:poisson"},
    "workers": 3,
}


@pytest.mark.parametrize("guarantee", thorough(["portable", "pinned"], but=["portable"]))
def test_a_resumed_run_with_offsets_equals_one_from_scratch(guarantee, train, tmp_path):
    frame, given = table(24_000), OFFSETS | {"guarantee": guarantee}
    train(frame, **given, rounds=3)
    longer, scratch = (
        train(frame, **given, rounds=6, **s) for s in ({}, {"store": tmp_path / "b"})
    )
    assert longer.manifest.provenance.resumed_from == 3
    assert model_bytes(longer, tmp_path) == model_bytes(scratch, tmp_path)
    assert longer.manifest.result == scratch.manifest.result
    assert len(Forest.of(longer.booster).rounds) == 6


_walked, _originals = [], {}


def _counting(booster, method, *arguments, **options):
    start, stop = options.get("iteration_range", (0, 0))
    _walked.append((stop or booster.num_boosted_rounds()) - start)
    return method(booster, *arguments, **options)


def _count():
    _walked.clear()
    for name in ("predict", "update", "eval_set"):
        _originals[name] = getattr(Booster, name)
        setattr(Booster, name, partialmethod(_counting, _originals[name]))


def _counted():
    while _originals:
        setattr(Booster, *_originals.popitem())
    return sum(_walked)


@pytest.mark.skipif(CACHES_OFFSET_MARGINS, reason="XGBoost's own cache hides what is predicted")
@pytest.mark.parametrize("guarantee", ["portable", "pinned"])
@pytest.mark.parametrize("source", ["exposure", "base_margin", "parent"])
def test_the_trees_that_are_walked_grow_with_the_rounds(source, guarantee, train, client):
    frame, rounds = table(500), 60
    given = OFFSETS | {"guarantee": guarantee, "workers": 1, "exposure": None}
    given[source] = train(frame, **given, rounds=1) if source == "parent" else "years"
    client.run(_count)
    try:
        train(frame, **given, rounds=rounds)
    finally:
        walked = sum(client.run(_counted).values())
    assert rounds <= walked < 8 * rounds  # all trees in each round would be 60 x rounds
