"""Choosing how many local workers train a portable run, whose model is the same on any number.

The rule stays close to the one case that was measured: on 16 cores, 10M x 28 at depth 8 trained
sooner on four workers of four threads than on one of 16, whose threads share one GIL.
"""

from contextlib import suppress
from dataclasses import replace

import scipy.sparse
from dask.system import CPU_COUNT

from orchestrator.compat.dask_workers import machine_memory
from orchestrator.compat.ipython import in_notebook
from orchestrator.errors import OrchestratorError
from orchestrator.records.parameters import GENERAL
from orchestrator.records.recipe import is_pinned
from orchestrator.tables.readers import frames, parquet
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import explaining_failure
from orchestrator.training.request import Request

_MOST_WORKERS, _FEWEST_THREADS, _FEWEST_ROWS = 4, 4, 2**21
_PROCESS_BYTES, _CELL_BYTES = 2**30, 16
"""Twice what a worker and a cell need: a run that memory may limit keeps one process."""


def local_workers(cores: int, memory: int, rows: int, columns: int, bins: int) -> int:
    """Return how many workers should share the cores. `bins` is a column's, in a whole tree.

    Each worker holds and sends all histograms, so it must have more rows than those have bins.
    """
    most = min(
        _MOST_WORKERS,
        cores // _FEWEST_THREADS,
        rows // max(_FEWEST_ROWS, columns * bins),
        (memory - rows * columns * _CELL_BYTES) // _PROCESS_BYTES,
    )
    return next((count for count in range(most, 1, -1) if cores % count == 0), 1)


def laid_out(request: Request) -> Request:
    """Return the request with several workers, if nothing has settled them and they should pay."""
    placement, params = request.placement, request.params
    is_open = placement.asks_for_no_workers and not placement.threads
    # A notebook would replace the cluster that it keeps whenever the table changes.
    if not is_open or in_notebook() or CPU_COUNT < 2 * _FEWEST_THREADS:
        return request
    depth, bins = (params.get(name, GENERAL[name].default) for name in ("max_depth", "max_bin"))
    workflow = request.workflow
    # The labels may yet decide whether a pinned section counts, and a parent adds its parameters.
    may_be_pinned = workflow.pinned or workflow.parent or is_pinned(workflow, params)
    if not depth or request.code or may_be_pinned:
        return request
    shape = _dense_shape(request)
    workers = local_workers(int(CPU_COUNT), machine_memory(), *shape, bins * 2 ** min(depth, 32))
    return (
        replace(request, placement=replace(placement, workers=workers)) if workers > 1 else request
    )


def _dense_shape(request: Request) -> tuple[int, int]:
    """Return about how many rows and columns will train, or zeros if only a pass could tell."""
    frame, data = request.frames.get("train"), request.workflow.data
    frame = frame.features if isinstance(frame, frames.Joined) else frame
    if data.filter or frames.is_dask(frame) or scipy.sparse.issparse(frame):
        return 0, 0
    shape: tuple[int, ...] = getattr(frame, "shape", ())
    if len(shape) == 2:
        return shape[0], shape[1]
    # Ingest reports what is wrong with the files.
    with suppress(OrchestratorError), explaining_failure("The table cannot be read"):
        parts = list_files(data.path, data) if data.path and not data.query else []
        if parts and parts[0].format == "parquet":
            first = parquet.describe(parts[0])
            if not any(type.num_fields for type in first.types.values()):
                return (first.rows or 0) * len(parts), len(first.types)
    return 0, 0
