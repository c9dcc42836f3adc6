"""The Typer application, which the modules beside this one add their commands to."""

import json
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, NamedTuple, TypeVar

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup

import orchestrator
from orchestrator.display.text import printable
from orchestrator.records.wording import COMMAND_LINE, called_by

F = TypeVar("F", bound=Callable[..., Any])
_AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


class Output(NamedTuple):
    """What a command prints: `fields` with --json, or else `lines`. Unless `ok`, it exits 1."""

    fields: dict[str, Any]
    lines: Iterable[str]
    ok: bool = True


class _BareFlags:
    """Newer Typers print `<bool>` after a flag, as if it took a value, unless it has a metavar."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Command(_BareFlags, TyperCommand): ...


class _Group(_BareFlags, TyperGroup): ...


app = Typer(
    cls=_Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def command(*groups: Callable[..., dict[str, Any]], name: str | None = None) -> Callable[[F], F]:
    """Add a command that returns an `Output`. It gets --json, and the flags of the `groups`.

    A group is a function whose parameters are flags that several commands share. What it returns
    for them becomes part of the command's `**options`.
    """

    def add(function: F) -> F:
        def run(as_json: _AsJson = False, **values: Any) -> None:
            options: dict[str, Any] = {}
            for group in groups:
                options |= group(**{flag.name: values.pop(flag.name) for flag in _flags_of(group)})
            with called_by(COMMAND_LINE):
                fields, lines, ok = function(**values, **options)
            print(json.dumps(fields) if as_json else "\n".join(map(printable, lines)))
            if not ok:
                raise Exit(1)

        run.__doc__ = function.__doc__
        flags = _flags_of(function, run, *groups)
        app.command(name or function.__name__, cls=_Command)(with_flags(run, flags))
        return function

    return add


def _flags_of(*functions: Callable[..., Any]) -> list[Parameter]:
    parameters = [p for function in functions for p in signature(function).parameters.values()]
    return [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.kind != p.VAR_KEYWORD]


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
