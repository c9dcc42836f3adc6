"""Reading rows whose margins start from the trees of a parent run.

Those trees split at other edges than this run's bins, so they are applied to the values themselves.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.job import Job
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters, matrices, model_file
from orchestrator.model.margins import offsets


def reads_of(job: Job, name: str, comm: Communicator) -> list[Callable[[], Rows]]:
    """Return a reader for each chunk of a rank's rows. Call them outside the collective."""
    reads = job.sets[name].reads(comm.rank, comm.size, job.coding)
    if job.inherited is None:
        return reads
    params, parent = job.inputs.recipe.params, model_file.load(job.inherited)
    start = boosters.start_margin(params, params["base_score"])
    parent.set_param({"nthread": 1})

    def continued(read: Callable[[], Rows]) -> Rows:
        rows = read()
        offset = offsets(rows.base_margin, rows.exposure, start)
        margin = boosters.margins(
            parent, matrices.plain(rows.features, job.bins.categories, 1, offset)
        )
        return replace(
            rows, base_margin=margin if margin.shape[1] > 1 else margin[:, 0], exposure=None
        )

    return [partial(continued, read) for read in reads]
