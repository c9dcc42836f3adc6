"""The commands. Nothing heavy is imported before one of them runs."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import command
from orchestrator.cli.output import report_on
from orchestrator.cluster.placement import TRACKER_TIMEOUT, WORKER_TIMEOUT
from orchestrator.display import text


@command()
def train(
    source: o.WorkflowOrData,
    out: Annotated[str, Option(metavar="DIR|URL", help="Gets manifest.json and model.ubj.")],
    label: o.Label = None,
    rounds: o.Rounds = None,
    param: o.Params = None,
    settings: o.Settings = None,
    tag: o.Tags = None,
    allow_code: o.AllowCode = False,
    parent: Annotated[
        str | None, Option(metavar="MANIFEST", help="An earlier run to add rounds to.")
    ] = None,
    mlflow: Annotated[
        bool, Option("--mlflow", help="Log the run to the store of MLFLOW_TRACKING_URI.")
    ] = False,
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
    """Train a model. A finished run is taken from the store, and an unfinished one resumes."""
    from orchestrator.api.integrations.mlflow_logging import require_mlflow

    what = o.what(source, label, param, settings, tag)
    if mlflow:
        require_mlflow()
    tracker = (tracker_host, tracker_port, tracker_timeout)
    where = o.where(workers, threads, scheduler, device, worker_timeout, tracker)
    run = orchestrator.train(
        **what,
        rounds=rounds,
        parent=parent,
        allow_code=allow_code,
        store=store,
        out=out,
        progress=not quiet,
        **where,
    )
    logged = {"mlflow": run.log_to_mlflow()} if mlflow else {}
    lines = [
        *text.run_lines(run.manifest),
        *(f"Logged as MLflow run {id}." for id in logged.values()),
    ]
    report_on(as_json, run.summary() | logged, lines)


@command()
def replay(
    manifest: o.ManifestPath,
    data: o.OtherData = None,
    validation: o.OtherValidation = None,
    parents: Annotated[bool, Option(help="First replay the runs that it continues.")] = True,
    allow_code: o.AllowCode = False,
    settings: o.ReadingSettings = None,
    out: Annotated[str | None, Option(metavar="DIR|URL", help="Gets the retrained model.")] = None,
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
    """Train a recorded run or search again, and compare it round by round."""
    tracker = (tracker_host, tracker_port, tracker_timeout)
    where = o.where(workers, threads, scheduler, device, worker_timeout, tracker)
    verdict = orchestrator.replay(
        manifest,
        data or None,
        validation=validation or None,
        parents=parents,
        allow_code=allow_code,
        store=store,
        out=out,
        progress=not quiet,
        **o.reading(settings),
        **where,
    )
    report_on(as_json, verdict.summary(), text.replay_lines(verdict), verdict.identical)


@command()
def predict(
    manifest: o.ManifestPath,
    data: o.DataPaths,
    out: Annotated[str, Option(metavar="FILE", help="A .parquet or .csv file.")],
    output: Annotated[
        o.Output, Option(help="Contributions are SHAP values.")
    ] = o.Output.prediction,
    settings: o.ReadingSettings = None,
    store: o.RecordedStore = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Write a prediction for each row, in the input's order."""
    run = orchestrator.load(manifest, store=store)
    kind: Any = output.value
    rows = run.predict_to(data, out, output=kind, progress=not quiet, **o.reading(settings))
    report_on(as_json, {"model": run.digest, "rows": rows}, [f"Wrote {rows:,} prediction(s)."])


@command()
def evaluate(
    manifest: o.ManifestPath,
    data: o.DataPaths,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="The default is the run's own metrics.")
    ] = None,
    settings: o.ReadingSettings = None,
    store: Annotated[
        str | None,
        Option(
            metavar="PATH|URL", help="Where the rows are put. The default is a temporary folder."
        ),
    ] = None,
    workers: o.Workers = None,
    threads: o.Threads = None,
    scheduler: o.Scheduler = None,
    worker_timeout: o.WorkerTimeout = WORKER_TIMEOUT,
    tracker_host: o.TrackerHost = None,
    tracker_port: o.TrackerPort = None,
    tracker_timeout: o.TrackerTimeout = TRACKER_TIMEOUT,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Measure a model on other labelled data."""
    tracker = (tracker_host, tracker_port, tracker_timeout)
    where = o.where(workers, threads, scheduler, None, worker_timeout, tracker)
    found = orchestrator.evaluate(
        manifest,
        data,
        metrics=metric,
        store=store,
        progress=not quiet,
        **o.reading(settings),
        **where,
    )
    report_on(as_json, asdict(found), [f"{found.rows:,} rows  {text.metrics_text(found.metrics)}"])


@command()
def verify(
    manifest: o.ManifestPath,
    expect: Annotated[
        str | None, Option(metavar="DIGEST", help="The digest that the manifest should have.")
    ] = None,
    store: o.RecordedStore = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Rehash the manifest, the model, the bins and every chunk, with no training."""
    found = orchestrator.verify(manifest, expect=expect, store=store, progress=not quiet)
    report_on(as_json, asdict(found), text.verification_lines(found), found.ok)


@command()
def show(
    source: Annotated[
        list[str] | None,
        Argument(metavar="[RUN | WORKFLOW.yaml | DATA...]", help="A run is a manifest or its id."),
    ] = None,
    label: o.Label = None,
    settings: o.Settings = None,
    store: Annotated[str | None, Option(metavar="PATH|URL", show_default=o.STORE)] = None,
    as_json: o.AsJson = False,
) -> None:
    """List the store's runs, show one of them, or print how some data will be read."""
    from orchestrator.api.arguments.recorded import names_a_run
    from orchestrator.records.workflow_file import parse_settings

    if not source:
        return list_runs(store or o.STORE, as_json)
    if len(source) == 1 and not (label or settings) and names_a_run(source[0]):
        run = orchestrator.load(source[0], store=store)
        return report_on(as_json, run.summary(), text.run_lines(run.manifest, in_full=True))
    data, workflow = o.data_or_workflow(source)
    keys = parse_settings(settings or [], "--set")
    found = orchestrator.show(data, label, workflow=workflow, settings=keys)
    return report_on(as_json, asdict(found), text.profile_lines(found))


@command("ls")
def list_runs(store: o.NewStore = o.STORE, as_json: o.AsJson = False) -> None:
    """List the runs in a store, finished or not."""
    runs = orchestrator.list_runs(store=store)
    lines = list(map(text.stored_run_line, runs))
    report_on(as_json, {"runs": list(map(asdict, runs))}, lines or ["The store holds no run."])


@command()
def rm(
    run: Annotated[str, Argument(help="A manifest, or 6 or more digits of a run id.")],
    store: Annotated[
        str | None, Option(metavar="PATH|URL", help=f"The default is the manifest's, or {o.STORE}.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Forget a run. Its rows stay in the store until gc."""
    forgotten = orchestrator.rm(run, store=store)
    report_on(
        as_json, {"run": forgotten}, [f"Forgot run {forgotten}. gc frees what only it needed."]
    )


@command()
def gc(
    store: o.NewStore = o.STORE,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    as_json: o.AsJson = False,
) -> None:
    """Remove what no run refers to. It is safe beside a running job."""
    found = orchestrator.gc(store=store, dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    lines = [*found.removed] if dry_run else []
    lines.append(f"{verb} {len(found.removed)} object(s), {found.bytes / 1e6:,.1f} MB.")
    if found.running_jobs:
        lines.append(f"Spared what {found.running_jobs} running job(s) may need.")
    report_on(as_json, asdict(found), lines)
