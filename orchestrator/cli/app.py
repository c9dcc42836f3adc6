"""The Typer application, which the modules beside this one add their commands to."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, TypeVar

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup

import orchestrator

F = TypeVar("F", bound=Callable[..., Any])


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


def command(*groups: Callable[..., dict[str, Any]], name: str | None = None) -> Callable[[F], F]:
    """Add a command. Its `**options` are what the `groups` return for their own flags.

    A group is a function whose parameters are flags that several commands share.
    """

    def add(function: F) -> F:
        def flags_of(owner: Callable[..., Any]) -> list[Parameter]:
            parameters = signature(owner).parameters.values()
            return [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.kind != p.VAR_KEYWORD]

        def run(**given: Any) -> None:
            options: dict[str, Any] = {}
            for group in groups:
                options |= group(**{flag.name: given.pop(flag.name) for flag in flags_of(group)})
            function(**given, **options)

        run.__doc__ = function.__doc__
        flags = flags_of(function) + [flag for group in groups for flag in flags_of(group)]
        app.command(name or function.__name__, cls=_Command)(with_flags(run, flags))
        return function

    return add


def with_flags(function: F, flags: list[Parameter]) -> F:
    """Give a function of `**kwargs` the signature from which Typer makes these flags."""
    function.__annotations__ = {flag.name: flag.annotation for flag in flags}
    vars(function)["__signature__"] = Signature(flags)
    return function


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
