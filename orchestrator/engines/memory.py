"""Estimating whether each rank's rows will fit in its worker's memory, and in its GPU's."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.compat.dask_workers import machine_memory
from orchestrator.engines.job import Job
from orchestrator.engines.matrix_inputs import is_routed, training_cell
from orchestrator.engines.portable.twins import twinned
from orchestrator.errors import ClusterError
from orchestrator.exact.gpu.device import GPUS
from orchestrator.model import boosters
from orchestrator.records.recipe import has_vector_leaves, output_count
from orchestrator.records.schema import Bins

_USABLE = 0.8
"""The share of a worker's memory limit that a rank may use. Above it, Dask pauses the worker."""
_PROCESS = 500e6
"""Bytes for the libraries, and for the chunks and pages that are being read."""
_SORTED_ROW = 48
"""Bytes allowed for a row's place and terms within its query, or among the event times."""
_MOST_WORKERS = 2**16
_GPU_USABLE, _GPU_CONTEXT = 0.95, 600e6
"""The share of a GPU's memory that a process may use, and what its CUDA context takes of that."""
_GPU_RUN = 200e6
"""Bytes on a GPU for the block that is being loaded, and for XGBoost's smaller buffers."""
_GPU_SHARED = 0.7
"""Runs that share a GPU leave room, since CuPy and XGBoost do not reuse each other's memory."""


@dataclass(frozen=True)
class Need:
    """The memory that a job needs, in bytes."""

    per_rank: float
    """The part that every rank needs, however many there are."""
    shared: float
    """The part that is divided between the ranks."""
    received: float
    """The histograms of one allreduce, of which each of several ranks buffers its part."""

    def on(self, ranks: int) -> float:
        divided = self.shared + self.received if ranks > 1 else self.shared
        return self.per_rank + divided / ranks

    def workers_for(self, room: float) -> int | None:
        divided = self.shared + self.received
        workers = math.ceil(divided / (room - self.per_rank)) if room > self.per_rank else math.inf
        return int(workers) if workers <= _MOST_WORKERS else None


def estimate(
    job: Job,
    *,
    on_disk: bool = False,
    on_gpu: bool = False,
    full_trees: bool = False,
    max_bin: int | None = None,
) -> Need:
    """Return what the job needs of its workers, or `on_gpu`, or would with a lower `max_bin`."""
    holed = () if on_disk else twinned(job, 1)  # more ranks may do without them
    if max_bin:
        job = _with_max_bin(job, max_bin)
    params, bins = job.inputs.recipe.params, job.bins
    nodes = min(boosters.most_leaves(params), job.sets["train"].rows)
    nodes = nodes if full_trees else min(nodes, boosters.LIKELY_LEAVES)
    portable = job.inputs.guarantee == "portable"
    cache = boosters.cached_histograms(bins, params) if portable else nodes
    # A full cache is emptied, and the level that did not fit is then built and sent whole.
    held, sent = (nodes, nodes // 4) if nodes <= cache else (max(cache, nodes // 2), nodes // 2)
    histogram = boosters.histogram_bytes(bins, params) * (1 + len(holed) / len(bins.edges))
    if on_gpu:  # their buffer is copied as it grows, and NCCL adds them up in place
        return Need(_GPU_RUN + 2 * held * histogram, _rows_on_gpu(job), 0)
    if job.inputs.device == "cuda":
        histogram = 0
    return Need(_PROCESS + held * histogram, _rows_on_host(job, holed, on_disk), sent * histogram)


def _with_max_bin(job: Job, max_bin: int) -> Job:
    recipe = job.inputs.recipe
    recipe = recipe.model_copy(update={"params": recipe.params | {"max_bin": max_bin}})
    edges = [of_feature[: max_bin + 1] for of_feature in job.bins.edges]
    bins = Bins.model_construct(edges=edges, categories=job.bins.categories)
    return replace(job, inputs=job.inputs.model_copy(update={"recipe": recipe}), bins=bins)


def _rows_on_host(job: Job, holed: tuple[int, ...], on_disk: bool) -> float:
    recipe, portable = job.inputs.recipe, job.inputs.guarantee == "portable"
    max_bin, outputs = recipe.params["max_bin"], output_count(recipe.params)
    routed = portable and is_routed(job)
    elsewhere = on_disk or (routed and job.inputs.device == "cuda")
    total = 0.0
    for name, rows in job.sets.items():
        cells, present = rows.rows * len(job.bins.edges), rows.present
        if name == "train":
            size = 1 if max_bin <= 256 else 2
            by_column = min(cells * (size + 0.125), present * (size + 8))
            matrix = (cells * size if present == cells else 4 * present) + by_column
            if holed:  # by row and by column, with a bin more for what is missing
                size = 1 if max_bin < 256 else 2
                matrix = max(matrix, (cells + rows.rows * len(holed)) * (2 * size + 0.125))
            per_row = 64 + 40 * outputs
        else:
            matrix, per_row = 0, 32 + 12 * outputs
        if portable and (recipe.uses_queries or recipe.objective.task == "survival"):
            per_row += _SORTED_ROW
        if routed and name != "train":
            matrix = 4 * cells
        elif not portable or name != "train":  # the values: XGBoost's copy, and ours as it is made
            ours = 8 * present if job.inputs.dataset.table_schema.sparse else 4 * cells
            matrix += 8 * present + ours
        total += rows.rows * per_row + (0 if elsewhere else matrix)
    return total


def _rows_on_gpu(job: Job) -> float:
    params, bins, training = job.inputs.recipe.params, job.bins, job.sets["train"]
    outputs, width = output_count(params), len(bins.edges)
    # XGBoost packs bin numbers into bits: a feature's own, or in sparse rows those of all features.
    sizes = [len(a) + len(b) for a, b in zip(bins.edges, bins.categories, strict=True)]
    if job.inputs.dataset.table_schema.sparse:
        total = training.present * sum(sizes).bit_length() / 8
    else:
        total = training.rows * width * max(sizes).bit_length() / 8
    # Its pairs as floats and as integers, its margins, and each row's place and leaf.
    copies = int(params["num_parallel_tree"])
    as_integers = 16 * outputs if has_vector_leaves(params) else 16
    total += training.rows * (12 * outputs + as_integers + 20 + 4 * copies)
    scored = [rows for name, rows in job.sets.items() if name != "train"]
    if job.inputs.guarantee == "portable" and is_routed(job):
        # Our labels and weights, and the margins and pairs of a round, the next, and its repair.
        own = width * int(np.dtype(training_cell(job)).itemsize) + 20 + 40 * outputs
        total += training.rows * own
        return total + sum(rows.rows * (4 * width + 8 + 12 * outputs) for rows in scored)
    total += training.rows * (8 + 4 * outputs)
    return total + sum(8 * rows.present + rows.rows * (16 + 8 * outputs) for rows in scored)


def _fitting_max_bin(job: Job, ranks: int, room: float, **how: bool) -> int | None:
    """Return the highest max_bin with which the job would fit, if there is one."""

    def fits(max_bin: int) -> bool:
        return estimate(job, max_bin=max_bin, **how).on(ranks) <= room

    descending = range(job.inputs.recipe.params["max_bin"] - 1, 1, -1)
    return next(iter(descending[bisect_left(descending, True, key=fits) :]), None)


def rooms(cluster: Cluster, workers: list[Worker]) -> list[float]:
    """Return the bytes that each worker may use, from its Dask limit or its part of the machine."""
    unlimited = [worker for worker in workers if not worker.memory_limit]
    machines = dict(zip(unlimited, cluster.ask_once(unlimited, machine_memory), strict=True))
    neighbours = Counter(worker.host for worker in workers)
    return [
        _USABLE * (worker.memory_limit or machines[worker] / neighbours[worker.host])
        for worker in workers
    ]


def _gpu_memory() -> int:
    return GPUS["cuda"]().memory()


def gpu_rooms(cluster: Cluster, workers: list[Worker]) -> list[float]:
    """Return the bytes that runs may use on each worker's GPU, if no other process uses it."""
    return [_GPU_USABLE * size - _GPU_CONTEXT for size in cluster.ask_once(workers, _gpu_memory)]


def runs_per_gpu(cluster: Cluster, workers: list[Worker], jobs: Sequence[Job]) -> int:
    """Return how many of these jobs fit on each GPU at once, with one rank each. It may be 0."""
    room = min(gpu_rooms(cluster, workers))
    if max(estimate(job, on_gpu=True).on(1) for job in jobs) > room:
        return 0
    most = max(estimate(job, on_gpu=True, full_trees=True).on(1) for job in jobs)
    return max(int(_GPU_SHARED * room / most), 1)


def _shortage(need: Need, ranks: int, where: str, room: float) -> str:
    return (
        f"Each of the {ranks} rank(s) needs about {need.on(ranks) / 1e9:,.2f} GB, "
        f"and {where} has room for {room / 1e9:,.2f} GB"
    )


def _remedy(job: Job, need: Need, room: float, what: str) -> str:
    enough = need.workers_for(room)
    if enough is None:
        return f"Use larger {what}, or a lower max_depth or max_bin"
    remedy = f"{enough:,} {what} of this size would do"
    return f"{remedy}, with pinned.ranks set to match" if job.inputs.pinned else remedy


def _require_gpu_memory(cluster: Cluster, job: Job, workers: list[Worker]) -> None:
    sizes = gpu_rooms(cluster, workers)
    room, ranks, need = min(sizes), len(workers), estimate(job, on_gpu=True)
    if need.on(ranks) > room:
        where = f"the GPU of worker {workers[sizes.index(room)].address}"
        problem, remedy = _shortage(need, ranks, where, room), _remedy(job, need, room, "GPUs")
        lower = _fitting_max_bin(job, ranks, room, on_gpu=True)
        advice = f" With max_bin={lower} the run would fit." if lower else ""
        raise ClusterError(f"{problem}. {remedy}.{advice}")


def must_use_disk(cluster: Cluster, job: Job, workers: list[Worker]) -> bool:
    """Tell whether the job must train from disk. Raise if it does not fit in either way."""
    if job.inputs.device == "cuda":
        _require_gpu_memory(cluster, job, workers)
    room, worker = min(zip(rooms(cluster, workers), workers, strict=True), key=lambda pair: pair[0])
    ranks, need = len(workers), estimate(job)
    if need.on(ranks) <= room:
        worst = estimate(job, full_trees=True).on(ranks)
        if worst > room:
            lower = _fitting_max_bin(job, ranks, room, full_trees=True)
            cluster.notify(
                f"If its trees fill up, a rank needs {worst / 1e9:,.1f} GB, and worker "
                f"{worker.address} has room for {room / 1e9:,.1f} GB. max_leaves bounds that."
                + (f" With max_bin={lower} even full trees would fit." if lower else "")
            )
        return False
    problem = _shortage(need, ranks, f"worker {worker.address}", room)
    lower = _fitting_max_bin(job, ranks, room)
    advice = f" With max_bin={lower} the run would fit in memory." if lower else ""
    if job.inputs.guarantee == "portable" and job.inputs.device == "cpu":
        need = estimate(job, on_disk=True)
        if need.on(ranks) <= room:
            cluster.notify(f"{problem}, so they train from disk. The model is the same.{advice}")
            return True
        problem += f". Even from disk it would need {need.on(ranks) / 1e9:,.2f} GB"
        if not advice:
            lower = _fitting_max_bin(job, ranks, room, on_disk=True)
            advice = f" With max_bin={lower} the run would fit from disk." if lower else ""
    raise ClusterError(f"{problem}. {_remedy(job, need, room, 'workers')}.{advice}")
