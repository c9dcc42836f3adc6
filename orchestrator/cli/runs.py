"""The commands that export and use saved runs, and look after their store."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command
from orchestrator.display import listing, text
from orchestrator.predicting.options import Output as PredictOutput
from orchestrator.results.data import ExportedOnnx


@command(o.progress)
def export(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE", help="The .zip or .onnx file to write.")],
    format: Annotated[
        Literal["zip", "onnx"] | None, Option(help="What to write. By default, as --out ends.")
    ] = None,
    no_data: Annotated[
        bool, Option("--no-data", help="Leave the rows out of the zip, or of ONNX's check.")
    ] = False,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Write a run, a search or a cv to a .zip that replays with no store, or a model to ONNX."""
    done = orchestrator.export(
        manifest, out, format=format, data=not no_data, store=store, **options
    )
    if isinstance(done, ExportedOnnx):
        checked = (
            f"In onnxruntime, on {done.stored_rows:,} stored and {done.made_rows:,} made-up rows, "
            f"the largest difference from predict is {done.largest_difference:.2g}."
        )
        return Output(asdict(done), [f"Wrote {done.bytes / 1e6:,.1f} MB. {checked}"])
    rows = "It holds no rows." if no_data else f"It holds your rows, in {done.chunks:,} chunk(s)."
    search = f", a search of {done.trials:,} trial(s)" if done.trials else ""
    search += f", a cross-validation of {done.folds:,} folds" if done.folds else ""
    return Output(asdict(done), [f"Wrote {done.bytes / 1e6:,.1f} MB{search}. {rows}"])


_AnyStore = Annotated[
    str | None, Option(metavar="PATH|URL", help=f"The store. By default the run's, or {o.STORE}.")
]


_NO_RANKS = ("device", "tracker_host", "tracker_port", "tracker_timeout")


@command(o.placement(*_NO_RANKS, warm=False), o.reading, o.progress)
def predict(
    manifest: o.ManifestPath,
    data: o.DataPaths,
    out: Annotated[
        str,
        Option(
            metavar="FILE|DIR", help="A .parquet or .csv file, or a folder for the workers' files."
        ),
    ],
    carry: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="An input column to copy. Repeat it for more."),
    ] = None,
    carry_all: Annotated[bool, Option("--carry-all", help="Copy all input columns.")] = False,
    reasons: Annotated[
        int,
        Option(metavar="N", help="Add each row's N largest contributions, with their features."),
    ] = 0,
    output: Annotated[
        PredictOutput, Option(help="What to compute. Contributions are SHAP values.")
    ] = "prediction",
    iteration_range: Annotated[
        tuple[int, int] | None,
        Option(metavar="START STOP", help="The rounds to use, from START to before STOP."),
    ] = None,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Write a prediction for each row, in the input's order."""
    run = orchestrator.load(manifest, store=store)
    options |= {"carry": carry_all or carry, "reasons": reasons}
    rows = run.predict_to(data, out, output=output, iteration_range=iteration_range, **options)
    return Output({"model": run.digest, "rows": rows}, [f"Wrote {rows:,} prediction(s)."])


@command(o.placement("device", warm=False), o.reading, o.progress)
def evaluate(
    manifest: o.ManifestPath,
    data: o.DataPaths,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="A metric to compute. By default, the run's.")
    ] = None,
    store: Annotated[
        str | None,
        Option(metavar="PATH|URL", help="The store for the rows. By default, a temporary one."),
    ] = None,
    **options: Any,
) -> Output:
    """Measure a model on other labelled data."""
    result = orchestrator.evaluate(manifest, data, metrics=metric, store=store, **options)
    return Output(asdict(result), [f"{result.rows:,} rows  {text.metrics_text(result.metrics)}"])


@command()
def show(
    source: Annotated[
        list[str] | None,
        Argument(
            metavar="[RUN | WORKFLOW.yaml | DATA...]", help="A run, a workflow or data files."
        ),
    ] = None,
    label: o.Label = None,
    settings: o.Settings = None,
    store: _AnyStore = None,
) -> Output:
    """List the store's runs, show one of them, or print how some data will be read."""
    from orchestrator.api.recorded import names_a_run
    from orchestrator.records.workflow_file import parse_settings

    if not source:
        return list_runs(store or o.STORE)
    if len(source) == 1 and not (label or settings) and names_a_run(source[0]):
        run = orchestrator.load(source[0], store=store)
        review = run.workflow.review
        fields = {"review": review and review.plain(), "tags": run.manifest.provenance.tags}
        return Output(
            run.summary() | fields, text.run_lines(run.manifest, run.trained_by, in_full=True)
        )
    data, workflow = o.data_or_workflow(source)
    keys = parse_settings(settings or [], "--set")
    result = orchestrator.show(data, label or None, workflow=workflow, settings=keys)
    return Output(asdict(result), text.profile_lines(result))


@command(name="ls")
def list_runs(store: o.NewStore = o.STORE) -> Output:
    """List the models in a store, newest first, with folds and trials under their parents."""
    runs = orchestrator.list_runs(store=store)
    lines = text.columns(listing.stored_run_rows(runs)) if runs else ["The store holds no run."]
    return Output(
        {"runs": [asdict(run) | {"part_of": run.part_of and run.part_of.plain()} for run in runs]},
        lines,
    )


@command()
def rm(
    run: Annotated[
        str,
        Argument(
            help="A manifest, for the claim of the command that gave it. Or 6 or more digits of a "
            "run id, for all your claims. Or the store's folder runs/ID, for everybody's. "
            "A cv's folder, a search.json or the id of either stands for all of its runs."
        ),
    ],
    store: _AnyStore = None,
) -> Output:
    """Give up your claim on a run. With its last claim the run goes, and at gc its rows."""
    from orchestrator.api.functions.runs import give_up

    done = give_up(run, store)
    stays = {"stays": done.stays} if done.stays else {}
    return Output({"run": done.run, **stays}, [str(done)])


@command()
def gc(
    store: o.NewStore = o.STORE,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would be removed.")] = False,
) -> Output:
    """Remove what no run refers to. It is safe beside a running job."""
    result = orchestrator.gc(store=store, dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    lines = [*result.removed] if dry_run else []
    lines.append(f"{verb} {len(result.removed)} object(s), {result.bytes / 1e6:,.1f} MB.")
    if result.running_jobs:
        lines.append(f"Spared what {result.running_jobs} running job(s) may need.")
    return Output(asdict(result), lines)
