"""A user's own functions, which are passed in, or imported if the user allows it."""

import functools
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.errors import InputError, first_line, quoted, suggesting_keywords
from orchestrator.records.custom import ROLES, Custom, Function, NamedCode

UserFunction = Callable[..., Any]


@dataclass(frozen=True)
class Code:
    record: Custom
    pickled: bytes
    """The functions, pickled for the workers. They are never stored."""


@dataclass(frozen=True)
class UserCode:
    """The functions that the user passed in, and whether others may be imported."""

    objective: UserFunction | None = None
    metric: UserFunction | None = None
    allow_code: bool = False
    folders: tuple[str, ...] = (".",)
    """The folders in which a module is looked for first."""

    def laid_over(self, named: NamedCode | None, maximize: bool | None) -> NamedCode | None:
        """Return a workflow's `custom` section, overridden by the functions passed in."""
        keys = named.plain() if named else {}
        paths = {role: _path(role, f) for role in ROLES if (f := getattr(self, role)) is not None}
        # What the section says of a function does not hold for another one in its place.
        kept = [r for r in keys.get("per_query", ()) if paths.get(r, keys[r]) == keys[r]]
        marked = [r for r in ROLES if r in kept or _is_marked(getattr(self, r))]
        keys |= paths | {"per_query": marked or None}
        if maximize is not None:
            keys["maximize"] = maximize
        return NamedCode.parse(keys, "custom") if any(keys.values()) else None

    def refuse_unused(self, *recorded: Custom | None) -> None:
        for role in ROLES:
            if getattr(self, role) and not any(getattr(run, role, None) for run in recorded):
                raise InputError(f"The run had no {role} of its own, so it takes none.")

    def meant_for(self, one: Custom | None, line: Sequence[Custom | None]) -> "UserCode":
        """Keep a function only if `one` has the same as the latest run in `line` that has one."""
        kept: dict[str, Any] = {}
        for role in ROLES:
            latest = next(filter(None, (getattr(run, role, None) for run in line)), None)
            kept[role] = getattr(self, role) if getattr(one, role, None) == latest else None
        return replace(self, **kept)

    def code(self, named: NamedCode | None) -> Code | None:
        if named is None or not (named.objective or named.metric):
            return None
        import cloudpickle

        from orchestrator.training.source_hash import SourceHash

        paths = {role: path for role in ROLES if (path := getattr(named, role))}
        marked = {r: getattr(self, r) or self._imported(r, path) for r, path in paths.items()}
        listed = named.per_query or ()
        per_query = [r for r, f in marked.items() if r in listed or _is_marked(f)]
        functions: dict[str, Any] = {role: _unmarked(function) for role, function in marked.items()}
        with ExitStack() as stack:
            try:
                hashes = {role: SourceHash(function) for role, function in functions.items()}
                # A worker may lack the user's module, or hold an older copy of it.
                for module in {module for hashed in hashes.values() for module in hashed.modules}:
                    if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                        cloudpickle.register_pickle_by_value(module)
                        stack.callback(cloudpickle.unregister_pickle_by_value, module)
                pickled = cloudpickle.dumps(functions | {"per_query": per_query})
            except (TypeError, ValueError, RecursionError, cloudpickle.pickle.PickleError) as error:
                raise InputError(
                    f"{' or '.join(paths.values())} refers to something that cannot be sent to a "
                    f"worker: {first_line(error)}."
                ) from None
        records: dict[str, Function] = {
            role: Function(
                path=path, sha256=hashes[role].sha256, per_query=role in per_query or None
            )
            for role, path in paths.items()
        }
        return Code(Custom(**records, maximize=named.maximize or None), pickled)

    def _imported(self, role: str, path: str) -> UserFunction:
        if not self.allow_code:
            raise InputError(
                f"The {role} is the function {quoted(path)}, and no code is run unasked. If you "
                f"trust the {role}, use --allow-code."
            )
        searched = sys.path[:]
        sys.path[:0] = map(os.path.abspath, self.folders)
        try:
            function: UserFunction = pkgutil.resolve_name(path)
        except Exception as error:  # the module is the user's
            raise InputError(
                f"Cannot import the {role} {quoted(path)}: {first_line(error)}. Put its module in "
                "the current folder or on PYTHONPATH."
            ) from None
        finally:
            sys.path[:] = searched
        if not callable(function):
            raise InputError(f"The {role} {quoted(path)} is not a function.")
        return function


def _path(role: str, function: Any) -> str:
    if not callable(function):
        raise InputError(
            f"{role}= takes a function of your own. Give one of XGBoost's by its name in params."
        )
    function = _unmarked(function)
    while isinstance(function, functools.partial):
        function = _unmarked(function.func)
    named = function if hasattr(function, "__qualname__") else type(function)
    if named.__name__ == "<lambda>":
        raise InputError(f"The {role} is a lambda, which has no name to record. Use def.")
    return f"{getattr(named, '__module__', None) or '__main__'}:{named.__qualname__}"


class PerQuery:
    """A marked function. It can still be called, and the function itself is left as it was."""

    def __init__(self, function: UserFunction) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


@suggesting_keywords
def per_query(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark an objective or a metric of your own as one that takes a whole query at a time.

    Use it as a decorator, or call it on a function that you did not write. The run needs `group`.

    Parameters
    ----------
    function
        An objective gets one query's labels and margins, and returns each row's gradient and
        hessian, and optionally the query's loss. A metric gets the labels and the predictions, and
        returns one number, or NaN to leave the query out.
    """
    if not callable(function):
        raise InputError(f"per_query takes a function, not a {type(function).__name__}.")
    return PerQuery(_unmarked(function))


def _unmarked(function: UserFunction) -> UserFunction:
    return function.function if isinstance(function, PerQuery) else function


def _is_marked(function: UserFunction | None) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return isinstance(function, PerQuery)
