"""The command that writes a run as one file."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command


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
