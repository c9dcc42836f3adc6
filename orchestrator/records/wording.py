"""Putting a message in the terms of the interface that it reaches.

Messages are written, sent from workers and stored in the command line's terms: flags, commands and
a workflow's keys. Where a call from Python ends, those become its arguments. Only the names that
are listed here change, and never in quotes, in a path or in the words of another's error.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cache, wraps
from typing import Any, TypeVar, cast

from orchestrator.errors import OrchestratorError, suggesting_keywords
from orchestrator.events import Listener, Notice

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_COMMANDS = {
    "--allow-code": "allow_code=True",
    "--column": "column=",
    "--data": "data=",
    "--expect": "expect=",
    "--holdout NAME=PATH": 'holdouts={"name": table}',
    "--independent": "independent=True",
    "--key": "key=",
    "--no-data": "data=False",
    "--no-parents": "parents=False",
    "--recorded-packages": "recorded_packages=True",
    "--set validation=null": "validation=None",
    "--set validation.until=null": 'settings={"validation.until": None}',
    "--set validation.train_through=null": 'settings={"validation.train_through": None}',
    "--workers 1": "workers=1",
    "--yes": "yes=True",
    "audit --independent": "audit(run, independent=True)",
    "audit --independent --rounds all": 'audit(run, independent=True, rounds="all")',
    "erase --yes": "erase(id, yes=True)",
    "if ls shows": "if list_runs shows",
    "`orchestrator refit`": "orchestrator.refit",
    "`show`": "orchestrator.show",
    "replay --recorded-packages": "replay(run, recorded_packages=True)",
    "replay RUN --data TABLE --out FOLDER": "replay(run, table, out=folder)",
    "same command": "same call",
    "same train command": "same call of train",
    "the command again": "the call again",
    "this command": "this call",
    "Put its module in the current folder or on PYTHONPATH.": (
        "Put its module in the current folder or on PYTHONPATH, or pass the function itself."
    ),
    **{
        f"the {role}, use --allow-code": f"the {role}, pass it as {role}=, or use allow_code=True"
        for role in ("objective", "metric")
    },
}
_PLACEMENT = ("--tracker-host", "--tracker-port", "--tracker-timeout", "--worker-timeout")
_YAML = {
    "null]]": "None]]",
    "Give the workflow a search.space": "Give search a space=",
    "Its pinned section": "pinned=",
    "The workflow: ": "",
    "data.path": "data",
    "guard: repair": 'guard="repair"',
    "its pinned section": "pinned=",
    "its workflow lists it": "it is listed",
    "null goes with": "None goes with",
    "take data.date_format: ": "take date_format=",
    "the pinned section": "pinned=",
    "validation: {fraction: 0.2}": "validation=0.2",
    "write null": "write None",
    "{fraction: 0.2}": '{"fraction": 0.2}',
    "{low: 1, high: 9}": '{"low": 1, "high": 9}',
}
_QUOTED = r'(?<![^\s(\[])"[^"]*"(?:[^"]*(?<![\s(\[])")*'
"""It goes on to each quote that opens nothing, since a user's text may have quotes of its own."""
_PATH = r'(?<![^\s(])(?:\w+:/)?/(?:(?![.:,;] )[^"])*(?:/|\.(?:csv|gz|json|parquet|tsv|xlsx|zip))'
"""It may have spaces, so it goes on to the last slash or file's ending in its clause."""
_ANOTHERS = r"(?s:\b(?:failed: |raised \w+ in |cannot be (?:computed|collected): ).*)"
_KEY = r"(?:data|holdouts|params|pinned|review|search|validation)(?:\.\w+)+"
_ADVICE = (
    *("warnings", "problems", "notes", "not_checked", "not_reached", "next_steps", "detail"),
    *("findings", "validation", "comparison"),
)
"""The fields of results that hold our sentences, and those that lead to more of them."""


@dataclass(frozen=True)
class Caller:
    """A function or a class of the Python interface, as far as messages depend on it."""

    arguments: Collection[str] | None = None
    """What it takes, if not all that `train` does. Advice names any other as one of `train`'s."""
    words: Mapping[str, str] = field(default_factory=dict)
    """Its own names for keys, and its own phrases."""
    keeps_keys: bool = False
    """Whether it was given a workflow's file or mapping, in which the user wrote such keys."""
    flat: Collection[str] = ("data", "search")
    """The sections whose keys are its arguments."""

    def says(self, message: str) -> str:
        phrases = {**_COMMANDS, **({} if self.keeps_keys else _YAML), **self.words}
        return _pattern(tuple(phrases)).sub(lambda found: self._name(found, phrases), message)

    def _name(self, found: re.Match[str], phrases: Mapping[str, str]) -> str:
        text, before, after = found[0], found.string[: found.start()], found.string[found.end() :]
        if found["phrase"] in phrases:
            return phrases[text]
        if found["phrase"]:
            return f"{self._argument(text[2:].replace('-', '_'))}="
        if not found["key"] or self.keeps_keys or not _is_key(text, after):
            return text
        section, *steps = text.split(".")
        name = steps.pop(0) if section in self.flat else section
        name = self._argument(self.words.get(f"{section}.{name}=", name), section)
        if steps:
            return name + "".join(f"[{s}]" if s.isdigit() else f'["{s}"]' for s in steps)
        is_subject = re.search(r"(^|[.:] )$", before) or after.startswith((":", "=", " is "))
        return name if is_subject else f"{name}="

    def _argument(self, name: str, section: str = "") -> str:
        is_taken = self.arguments is None or name in self.arguments
        return name if is_taken else f"{'search' if section == 'search' else 'train'}'s {name}"


@cache
def _pattern(phrases: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted((*phrases, *_PLACEMENT), key=len, reverse=True)
    names = f"(?P<phrase>{'|'.join(map(re.escape, longest_first))})|(?P<key>{_KEY})"
    kept = f"{_QUOTED}|{_PATH}|{_ANOTHERS}"
    return re.compile(rf"(?<![^\s(])(?:{names})(?:(?<= )|(?![\w/-]|\.\w))|{kept}")


def _is_key(text: str, after: str) -> bool:
    """Tell a workflow's key from a file's name, such as data.csv or search.json."""
    from orchestrator.records import parameters, search, workflow  # --help loads no pydantic

    section, name, *rest = text.split(".")
    if section == "holdouts":  # a name with a space in it is left whole
        return rest[0] in workflow.Source.model_fields if rest else after.startswith((":", " is "))
    known: dict[str, Collection[str]] = {
        "data": workflow.Data.model_fields,
        "params": parameters.KNOWN_NAMES,
        "pinned": workflow.Pin.model_fields,
        "review": workflow.Review.model_fields,
        "search": search.Search.model_fields,
        "validation": [*workflow.Validation.model_fields, "from"],
    }
    return name in known[section] and (name == "space" or all(map(str.isdigit, rest)))


class _CommandLine(Caller):
    def says(self, message: str) -> str:
        return message


COMMAND_LINE = _CommandLine()
_TRAIN = Caller()
_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


def in_python(message: str) -> str:
    """Return a message in the terms of the call under way, or else in those of `train`."""
    return (_caller.get() or _TRAIN).says(message)


@contextmanager
def called_by(caller: Caller) -> Iterator[None]:
    """Word the block's errors and notices for `caller`, unless another's call has led to it."""
    if _caller.get() is not None:
        yield
        return
    token = _caller.set(caller)
    try:
        yield
    except OrchestratorError as error:
        error.args = (caller.says(str(error)),)
        raise
    finally:
        _caller.reset(token)


def worded(listener: Listener) -> Listener:
    """Wrap `listener` to get notices in the caller's terms, whichever thread sends them."""
    caller = _caller.get() or COMMAND_LINE
    return lambda event: listener(
        replace(event, text=caller.says(event.text)) if isinstance(event, Notice) else event
    )


def from_python(
    function: F, caller: Caller | None = None, check: Callable[[F], F] = suggesting_keywords
) -> F:
    """Have a public function `check` its keywords, and word its errors, notices and advice."""
    checked = check(function)
    usual = caller or Caller(inspect.signature(function).parameters)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _caller.get() is not None:
            return checked(*arguments, **keywords)
        given = keywords.get("workflow")
        has_keys = given is not None and not hasattr(given, "model_dump")
        with called_by(replace(usual, keeps_keys=True) if has_keys else usual):
            return _advice_worded(checked(*arguments, **keywords))

    return cast(F, call)


def methods_from_python(caller: Caller | None = None) -> Callable[[C], C]:
    """Apply `from_python` to the public methods that a class defines, unless they have it."""

    def decorate(kind: C) -> C:
        for name, member in list(vars(kind).items()):
            is_public = inspect.isfunction(member) and not name.startswith("_")
            if is_public and not hasattr(member, "__wrapped__"):
                setattr(kind, name, from_python(member, caller))
        return kind

    return decorate


def _advice_worded(result: Any) -> Any:
    if not (is_dataclass(result) and type(result).__module__.startswith("orchestrator.results.")):
        return result

    def said(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(said, value))
        return in_python(value) if isinstance(value, str) else _advice_worded(value)

    changes = {name: said(value) for name, value in vars(result).items() if name in _ADVICE}
    return replace(cast(Any, result), **changes) if changes else result
