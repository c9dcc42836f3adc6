"""The request that `replay`, `audit`, `validate` and `report` make of their arguments."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from orchestrator.api.arguments.options import Table, split_code, split_placement
from orchestrator.api.arguments.sources import source_of
from orchestrator.display.progress import listening
from orchestrator.errors import InputError, quoted, suggest
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.workflow import SELECTORS
from orchestrator.replaying.recorded_data import consented_query
from orchestrator.replaying.recorded_job import ReplayRequest
from orchestrator.runs.bundle import UnverifiedRun


@contextmanager
def recorded_run_request(
    run: UnverifiedRun,
    data: Table,
    store: Location | None,
    progress: bool | Listener,
    options: Mapping[str, Any],
) -> Iterator[ReplayRequest]:
    """Yield the request, and show its progress. `data` stands in for the stored training rows."""
    user_code, others = split_code(options)
    placement, reading = split_placement(others)
    tables = {"train": data, "validation": reading.pop("validation", None)}
    holdouts = _checked_holdouts(reading.pop("holdouts", None), run)
    sources: dict[str, Any] = {}
    for name, table in (tables | holdouts).items():
        if table is None:
            continue
        # A version or a query is meant for the first table alone.
        keys = {k: v for k, v in reading.items() if not (sources and k in SELECTORS)}
        if name in holdouts and isinstance(table, Mapping) and "path" in table:
            keys |= table  # a section, as `train` takes it
            table = table["path"]
        sources[name] = source_of(table, keys, run.manifest, replayed=True)
    for name, (source, _) in sources.items():  # now, and not after the parents have been replayed
        consented_query(run.manifest.provenance, name, source, user_code.allow_code)
    reading_names = [name for name, value in reading.items() if value is not None]
    if reading_names and not sources:
        raise InputError(f"The option {quoted(reading_names[0])} is of no use without data.")
    with listening(progress) as listener:
        yield ReplayRequest(sources, store, placement, listener, user_code)


def _checked_holdouts(holdouts: Mapping[str, Table] | None, run: UnverifiedRun) -> dict[str, Table]:
    if not isinstance(holdouts, Mapping | None):
        raise InputError("holdouts should be a mapping from a holdout's name to its table.")
    result = run.manifest.result
    known = (result.holdouts | (result.inputs.watched or {})).keys() - {"train", "validation"}
    tables = {str(name): table for name, table in (holdouts or {}).items()}
    for name in tables:
        if name not in known:
            raise InputError(f"The run has no holdout {quoted(name)}.{suggest(name, known)}")
    return tables
