"""Comparing two runs: why they differ, and by how much."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.errors import DamagedError
from orchestrator.events import ignore
from orchestrator.exact.arrays import F32, Array
from orchestrator.ingest.shards import values_of
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Schema
from orchestrator.results.differences import Diff, Difference, Effect
from orchestrator.runs.bundle import Bundle, Opened
from orchestrator.runs.lineage.row_changes import row_changes
from orchestrator.runs.predict.predictor import Predictor
from orchestrator.runs.replay import changes
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.store import Store
from orchestrator.tables.encoding.categories import recode
from orchestrator.trees import model_file
from orchestrator.trees.comparing import NamedForest, first_difference
from orchestrator.trees.forest import Forest

SAMPLE_ROWS = 100_000


def _differences(facts: Callable[[Manifest], dict[str, Any]], *runs: Opened) -> list[Difference]:
    a, b = (facts(run.manifest) for run in runs)
    return [Difference(n, a.get(n), b.get(n)) for n in {**a, **b} if a.get(n) != b.get(n)]


def _recipe(manifest: Manifest) -> dict[str, Any]:
    found = changes.settings(manifest.result.inputs)
    found["classes"] = manifest.result.model.classes
    found |= {f"custom.{key}": value for key, value in found.pop("custom", {}).items()}
    shown_elsewhere = ("dataset", "validation", "xgboost", "device")
    return {key: value for key, value in found.items() if key not in shown_elsewhere}


def _columns(manifest: Manifest) -> dict[str, Any]:
    schema = manifest.result.inputs.dataset.layout
    found: dict[str, Any] = {}
    for column in schema.columns:
        also = f"{found[column.name]}; " if column.name in found else ""
        found[column.name] = f"{also}{column.role}, {column.kind}"
    return found | {"(sparse features)": schema.sparse}


def _metrics(manifest: Manifest) -> dict[str, Any]:
    by_set = manifest.result.metrics.items()
    found = {f"{name} {metric}": value for name, each in by_set for metric, value in each.items()}
    return found | {"intercept": manifest.result.model.base_score}


def _named(bundle: Bundle) -> NamedForest:
    booster = model_file.load(bundle.model)
    names = [feature.name for feature in bundle.manifest.result.inputs.dataset.layout.features]
    return NamedForest(Forest.of(booster), names, model_file.categories_of(booster))


def diff(a: Opened, b: Opened, store_at: Location | None) -> Diff:
    bundles = [Bundle.of(opened, store_at) for opened in (a, b)]
    stores = [opened.store(store_at) for opened in (a, b)]
    old, new = a.manifest.result, b.manifest.result
    same, models = old.model.digest == new.model.digest, list(map(_named, bundles))
    notes, rows, effect = [], {}, None
    pairs = {
        "train": (old.inputs.dataset, new.inputs.dataset),
        "validation": (old.inputs.validation, new.inputs.validation),
    }
    try:
        for name, (before, after) in pairs.items():
            if before and after and before.id != after.id:
                rows[name] = row_changes(stores, before, after)
            elif (before is None) != (after is None):
                notes.append(f"Only {'B' if after else 'A'} has a validation table of its own.")
        if not same and (effect := _effect(bundles, stores)) is None:
            notes.append("The predictions are not compared: the models' columns or outputs differ.")
    except DamagedError as error:
        notes.append(f"The rows could not all be compared. {error}")
    schema = _differences(_columns, a, b)
    if not schema and models[0].names != models[1].names:
        schema = [Difference("(order of the features)", *(model.names for model in models))]
    return Diff(
        same_model=same,
        a=old.model.digest,
        b=new.model.digest,
        recipe=_differences(_recipe, a, b),
        environment=_differences(changes.recorded_environment, a, b),
        schema=schema,
        rows=rows,
        first_difference=None if same else first_difference(*models),
        metrics=_differences(_metrics, a, b),
        predictions=effect,
        notes=notes,
    )


def _needs(schema: Schema) -> set[tuple[str, str, bool]]:
    columns = schema.only("feature", "base_margin", "exposure").columns
    sparse = {("", "sparse", False)} if schema.sparse else set()
    return {(column.name, column.role, column.is_text) for column in columns} | sparse


def _effect(bundles: list[Bundle], stores: list[Store]) -> Effect | None:
    """Compare the two models' predictions on a sample of one run's rows, if both can take them."""
    datasets = [bundle.manifest.result.inputs.dataset for bundle in bundles]
    wanted = _needs(datasets[0].layout) | _needs(datasets[1].layout)
    at = next((at for at in (1, 0) if wanted <= _needs(datasets[at].layout)), None)
    predictors = [Predictor(bundle, ignore) for bundle in bundles]
    if at is None or set(predictors[0].empty()) != set(predictors[1].empty()):
        return None
    dataset, gaps, flips = datasets[at], [], []
    if datasets[0].id == datasets[1].id and not stores[at].exists(f"datasets/{dataset.id}.json"):
        at = 1 - at  # the replay of a zip has no store of its own
    # Rows are chunked in the order of a hash, so whole chunks are a fair sample of a partition.
    for ref in dataset.chunks[:: max(dataset.rows // SAMPLE_ROWS, 1)]:
        chunk = read_chunk(stores[at], ref, dataset.layout)
        first, second = (
            predictor.columns(*_inputs(chunk, dataset.layout, own.layout, predictor.categories))
            for predictor, own in zip(predictors, datasets, strict=True)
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


def _inputs(
    chunk: Chunk, stored: Schema, wanted: Schema, categories: list[list[str]]
) -> tuple[Array, F32 | None, F32 | None]:
    """Return a chunk's features, base margin and exposure for a model with the `wanted` schema."""
    if wanted.sparse:
        features = chunk.features.copy()
        features.resize(len(chunk.key), wanted.sparse)
    else:
        positions = {column.name: at for at, column in enumerate(stored.dense_features)}
        features = chunk.features[:, [positions[column.name] for column in wanted.features]]
        for at, column in enumerate(wanted.features):
            if column.is_text:
                source, words = positions[column.name], pa.array(categories[at], pa.large_string())
                codes = np.append(recode(chunk.vocabularies[source], words), np.nan)
                features[:, at] = codes[chunk.codes(source)]
    base_margin, exposure = (
        values_of(chunk, stored, role) if wanted.positions(role) else None
        for role in ("base_margin", "exposure")
    )
    return features, base_margin, exposure
