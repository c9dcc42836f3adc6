"""The functions for a model review: replay, audit, verify, diff, export and report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import (
    ReplayOptions,
    ReportOptions,
    Table,
    split_code,
    split_placement,
)
from orchestrator.api.arguments.recorded import Recorded, open_recorded, open_search
from orchestrator.api.arguments.sources import source_of
from orchestrator.display.progress import listening
from orchestrator.display.report.page import page
from orchestrator.display.report.sections import Evidence
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.records.search_manifest import FILE
from orchestrator.records.workflow import SELECTORS
from orchestrator.results.differences import Diff
from orchestrator.results.verdicts import Audit, Replay, Verification
from orchestrator.runs.bundle import MANIFEST, Opened
from orchestrator.runs.lineage import diff as comparing
from orchestrator.runs.lineage import export as exporting
from orchestrator.runs.replay import audit as auditing
from orchestrator.runs.replay.replay import replay as replay_run
from orchestrator.runs.replay.setup import ReplayRequest
from orchestrator.runs.replay.verify import verify as verify_run
from orchestrator.store.folder import Folder
from orchestrator.trees import model_file
from orchestrator.trees.importance import gain_shares


@contextmanager
def _requested(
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


@documented
def replay(
    manifest: Recorded,
    data: Table = None,
    *,
    validation: Table = None,
    store: Location | None = None,
    out: Location | None = None,
    parents: bool = True,
    progress: bool | Listener = True,
    **options: Unpack[ReplayOptions],
) -> Replay:
    """Train a recorded run, or each trial of a search, again. Stop at the first difference.

    The rows come from the store, unless `data` is given. An objective or a metric of the user's
    runs only if it is passed in, or with `allow_code`.

    Parameters
    ----------
    validation
        A table to read in place of the stored validation table.
    out
        A folder or URL to save the retrained run in.
    parents
        Whether to first replay the earlier runs that this one continues.
    """
    search = open_search(manifest, store)
    opened = search.winner if search else open_recorded(manifest, store)
    tables = {"train": data, "validation": validation}
    with _requested(opened, tables, store, progress, options) as request:
        return (search.replay if search else partial(replay_run, opened))(request, out, parents)


@documented
def audit(
    manifest: Recorded,
    data: Table = None,
    *,
    rounds: Sequence[int] | None = None,
    sample: int | None = None,
    validation: Table = None,
    store: Location | None = None,
    progress: bool | Listener = True,
    **options: Unpack[ReplayOptions],
) -> Audit:
    """Rebuild some rounds of a portable run, each from the recorded trees before it.

    Parameters
    ----------
    rounds
        The rounds to rebuild, counted from 0.
    sample
        How many rounds to draw at random instead. The default is 3.
    validation
        A table to read in place of the stored validation table.
    """
    opened, tables = open_recorded(manifest, store), {"train": data, "validation": validation}
    with _requested(opened, tables, store, progress, options) as request:
        return auditing.audit(opened, request, rounds, sample)


@documented
def verify(
    manifest: Recorded,
    *,
    expect: str | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> Verification:
    """Rehash a manifest and its model, bins and chunks, with no training.

    Parameters
    ----------
    expect
        The digest that the manifest should have, from a source that you trust.
    """
    with listening(progress) as listener:
        if search := open_search(manifest, store):
            return search.verify(expect, store, listener)
        return verify_run(open_recorded(manifest, store), expect, store, listener)


@documented
def diff(a: Recorded, b: Recorded, *, store: Location | None = None) -> Diff:
    """Explain why two runs differ: in recipe, environment, columns, rows, trees and predictions.

    Parameters
    ----------
    a, b
        The runs. Each is a Run, a manifest.json or its folder, a .zip, or the start of a run id.
    """
    return comparing.diff(open_recorded(a, store), open_recorded(b, store), store)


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


@documented
def report(
    manifest: Recorded,
    out: Location,
    *,
    replay: bool = False,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[ReportOptions],
) -> Verification | Replay:
    """Verify a run or a search, and write one offline HTML page about it for a reviewer.

    Parameters
    ----------
    out
        The .html file to write.
    replay
        Whether to train the run again for the verdict.

    Returns
    -------
    Verification or Replay
        The replay if there was one, and otherwise the verification.
    """
    search, path = open_search(manifest, store), absolute(out)
    opened = search.winner if search else open_recorded(manifest, store)
    code, others = split_code(options)
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"{public(path)}: the report's name should end in .html.")
    with listening(progress) as listener:
        verified = (search.verify if search else partial(verify_run, opened))(None, store, listener)
        replayed = None
        if replay and verified.ok:
            request = ReplayRequest({}, store, split_placement(others)[0], listener, code)
            again = search.replay if search else partial(replay_run, opened)
            replayed = again(request, None, True)
    try:
        schema = opened.manifest.result.inputs.dataset.layout
        importance = gain_shares(model_file.load(opened.model(store)), schema)
    except (InputError, ValueError):  # the verdict says what is wrong with the model
        importance = {}
    name = str(opened.folder).rpartition("/")[2] if opened.is_zip else MANIFEST
    name, won = (FILE, search.manifest) if search else (name, None)
    content = page(Evidence(opened.manifest, won, name, verified, replayed, importance))
    Folder(parent(path)).write(path.rpartition("/")[2], content.encode())
    return replayed or verified
