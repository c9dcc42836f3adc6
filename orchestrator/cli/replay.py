"""The command that trains a recorded run again."""

from typing import Annotated, Any

from typer import Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command, verdict_output


@command(o.recorded_rows, o.code, o.holdouts, o.placement(), o.reading, o.progress)
def replay(
    manifest: o.ManifestPath,
    parents: Annotated[bool, Option(help="First replay the runs that it continues.")] = True,
    out: Annotated[
        str | None, Option(metavar="DIR|URL", help="Save the retrained run, even if it differs.")
    ] = None,
    recorded_packages: Annotated[
        bool,
        Option(
            "--recorded-packages",
            help="Install the recorded Python and packages, and replay there.",
        ),
    ] = False,
    **options: Any,
) -> Output:
    """Train a recorded run or search again, and compare it round by round."""
    options |= {"parents": parents, "out": out, "recorded_packages": recorded_packages}
    return verdict_output(orchestrator.replay(manifest, **options))
