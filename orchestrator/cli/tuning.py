"""The commands that train many runs."""

from typing import Annotated

from typer import Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import command
from orchestrator.cli.output import report_on
from orchestrator.cluster.placement import TRACKER_TIMEOUT, WORKER_TIMEOUT


@command()
def cv(
    source: o.WorkflowOrData,
    folds: Annotated[int, Option(metavar="K", help="How many folds.")] = 5,
    out: Annotated[
        str | None, Option(metavar="DIR|URL", help="Gets each fold's run, and the predictions.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows with the same value stay together.")
    ] = None,
    forward: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Train on earlier values, and score on later ones."),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Of the draw.")] = None,
    stratified: Annotated[
        bool | None, Option(help="Equal parts of each class.", show_default="where it can be")
    ] = None,
    predictions: Annotated[bool, Option(help="With --out, write out-of-fold predictions.")] = True,
    label: o.Label = None,
    rounds: o.Rounds = None,
    param: o.Params = None,
    settings: o.Settings = None,
    tag: o.Tags = None,
    allow_code: o.AllowCode = False,
    store: o.NewStore = o.STORE,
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
    """Cross-validate. Each fold is an ordinary run, so finished ones are taken from the store."""
    what = o.what(source, label, param, settings, tag)
    tracker = (tracker_host, tracker_port, tracker_timeout)
    where = o.where(workers, threads, scheduler, device, worker_timeout, tracker)
    found = orchestrator.cv(
        **what,
        folds=folds,
        by=by,
        forward=forward,
        seed=seed,
        stratified=stratified,
        predictions=predictions and out is not None,
        rounds=rounds,
        allow_code=allow_code,
        store=store,
        out=out,
        progress=not quiet,
        **where,
    )
    report_on(as_json, found.summary(), found.lines())


@command()
def search(
    source: o.WorkflowOrData,
    out: Annotated[
        str | None, Option(metavar="DIR|URL", help="Gets search.json, the winner and the trials.")
    ] = None,
    label: o.Label = None,
    rounds: o.Rounds = None,
    param: o.Params = None,
    settings: o.Settings = None,
    tag: o.Tags = None,
    allow_code: o.AllowCode = False,
    store: o.NewStore = o.STORE,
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
    """Try the parameters of the workflow's search section. An interrupted search resumes."""
    what = o.what(source, label, param, settings, tag)
    tracker = (tracker_host, tracker_port, tracker_timeout)
    where = o.where(workers, threads, scheduler, device, worker_timeout, tracker)
    found = orchestrator.search(
        **what,
        rounds=rounds,
        allow_code=allow_code,
        store=store,
        out=out,
        progress=not quiet,
        **where,
    )
    report_on(as_json, found.summary(), found.lines())
