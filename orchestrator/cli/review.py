"""The commands for a model review."""

import re
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import command
from orchestrator.cli.output import report_on
from orchestrator.cluster.placement import TRACKER_TIMEOUT, WORKER_TIMEOUT
from orchestrator.display import text
from orchestrator.errors import InputError, quoted


@command()
def audit(
    manifest: o.ManifestPath,
    rounds: Annotated[
        str | None, Option(metavar="3,57", help="The rounds to rebuild, counted from 0.")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="That many at random.", show_default="3")
    ] = None,
    data: o.OtherData = None,
    validation: o.OtherValidation = None,
    settings: o.ReadingSettings = None,
    allow_code: o.AllowCode = False,
    store: o.RecordedStore = None,
    workers: o.Workers = None,
    threads: o.Threads = None,
    scheduler: o.Scheduler = None,
    device: o.OnDevice = None,
    worker_timeout: o.WorkerTimeout = WORKER_TIMEOUT,
    tracker_host: o.TrackerHost = None,
    tracker_port: o.TrackerPort = None,
    tracker_timeout: o.TrackerTimeout = TRACKER_TIMEOUT,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Rebuild a few rounds of a portable run, each from the trees before it, and compare."""
    if rounds is not None and not re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *)*", rounds):
        raise InputError(f"--rounds takes numbers with commas between them, not {quoted(rounds)}.")
    tracker = (tracker_host, tracker_port, tracker_timeout)
    where = o.where(workers, threads, scheduler, device, worker_timeout, tracker)
    verdict = orchestrator.audit(
        manifest,
        data or None,
        rounds=None if rounds is None else list(map(int, rounds.split(","))),
        sample=sample,
        allow_code=allow_code,
        validation=validation or None,
        store=store,
        progress=not quiet,
        **o.reading(settings),
        **where,
    )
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


@command()
def export(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE.zip", help="The bundle to write.")],
    no_data: Annotated[bool, Option("--no-data", help="Leave the rows out.")] = False,
    store: o.RecordedStore = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Write one file that replays on a machine that has nothing else."""
    done = orchestrator.export(manifest, out, data=not no_data, store=store, progress=not quiet)
    rows = "It holds no rows." if no_data else f"It holds your rows, in {done.chunks:,} chunk(s)."
    report_on(as_json, asdict(done), [f"Wrote {done.bytes / 1e6:,.1f} MB. {rows}"])


@command()
def report(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    replay: Annotated[
        bool, Option("--replay", help="Train the run again for the verdict.")
    ] = False,
    allow_code: o.AllowCode = False,
    store: o.RecordedStore = None,
    workers: o.Workers = None,
    threads: o.Threads = None,
    scheduler: o.Scheduler = None,
    device: o.OnDevice = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Write one offline page for a reviewer. Exits 1 if its verdict is against the run."""
    tracker = (None, None, TRACKER_TIMEOUT)
    where = o.where(workers, threads, scheduler, device, WORKER_TIMEOUT, tracker) if replay else {}
    found = orchestrator.report(
        manifest,
        out,
        replay=replay,
        allow_code=allow_code,
        store=store,
        progress=not quiet,
        **where,
    )
    if isinstance(found, orchestrator.Replay):
        ok, lines = found.identical, text.replay_lines(found)
    else:
        ok, lines = found.ok, text.verification_lines(found)
    report_on(as_json, asdict(found) | {"ok": ok}, [*lines, "Wrote the report."], ok)
