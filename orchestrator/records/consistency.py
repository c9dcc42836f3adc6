"""What the readers of a manifest rely on besides its schema. Its hashes can be computed again."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from orchestrator.errors import DamagedError, InputError
from orchestrator.records.calibration import check_objective
from orchestrator.records.manifest import Manifest, Result
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.parameters import DART, GENERAL, OF_OBJECTIVES, Parameter
from orchestrator.records.recipe import output_count
from orchestrator.records.schema import Schema
from orchestrator.records.workflow import Split, Validation

_RESOLVED = ("objective", "eval_metric", "quantile_alpha", "expectile_alpha")
"""These have no default, but each run that they apply to has a value for them."""


def consistent(manifest: Manifest, where: str) -> Manifest:
    """Return the manifest, unless its result is one that no training gives."""
    problem = next(_contradictions(manifest.result), None)
    if problem:
        raise DamagedError(f"{where} was edited, and cannot be used: {problem}.")
    return manifest


def _contradictions(result: Result) -> Iterator[str]:
    """Yield what is wrong. Each check relies on the earlier ones."""
    recipe, schema, model = result.inputs.recipe, result.inputs.dataset.table_schema, result.model
    yield from _in_params(recipe.params)
    splits = filter(None, [recipe.split, *(recipe.calibration_splits or ())])
    if not all(_is_possible(split, schema) for split in splits):
        yield "its split is not one of its table"
    if (len(schema.targets) or None) != recipe.params.get("num_target"):
        yield "its labels do not fit its number of targets"
    if model.rounds > len(result.history):
        yield f"its model has {model.rounds:,} rounds, and its history {len(result.history):,}"
    if len(model.start_margin) not in (1, output_count(recipe.params)):
        yield "its start margin does not fit its outputs"
    if not _is_calibrated_as_asked(result):
        yield "its calibration or its threshold does not fit its recipe"
    if "train" not in result.rows:
        yield "it does not count its training rows"


def _is_calibrated_as_asked(result: Result) -> bool:
    recipe, fitted = result.inputs.recipe, result.model.calibration
    try:
        check_objective(recipe.params, recipe.calibration, recipe.threshold)
    except InputError:
        return False
    if fitted is None:
        return not (recipe.calibration or recipe.calibration_splits)
    has_rows = bool(recipe.split or result.inputs.validation) != bool(recipe.calibration_splits)
    shape = fitted.method, len(fitted.curves)
    return has_rows and shape == (recipe.calibration, output_count(recipe.params))


def _in_params(params: Mapping[str, Any]) -> Iterator[str]:
    """Check the parameters that this release knows. Only training needs to know them all."""
    for name, parameter in (GENERAL | DART | OF_OBJECTIVES).items():
        if name in params and not _is_resolved(parameter, params[name]):
            yield f"params.{name} has a value that is never recorded"
    own = OBJECTIVES[params["objective"]].own if "objective" in params else ()
    needed = GENERAL | {name: OF_OBJECTIVES[name] for name in own}
    for name, parameter in (needed | DART if params.get("booster") == "dart" else needed).items():
        if name not in params and (parameter.default is not None or name in _RESOLVED):
            yield f"params.{name} is missing"


def _is_resolved(parameter: Parameter, value: Any) -> bool:
    with suppress(ValueError, TypeError, RecursionError, MemoryError):  # text is parsed as Python
        return bool(parameter.parse(value) == value)
    return False


def _is_possible(split: Split, schema: Schema) -> bool:
    texts = {None, *(column.name for column in schema.columns if column.is_text)}
    with suppress(InputError):
        is_whole = Validation.parse(split.plain(), "").split == split
        return is_whole and {split.by, split.column} <= texts
    return False
