from dataclasses import replace

import numpy as np
import pytest
import xgboost

from orchestrator.ingest.shards import Coding, Rows
from orchestrator.model import boosters, matrices, routing
from orchestrator.training import scoring

CATEGORIES = [list(map(str, range(40))), [], []]
KINDS = {
    "plain": {},
    "classes": {"objective": "multi:softprob", "num_class": 3},
    "deep": {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 60},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7},
}


@pytest.mark.exactness
@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_routed_margins_are_xgboosts(kind, offset, monkeypatch):
    monkeypatch.setattr(routing, "_PIECE_ROWS", 300)
    random = np.random.default_rng(0)
    features = np.c_[random.integers(40, size=1000), random.normal(size=(1000, 2))].astype("f")
    label = np.float32((features[:, 0] * 7 + (features[:, 1] > 0)) % 3)
    features[random.random(features.shape) < 0.1] = np.nan
    params = {"objective": "reg:squarederror"} | KINDS[kind]
    base_score = [0.25] * params.get("num_class", 1)
    matrix = matrices.plain(features, CATEGORIES, 1)
    matrix.set_label(label)
    booster = xgboost.train(params | {"base_score": str(base_score), "nthread": 1}, matrix, 4)
    start = boosters.start_margin(params, base_score)
    given = random.normal(size=(1000, len(start))).astype("f").squeeze() if offset else None
    wanted = boosters.margins(booster, matrices.plain(features, CATEGORIES, 1, given))
    rows = Rows(features, np.zeros(1000, np.uint64), label, base_margin=given)
    model, coding = bytes(booster.save_raw("ubj")), Coding(CATEGORIES, None)
    task = scoring.Scoring(model, params, base_score, start, coding, [])
    other_start = replace(task, start_margin=[value + 1e-6 for value in start])
    assert scoring.predictor(other_start, 1)(rows).tobytes() == wanted.tobytes()

    sizes, margins = [], boosters.margins
    monkeypatch.setattr(
        boosters, "margins", lambda b, m: sizes.append(m.num_row()) or margins(b, m)
    )
    assert scoring.predictor(task, 2)(rows).tobytes() == wanted.tobytes()
    assert sizes == [scoring._PROBE_ROWS]
