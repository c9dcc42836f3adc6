"""Conversion of the tables and settings that a function is given to sources and a workflow."""

import os
from collections.abc import Mapping
from typing import Any

from orchestrator.api.arguments import arrays, survival
from orchestrator.api.arguments.options import Table
from orchestrator.compat.polars_plans import is_lazy_frame
from orchestrator.errors import InputError
from orchestrator.records.locations import Location, absolute
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import SELECTORS, RecordedWorkflow, Source, Workflow
from orchestrator.records.workflow_file import load_workflow, overridden
from orchestrator.tables.readers.frames import frame_name
from orchestrator.tables.readers.sql import refused_query


def _locate(table: Table) -> tuple[list[str] | None, Any]:
    """Return (absolute paths, None) for files, and (None, the table) for a table in memory."""
    entries = table if isinstance(table, list | tuple) else [table]
    if entries and all(isinstance(entry, str | os.PathLike) for entry in entries):
        return [absolute(entry) for entry in entries], None
    features, _ = arrays.unpaired(table)
    if not is_lazy_frame(features):
        frame_name(features)
    return None, table


def source_of(
    table: Table, options: Mapping[str, Any], manifest: Manifest, *, replayed: bool = False
) -> tuple[Source, Any]:
    """Return the source of new data for a recorded model, and its table if that is in memory."""
    paths, frame = _locate(table)
    source = Source.parse({**options, "path": paths}, "Reading options")
    _check_selectors(source)
    if not replayed:
        arrays.check_order(*arrays.unpaired(frame))
    objective = manifest.result.inputs.recipe.params["objective"]
    return source, arrays.joined(frame, manifest.provenance.workflow.data, objective)


def _check_selectors(source: Source) -> None:
    for name in SELECTORS:
        if getattr(source, name) is not None and not source.path:
            raise InputError(f"{name} is set, but there is no path of a table or a database.")


def _queries(workflow: Mapping[str, Any]) -> list[str]:
    holdouts = workflow.get("holdouts") or {}
    sources = [workflow.get("data"), workflow.get("validation"), *holdouts.values()]
    return [source["query"] for source in sources if source and "query" in source]


def workflow_of(
    base: Workflow | Location | Mapping[str, Any] | None,
    data: Table,
    validation: Any,
    holdouts: Mapping[str, Any] | None,
    settings: Mapping[str, Any],
    *,
    targets: bool = False,
    allow_code: bool = False,
) -> tuple[Workflow, dict[str, Any]]:
    """Return the workflow as the arguments override it, and the in-memory tables by set.

    With `targets`, an array of two labels is no survival's bounds, even if no objective says so.
    """
    frames = {}
    placed: dict[str, Any] = {}

    def section(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        paths, frame = _locate(value)
        if frame is not None:
            arrays.check_order(*arrays.unpaired(frame))
            frames[name] = frame
        return {"path": paths}

    settings = dict(settings)
    beside = {
        role: settings[f"data.{role}"]
        for role in arrays.ROLES
        if arrays.is_array(settings.get(f"data.{role}"), role, data)
    }
    data, paired = arrays.unpaired(data)
    beside |= paired
    if beside:
        if data is None or _locate(data)[0]:
            raise InputError(f"{next(iter(beside))} can be an array only if the data is in memory.")
        data, beside = arrays.plain(data, beside)
        names = arrays.default_names(beside, data, bounds=not targets)
        data = (data, beside)
        settings |= {f"data.{role}": name for role, name in names.items()}
    if data is not None:
        if isinstance(data, Mapping):
            frame_name(data)  # raises, since a mapping is not a table
        placed |= {"data.dataset": None, "data.path": section("train", data)["path"]}
    if isinstance(validation, int | float):
        placed["validation"] = {"fraction": validation}
    elif validation is not None:
        placed["validation"] = section("validation", validation)
    if holdouts is not None:
        placed["holdouts"] = {str(name): section(str(name), v) for name, v in holdouts.items()}
    if base is None and data is None and "data.dataset" not in settings:
        raise InputError("Give the data and its label, or a workflow.")
    if isinstance(base, str | os.PathLike):
        workflow = load_workflow(base, placed | settings)
    else:
        content = base.plain() if isinstance(base, Workflow) else base or {}
        workflow = Workflow.parse(overridden(content, placed | settings), "The workflow")
    if isinstance(base, RecordedWorkflow) and not allow_code:
        typed = _queries(overridden({}, placed | settings))
        recorded = [query for query in _queries(workflow.plain()) if query not in typed]
        if recorded:
            remedy = "If you trust it, save the workflow as a file, or give train allow_code=True."
            raise refused_query(recorded[0], remedy)
    objective = workflow.params.get("objective")
    if "label" in beside:
        features = frames["train"][0]
        survival.refuse_events_as_bounds(beside["label"], objective)
        beside["label"] = survival.as_label(beside["label"], objective)
        bounds = not (targets or workflow.data.has_targets(objective))
        label = arrays.default_names(beside, features, bounds=bounds)["label"]
        renamed = {"label": label if isinstance(label, str) else tuple(label)}
        workflow = workflow.model_copy(update={"data": workflow.data.model_copy(update=renamed)})
    for source in filter(None, (workflow.data, workflow.validation)):
        _check_selectors(source)
    named = {name: arrays.joined(frame, workflow.data, objective) for name, frame in frames.items()}
    return workflow.with_paths(absolute), named
