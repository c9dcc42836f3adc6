"""The commands for a model review."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command, verdict_output
from orchestrator.display import text
from orchestrator.display.verdicts import verdict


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
    return verdict_output(orchestrator.verify(manifest, expect=expect, store=store, **options))


@command(o.progress)
def rows(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE", help="The .parquet or .csv file to write.")],
    only: Annotated[
        list[str] | None,
        Option(metavar="SET", help="Write only this set: train, validation or a holdout."),
    ] = None,
    predictions: Annotated[
        bool, Option("--predictions", help="Add the model's predictions.")
    ] = False,
    output: Annotated[
        Literal["prediction", "margin", "contributions", "leaves"] | None,
        Option(help="Add this instead. Contributions are SHAP values."),
    ] = None,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Write a run's stored rows, with a column that says which set each was in."""
    options |= {"sets": only, "predictions": output or predictions, "store": store}
    written = orchestrator.rows(manifest, out, **options)
    return Output({"rows": written}, [f"Wrote {written:,} row(s)."])


@command()
def diff(
    a: Annotated[str, Argument(metavar="A", help="A manifest, its folder, a .zip, or a run id.")],
    b: Annotated[str, Argument(metavar="B", help="The run to compare it with.")],
    store: o.RecordedStore = None,
) -> Output:
    """Explain why two runs differ. Exits 0 for the same model, and otherwise 1."""
    found = orchestrator.diff(a, b, store=store)
    return Output(found.summary(), text.diff_lines(found), found.same_model)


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
    ok, lines = verdict(found)
    return Output(asdict(found) | {"ok": ok}, [*lines, "Wrote the report."], ok)
