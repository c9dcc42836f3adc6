"""`validate` and `drift` from their arguments on, for the functions and for a `Run`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from numbers import Real
from typing import Any

from orchestrator.api.arguments.options import (
    ReadingOptions,
    Table,
    segment_columns,
    split_placement,
)
from orchestrator.api.arguments.replays import recorded_run_request
from orchestrator.api.arguments.sources import source_of
from orchestrator.display.drift import page as drift_page
from orchestrator.display.progress import listening
from orchestrator.errors import InputError, listed, quoted
from orchestrator.events import Listener
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.replaying.recorded_job import ReplayRequest
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.drift import DriftReport
from orchestrator.reviewing.assess import assess
from orchestrator.reviewing.drift import drift
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.saving import files_of, refuse_inputs
from orchestrator.store.folder import Folder
from orchestrator.training.user_functions import UserCode


def validate_run(
    opened: UnverifiedRun,
    later: Table,
    by: str | Sequence[str] | None,
    data: Table,
    store: Location | None,
    progress: bool | Listener,
    options: Mapping[str, Any],
) -> ModelValidation:
    table, others = None, dict(options)
    if later is not None:  # the reading options are then for it alone
        reading = {
            name: others.pop(name) for name in ReadingOptions.__annotations__ & others.keys()
        }
        table = source_of(later, reading, opened.manifest)
    with recorded_run_request(opened, data, store, progress, others) as request:
        return assess(opened, request, segment_columns(by), table)


def drift_of(
    opened: UnverifiedRun,
    data: Table,
    threshold: float,
    out: Location | None,
    store: Location | None,
    progress: bool | Listener,
    options: Mapping[str, Any],
) -> DriftReport:
    if isinstance(threshold, bool) or not (isinstance(threshold, Real) and 0 < threshold < inf):
        raise InputError(f"threshold is {quoted(str(threshold))}, but should be a number above 0.")
    placement, reading = split_placement(options)
    source, frame = source_of(data, reading, opened.manifest)
    path = None if out is None else page_path(out)
    if path:
        refuse_inputs(path, files_of(opened), [source])
    with listening(progress) as listener:
        on_cpus = replace(placement, device="cpu")
        request = ReplayRequest({}, store, on_cpus, listener, UserCode())
        found = drift(opened, request, source, frame, float(threshold))
    if path is None:
        return found
    label = ", ".join(opened.manifest.result.inputs.dataset.table_schema.names("label"))
    table = listed(list(map(public, source.path or ())), 5)
    Folder(parent(path)).write(path.rpartition("/")[2], drift_page(found, label, table).encode())
    return replace(found, page=public(path))


def page_path(out: Location) -> str:
    path = absolute(out)
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"{public(path)}: the report's name should end in .html.")
    return path
