"""The function that writes a run as one file."""

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.recorded import Recorded, open_recorded
from orchestrator.display.progress import listening
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.runs.lineage import export as exporting


@documented
def export(
    manifest: Recorded,
    out: Location,
    *,
    data: bool = True,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> exporting.Exported:
    """Write a run and its rows to one .zip, which replays with no store.

    Parameters
    ----------
    out
        The .zip file to write.
    data
        Whether to include the training rows.

    Returns
    -------
    Exported
        The `manifest` digest, and how many `chunks`, `parents` and `bytes` the file holds.
    """
    with listening(progress) as listener:
        return exporting.export(open_recorded(manifest, store), store, out, data, listener)
