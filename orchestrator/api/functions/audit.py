"""The function that checks a run's rounds one by one."""

from collections.abc import Mapping, Sequence
from typing import Literal, Unpack

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import (
    ReplayOptions,
    Table,
)
from orchestrator.api.arguments.recorded import Recorded, open_recorded
from orchestrator.api.arguments.replays import replay_request
from orchestrator.auditing import audit as auditing
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.results.audits import Audit


@documented
def audit(
    manifest: Recorded,
    data: Table = None,
    *,
    rounds: Sequence[int] | Literal["all"] | None = None,
    sample: int | None = None,
    independent: bool = False,
    validation: Table = None,
    holdouts: Mapping[str, Table] | None = None,
    store: Location | None = None,
    progress: bool | Listener = True,
    **options: Unpack[ReplayOptions],
) -> Audit:
    """Check rounds of a portable run, each from the recorded trees before it.

    Parameters
    ----------
    rounds
        The rounds to check, counted from 0, or "all".
    sample
        How many rounds to draw at random instead. The default is 3.
    independent
        Whether to prove the trees from the rows, and not have XGBoost grow them again. That works
        for a run of any XGBoost version or device, and needs no GPU.
    validation
        A table to read in place of the stored validation table.
    holdouts
        Tables, by name, to read in place of the stored holdouts.
    """
    opened, tables = open_recorded(manifest, store), {"train": data, "validation": validation}
    with replay_request(opened, tables, store, progress, options, holdouts) as request:
        return auditing.audit(opened, request, rounds, sample, independent)
