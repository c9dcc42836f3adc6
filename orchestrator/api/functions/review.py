"""What a reviewer is given, and what they can do with it."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

from orchestrator.api.arguments.options import (
    ReplayOptions,
    ReportOptions,
    Table,
    split_code,
    split_placement,
)
from orchestrator.api.arguments.recorded import Recorded, open_recorded, open_search, other_sources
from orchestrator.display.progress import listening
from orchestrator.display.report import page
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.records.search_manifest import FILE
from orchestrator.results.verdicts import Replay
from orchestrator.runs.bundle import MANIFEST
from orchestrator.runs.lineage import diff as comparing
from orchestrator.runs.lineage import export as exporting
from orchestrator.runs.replay import audit as auditing
from orchestrator.runs.replay.replay import replay as replay_run
from orchestrator.runs.replay.verify import Verification, verify
from orchestrator.store.folder import Folder
from orchestrator.trees import model_file
from orchestrator.trees.importance import gain_shares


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
) -> auditing.Audit:
    """Rebuild some rounds of a portable run, each from the recorded trees before it.

    Give `rounds`, counted from 0, or the size of a random `sample`. The default is 3 at random.
    """
    code, others = split_code(options)
    placement, reading = split_placement(others)
    opened = open_recorded(manifest, store)
    sources = other_sources(opened, data, validation, reading)
    with listening(progress) as listener:
        return auditing.audit(opened, rounds, sample, sources, store, placement, listener, code)


def diff(a: Recorded, b: Recorded, *, store: Location | None = None) -> comparing.Diff:
    """Why two runs differ: recipe, environment, columns, rows, first tree, and the effect."""
    return comparing.diff(open_recorded(a, store), open_recorded(b, store), store)


def export(
    manifest: Recorded,
    out: Location,
    *,
    data: bool = True,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> exporting.Exported:
    """Write a .zip that replays on its own. It holds the rows, unless `data` is false."""
    with listening(progress) as listener:
        return exporting.export(open_recorded(manifest, store), store, out, data, listener)


def report(
    manifest: Recorded,
    out: Location,
    *,
    replay: bool = False,
    store: Location | None = None,
    progress: bool | Listener = False,
    **where: Unpack[ReportOptions],
) -> Verification | Replay:
    """Write one offline HTML page. Returns the verdict that it opens with.

    The run is verified first and, with `replay`, trained again. A search is drawn above its winner.
    """
    search, path = open_search(manifest, store), absolute(out)
    opened, (code, others) = (
        search.winner if search else open_recorded(manifest, store),
        split_code(where),
    )
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"{public(path)}: the report's name should end in .html.")
    with listening(progress) as listener:
        verified = (search.verify if search else partial(verify, opened))(None, store, listener)
        replayed = None
        if replay and verified.ok:
            again = search.replay if search else partial(replay_run, opened)
            replayed = again({}, store, None, split_placement(others)[0], listener, code)
    try:
        schema = opened.manifest.result.inputs.dataset.layout
        importance = gain_shares(model_file.load(opened.model(store)), schema)
    except (InputError, ValueError):  # the verdict says what is wrong with the model
        importance = {}
    name = str(opened.folder).rpartition("/")[2] if opened.is_zip else MANIFEST
    won, name = (search.manifest, FILE) if search else (None, name)
    content = page(opened.manifest, name, verified, replayed, importance, won)
    Folder(parent(path)).write(path.rpartition("/")[2], content.encode())
    return replayed or verified
