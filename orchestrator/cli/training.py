"""The commands that train. Nothing heavy is imported before one of them runs."""

from typing import Annotated, Any

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command
from orchestrator.display import text


@command(o.training, o.placement(), o.progress)
def train(
    out: Annotated[str, Option(metavar="DIR|URL", help="Where to save the manifest and model.")],
    parent: Annotated[
        str | None, Option(metavar="MANIFEST", help="A run or an XGBoost model to add rounds to.")
    ] = None,
    mlflow: Annotated[
        bool, Option("--mlflow", help="Log the run to MLflow, at MLFLOW_TRACKING_URI.")
    ] = False,
    **options: Any,
) -> Output:
    """Train a model. A finished run is taken from the store, and an unfinished one resumes."""
    if mlflow:
        from orchestrator.api.mlflow_logging import require_mlflow

        require_mlflow()
    run = orchestrator.train(out=out, parent=parent, **options)
    fields, lines = run.summary(), text.run_lines(run.manifest)
    if mlflow:
        fields["mlflow"] = run.log_to_mlflow()
        lines.append(f"Logged as MLflow run {fields['mlflow']}.")
    return Output(fields, lines)


@command(o.training, o.placement(), o.progress)
def cv(
    folds: Annotated[int, Option(metavar="K", help="How many folds.")] = 5,
    out: Annotated[
        str | None, Option(metavar="DIR|URL", help="Save cv.json, the folds and predictions here.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep rows with the same value in one fold.")
    ] = None,
    forward: Annotated[
        str | None, Option(metavar="COLUMN", help="Train on its earlier values, score later ones.")
    ] = None,
    gap: Annotated[
        str | None,
        Option(metavar="SPAN", help='End training this long before each fold: 2, or "90 days".'),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed that assigns folds.")] = None,
    stratified: Annotated[
        bool | None, Option(help="Share each class evenly among folds.", show_default="if possible")
    ] = None,
    predictions: Annotated[bool, Option(help="With --out, write out-of-fold predictions.")] = True,
    **options: Any,
) -> Output:
    """Cross-validate. Each fold is an ordinary run, so finished ones are taken from the store."""
    options |= {"out": out, "predictions": predictions and out is not None}
    result = orchestrator.cv(
        folds=folds, by=by, forward=forward, gap=gap, seed=seed, stratified=stratified, **options
    )
    return Output(result.summary(), result.lines())


@command(o.training, o.placement(), o.progress)
def search(
    out: Annotated[
        str | None, Option(metavar="DIR|URL", help="Save search.json, the winner and trials here.")
    ] = None,
    **options: Any,
) -> Output:
    """Try the parameters of the workflow's search section. An interrupted search resumes."""
    result = orchestrator.search(out=out, **options)
    return Output(result.summary(), result.lines())


@command(o.placement(), o.progress)
def refit(
    manifest: Annotated[
        str, Argument(metavar="RUN", help="A run, a search or a cross-validation, as replay takes.")
    ],
    out: Annotated[str, Option(metavar="DIR|URL", help="Where to save the manifest and model.")],
    data: Annotated[
        list[str] | None, Option(metavar="PATH", help="Train on these rows, not the stored ones.")
    ] = None,
    tag: o.Tags = None,
    store: o.RecordedStore = None,
    allow_code: o.AllowCode = False,
    **options: Any,
) -> Output:
    """Train on all rows, with the best parameters and round."""
    options |= {"out": out, "tags": o.tags_of(tag), "store": store, "allow_code": allow_code}
    run = orchestrator.refit(manifest, data=data or None, **options)
    return Output(run.summary(), text.run_lines(run.manifest))
