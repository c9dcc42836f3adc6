"""Where runs start from. A CPU that takes a GPU's logarithm stands in for an earlier GPU run."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

import orchestrator
from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.compat import xgboost_booster
from orchestrator.engines import start
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters
from orchestrator.records.manifest import Manifest
from orchestrator.records.objectives import OBJECTIVES
from tests.engines.faults import injected
from tests.generated import table
from tests.marks import thorough

LABELS = {
    "count:poisson": "count",
    "binary:logistic": "yes",
    "reg:logistic": ["share", "yes"],
    "reg:squaredlog1perror": "cost",
}


def rounded_otherwise(objective):
    """Return an intercept from which a GPU derives another margin than a CPU."""
    derive = start.ON_A_GPU[OBJECTIVES[objective].link]
    return next(
        share
        for share in np.linspace(0.1, 0.3, 1000, dtype=np.float32).tolist()
        if [derive(share)] != boosters.start_margin({"objective": objective}, [share])
    )


def as_on_a_gpu():
    return patch(
        "orchestrator.training.jobs.with_start",
        lambda inputs, **_: start.with_start(inputs, gpu_start=True),
    )


def claimed(run, folder, **changes):
    """Save the run with other inputs, and with every hash made to match."""
    result = run.manifest.result
    inputs = result.inputs.model_copy(update=changes)
    result = result.model_copy(update={"inputs": inputs, "run": inputs.run_id})
    run.save(folder)
    (folder / "manifest.json").write_bytes(Manifest.seal(result, run.manifest.provenance).to_json())
    return folder


@pytest.fixture
def audit(client):
    return partial(orchestrator.audit, rounds="all", client=client, workers=1, progress=False)


@pytest.mark.parametrize("objective", thorough(LABELS, but=["count:poisson"]))
def test_each_run_is_held_to_the_one_start_that_its_inputs_name(
    objective, train, replay, audit, tmp_path, monkeypatch
):
    rules_of = Growth.of  # a CPU grows these trees, whatever their manifest says
    monkeypatch.setattr(Growth, "of", lambda version, device: rules_of(version, "cpu"))
    params = {"objective": objective, "base_score": rounded_otherwise(objective), "eta": 0.9}
    train = partial(
        train,
        table(1000),
        LABELS[objective],
        features=["x", "skewed"],
        params=params,
        rounds=30,
        validation=0.3,
        early_stopping=2,
        holdouts={"later": table(200, seed=1)},
    )
    with as_on_a_gpu():
        early = train()
    plain = train()
    assert early.digest != plain.digest
    assert early.manifest.result.model.start_margin == plain.manifest.result.model.start_margin
    assert len(early.manifest.result.history) > early.manifest.result.model.rounds
    for run, honest in ((early, 1), (plain, 3)):
        for arithmetic in (1, 3):
            folder = tmp_path / f"{honest} as {arithmetic}"
            saved = claimed(run, folder, device="cuda", arithmetic=arithmetic)
            assert audit(saved, independent=True).identical == (arithmetic == honest)
            assert replay(saved, device="cpu", workers=1).identical == (arithmetic == honest)
    assert orchestrator.diff(plain, tmp_path / "3 as 3").recipe == []
    (other,) = orchestrator.diff(tmp_path / "1 as 1", tmp_path / "3 as 3").recipe
    assert (other.name, other.a, other.b) == ("start margin", "a GPU's own", "as recorded")
    assert not audit(claimed(early, tmp_path / "cpu", arithmetic=1), independent=True).identical
    assert audit(tmp_path / "1 as 1", device="cpu").identical
    replay(tmp_path / "1 as 1", device="cpu", workers=1, out=tmp_path / "again")
    assert orchestrator.load(tmp_path / "again").manifest.result == early.manifest.result


@pytest.mark.parametrize(
    ("settings", "arithmetic"),
    [
        ({}, 3),
        ({"exposure": "years"}, 1),
        ({"base_margin": "years"}, 1),
        ({"guarantee": "pinned"}, 1),
        ({"params": {"objective": "reg:squarederror"}}, 1),
        ({"params": {"objective": "reg:absoluteerror"}}, 2),
    ],
    ids=str,
)
def test_only_a_gpu_run_that_took_a_logarithm_gets_a_new_id(settings, arithmetic, train):
    settings = {"params": {"objective": "count:poisson"}} | settings
    inputs = train(table(50), "count", features=["x"], rounds=1, **settings).manifest.result.inputs
    assert start.with_start(inputs, gpu_start=False) == inputs
    on_a_gpu = start.with_start(inputs.model_copy(update={"device": "cuda"}), gpu_start=False)
    assert on_a_gpu.arithmetic == arithmetic
    assert not start.has_gpu_start(on_a_gpu)


def test_xgboost_is_given_offsets_only_where_it_would_derive_another_start(train):
    """From 3.5 they turn off its cache, without which an earlier forest would not replay."""
    params = {"objective": "count:poisson"}
    inputs = train(
        table(50), "count", features=["x"], rounds=1, params=params
    ).manifest.result.inputs
    rows = Rows(None, np.empty(2, np.uint64), np.ones(2, np.float32))
    for gpu_start, other_device in ((True, "cpu"), (False, "cuda")):
        run = start.with_start(inputs.model_copy(update={"device": "cuda"}), gpu_start=gpu_start)
        given = [on for on in ("cpu", "cuda") if start.offsets_of(run, rows, [0.5], on) is not None]
        assert given == [other_device]


def note_prediction(booster, predict, matrix, **options):
    vars(booster).setdefault("predicted", set()).add(id(matrix))
    return predict(booster, matrix, **options)


def boost_as_a_gpu(booster, boost, matrix, *arguments, **options):
    """What XGBoost's source does on a GPU, in the two lines that matter."""
    if matrix.get_base_margin().size and id(matrix) not in vars(booster).get("predicted", ()):
        raise orchestrator.InternalError("Check failed: device_.ordinal >= 0")
    boost(booster, matrix, *arguments, **options)


def _pretend(device):
    real = vars(xgboost_booster).setdefault("real_device_of", xgboost_booster.device_of)
    xgboost_booster.device_of = (lambda booster: device) if device else real


def test_an_audit_with_offsets_predicts_before_it_boosts_on_a_gpu(train, audit, client):
    params = {"objective": "count:poisson"}
    run = train(table(300), "count", features=["x"], exposure="years", params=params, rounds=3)
    with injected(client, "predict", note_prediction), injected(client, "boost", boost_as_a_gpu):
        with pytest.raises(orchestrator.InternalError, match="ordinal"):
            audit(run)
        try:
            client.run(_pretend, "cuda")
            assert audit(run).identical
        finally:
            client.run(_pretend, None)
