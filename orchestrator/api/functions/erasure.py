"""`find` and `erase`: looking for a person's rows in a store, and removing them."""

from collections.abc import Mapping, Sequence
from uuid import UUID

import orchestrator.display.erasure  # noqa: F401  (it gives the results their notebook view)
from orchestrator.api.arguments.docstrings import documented
from orchestrator.display.progress import listening
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.workflow_values import as_list
from orchestrator.results.erasure import Erasure, Holdings
from orchestrator.runs.cleanup import existing_store
from orchestrator.runs.erasure import erase as erasing
from orchestrator.runs.erasure.find import Search
from orchestrator.runs.erasure.sought import Sought
from orchestrator.store.store import DEFAULT_STORE


@documented
def find(
    id: str | int | UUID,
    *,
    column: str | Sequence[str] | None = None,
    store: Location = DEFAULT_STORE,
    progress: bool | Listener = False,
) -> Holdings:
    """List the datasets, runs and records in a store that hold an id, in any role.

    Parameters
    ----------
    id
        The value, as the table has it. Leading zeros and case count.
    column
        The columns to look in. The default is all that are stored as text: ids, groups, kept
        columns and categories.
    store
        The store's folder or URL.
    """
    with listening(progress) as listener:
        return Search(existing_store(store), Sought.of(id), _names(column), listener).holdings()


@documented
def erase(
    id: str | int | UUID,
    *,
    column: str | Sequence[str] | None = None,
    yes: bool = False,
    tags: Mapping[str, str] | None = None,
    store: Location = DEFAULT_STORE,
    progress: bool | Listener = False,
) -> Erasure:
    """Remove an id's rows from a store, and the id from its records. Models and manifests stay.

    It waits for running jobs. A run that had the rows no longer replays from the store, and `refit`
    trains it without them.

    Parameters
    ----------
    id
        The value, as the table has it. Leading zeros and case count.
    column
        The columns to erase it from. It is needed if a column that is no id has the value, or if
        a short number or a date may be an id of another kind.
    yes
        Whether to do it. Otherwise the result says what would be done.
    tags
        Notes for the erasure's record, such as the number of the request.
    store
        The store's folder or URL.
    """
    if not isinstance(yes, bool):
        raise InputError(f"yes is True or False, not {quoted(yes)}.")
    notes = {str(key): str(value) for key, value in (tags or {}).items()}
    with listening(progress) as listener:
        home = existing_store(store)
        return erasing.erase(home, Sought.of(id), _names(column), notes, yes, listener)


def _names(column: str | Sequence[str] | None) -> list[str]:
    return [] if column is None else list(map(str, as_list(column)))
