"""Routed margins have the bits of XGBoost's predictor, whatever the rows hold."""

from functools import partial

import numpy as np
import pytest
import xgboost

from orchestrator.model import boosters, matrices
from orchestrator.model.forest import Forest
from orchestrator.model.gpu_routing import GpuRows
from orchestrator.model.routing import RoutedMargins, with_leaves
from tests.host_gpu import HostGpu

GPU = HostGpu()
CATEGORIES = [[], [], ["a", "b", "c"], [f"{code:03}" for code in range(200)]]
ODD_NUMBERS = [np.nan, 0.0, -0.0, 1e-45, -1e-45, 3.4e38, -3.4e38]
ODD_CODES = [np.nan, -1, 3, 199, 200, 255, 256, 2**24, 2**32, 3e38]
CLASSES = {"objective": "multi:softprob", "num_class": 3}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"gamma": 1e9},
        {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
        {"num_parallel_tree": 3, "subsample": 0.6},
        CLASSES | {"num_parallel_tree": 2, "subsample": 0.6},
        CLASSES | {"multi_strategy": "multi_output_tree"},
    ],
    ids=str,
)
@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_margins_are_xgboosts(params, on_gpu):
    random = np.random.default_rng(0)
    numbers, codes = random.normal(size=(2, 1_500)), random.integers([[3], [200]], size=(2, 1_500))
    rows = np.stack([numbers[0], numbers[1].round(), *codes], axis=1, dtype=np.float32)
    rows[random.random(rows.shape) < 0.1] = np.nan
    label = np.nan_to_num(rows, nan=2).sum(axis=1).round() % 3
    categories = CATEGORIES
    if "multi_strategy" in params:  # not every XGBoost splits categories for vector leaves
        categories = [[]] * len(CATEGORIES)
    training = matrices.plain(rows, categories, 1)
    training.set_label(label)
    booster = xgboost.train(params | {"nthread": 1}, training, 4)
    forest = Forest.of(booster)

    for at, odd in enumerate([ODD_NUMBERS, ODD_NUMBERS, ODD_CODES, ODD_CODES]):
        rows[random.integers(len(rows), size=300), at] = random.choice(odd, 300)
    start = random.normal(size=(len(rows), params.get("num_class", 1))).astype(np.float32)
    scored = matrices.plain(rows, categories, 1, start)
    blocks = np.split(rows, [1, 65, 65, 700])
    add, fetch = partial(with_leaves, blocks, map), np.asarray
    if on_gpu:
        held = GpuRows(GPU, rows.shape)
        for block in blocks:
            held.add(block)
        add, fetch, start = held.with_leaves, GPU.to_host, GPU.to_device(start)
    routed = RoutedMargins(add, start, lambda *ends: Forest.of(booster[slice(*ends)]))
    for rounds, last in [(1, None), (3, forest.rounds[2]), (4, forest.rounds[3])]:
        expected = boosters.margins(booster, scored, (0, rounds))
        assert fetch(routed.after(rounds, last)).tobytes() == expected.tobytes()
