"""The portable guarantee: one model.ubj, whatever the layout."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__

import orchestrator
from tests.clusters import model_bytes
from tests.generated import FEATURES, LABELS, SAMPLED, shuffled, table, write
from tests.marks import thorough
from tests.own_code import close, lopsided

pytestmark = pytest.mark.exactness

METRICS = {
    "binary:logistic": ["error", "auc", "aucpr", "logloss"],
    "multi:softprob": ["merror", "auc", "aucpr", "mlogloss"],
    "reg:squarederror": ["mae", "rmse"],
}


def options(objective, **params):
    if objective == "custom":
        return options("reg:squarederror") | {"objective": lopsided, "metric": close}
    return {
        "label": LABELS[objective],
        "features": FEATURES,
        "weight": "weight",
        "validation": 0.15,
        "rounds": 4,
        "params": {"objective": objective, "eval_metric": METRICS.get(objective)}
        | SAMPLED
        | params,
    }


@pytest.fixture(scope="module")
def frame():
    return table(24_000)


@pytest.fixture(scope="module")
def layouts(frame, tmp_path_factory):
    """Source, ranks and threads."""
    folder = tmp_path_factory.mktemp("layouts")
    return [
        (write(frame, folder / "a"), 1, 2),
        (write(shuffled(frame, 1), folder / "b", files=7), 2, 1),
        (write(shuffled(frame, 2), folder / "c", format="csv"), 3, 2),
        (write(shuffled(frame, 3), folder / "d", files=7, format="csv"), 5, 1),
    ]


def assert_trained_on(run, ranks, threads):
    held = run.manifest.provenance.ranks
    assert not run.cached
    assert run.manifest.provenance.resumed_from is None
    assert len({rank.worker for rank in held}) == len(held) == ranks
    assert {rank.threads for rank in held} == {min(threads, os.cpu_count())}
    assert min(rank.rows for rank in held) > 0
    assert sum(rank.rows for rank in held) == run.manifest.result.rows["train"] >= 20_000


@pytest.mark.parametrize(
    "objective", thorough([*LABELS, "custom"], but=[*METRICS, "count:poisson"])
)
def test_every_layout_gives_one_model_and_one_history(objective, layouts, train, tmp_path):
    files, results = set(), []
    for source, ranks, threads in layouts:
        store = tmp_path / f"store-{ranks}"
        run = train(source, **options(objective), workers=ranks, threads=threads, store=store)
        assert_trained_on(run, ranks, threads)
        assert run.manifest.result.inputs.guarantee == "portable"
        files.add(model_bytes(run, tmp_path))
        results.append(run.manifest.result)
    assert len(files) == 1
    assert all(result == results[0] for result in results)
    assert len({entry.digest for entry in results[0].history}) == 4


def test_one_label_or_the_seed_does_change_the_model(frame, train, tmp_path):
    edited = frame.copy()
    edited.loc[5_000, "value"] += 1
    common = options("reg:squarederror") | {"validation": None}
    runs = [
        train(frame, **common),
        train(edited, **common),
        train(frame, **common, settings={"params.seed": 1}),
    ]
    assert len({model_bytes(run, tmp_path) for run in runs}) == 3
    assert len({run.digest for run in runs}) == 3


HARD = {
    "a label of 1e12": ("reg:squarederror", {}),
    "rare positives": ("binary:logistic", {"lambda": 0, "scale_pos_weight": 7, "eta": 0.1}),
    "lossguide": ("count:poisson", {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0}),
    "constraints": (
        "reg:gamma",
        {
            "monotone_constraints": {"x": 1},
            "interaction_constraints": [["x", "tree"], ["skewed", "shop"]],
            "colsample_bylevel": 0.7,
        },
    ),
    "a forest": ("multi:softprob", {"num_parallel_tree": 2, "subsample": 1, "max_bin": 16}),
}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.thorough
def test_hard_cases_give_one_model(case, frame, train, tmp_path):
    objective, params = HARD[case]
    frame = frame.assign(yes=frame["yes"] * (frame["steps"] == 0) * frame["flag"])
    frame.loc[7, "value"] = 1e12
    roles = {"exposure": "years"} if objective == "count:poisson" else {}
    roles |= {"base_margin": "share"} if objective == "reg:gamma" else {}
    common = options(objective, **params) | roles
    one = train(frame, **common, store=tmp_path / "one")
    three = train(shuffled(frame), **common, workers=3, store=tmp_path / "three")
    assert_trained_on(three, 3, 1)
    assert model_bytes(one, tmp_path) == model_bytes(three, tmp_path)
    assert one.manifest.result == three.manifest.result


@pytest.mark.thorough
def test_many_chunks_and_early_stopping_give_one_model(train, tmp_path):
    frame = table(24_000).join(
        table(24_000, 5)[["x"]].reindex(columns=[f"pad {n}" for n in range(200)], fill_value=1.0)
    )
    common = options("reg:squarederror", eta=1.0, max_depth=6) | {"rounds": 50, "early_stopping": 2}
    common["features"] = FEATURES + [name for name in frame if name.startswith("pad")]
    one = train(frame, **common, store=tmp_path / "one")
    three = train(shuffled(frame), **common, workers=3, store=tmp_path / "three")
    result = three.manifest.result
    assert len(result.inputs.dataset.chunks) == 4
    assert result.model.rounds + 2 == len(result.history) < 50
    assert result.model.rounds - 1 == np.argmin(three.history["validation_rmse"])
    assert three.booster.num_boosted_rounds() == result.model.rounds
    assert one.manifest.result == result


SCALAR_SCRIPT = """
import json, sys, numba, numpy, orchestrator
from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__
from tests.clusters import local_cluster

def vector_features():
    return [name for name in __cpu_dispatch__ if __cpu_features__[name]], numba.config.CPU_NAME

source, store, jobs = json.loads(sys.argv[1])
with local_cluster(3) as client:
    assert all(found == ([], "generic") for found in client.run(vector_features).values())
    for name, options in jobs.items():
        orchestrator.train(source, **options, client=client, store=store, out=f"{store}/{name}")
"""


def train_without_vectors(source, jobs, folder):
    """The run of each job on 3 workers that use none of the CPU's vector features."""
    scalar = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    arguments = json.dumps([source, str(folder / "scalar"), jobs])
    done = subprocess.run(
        [sys.executable, "-c", SCALAR_SCRIPT, arguments],
        env=os.environ | scalar,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    runs = {name: orchestrator.load(folder / "scalar" / name) for name in jobs}
    for run in runs.values():
        assert_trained_on(run, 3, 1)
    return runs


@pytest.mark.thorough
def test_the_bytes_do_not_depend_on_the_vector_features_of_the_cpu(layouts, train, tmp_path):
    source = str(layouts[0][0])
    jobs = {name.replace(":", "-"): options(name) for name in LABELS}
    for name, there in train_without_vectors(source, jobs, tmp_path).items():
        here = train(source, **jobs[name])
        assert model_bytes(here, tmp_path) == model_bytes(there, tmp_path)
        assert here.manifest.result == there.manifest.result
