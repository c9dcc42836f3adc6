"""Comparing two runs: why they differ, and by how much."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.engines.start import has_gpu_start
from orchestrator.errors import DamagedError
from orchestrator.events import ignore
from orchestrator.model.comparing import NamedForest, first_difference, first_other_cover
from orchestrator.predicting.predictor import BatchPredictor
from orchestrator.records.locations import Location
from orchestrator.records.manifest import ARITHMETIC, GPU_START, RECORDED_START, Manifest
from orchestrator.records.schema import Schema
from orchestrator.replaying import changes
from orchestrator.results.differences import Diff, Difference, Effect
from orchestrator.reviewing.row_changes import other_rows, row_changes
from orchestrator.reviewing.stored_rows import inputs_for
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.store.chunks import read_chunk
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.reviewing.compare_models import ComparisonRequest

SAMPLE_ROWS = 100_000


def _differences(
    facts: Callable[[Manifest], dict[str, Any]], *runs: UnverifiedRun
) -> list[Difference]:
    a, b = (facts(run.manifest) for run in runs)
    return [Difference(n, a.get(n), b.get(n)) for n in {**a, **b} if a.get(n) != b.get(n)]


def _recipe(manifest: Manifest) -> dict[str, Any]:
    inputs = manifest.result.inputs
    settings = changes.settings(inputs)
    if settings["arithmetic"] in (RECORDED_START, GPU_START):  # the other device calls it this
        settings["arithmetic"] = ARITHMETIC
    settings["start margin"] = "a GPU's own" if has_gpu_start(inputs) else "as recorded"
    settings["classes"] = manifest.result.model.classes
    settings |= {f"custom.{key}": value for key, value in settings.pop("custom", {}).items()}
    shown_elsewhere = ("dataset", "validation", "xgboost", "device")
    return {key: value for key, value in settings.items() if key not in shown_elsewhere}


def _columns(manifest: Manifest) -> dict[str, Any]:
    schema = manifest.result.inputs.dataset.table_schema
    roles: dict[str, Any] = {}
    for column in schema.columns:
        also = f"{roles[column.name]}; " if column.name in roles else ""
        roles[column.name] = f"{also}{column.role}, {column.kind}"
    return roles | {"(sparse features)": schema.sparse}


def _metrics(manifest: Manifest) -> dict[str, Any]:
    by_set = manifest.result.metrics.items()
    scores = {f"{name} {metric}": value for name, each in by_set for metric, value in each.items()}
    return scores | {"intercept": manifest.result.model.base_score}


def diff(
    a: UnverifiedRun,
    b: UnverifiedRun,
    store_at: Location | None,
    table: "ComparisonRequest | None" = None,
) -> Diff:
    bundles = [Bundle.of(opened, store_at) for opened in (a, b)]
    stores = [opened.store(store_at) for opened in (a, b)]
    old, new = a.manifest.result, b.manifest.result
    models = [
        NamedForest.of(x.model, x.manifest.result.inputs.dataset.table_schema) for x in bundles
    ]
    same = old.model.digest == new.model.digest
    parting = first_other_cover(models[0], models[1].forest) if same else first_difference(*models)
    after_trees = [(x.model.calibration, x.inputs.recipe.threshold) for x in (old, new)]
    same = same and after_trees[0] == after_trees[1]
    comparison = None
    if table:
        from orchestrator.reviewing.compare_models import compare_models  # it loads Dask

        comparison = compare_models(bundles, stores, table)
    notes, rows, effect = [], {}, None
    pairs = {
        "train": (old.inputs.dataset, new.inputs.dataset),
        "validation": (old.inputs.validation, new.inputs.validation),
        **{n: (old.holdouts[n], new.holdouts[n]) for n in old.holdouts if n in new.holdouts},
    }
    try:
        for name, (before, after) in pairs.items():
            if before and after and before.id != after.id:
                rows[name] = row_changes(stores, before, after)
            elif (before is None) != (after is None):
                notes.append(f"Only {'B' if after else 'A'} has a validation table of its own.")
        effect = None if same else _effect(bundles, stores)
        if not same and effect is None:
            notes.append("The predictions are not compared: the models' columns or outputs differ.")
    except DamagedError as error:
        notes.append(f"The rows could not all be compared. {error}")
    schema = _differences(_columns, a, b)
    if not schema and models[0].names != models[1].names:
        schema = [Difference("(order of the features)", *(model.names for model in models))]
    return Diff(
        same_model=same and parting is None,
        a=old.model.digest,
        b=new.model.digest,
        recipe=_differences(_recipe, a, b),
        environment=_differences(changes.recorded_environment, a, b),
        schema=schema,
        rows=rows,
        first_difference=parting,
        metrics=_differences(_metrics, a, b),
        predictions=effect,
        notes=notes,
        other_rows=other_rows(old, new, rows),
        comparison=comparison,
    )


def _needs(schema: Schema) -> set[tuple[str, str, bool]]:
    columns = schema.only("feature", "base_margin", "exposure").columns
    sparse = {("", "sparse", False)} if schema.sparse else set()
    return {(column.name, column.role, column.is_text) for column in columns} | sparse


def _effect(bundles: list[Bundle], stores: list[Store]) -> Effect | None:
    """Compare the two models' predictions on a sample of one run's rows, if both can take them."""
    datasets = [bundle.manifest.result.inputs.dataset for bundle in bundles]
    schemas = [dataset.table_schema for dataset in datasets]
    needed = _needs(schemas[0]) | _needs(schemas[1])
    at = next((at for at in (1, 0) if needed <= _needs(schemas[at])), None)
    predictors = [BatchPredictor(bundle, ignore) for bundle in bundles]
    if at is None or set(predictors[0].empty_columns()) != set(predictors[1].empty_columns()):
        return None
    dataset, gaps, flips = datasets[at], [], []
    if datasets[0].id == datasets[1].id and not stores[at].exists(f"datasets/{dataset.id}.json"):
        at = 1 - at  # the replay of a zip has no store of its own
    # Rows are chunked in the order of a hash, so whole chunks are a fair sample of a partition.
    for ref in dataset.chunks[:: max(dataset.rows // SAMPLE_ROWS, 1)]:
        chunk = read_chunk(stores[at], ref, schemas[at])
        first, second = (
            predictor.predict_encoded(
                *inputs_for(chunk, schemas[at], trained, predictor.categories)
            )
            for predictor, trained in zip(predictors, schemas, strict=True)
        )
        if bundles[at].manifest.result.inputs.recipe.objective.classifies:
            decided = [name for name in first if name.startswith("prediction")]
            changed = [np.array(first.pop(name)) != np.array(second.pop(name)) for name in decided]
            flips.append(np.any(changed, axis=0))
        apart = [np.abs(np.subtract(first[name], second[name], dtype=np.float64)) for name in first]
        gaps.append(np.nan_to_num(np.max(apart, axis=0)) if apart else flips[-1])
    gap = np.concatenate(gaps)
    flipped = float(np.concatenate(flips).mean()) if flips else None
    return Effect(len(gap), "AB"[at], float(gap.mean()), float(gap.max()), flipped)
