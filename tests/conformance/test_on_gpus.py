"""Rounds that stay on a GPU give the CPU's model. Without `--cuda`, the workers only pretend."""

import gc
import weakref
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pytest
import scipy.sparse

import orchestrator
from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.engines import monitor
from orchestrator.exact.gpu import device as devices
from orchestrator.tuning import waves
from tests.clusters import model_bytes
from tests.conformance.cases import CASES, LARGE, ROUNDS, SMALL, for_cases, table
from tests.conformance.checks import assert_trained_on
from tests.pretended_gpus import as_gpus

pytestmark = pytest.mark.gpu_rounds


@pytest.fixture
def where(client, device, at_most):
    with nullcontext() if device == "cuda" else as_gpus(client):
        yield {"client": client, "workers": at_most(3), "progress": False}


@pytest.fixture
def on_gpus(where, store):
    return partial(orchestrator.train, **where, store=store, device="cuda")


@pytest.fixture
def on_a_cpu(on_gpus):
    return partial(on_gpus, device="cpu", workers=1)


def options_of(name, **params):
    """A case with columns that are drawn by key, since XGBoost's own draws differ by device."""
    if "interaction_constraints" in CASES[name].params and INSTALLED < (3, 5):
        params["interaction_constraints"] = None  # a GPU refuses them
    undrawn = {"colsample_bylevel": 1, "colsample_bynode": 1}
    return CASES[name].options(**undrawn | params) | {"column_sampling": "keyed"}


@pytest.fixture
def assert_the_cpus(device, where, tmp_path, request):
    """Checks a GPU's run against the CPU's.

    Of two splits with one gain, XGBoost's GPU may take the other. Then the rounds before that must
    be the CPU's, and the CPU must prove the rest. pytest lists such a case as an expected failure.
    """

    def check(run, cpus, *data, **code):
        ours, theirs = run.manifest.result, cpus.manifest.result
        assert (ours.inputs.device, theirs.inputs.device) == ("cuda", "cpu")
        pairs = list(zip(ours.history, theirs.history, strict=False))
        same = next((at for at, (a, b) in enumerate(pairs) if a.digest != b.digest), None)
        if device == "cuda" and same is not None:
            assert ours.history[:same] == theirs.history[:same]
            proof = orchestrator.audit(run, *data, rounds="all", independent=True, **where, **code)
            assert proof.identical, proof
            pytest.xfail(f"round {same} has other trees than the CPU's, but the CPU proves them")
        assert (ours.history, ours.repairs) == (theirs.history, theirs.repairs)
        assert (run.digest, run.metrics) == (cpus.digest, cpus.metrics)
        if device == "cpu":
            assert model_bytes(run, tmp_path) == model_bytes(cpus, tmp_path)

    return check


@pytest.fixture
def compare_case(name, source, shared, device, where, on_gpus, on_a_cpu, assert_the_cpus):
    def compare():
        options = options_of(name) | {"store": shared / device}
        run = on_gpus(source, **options)
        assert_trained_on(run, where["workers"])
        assert_the_cpus(run, on_a_cpu(source, **options), **CASES[name].code)

    return compare


_FIRSTS = {case.params["objective"]: name for name, case in reversed(CASES.items())}
EVERY_OBJECTIVE = (*sorted(_FIRSTS.values()), "own", "several-binary-logistic", "forest")


@pytest.mark.exactness
@for_cases(EVERY_OBJECTIVE, quick=["binary-logistic"])
def test_every_objective_gives_the_cpus_digests(compare_case):
    compare_case()


@for_cases([name for name in CASES if name not in EVERY_OBJECTIVE], in_ci=())
def test_their_other_settings_do_too(compare_case):
    compare_case()


KINDS = ("lossguide-exposure", "vector-classes", "multi-softprob", "ndcg-topk")
"""With offsets, with vector leaves, with several trees in a round, and with the CPU's gradients."""


@for_cases(KINDS, in_ci=KINDS[:2])
def test_a_run_is_resumed_repaired_and_audited(name, where, on_gpus, on_a_cpu, assert_the_cpus):
    rows, options = table(SMALL), options_of(name, eta=40) | {"rounds": 4}
    on_gpus(rows, **options | {"rounds": 2}, workers=1)
    run = on_gpus(rows, **options)
    assert run.manifest.provenance.resumed_from == 2
    assert run.manifest.result.repairs
    verdict = orchestrator.audit(run, rounds="all", **where)
    assert verdict.identical, verdict
    assert_the_cpus(run, on_a_cpu(rows, **options))


@for_cases(KINDS, in_ci=KINDS[:2])
def test_a_child_goes_on_from_its_parent_and_stops_early(name, on_gpus, on_a_cpu, assert_the_cpus):
    parent = on_a_cpu(table(SMALL), **options_of(name, max_bin=7))
    options = options_of(name, eta=0.8, max_depth=6) | {"rounds": 80, "early_stopping": 2}
    child = on_gpus(table(SMALL), **options, parent=parent)
    assert len(child.history) < 80
    assert_the_cpus(child, on_a_cpu(table(SMALL), **options, parent=parent), table(SMALL))


@pytest.mark.thorough
def test_sparse_rows_keep_their_rounds_on_the_host(on_gpus, on_a_cpu, assert_the_cpus):
    matrix = scipy.sparse.random(SMALL, 40, 0.2, "csr", np.float32, np.random.default_rng(0))
    data, options = (matrix, matrix[:, :8].sum(axis=1).A1), {"rounds": ROUNDS, "validation": 0.2}
    assert_the_cpus(on_gpus(*data, **options), on_a_cpu(*data, **options))


_watched = {}


def _watch(edit):
    """Note what this worker's GPU holds and fetches, and have `edit` change its kernels."""
    usual = devices.GPUS["cuda"]
    _watched.update(usual=usual, fetched=[], made=[], seconds=monitor.CHECKPOINT_SECONDS)

    class Watched(usual):
        def to_host(self, array):
            _watched["fetched"].append(array.nbytes)
            return super().to_host(array)

        def empty(self, shape, dtype):
            array = super().empty(shape, dtype)
            memory = getattr(array, "_values", array)  # which its views and XGBoost hold too
            _watched["made"].append(weakref.ref(memory))
            return array

        def _compiled(self, source):
            return super()._compiled(edit(source))

    devices.GPUS["cuda"], monitor.CHECKPOINT_SECONDS = Watched, 0
    gc.disable()


def _stop_watching():
    held = sum(array() is not None for array in _watched["made"])
    devices.GPUS["cuda"], monitor.CHECKPOINT_SECONDS = _watched["usual"], _watched["seconds"]
    gc.enable()
    return max(_watched["fetched"], default=0), held


@contextmanager
def watched(client, edit=str):
    """Yield a list that in the end has each worker's largest copy, and the arrays it still has."""
    found = []
    client.run(_watch, edit)
    try:
        yield found
    finally:
        found += client.run(_stop_watching).values()


@pytest.mark.thorough
@pytest.mark.parametrize(("metric", "fetches"), [("logloss", False), ("auc", True)])
def test_only_a_metric_of_the_cpu_fetches_the_rows(metric, fetches, client, on_gpus):
    """The check of the kernels fetches its sample's pairs, which are fewer bytes than a set's."""
    options = options_of("binary-logistic", eta=40, eval_metric=[metric]) | {"validation": 0.5}
    with watched(client) as found:
        run = on_gpus(table(LARGE), **options | {"rounds": 2}, workers=1)
    assert run.manifest.result.repairs
    largest, held = map(max, zip(*found, strict=True))
    assert (largest >= 4 * min(run.manifest.result.rows.values())) == fetches
    assert largest > 0
    assert held == 0, "a GPU's memory would wait for the garbage collector"


def _round_otherwise(source):
    return source if "leaf_of" in source else source.replace("narrow(", "narrow(1.0000001 * ")


def _route_otherwise(source):
    return source.replace("value >= widen(", "value > widen(")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (_round_otherwise, "in round 0: on a sample of its rows, rank 0's GPU gives other"),
        (_route_otherwise, "the saved model does not give the training margins"),
    ],
    ids=["gradients", "routing"],
)
def test_a_kernel_that_differs_is_an_engine_fault(edit, problem, client, on_gpus):
    with watched(client, edit), pytest.raises(orchestrator.EngineFault, match=problem):
        on_gpus(table(SMALL), **options_of("binary-logistic", eta=0.05))


@pytest.mark.thorough
def test_an_audit_blames_such_a_kernel_and_not_the_run(client, where, on_gpus):
    run = on_gpus(table(SMALL), **options_of("binary-logistic"))
    with watched(client, _round_otherwise), pytest.raises(orchestrator.EngineFault, match="GPU"):
        orchestrator.audit(run, **where)


@pytest.mark.thorough
def test_trials_do_not_reuse_rows_that_were_loaded_for_other_rounds(where, store, monkeypatch):
    """Before XGBoost 3.5, a forest's rounds stay on the host, and a single tree's do not."""
    monkeypatch.setattr(waves, "runs_per_gpu", lambda *_: 1)
    options = options_of("reg-squarederror", subsample=1) | where | {"workers": 1, "store": store}
    space = {"num_parallel_tree": [1, 2], "max_depth": [2, 3]}
    del options["params"]["max_depth"]
    search = orchestrator.search(
        table(SMALL), **options, space=space, sampler="grid", pruning=False, device="cuda"
    )
    assert search.trials["value"].nunique() == 4
