"""Runs that commit 7cf9e76 trained on an NVIDIA H200, under XGBoost 3.5.0."""

from pathlib import Path

import pytest
import xgboost

import orchestrator
from tests.marks import thorough
from tests.pretended_gpus import as_gpus

pytestmark = pytest.mark.exactness

FOLDER = Path(__file__).parent / "fixtures/gpu-7cf9e76"
AS_ON_A_CPU = ["aft", "logistic-sub-w", "quantiles", "softprob", "vector-leaves"]
"""The GPU of the first started one float32 step above the recorded margin."""
ALL = [*AS_ON_A_CPU, "bynode"]
"""The last has XGBoost's own column draws, which differ between the devices."""


@pytest.mark.parametrize("name", thorough(ALL, but=["aft", "bynode"]))
def test_a_cpu_proves_it(name, client):
    bundle = FOLDER / f"{name}.zip"
    assert orchestrator.verify(bundle).problems == []
    options = {"client": client, "workers": 1, "progress": False}
    proof = orchestrator.audit(bundle, independent=True, rounds="all", **options)
    assert proof.identical, proof
    assert "by the rules of XGBoost 3.5.0 on a GPU" in " ".join(proof.checked)


if xgboost.__version__.startswith("3.5."):  # earlier ones order categories another way

    @pytest.mark.parametrize("name", ALL)
    def test_a_cpu_replays_it_unless_xgboost_drew_its_columns(name, replay):
        verdict = replay(FOLDER / f"{name}.zip", device="cpu", workers=3)
        assert verdict.identical == (name in AS_ON_A_CPU), verdict

    def test_the_rounds_for_a_gpu_take_the_start_of_the_one_that_trained_it(replay, client):
        with as_gpus(client):
            verdict = replay(FOLDER / "aft.zip", workers=1)
        assert verdict.identical, verdict
