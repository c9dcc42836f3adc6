"""Arguments that are given as None. Each takes its key out of the workflow, if there is one."""

from collections.abc import Mapping
from typing import Any

from orchestrator.api.arguments.xgboost_keywords import RENAMED
from orchestrator.errors import InputError
from orchestrator.records.custom import ROLES, NamedCode
from orchestrator.records.parameters import canonical_name
from orchestrator.records.workflow import Data, Workflow

_OF_THE_ROWS = (
    *("features", "drop", "categorical", "id", "keep", "weight", "base_margin", "exposure"),
    *("group", "partition_by", "filter", "missing", "missing_in"),
)
"""The keys of `data` that a stored dataset has applied for good."""


def _nones(given: Mapping[str, Any]) -> list[str]:
    return [name for name, value in given.items() if value is None]


def removed_keys(options: Mapping[str, Any]) -> dict[str, None]:
    """Return the dotted workflow keys that the options set to None."""
    names = [RENAMED.get(name) or canonical_name(name) for name in _nones(options)]
    keys = [name for name in names if name in Workflow.model_fields]
    keys += [f"data.{name}" for name in names if name in Data.model_fields]
    review = options.get("review")
    keys += [f"review.{name}" for name in _nones(review if isinstance(review, Mapping) else {})]
    return dict.fromkeys([*keys, "watch"] if "holdouts" in keys else keys)


def without_nones(
    workflow: Workflow, given: Mapping[str, Any], settings: Mapping[str, Any]
) -> Workflow:
    """Take out what no one key names: a parameter in any spelling, and a function of the user's.

    `given` has the keywords as they were passed, and `settings` the keys that they set.
    """
    named = given.get("params")
    names = [name for name in _nones(given) if name != "objective"]  # that one is the function
    gone = {*map(canonical_name, names + _nones(named if isinstance(named, Mapping) else {}))}
    params = {
        name: value
        for name, value in workflow.params.items()
        if canonical_name(name) not in gone or f"params.{name}" in settings
    }
    custom = workflow.custom
    if custom:
        keys = custom.plain() | {
            name: None for name in _nones(given) if name in (*ROLES, "maximize")
        }
        keys["per_query"] = [role for role in custom.per_query or () if keys[role]] or None
        keys["maximize"] = keys.get("metric") and keys.get("maximize")
        custom = NamedCode.parse(keys, "custom")
    return workflow.model_copy(update={"params": params, "custom": custom})


def refuse_if_stored(stored: Data, keys: Mapping[str, None]) -> None:
    """Refuse to take out what the rows of a stored dataset were made with."""
    for name in _OF_THE_ROWS:
        if f"data.{name}" in keys and getattr(stored, name):
            raise InputError(
                f"{name} is None, but dataset {str(stored.dataset)[:12]} was stored with it, and "
                "its rows are taken as they are. Train from the table itself to change it."
            )
