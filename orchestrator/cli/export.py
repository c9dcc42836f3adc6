"""The command that writes a run as one file."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command
from orchestrator.results.exports import ExportedOnnx


@command(o.progress)
def export(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE", help="The .zip or .onnx file to write.")],
    format: Annotated[
        Literal["zip", "onnx"] | None, Option(help="What to write. By default, as --out ends.")
    ] = None,
    no_data: Annotated[
        bool,
        Option("--no-data", help="Leave the rows out of the zip, or of ONNX's check."),
    ] = False,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Write a run or a search to a .zip that replays with no store, or its model to ONNX."""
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
    search = f", a search of {done.trials:,} trial(s)" * bool(done.trials)
    return Output(asdict(done), [f"Wrote {done.bytes / 1e6:,.1f} MB{search}. {rows}"])
