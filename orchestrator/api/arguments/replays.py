"""The arguments that `replay` and `audit` share, and the request that is made of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from orchestrator.api.arguments.options import (
    Table,
    split_code,
    split_placement,
)
from orchestrator.api.arguments.sources import source_of
from orchestrator.display.progress import listening
from orchestrator.errors import InputError, quoted, suggest
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.workflow import SELECTORS
from orchestrator.replaying.recorded_data import consented_query
from orchestrator.replaying.setup import ReplayRequest
from orchestrator.runs.bundle import UnverifiedRun


@contextmanager
def replay_request(
    opened: UnverifiedRun,
    tables: Mapping[str, Table],
    store: Location | None,
    progress: bool | Listener,
    options: Mapping[str, Any],
    holdouts: Mapping[str, Table] | None = None,
) -> Iterator[ReplayRequest]:
    """Make the request of a replay or an audit. `tables` stand in for the store's, by set."""
    user_code, others = split_code(options)
    placement, reading = split_placement(others)
    sources: dict[str, Any] = {}
    for name, table in {**tables, **_checked(holdouts, opened)}.items():
        if table is not None:  # a version or a query is meant for the first table alone
            own = {k: v for k, v in reading.items() if not (sources and k in SELECTORS)}
            if name not in tables and isinstance(table, Mapping) and "path" in table:
                table, own = table["path"], own | dict(table)  # a section, as `train` takes it
            sources[name] = source_of(table, own, opened.manifest)
    for name, (source, _) in sources.items():  # now, and not after the parents have been replayed
        consented_query(opened.manifest.provenance, name, source, user_code.allow_code)
    if not sources and (given := [name for name, value in reading.items() if value is not None]):
        raise InputError(f"The option {quoted(given[0])} is of no use without data.")
    with listening(progress) as listener:
        yield ReplayRequest(sources, store, placement, listener, user_code)


def _checked(holdouts: Mapping[str, Table] | None, opened: UnverifiedRun) -> dict[str, Table]:
    if not isinstance(holdouts, Mapping | None):
        raise InputError("holdouts should be a mapping from a holdout's name to its table.")
    result = opened.manifest.result
    known = (result.holdouts | (result.inputs.watched or {})).keys() - {"train", "validation"}
    given = {str(name): table for name, table in (holdouts or {}).items()}
    for name in (name for name in given if name not in known):
        raise InputError(f"The run has no holdout {quoted(name)}.{suggest(name, known)}")
    return given
