"""The Typer application, which the modules beside this one add their commands to."""

from functools import partial
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup

import orchestrator


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Newer Typers print `<bool>` after a flag, as if it took a value, unless it has a metavar."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


app = Typer(
    cls=_Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command = partial(app.command, cls=_Command)


def _print_version(asked: bool) -> None:
    if asked:
        print(orchestrator.__version__)
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Distributed XGBoost training that replays exactly.

    Exit codes: 0 done, 1 differs or diverged, 2 bad or missing input, 3 cluster or store failure,
    4 a bug.
    """
