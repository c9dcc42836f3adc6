"""Adding the shared arguments to a function's signature and docstring, for `help` and Jupyter."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, TypeVar, get_args

F = TypeVar("F", bound=Callable[..., Any])

_COMMON = {
    "manifest": "A Run, a manifest.json or its folder, an exported .zip, or the start of a run id.",
    "data": "Paths, globs or URLs; a pandas, Polars, Dask or Arrow table; or an array.",
    "label": "The column to predict. With data in memory, it may be an array.",
    "store": "The store's folder or URL. By default the manifest's, or else `.orchestrator`.",
    "progress": "Whether to show progress, or else a function that is given each event.",
    "workflow": "A workflow, its file or a mapping. The other arguments override its keys.",
    "settings": 'Dotted workflow keys to set, such as `{"params.eta": 0.1}`.',
    "output": '"prediction", "margin", or "contributions" for SHAP values.',
    "lazy": "Whether to return a Dask frame. By default for Dask data and files of over 1 GiB.",
    "metrics": "The metrics to compute. By default, the run's own.",
}


def documented(function: F) -> F:
    """Spell out `**options`, and describe each argument that the docstring does not describe."""
    signature, text = inspect.signature(function), inspect.getdoc(function) or ""
    parameters, helps = dict(signature.parameters), dict(_COMMON)
    for rest in (p for p in signature.parameters.values() if p.kind == Parameter.VAR_KEYWORD):
        del parameters[rest.name]
        for name, hint in get_args(rest.annotation)[0].__annotations__.items():
            (about,) = hint.__metadata__
            helps[name] = about.text or helps[name]
            parameters.setdefault(
                name, Parameter(name, Parameter.KEYWORD_ONLY, default=about.default)
            )
    shared = [f"{n}\n    {helps[n]}\n" for n in parameters if n in helps and f"\n{n}\n" not in text]
    heading = "\n\nParameters\n----------\n"
    before, _, after = text.partition("\n\nReturns\n")
    summary, _, own = before.partition(heading)
    listed = "".join([own and f"{own}\n", *shared])
    function.__doc__ = summary + heading + listed + (after and f"\nReturns\n{after}")
    vars(function)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    return function
