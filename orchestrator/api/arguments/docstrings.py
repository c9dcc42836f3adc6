"""Complete signatures and numpydoc docstrings at import, for `help`, Jupyter and the manual."""

import inspect
import re
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Any, TypeVar, get_args

from orchestrator.api.arguments.xgboost_keywords import taking_xgboosts_keywords
from orchestrator.records.wording import from_python

F = TypeVar("F", bound=Callable[..., Any])

COMMON = {
    "manifest": "A Run, a manifest.json or its folder, an exported .zip, or the start of a run id.",
    "data": "Paths, globs or URLs; a pandas, Polars, Dask or Arrow table; or an array.",
    "label": "The column or columns to predict. With data in memory, it may be an array.",
    "store": "The store's folder or URL. By default the manifest's, or else `.orchestrator`.",
    "progress": "Whether to show progress, or else a function that is given each event.",
    "workflow": "A workflow, its file or a mapping. The other arguments override its keys.",
    "settings": 'Dotted workflow keys to set, such as `{"params.eta": 0.1}`.',
    "upstream": "Files and scripts that the data was made from or by, to hash into the manifest.",
    "output": 'What to compute: "prediction", "margin", "contributions" (SHAP values) or "leaves".',
    "iteration_range": "The rounds to use, from `start` to before `stop`. The default is all.",
    "carry": "Input columns to give unchanged beside the predictions, or True for all of them.",
    "reasons": "How many of each row's largest contributions to give, with their features.",
    "lazy": "Whether to return a Dask frame. The default is yes for Dask data or over 1 GiB.",
    "later": "A labelled table to measure it on as well. That needs no stored rows.",
    "by": "Stored columns to give the metrics by. The default is the workflow's `review.by`.",
    "key": "A public key's PEM file, or several. Each must have signed the manifest.",
    "metrics": "The names of the metrics to compute. The default is those of the run.",
}
_PARAMETERS, _RETURNS = "\n\nParameters\n----------\n", "\n\nReturns\n-------\n"


def documented(function: F) -> F:
    """Spell out a function's `**options`, and add what its docstring does not describe.

    A result that is one of our classes is described by the first line of that class's docstring.
    The function also checks its keywords, and its messages name Python's arguments.
    """
    signature = inspect.signature(function)
    parameters, options = dict(signature.parameters), {}
    for rest in (p for p in signature.parameters.values() if p.kind == Parameter.VAR_KEYWORD):
        options = get_args(parameters.pop(rest.name).annotation)[0].__annotations__
    for name, hint in options.items():
        default = get_args(hint)[1].default
        parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default)
    text = with_parameters(inspect.getdoc(function) or "", parameters, options)
    result = signature.return_annotation
    if _RETURNS not in text and result.__module__.startswith("orchestrator."):
        summary = (result.__doc__ or "").partition("\n")[0]
        text += f"{_RETURNS}{result.__name__}\n    {summary}"
    function.__doc__ = text
    vars(function)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    if "params" in options:
        return from_python(function, check=taking_xgboosts_keywords)
    return from_python(function)


def with_parameters(docstring: str, names: Iterable[str], options: dict[str, Any]) -> str:
    """Return `docstring` with a Parameters section that describes `names`, in their order.

    Its own entries win over the `Help` in the annotations of `options`, and those over `COMMON`.
    """
    before, heading, returns = docstring.partition(_RETURNS)
    summary, _, written = before.partition(_PARAMETERS)
    texts = COMMON | {name: get_args(hint)[1].text for name, hint in options.items()}
    entries = {name: f"{name}\n    {text}" for name, text in texts.items()}
    for entry in re.split(r"\n(?=\w)", written):  # its first line has one name, or several
        entries |= dict.fromkeys(entry.partition("\n")[0].split(", "), entry)
    listed = dict.fromkeys(entries[name] for name in names if name in entries)
    return summary + _PARAMETERS + "\n".join(listed) + heading + returns
