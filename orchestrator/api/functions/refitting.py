"""`refit`, which trains a recorded run, search or cross-validation again on all of its rows."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import RefitOptions, Table
from orchestrator.api.functions.training import as_run, requested
from orchestrator.api.recorded import Recorded, open_run_or_experiment
from orchestrator.api.run import Run
from orchestrator.errors import DamagedError
from orchestrator.events import Listener
from orchestrator.records.lineage import Refit
from orchestrator.records.locations import Location, join
from orchestrator.records.search_manifest import FILE
from orchestrator.records.workflow import Workflow
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.experiments import run_of
from orchestrator.store.leases import job_lease
from orchestrator.store.store import DEFAULT_STORE, MARKER, Store


@documented
def refit(
    manifest: Recorded,
    *,
    data: Table = None,
    store: Location | None = None,
    out: Location | None = None,
    tags: Mapping[str, str] | None = None,
    progress: bool | Listener = True,
    **options: Unpack[RefitOptions],
) -> Run:
    """Train on all rows, with the best parameters and round of a run, a search or a cv.

    The rows come from the store, without any that were erased. A calibration is fitted anew, on
    the rows that the earlier splits hold out.

    Parameters
    ----------
    data
        A table to train on in place of the stored training and validation rows.
    store
        The store to train in. By default the run's, but for a zip or with `data`, `.orchestrator`.
    out
        A folder or URL to save the run in.
    tags
        Notes to record in the manifest, by name.
    """
    from orchestrator.training.recorded_tables import erased_rows, on_stored_tables
    from orchestrator.training.refit import refuse_refit, train_refit

    runs, workflow, source = _chosen(manifest, store)
    last = runs[-1]
    if data is None:
        refuse_refit(workflow)
    # A manifest does not get to choose where new rows are sent.
    home = Store.prepare(store or (_own_store(last) if data is None else DEFAULT_STORE))
    notices: list[str] = []
    with job_lease(home, notices.append):
        workflow = on_stored_tables(last, workflow, home, notices.append, has_data=data is not None)
        if data is None:
            source = source.model_copy(update={"erased": erased_rows(last, workflow, home) or None})
        layout = last.manifest.result.inputs.pinned
        given: dict[str, Any] = {"out": out, "tags": tags, "progress": progress, **options}
        given["store"] = home.location
        given["workflow"] = workflow.plain() | ({"pinned": layout.plain()} if layout else {})
        with requested(data, None, given) as request:
            for text in notices:
                request.notify(text)
            manifests = [run.manifest for run in runs]
            return as_run(request, partial(train_refit, runs=manifests, source=source))


def _chosen(
    recorded: Recorded, store: Location | None
) -> tuple[list[UnverifiedRun], Workflow, Refit]:
    """Return the runs whose parameters and rounds were best, their workflow, and what they are."""
    opened = open_run_or_experiment(recorded, store)
    if isinstance(opened, UnverifiedRun) and opened.folder and opened.folder.exists(FILE):
        # A search's folder stands for its winner, which may be only one of that trial's folds.
        search = open_run_or_experiment(join(opened.folder.location, FILE), store)
        opened = search if run_of(search).manifest == opened.manifest else opened
    about: dict[str, Any]
    if isinstance(opened, UnverifiedRun):
        runs, about = [opened], {"kind": "run", "id": opened.manifest.result.run}
        workflow = opened.manifest.provenance.workflow
    else:
        runs, whole = opened.chosen, opened.manifest
        about = {"kind": whole.kind, "id": whole.id}
        workflow = runs[-1].manifest.provenance.workflow
        if whole.kind == "search":  # its trials may have gone without these keys
            about["trial"], asked = whole.result.best, whole.provenance.workflow
            keys = {key: getattr(asked, key) for key in ("calibration", "threshold", "search")}
            workflow = workflow.model_copy(update=keys)
    for run in runs:
        result = run.manifest.result
        is_sound = run.manifest.is_sealed and result.inputs.run_id == result.run
        if not (is_sound and all(dataset.matches_its_id for dataset in result.datasets)):
            raise DamagedError(f"{run.name} was edited: it does not match its own digests.")
    return runs, workflow, Refit(**about, runs=[run.manifest.result.run for run in runs])


def _own_store(run: UnverifiedRun) -> Location:
    """Return the run's store, unless it is a zip or gone. The refit then goes into the default."""
    home = run.store(None)
    return home.location if type(home) is Store and home.exists(MARKER) else DEFAULT_STORE
