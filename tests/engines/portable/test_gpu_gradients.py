"""The GPU's kernels against the CPU's code, with no cluster.

g++ stands in for the GPU, unless ORCHESTRATOR_TEST_GPU is set.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.portable.gpu_gradients import gpu_gradients
from orchestrator.engines.portable.gradients import Gradients
from orchestrator.engines.portable.kernel_check import differences
from orchestrator.exact.gpu.device import Gpu
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.objectives.gpu_evaluator import MOST_CLASSES, GpuEvaluator, has_kernels
from orchestrator.records.objectives import OBJECTIVES
from tests import host_gpu
from tests.kernel_cases import CASES, margins_for, mean_metrics, rows_for
from tests.marks import thorough
from tests.ptx import check_ptx

pytestmark = pytest.mark.exactness

ROWS = 20_000
ALONE = Communicator(rank=0, size=1, threads=1, topic="")
DRAWN, WHOLE = {"subsample": 0.7, "seed": -3}, {"subsample": 1}
ON_A_GPU = bool(os.environ.get("ORCHESTRATOR_TEST_GPU"))
watches_the_stand_in = pytest.mark.skipif(ON_A_GPU, reason="it needs g++, and no GPU")


@pytest.fixture
def gpu(monkeypatch):
    """The GPU. After the test, each kernel that the stand-in ran is compiled for CUDA."""
    monkeypatch.setattr(host_gpu, "sources", set())
    yield Gpu() if ON_A_GPU else host_gpu.HostGpu()
    for source in host_gpu.sources:
        check_ptx(source)


def test_the_cases_cover_every_objective_that_has_kernels():
    named = {name for name in OBJECTIVES if has_kernels({"objective": name})}
    assert {params["objective"] for params in CASES.values()} == named
    assert set(OBJECTIVES) - named == {"rank:ndcg", "rank:pairwise", "rank:map", "survival:cox"}


@pytest.mark.parametrize("case", thorough(CASES, but=["logistic", "quantile"]))
def test_a_round_has_the_cpus_bits_with_weights_sampling_and_every_metric(gpu, case):
    params = CASES[case] | DRAWN
    count = ROWS // params.get("num_target", 1)
    rows, margins = rows_for(params, count, weighted=True), margins_for(params, count)
    assert not differences(gpu, rows, params, mean_metrics(params), margins, True)


@pytest.mark.parametrize("case", thorough(CASES, but=["softprob"]))
def test_scored_rows_have_the_cpus_metrics(gpu, case):
    params = CASES[case]
    rows, margins = rows_for(params, 1000, weighted=False), margins_for(params, 1000)
    assert not differences(gpu, rows, params, mean_metrics(params), margins, None)


@pytest.mark.parametrize("count", [2, 257])
@pytest.mark.parametrize("case", thorough(["squared", "absolute labels"], but=["squared"]))
def test_a_round_has_the_cpus_bits_with_no_weights_guard_or_mean(gpu, case, count):
    params = CASES[case] | WHOLE
    rows, margins = rows_for(params, count, weighted=False), margins_for(params, count)
    assert not differences(gpu, rows, params, [], margins, False)


def both(gpu, params, names, rows):
    evaluator = Evaluator(rows, params, names, ALONE, ThreadPoolExecutor(1))
    return evaluator, GpuEvaluator(gpu, evaluator)


@pytest.mark.parametrize("names", [["auc", "mlogloss", "ks"], ["aucpr"]], ids=str)
def test_metrics_that_rank_the_rows_are_taken_beside_the_means(gpu, names):
    params = CASES["softprob"]
    cpu, on_gpu = both(gpu, params, names, rows_for(params, 500, weighted=True))
    margin = margins_for(params, 500)[0]
    expected = cpu.metrics(cpu.evaluate(margin))
    assert None not in expected.values()
    assert on_gpu.metrics(on_gpu.evaluate(gpu.to_device(margin))) == expected


def test_a_rank_may_have_none_of_a_sets_rows(gpu):
    params = CASES["softprob"]
    _, on_gpu = both(gpu, params, ["mlogloss"], rows_for(params, 2, weighted=True)[:0])
    tallies = on_gpu.evaluate(gpu.empty((0, 3), np.float32)).tallies
    assert (len(tallies), tallies.any()) == (1, False)


@watches_the_stand_in
def test_a_round_fetches_sums_and_counts_but_nothing_of_single_rows(monkeypatch):
    gpu, params = host_gpu.HostGpu(), CASES["quantile"] | DRAWN
    _, on_gpu = both(gpu, params, mean_metrics(params), rows_for(params, ROWS, weighted=True))
    gradients = gpu_gradients(on_gpu, guarded=True)
    monkeypatch.setattr(host_gpu, "fetched", [])
    raw = gradients.compute(0, gpu.to_device(margins_for(params, ROWS)[0]))
    gradients.snap(raw, raw.exponents)
    assert len(host_gpu.fetched) == 3
    assert sum(host_gpu.fetched) < ROWS


@pytest.mark.parametrize(
    "params",
    [{"objective": "survival:cox"}, {"objective": "multi:softprob", "num_class": MOST_CLASSES + 1}],
    ids=["cox", "many classes"],
)
def test_gradients_that_have_no_kernel_are_computed_on_the_cpu_and_sent_back(gpu, params):
    params = params | DRAWN
    cpu, on_gpu = both(gpu, params, [], rows_for(params, 300, weighted=True))
    first, second, *_ = margins_for(params, 300)
    found = []
    for gradients, send, fetch in (
        (Gradients(cpu, guarded=True), np.copy, np.copy),
        (gpu_gradients(on_gpu, guarded=True), gpu.to_device, gpu.to_host),
    ):
        old = gradients.compute(0, send(first))
        pairs = gradients.snap(old, old.exponents)
        new = gradients.compute(1, send(second), old)
        arrays = [fetch(values) for values in (pairs.gradient, pairs.hessian, new.margin)]
        found.append([a.tobytes() for a in (*arrays, gradients.rise_tallies(pairs, old, new, 0))])
    assert found[0] == found[1]


@watches_the_stand_in
def test_a_sample_and_other_trials_have_the_same_kernels_as_a_run(monkeypatch):
    """Or else the check at the start would say nothing of the kernels that train."""
    found = []
    for count, share, positives in ((2, 0.7, 3.3), (700, 0.4, 1)):
        monkeypatch.setattr(host_gpu, "sources", set())
        params = CASES["logistic"] | {
            "subsample": share,
            "scale_pos_weight": positives,
            "seed": count,
        }
        rows, margins = rows_for(params, count, weighted=True), margins_for(params, count)
        differences(host_gpu.HostGpu(), rows, params, mean_metrics(params), margins[:2], True)
        found.append(host_gpu.sources)
    assert len(found[0]) == 3
    assert found[0] == found[1]
