"""The functions for a model review: verify, diff and report."""

from functools import partial
from typing import Unpack

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import (
    ReportOptions,
    split_code,
    split_placement,
)
from orchestrator.api.arguments.recorded import Recorded, open_recorded, open_search
from orchestrator.display.progress import listening
from orchestrator.display.report.page import page
from orchestrator.display.report.sections import Evidence
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.records.search_manifest import FILE
from orchestrator.results.differences import Diff
from orchestrator.results.verdicts import Replay
from orchestrator.results.verification import Verification
from orchestrator.runs.bundle import MANIFEST
from orchestrator.runs.lineage import diff as comparing
from orchestrator.runs.replay.replay import replay as replay_run
from orchestrator.runs.replay.setup import ReplayRequest
from orchestrator.runs.replay.verify import verify as verify_run
from orchestrator.store.folder import Folder
from orchestrator.trees import model_file
from orchestrator.trees.importance import gain_shares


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
