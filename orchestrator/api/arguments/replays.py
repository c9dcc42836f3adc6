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
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.workflow import SELECTORS
from orchestrator.runs.bundle import Opened
from orchestrator.runs.replay.setup import ReplayRequest


@contextmanager
def replay_request(
    opened: Opened,
    tables: Mapping[str, Table],
    store: Location | None,
    progress: bool | Listener,
    options: Mapping[str, Any],
) -> Iterator[ReplayRequest]:
    """Make the request of a replay or an audit. `tables` stand in for the store's, by set."""
    user_code, others = split_code(options)
    placement, reading = split_placement(others)
    sources: dict[str, Any] = {}
    for name, table in tables.items():
        if table is not None:  # a version or a query is meant for the first table alone
            own = {k: v for k, v in reading.items() if not (sources and k in SELECTORS)}
            sources[name] = source_of(table, own, opened.manifest)
    if not sources and (given := [name for name, value in reading.items() if value is not None]):
        raise InputError(f"The option {quoted(given[0])} is of no use without data.")
    with listening(progress) as listener:
        yield ReplayRequest(sources, store, placement, listener, user_code)
