"""The command that checks a run's rounds one by one."""

import re
from typing import Annotated, Any, Literal

from typer import Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command, verdict_output
from orchestrator.errors import InputError, quoted


@command(o.recorded_rows, o.code, o.holdouts, o.placement(), o.reading, o.progress)
def audit(
    manifest: o.ManifestPath,
    rounds: Annotated[
        str | None, Option(metavar="3,57|all", help="The rounds to check, counted from 0.")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="Check N random rounds instead.", show_default="3")
    ] = None,
    independent: Annotated[
        bool,
        Option(
            "--independent",
            help="Prove the trees from the rows, for a run of any XGBoost version or device.",
        ),
    ] = False,
    **options: Any,
) -> Output:
    """Check rounds of a portable run, each from the rows and the trees before it."""
    chosen = None if rounds is None else _rounds(rounds)
    return verdict_output(
        orchestrator.audit(
            manifest, rounds=chosen, sample=sample, independent=independent, **options
        )
    )


def _rounds(text: str) -> list[int] | Literal["all"]:
    if text.strip().lower() == "all":
        return "all"
    if not re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *)*", text):
        raise InputError(
            f"--rounds takes numbers with commas between them, or all, not {quoted(text)}."
        )
    return list(map(int, text.split(",")))
