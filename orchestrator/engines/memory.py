"""Estimating whether each rank's rows will fit in its worker's memory, before they are loaded."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.compat.dask_workers import machine_memory
from orchestrator.engines.job import Job
from orchestrator.engines.matrix_inputs import is_routed
from orchestrator.engines.portable.twins import twinned
from orchestrator.errors import ClusterError
from orchestrator.model import boosters
from orchestrator.records.recipe import output_count
from orchestrator.records.schema import Bins

_USABLE = 0.8
"""The share of a worker's memory limit that a rank may use. Above it, Dask pauses the worker."""
_PROCESS = 500e6
"""Bytes for the libraries, and for the chunks and pages that are being read."""
_SORTED_ROW = 48
"""Bytes allowed for a row's place and terms within its query, or among the event times."""
_MOST_WORKERS = 2**16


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
    job: Job, *, on_disk: bool = False, full_trees: bool = False, max_bin: int | None = None
) -> Need:
    """Return what the job needs, or would need with a lower `max_bin`."""
    params, bins, training = job.inputs.recipe.params, job.bins, job.sets["train"]
    if max_bin:
        params = params | {"max_bin": max_bin}
        edges = [of_feature[: max_bin + 1] for of_feature in bins.edges]
        bins = Bins.model_construct(edges=edges, categories=bins.categories)
    outputs = output_count(params)
    holed = () if on_disk else twinned(job, 1)  # more ranks may do without them
    portable = job.inputs.guarantee == "portable"
    nodes = min(boosters.most_leaves(params), training.rows)
    nodes = nodes if full_trees else min(nodes, boosters.LIKELY_LEAVES)
    cache = boosters.cached_histograms(bins, params) if portable else nodes
    # A full cache is emptied, and the level that did not fit is then built and sent whole.
    held, sent = (nodes, nodes // 4) if nodes <= cache else (max(cache, nodes // 2), nodes // 2)
    sorts = job.inputs.recipe.uses_queries or job.inputs.recipe.objective.task == "survival"
    shared = 0.0
    for name, rows in job.sets.items():
        cells, present = rows.rows * len(bins.edges), rows.present
        if name == "train":
            size = 1 if params["max_bin"] <= 256 else 2
            by_column = min(cells * (size + 0.125), present * (size + 8))
            matrix = (cells * size if present == cells else 4 * present) + by_column
            if holed:  # by row and by column, with a bin more for what is missing
                size = 1 if params["max_bin"] < 256 else 2
                matrix = max(matrix, (cells + rows.rows * len(holed)) * (2 * size + 0.125))
            per_row = 64 + 40 * outputs
        else:
            matrix, per_row = 0, 32 + 12 * outputs
        if portable and sorts:
            per_row += _SORTED_ROW
        if portable and name != "train" and is_routed(job):
            matrix = 4 * cells
        elif not portable or name != "train":  # the values: XGBoost's copy, and ours as it is made
            ours = 8 * present if training.dataset.table_schema.sparse else 4 * cells
            matrix += 8 * present + ours
        shared += rows.rows * per_row + (0 if on_disk else matrix)
    histogram = boosters.histogram_bytes(bins, params) * (1 + len(holed) / len(bins.edges))
    return Need(_PROCESS + held * histogram, shared, sent * histogram)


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


def must_use_disk(cluster: Cluster, job: Job, workers: list[Worker]) -> bool:
    """Tell whether the job must train from disk. Raise if it does not fit in either way."""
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
    problem = (
        f"Each of the {ranks} rank(s) needs about {need.on(ranks) / 1e9:,.2f} GB, "
        f"and worker {worker.address} has room for {room / 1e9:,.2f} GB"
    )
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
    enough = need.workers_for(room)
    if enough is None:
        remedy = "Use larger workers, or a lower max_depth or max_bin"
    else:
        remedy = f"{enough:,} workers of this size would do"
        if job.inputs.pinned:
            remedy += ", with pinned.ranks set to match"
    raise ClusterError(f"{problem}. {remedy}.{advice}")
