"""The commands for a model review."""

import re
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command
from orchestrator.display import text
from orchestrator.errors import InputError, quoted


def _output_of(found: "orchestrator.Replay | orchestrator.Verification") -> Output:
    ok, lines = text.verdict(found)
    return Output(asdict(found), lines, ok)


@command(o.replaying, o.placement(), o.reading, o.progress)
def replay(
    manifest: o.ManifestPath,
    parents: Annotated[bool, Option(help="First replay the runs that it continues.")] = True,
    out: Annotated[
        str | None, Option(metavar="DIR|URL", help="Save the retrained run here.")
    ] = None,
    **options: Any,
) -> Output:
    """Train a recorded run or search again, and compare it round by round."""
    return _output_of(orchestrator.replay(manifest, parents=parents, out=out, **options))


@command(o.progress)
def verify(
    manifest: o.ManifestPath,
    expect: Annotated[
        str | None, Option(metavar="DIGEST", help="The digest that the manifest should have.")
    ] = None,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Rehash the manifest, the model, the bins and every chunk, with no training."""
    return _output_of(orchestrator.verify(manifest, expect=expect, store=store, **options))


@command(o.replaying, o.placement(), o.reading, o.progress)
def audit(
    manifest: o.ManifestPath,
    rounds: Annotated[
        str | None, Option(metavar="3,57", help="The rounds to rebuild, counted from 0.")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="Rebuild N random rounds instead.", show_default="3")
    ] = None,
    **options: Any,
) -> Output:
    """Rebuild a few rounds of a portable run, each from the trees before it, and compare."""
    if rounds is not None and not re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *)*", rounds):
        raise InputError(f"--rounds takes numbers with commas between them, not {quoted(rounds)}.")
    chosen = None if rounds is None else list(map(int, rounds.split(",")))
    return _output_of(orchestrator.audit(manifest, rounds=chosen, sample=sample, **options))


@command()
def diff(
    a: Annotated[str, Argument(metavar="A", help="A manifest, its folder, a .zip, or a run id.")],
    b: Annotated[str, Argument(metavar="B", help="The run to compare it with.")],
    store: o.RecordedStore = None,
) -> Output:
    """Explain why two runs differ. Exits 0 for the same model, and otherwise 1."""
    found = orchestrator.diff(a, b, store=store)
    return Output(found.summary(), text.diff_lines(found), found.same_model)


@command(o.progress)
def export(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE.zip", help="The file to write.")],
    no_data: Annotated[bool, Option("--no-data", help="Leave the training rows out.")] = False,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Write a run and its rows to one .zip, which replays with no store."""
    done = orchestrator.export(manifest, out, data=not no_data, store=store, **options)
    rows = "It holds no rows." if no_data else f"It holds your rows, in {done.chunks:,} chunk(s)."
    return Output(asdict(done), [f"Wrote {done.bytes / 1e6:,.1f} MB. {rows}"])


_TIMEOUTS_AND_TRACKER = ("worker_timeout", "tracker_host", "tracker_port", "tracker_timeout")


@command(o.placement(*_TIMEOUTS_AND_TRACKER, warm=False), o.progress)
def report(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    replay: Annotated[bool, Option("--replay", help="Replay the run for the verdict.")] = False,
    allow_code: o.AllowCode = False,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Write one offline page for a reviewer. Exits 1 if the run fails to verify or replay."""
    if replay:
        o.warm_up_for(options)
    found = orchestrator.report(
        manifest, out, replay=replay, allow_code=allow_code, store=store, **options
    )
    ok, lines = text.verdict(found)
    return Output(asdict(found) | {"ok": ok}, [*lines, "Wrote the report."], ok)
