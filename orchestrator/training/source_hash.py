"""A hash of a user's function that changes whenever what it computes may.

A finished run is taken from the store, so the source alone will not do: a constant that was changed
in another cell would bring back the old model. The hash takes in what the function refers to.
"""

import dis
import functools
import inspect
import os
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import cloudpickle
import numpy as np
import psutil

from orchestrator.errors import InputError, quoted
from orchestrator.records.base import digest_of, sha256

_INSTALLED = ("site-packages", "dist-packages")


def _is_users(module: str | None) -> bool:
    """Return whether a module is the user's. A library's is hashed by its name alone."""
    top = (module or "__main__").partition(".")[0]
    if top == "orchestrator" or top in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return file is None or top == "__main__" or _is_users_file(file)


def _is_users_file(file: str) -> bool:
    standard = Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    return not standard and set(_INSTALLED).isdisjoint(Path(file).parts)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _source(function: FunctionType) -> str:
    code, name = function.__code__, quoted(function.__qualname__)
    try:
        text = textwrap.dedent(inspect.getsource(code))
    except OSError:
        raise InputError(
            f"The source of {name} cannot be read, so it cannot be recorded. "
            "Define it in a file or a notebook."
        ) from None
    file = Path(code.co_filename)
    if file.is_file() and os.path.getmtime(file) > psutil.Process().create_time():
        try:
            loaded = code in _nested(compile(file.read_bytes(), file, "exec", dont_inherit=True))
        except SyntaxError:
            loaded = False
        if not loaded:
            raise InputError(f"{file} has changed since {name} was imported. Import it again.")
    return text


def _refuse_own_imports(function: FunctionType) -> None:
    """Refuse imports of the user's code inside a function: they are neither hashed nor sent."""
    for code in _nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or _imports_users(step.argval)):
                raise InputError(
                    f"{quoted(function.__qualname__)} imports {'.' * level.argval}{step.argval} "
                    "as it runs, so that code cannot be recorded. Import it outside the function."
                )


def _imports_users(module: str) -> bool:
    top = module.partition(".")[0]
    if top in sys.modules or top in sys.stdlib_module_names:
        return _is_users(top)
    spec = find_spec(top)
    if spec is None:
        return True
    return any(map(_is_users_file, spec.submodule_search_locations or [spec.origin or ""]))


def _is_written(name: str, member: Any) -> bool:
    """Return whether the user wrote a class member, not Python, a dataclass or a named tuple."""
    if not name.startswith("__"):
        return not name.startswith("_abc_")
    code = getattr(inspect.unwrap(member), "__code__", None)
    generated = code is None or code.co_filename == "<string>" or name.startswith("__annotate")
    return name == "__call__" or not (generated or member.__module__ in sys.stdlib_module_names)


class SourceHash:
    def __init__(self, function: Any) -> None:
        self.modules: set[ModuleType] = set()
        """The modules whose code the hash covers."""
        self._seen: dict[int, int] = {}
        self._home = getattr(function, "__module__", None)
        self.sha256 = digest_of(self._describe(function, ()))

    def _counts(self, module: str | None) -> bool:
        counts = module == self._home or _is_users(module)
        if counts:
            self.modules.update(filter(None, [sys.modules.get(module or "")]))
        return counts

    def _describe(self, value: Any, names: tuple[str, ...]) -> Any:
        """Describe `value` as JSON. `names` are those that the function referring to it uses."""

        def parts(values: Any) -> list[Any]:
            return [self._describe(item, names) for item in values]

        match value:
            case None | bool() | int() | float() | complex() | str() | bytes() | range():
                return repr(value.item() if isinstance(value, np.generic) else value)
            case np.ndarray() | np.generic() if value.dtype != object:
                return [value.dtype.str, value.shape, sha256(value.tobytes())]
            case list() | tuple() | dict() if type(value) not in (list, tuple, dict):
                items = [*value.items()] if isinstance(value, dict) else [*value]
                factory = getattr(value, "default_factory", None)
                return parts([type(value), items, factory, getattr(value, "__dict__", None) or {}])
            case list() | tuple():
                return parts(value)
            case set() | frozenset():
                return sorted(parts(value), key=repr)
            case dict():
                return parts(value.items())
            case functools.partial():
                return parts([value.func, value.args, value.keywords])
            case MethodType():
                return parts([value.__func__, value.__self__])
            case staticmethod() | classmethod():
                return parts([value.__func__])
            case property():
                return parts([value.fget])
            case BuiltinMethodType() | MethodWrapperType() if not isinstance(
                value.__self__, ModuleType | None
            ):
                return parts([value.__name__, value.__self__])
            case np.ufunc() if value.__name__.endswith("(vectorized)"):
                raise InputError("np.frompyfunc hides its function. Use np.vectorize.")
            case np.ufunc():
                return value.__name__
            case ModuleType() if not self._counts(value.__name__):
                return value.__name__
        if id(value) in self._seen and not isinstance(value, ModuleType):
            return self._seen[id(value)]
        self._seen[id(value)] = len(self._seen)
        return self._compound(value, names)

    def _compound(self, value: Any, names: tuple[str, ...]) -> Any:
        if isinstance(value, ModuleType):
            used = [name for name in names if name in vars(value)]
            rest = tuple(name for name in names if name not in used)
            return [[name, self._describe(vars(value)[name], rest)] for name in used]
        if isinstance(value, FunctionType) and self._counts(value.__globals__.get("__name__")):
            return self._function(value)
        inner = inspect.unwrap(value)
        if inner is not value and callable(value):  # such as numba's
            return self._describe(inner, names)
        if isinstance(value, type) and self._counts(value.__module__):
            members = {name: item for name, item in vars(value).items() if _is_written(name, item)}
            return self._describe([value.__bases__, members], names)
        if inspect.isroutine(value) or isinstance(value, type):
            return f"{(value.__module__ or '').partition('.')[0]}:{value.__qualname__}"
        if hasattr(value, "__dict__") and self._counts(type(value).__module__):
            return self._describe([type(value), vars(value)], names)
        return sha256(cloudpickle.dumps(value))

    def _function(self, function: FunctionType) -> Any:
        _refuse_own_imports(function)
        codes = _nested(function.__code__)
        names = tuple(sorted({name for code in codes for name in code.co_names}))
        referred = inspect.getclosurevars(function).nonlocals.items()
        scope = function.__globals__
        defaults = [function.__defaults__, function.__kwdefaults__]
        loaded = [(name, scope[name]) for name in _globals(function) if name in scope]
        known = [defaults, sorted(referred), loaded, *sorted(vars(function).items())]
        return [_source(function), self._describe(known, names)]


def _globals(function: FunctionType) -> list[str]:
    steps = (step for code in _nested(function.__code__) for step in dis.get_instructions(code))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
