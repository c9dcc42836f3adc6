"""The command that checks a run's rounds one by one."""

import re
from typing import Annotated, Any

from typer import Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command, verdict_output
from orchestrator.errors import InputError, quoted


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
    return verdict_output(orchestrator.audit(manifest, rounds=chosen, sample=sample, **options))
