"""The commands for a model review."""

import re
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import command
from orchestrator.cli.output import report_on
from orchestrator.display import text
from orchestrator.errors import InputError, quoted


@command(o.replaying, o.placement(), o.reading, o.progress)
def replay(
    manifest: o.ManifestPath,
    parents: Annotated[bool, Option(help="First replay the runs that it continues.")] = True,
    out: Annotated[str | None, Option(metavar="DIR|URL", help="Gets the retrained model.")] = None,
    as_json: o.AsJson = False,
    **options: Any,
) -> None:
    """Train a recorded run or search again, and compare it round by round."""
    verdict = orchestrator.replay(manifest, parents=parents, out=out, **options)
    report_on(as_json, verdict.summary(), text.replay_lines(verdict), verdict.identical)


@command(o.progress)
def verify(
    manifest: o.ManifestPath,
    expect: Annotated[
        str | None, Option(metavar="DIGEST", help="The digest that the manifest should have.")
    ] = None,
    store: o.RecordedStore = None,
    as_json: o.AsJson = False,
    **options: Any,
) -> None:
    """Rehash the manifest, the model, the bins and every chunk, with no training."""
    found = orchestrator.verify(manifest, expect=expect, store=store, **options)
    report_on(as_json, asdict(found), text.verification_lines(found), found.ok)


@command(o.replaying, o.placement(), o.reading, o.progress)
def audit(
    manifest: o.ManifestPath,
    rounds: Annotated[
        str | None, Option(metavar="3,57", help="The rounds to rebuild, counted from 0.")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="That many at random.", show_default="3")
    ] = None,
    as_json: o.AsJson = False,
    **options: Any,
) -> None:
    """Rebuild a few rounds of a portable run, each from the trees before it, and compare."""
    if rounds is not None and not re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *)*", rounds):
        raise InputError(f"--rounds takes numbers with commas between them, not {quoted(rounds)}.")
    chosen = None if rounds is None else list(map(int, rounds.split(",")))
    verdict = orchestrator.audit(manifest, rounds=chosen, sample=sample, **options)
    report_on(as_json, verdict.summary(), text.audit_lines(verdict), verdict.identical)


@command()
def diff(
    a: Annotated[
        str, Argument(metavar="A", help="A manifest, a bundle, or the start of a run id.")
    ],
    b: Annotated[str, Argument(metavar="B", help="Another.")],
    store: o.RecordedStore = None,
    as_json: o.AsJson = False,
) -> None:
    """Explain why two runs differ. Exits 0 for the same model, and otherwise 1."""
    found = orchestrator.diff(a, b, store=store)
    report_on(as_json, found.summary(), text.diff_lines(found), found.same_model)


@command(o.progress)
def export(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE.zip", help="The bundle to write.")],
    no_data: Annotated[bool, Option("--no-data", help="Leave the rows out.")] = False,
    store: o.RecordedStore = None,
    as_json: o.AsJson = False,
    **options: Any,
) -> None:
    """Write one file that replays on a machine that has nothing else."""
    done = orchestrator.export(manifest, out, data=not no_data, store=store, **options)
    rows = "It holds no rows." if no_data else f"It holds your rows, in {done.chunks:,} chunk(s)."
    report_on(as_json, asdict(done), [f"Wrote {done.bytes / 1e6:,.1f} MB. {rows}"])


_TIMEOUTS_AND_TRACKER = ("worker_timeout", "tracker_host", "tracker_port", "tracker_timeout")


@command(o.placement(*_TIMEOUTS_AND_TRACKER, warm=False), o.progress)
def report(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    replay: Annotated[
        bool, Option("--replay", help="Train the run again for the verdict.")
    ] = False,
    allow_code: o.AllowCode = False,
    store: o.RecordedStore = None,
    as_json: o.AsJson = False,
    **options: Any,
) -> None:
    """Write one offline page for a reviewer. Exits 1 if its verdict is against the run."""
    if replay:
        o.warm_up_for(options)
    found = orchestrator.report(
        manifest, out, replay=replay, allow_code=allow_code, store=store, **options
    )
    if isinstance(found, orchestrator.Replay):
        ok, lines = found.identical, text.replay_lines(found)
    else:
        ok, lines = found.ok, text.verification_lines(found)
    report_on(as_json, asdict(found) | {"ok": ok}, [*lines, "Wrote the report."], ok)
