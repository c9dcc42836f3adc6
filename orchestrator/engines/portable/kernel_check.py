"""The check before a run on a GPU, that the kernels give the CPU's bits on its own rows."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.divergence import Fault
from orchestrator.engines.job import Job
from orchestrator.engines.portable.gpu_gradients import GpuGradients
from orchestrator.engines.portable.gradients import Gradients, RawGradients, params_of
from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, Array
from orchestrator.exact.gpu.device import Gpu
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.evaluator import Evaluator, MetricSums
from orchestrator.objectives.gpu_evaluator import GpuEvaluator, has_kernels, kernel_metrics

_SAMPLE = 4096
_REACHES = (0, 0.01, 1, 10, 100)
"""How far the margins stray from the start. The farthest give subnormal float32 gradients."""
_PARTS = ("metrics", "sampled rows", "gradients", "exponents", "deviances", "rounded gradients")
_ALONE = Communicator(rank=0, size=1, threads=1, topic="")


def check_kernels(
    gpu: Gpu, job: Job, sets: Mapping[str, Rows], start: list[float], comm: Communicator
) -> None:
    """Raise Fault on every rank if one's GPU differs from its CPU in a bit."""
    params, recipe = params_of(job), job.inputs.recipe
    if not has_kernels(params):
        return
    names = kernel_metrics(recipe.metrics, params)
    wrong = set()
    for name, rows in sets.items():
        if len(rows):
            sample = _sample(rows)
            margins = _margins(start, len(sample))
            guarded = recipe.guard != "off" if name == "train" else None
            wrong |= differences(gpu, sample, params, names, margins, guarded)
    found = np.argwhere(comm.allgather(np.array([part in wrong for part in _PARTS], np.int64)))
    if len(found):
        rank, part = found[0]
        raise Fault(
            len(job.resumed_history().rounds),
            f"on a sample of its rows, rank {rank}'s GPU gives other {_PARTS[part]} than its CPU",
        )


def _sample(rows: Rows) -> Rows:
    places = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE)).astype(np.int64)
    sample = rows.without_features()[places]
    if sample.weight is not None and not sample.weight.any():
        return replace(sample, weight=np.ones_like(sample.weight))
    return sample


def _margins(start: list[float], rows: int) -> list[F32]:
    random = np.random.default_rng(0)
    steps = random.normal(size=(2, rows, len(start))) * random.choice(_REACHES, (2, rows, 1))
    return list((start + steps).astype(np.float32))


def differences(
    gpu: Gpu,
    rows: Rows,
    params: Mapping[str, Any],
    names: list[str],
    margins: list[F32],
    guarded: bool | None,
) -> set[str]:
    """Take a round at each of the `margins` on both devices, and return what differs.

    `guarded` is None for rows that are only scored.
    """
    with ThreadPoolExecutor(1) as pool:
        evaluator = GpuEvaluator(gpu, Evaluator(rows, params, names, _ALONE, pool))
        if guarded is None:
            compared = _scored(evaluator, margins)
        else:
            compared = _trained(evaluator, margins, guarded)
        return {part for part, agrees in compared if not agrees}


def _scored(evaluator: GpuEvaluator, margins: list[F32]) -> Iterator[tuple[str, bool]]:
    for margin in margins:
        found = evaluator.evaluate(evaluator.gpu.to_device(margin))
        yield "metrics", _same_sums(evaluator.host.evaluate(margin), found)


def _trained(
    evaluator: GpuEvaluator, margins: list[F32], guarded: bool
) -> Iterator[tuple[str, bool]]:
    gpu = evaluator.gpu
    cpu = Gradients(evaluator.host, guarded=guarded)
    kernels = GpuGradients(evaluator, guarded=guarded)
    wanted_before, got_before, wanted_pairs, got_pairs = None, None, None, None
    for round, margin in enumerate(margins):
        want = cpu.compute(round, margin, wanted_before)
        got = kernels.compute(round, gpu.to_device(margin), got_before)
        yield "metrics", _same_sums(want.metric_sums, got.metric_sums)
        yield "sampled rows", _same(want.sampled, gpu.to_host(got.sampled))
        yield "gradients", _same(want.values, gpu.to_host(got.values))
        yield "exponents", _same(want.exponents, got.exponents)
        yield "deviances", _close(want, got)
        if guarded and wanted_before and got_before and wanted_pairs and got_pairs:
            for label in range(cpu.labels):
                exact = cpu.rise_tallies(wanted_pairs, wanted_before, want, label)
                found = kernels.rise_tallies(got_pairs, got_before, got, label)
                yield "deviances", _same(sums.carried(exact), found)
        wanted_pairs, got_pairs = cpu.snap(want, want.exponents), kernels.snap(got, want.exponents)
        yield "rounded gradients", _same(want.values, gpu.to_host(got.values))
        yield "rounded gradients", _same(wanted_pairs.hessian_sums, got_pairs.hessian_sums)
        yield "rounded gradients", _same(wanted_pairs.largest_ratios, got_pairs.largest_ratios)
        wanted_before, got_before = want, got


def _same(first: Array, second: Array) -> bool:
    return first.tobytes() == second.tobytes()


def _same_sums(first: MetricSums, second: MetricSums) -> bool:
    return _same(sums.carried(first.tallies), sums.carried(second.tallies))


def _close(want: RawGradients, got: RawGradients) -> bool:
    """Compare the deviances that the CPU adds in any order. The guard doubts all that are huge."""
    rough = [raw.deviance + raw.previous_sample_deviance for raw in (want, got)]
    first, second = np.fmin(rough, 1e300)
    return bool(np.allclose(first, second, rtol=1e-9, atol=0))
