"""Why two runs differ, and how much it matters."""

from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.errors import DamagedError
from orchestrator.exact.arrays import F32, Array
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
from orchestrator.trees.comparing import Named, first_parting
from orchestrator.trees.forest import Forest

SAMPLE_ROWS = 100_000


def _differences(a: dict[str, Any], b: dict[str, Any]) -> list[Difference]:
    return [Difference(n, a.get(n), b.get(n)) for n in {**a, **b} if a.get(n) != b.get(n)]


def _recipe(manifest: Manifest) -> dict[str, Any]:
    result = manifest.result
    found = changes.settings(result.inputs)
    found["classes"] = result.model.classes
    found |= {f"custom.{key}": value for key, value in found.pop("custom", {}).items()}
    return {
        k: v for k, v in found.items() if k not in ("dataset", "validation", "xgboost", "device")
    }


def _columns(manifest: Manifest) -> dict[str, Any]:
    schema = manifest.result.inputs.dataset.layout
    found: dict[str, Any] = {}
    for column in schema.columns:
        also = f"{found[column.name]}; " if column.name in found else ""
        found[column.name] = f"{also}{column.role}, {column.kind}"
    return found | {"(sparse features)": schema.sparse}


def _metrics(manifest: Manifest) -> dict[str, Any]:
    by_set = manifest.result.metrics.items()
    return {f"{name} {metric}": value for name, found in by_set for metric, value in found.items()}


def _named(bundle: Bundle) -> Named:
    booster = model_file.load(bundle.model)
    names = [feature.name for feature in bundle.manifest.result.inputs.dataset.layout.features]
    return Named(Forest.of(booster), names, model_file.categories_of(booster))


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
        if not same and (effect := _effect(bundles, models, stores)) is None:
            notes.append("The predictions are not compared: the models' columns or outputs differ.")
    except DamagedError as error:
        notes.append(f"The rows could not all be compared. {error}")
    schema = _differences(_columns(a.manifest), _columns(b.manifest))
    if not schema and models[0].names != models[1].names:
        schema = [Difference("(order of the features)", *(model.names for model in models))]
    intercepts = [{"intercept": result.model.base_score} for result in (old, new)]
    return Diff(
        same_model=same,
        a=old.model.digest,
        b=new.model.digest,
        recipe=_differences(_recipe(a.manifest), _recipe(b.manifest)),
        environment=_differences(*(changes.recorded_environment(o.manifest) for o in (a, b))),
        schema=schema,
        rows=rows,
        first_difference=None if same else first_parting(*models),
        metrics=_differences(
            _metrics(a.manifest) | intercepts[0], _metrics(b.manifest) | intercepts[1]
        ),
        predictions=effect,
        notes=notes,
    )


def _needs(schema: Schema) -> set[tuple[str, str, bool]]:
    columns = schema.only("feature", "base_margin", "exposure").columns
    sparse = {("", "sparse", False)} if schema.sparse else set()
    return {(column.name, column.role, column.is_text) for column in columns} | sparse


def _effect(bundles: list[Bundle], models: list[Named], stores: list[Store]) -> Effect | None:
    """Chunks are in the order of a hash, so the first ones are a fair sample of a partition."""
    datasets = [bundle.manifest.result.inputs.dataset for bundle in bundles]
    wanted = _needs(datasets[0].layout) | _needs(datasets[1].layout)
    at = next((at for at in (1, 0) if wanted <= _needs(datasets[at].layout)), None)
    predictors = [Predictor(bundle, lambda _: None) for bundle in bundles]
    if at is None or set(predictors[0].empty()) != set(predictors[1].empty()):
        return None
    dataset, gaps, flips = datasets[at], [], []
    step = max(dataset.rows // SAMPLE_ROWS, 1)
    for ref in dataset.chunks[::step]:
        chunk = read_chunk(stores[at], ref, dataset.layout)
        first, second = (
            predictor.columns(*_inputs(chunk, dataset.layout, other.layout, model.categories))
            for predictor, other, model in zip(predictors, datasets, models, strict=True)
        )
        classified = bundles[at].manifest.result.model.classes is not None
        if classified:
            flips.append(np.array(first.pop("prediction")) != np.array(second.pop("prediction")))
        apart = [
            np.abs(np.array(first[name], np.float64) - np.array(second[name])) for name in first
        ]
        gaps.append(np.nan_to_num(np.max(apart, axis=0)) if apart else flips[-1])
    gap = np.concatenate(gaps)
    flipped = float(np.concatenate(flips).mean()) if flips else None
    return Effect(len(gap), "AB"[at], float(gap.mean()), float(gap.max()), flipped)


def _inputs(
    chunk: Chunk, stored: Schema, wanted: Schema, categories: list[list[str]]
) -> tuple[Array, F32 | None, F32 | None]:
    """A chunk's rows as a model with another schema takes them: features, base margin, exposure."""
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
        chunk.others[stored.positions(role)[0]] if wanted.positions(role) else None
        for role in ("base_margin", "exposure")
    )
    return features, base_margin, exposure
