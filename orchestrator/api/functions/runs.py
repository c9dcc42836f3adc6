"""Using saved runs with `predict`, `evaluate` and `rows`; and `list_runs`, `rm` and `gc`."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from orchestrator.api.arguments.clients import in_place_of_xgboosts
from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import ReadingOptions, RowsOptions, SourceOptions, Table
from orchestrator.api.recorded import Recorded, load, open_recorded, open_run_or_experiment
from orchestrator.api.rows import stored_rows
from orchestrator.api.search_run import SearchRun
from orchestrator.display.progress import listening
from orchestrator.events import Listener, Notice
from orchestrator.predicting.options import Carry, IterationRange, Output
from orchestrator.records.locations import Location, is_url
from orchestrator.results.data import Collection, Evaluation, StoredRun, StoredRuns
from orchestrator.runs import cleanup, removal
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.experiments import run_of
from orchestrator.store.store import DEFAULT_STORE


@in_place_of_xgboosts("predict(run, X)")
@documented
def predict(
    manifest: Recorded,
    data: Table,
    *,
    output: Output = "prediction",
    iteration_range: IterationRange | None = None,
    carry: Carry = None,
    reasons: int = 0,
    lazy: bool | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **reading: Unpack[ReadingOptions],
) -> Any:
    """Predict with a saved run, as `Run.predict` does.

    Returns
    -------
    pandas.DataFrame or dask.dataframe.DataFrame
        A row for each row of `data`, in its order and with its index.
    """
    run = load(manifest, store=store)
    return run.predict(
        data,
        output=output,
        iteration_range=iteration_range,
        carry=carry,
        reasons=reasons,
        lazy=lazy,
        progress=progress,
        **reading,
    )


@documented
def evaluate(
    manifest: Recorded,
    data: Table,
    *,
    metrics: Sequence[str] | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[SourceOptions],
) -> Evaluation:
    """Measure a saved run on other labelled data, as `Run.evaluate` does.

    Parameters
    ----------
    store
        The store to find the run in, and to put the rows in. By default they go to a temporary one.
    """
    run = load(manifest, store=store)
    return run.evaluate(data, metrics=metrics, store=store, progress=progress, **options)


@documented
def rows(manifest: Recorded, out: Location | None = None, **options: Unpack[RowsOptions]) -> Any:
    """Give the rows that a run stored, with a column `set` that says what each was used for.

    They are in the store's order and as the model saw them: numbers and booleans are float32, and
    categories, ids and groups are text. The sets of the runs that it continues follow, with names
    such as "parent/train" and "parent-2/train". Each chunk is checked against its hash.

    Parameters
    ----------
    out
        A .parquet or .csv file to write the rows to, a chunk at a time.

    Returns
    -------
    pandas.DataFrame, dask.dataframe.DataFrame or int
        The rows, or with `out` their number.
    """
    return stored_rows(open_recorded(manifest, options.get("store")), out, **options)


@documented
def list_runs(*, store: Location = DEFAULT_STORE) -> list[StoredRun]:
    """List the runs in a store, finished or not.

    Returns
    -------
    list of StoredRun
        Each has a `run` id, a `label` and an `objective`. A finished one also has a `model` digest,
        `finished`, `rounds`, `metrics`, `user` and `tags`. Where several commands have a claim on
        one run, their users, and a tag's different values, have commas between them. A fold
        or a trial is `part_of` a search or a cross-validation. The oldest run comes first.
    """
    return StoredRuns(cleanup.list_runs(store))


@documented
def rm(run: Recorded, *, store: Location | None = None) -> str:
    """Give up your claim on a run. With its last claim the run goes, and at `gc` its rows.

    A notice says so if the run stays for another user, or for another command of yours.

    Parameters
    ----------
    run
        A Run or its manifest, for the claim of the command that gave it. Or 6 or more digits of
        its id, for all your claims. Or its folder `runs/<id>` in the store, for everybody's.
        A cross-validation, a search.json or the id of either stands for all of its runs.

    Returns
    -------
    str
        The full id of the run, the search or the cross-validation.
    """
    done = give_up(run, store)
    if done.stays:
        with listening(False) as listener:
            listener(Notice(str(done)))
    return done.run


def give_up(run: Recorded, store: Location | None) -> removal.Removal:
    """Do what `rm` does, and return what stays."""
    removed = removal.remove_named(run) if isinstance(run, str | os.PathLike) else None
    if removed:
        return removed
    if isinstance(run, str) and not is_url(run) and not os.path.exists(run):
        home = cleanup.existing_store(store or DEFAULT_STORE)
        asked = cleanup.runs_of_experiment(home, run)
        if asked and asked[0].provenance.part_of:
            id = asked[0].provenance.part_of.id
            return removal.give_up_parts(home, id, map(UnverifiedRun, asked))
        return removal.give_up_all(home, cleanup.find_run(home, run))
    # Like its folder, a SearchRun stands for one run. Its search.json stands for all.
    opened = open_run_or_experiment(run.best if isinstance(run, SearchRun) else run, store)
    home = cleanup.existing_store(run_of(opened).store(store).location)
    if isinstance(opened, UnverifiedRun):
        return removal.give_up_copy(home, opened)
    return removal.give_up_parts(home, opened.manifest.id, opened.runs.values())


@documented
def gc(*, store: Location = DEFAULT_STORE, dry_run: bool = False) -> Collection:
    """Remove what no run in the store refers to. It is safe beside a running job.

    Parameters
    ----------
    dry_run
        Whether to only list what would be removed.

    Returns
    -------
    Collection
        The names of the `removed` objects, and their size in `bytes`.
    """
    return cleanup.collect(store, dry_run)
