"""Computing a model's metrics on other data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.events import Listener, ignore
from orchestrator.ingest.shards import Coding, RowSet
from orchestrator.model import model_file
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest
from orchestrator.records.recipe import Recipe, check_roles, resolve_metrics
from orchestrator.records.schema import Column, Schema
from orchestrator.records.workflow import Source
from orchestrator.results.data import Evaluation
from orchestrator.runs.bundle import Bundle
from orchestrator.store.store import Store
from orchestrator.tables.readers.frames import is_dask
from orchestrator.tables.types.recorded import Known
from orchestrator.training.label_rules import scoring_rule
from orchestrator.training.reading import Tables, workspace
from orchestrator.training.scoring import Scoring, score, scoring_of


def evaluate(
    bundle: Bundle,
    table: Source,
    frame: Any,
    metrics: list[str] | None,
    store_at: Location | None,
    placement: Placement,
    listener: Listener,
) -> Evaluation:
    result = bundle.manifest.result
    recipe, schema = result.inputs.recipe, result.inputs.dataset.table_schema
    names = resolve_metrics(metrics or recipe.params["eval_metric"], recipe.params, "metrics")
    params = recipe.params | {"eval_metric": names}
    asked = recipe.model_copy(update={"params": params})
    check_roles(asked, schema)
    coding = Coding(model_file.categories_of(model_file.load(bundle.model)), result.model.classes)
    scoring = replace(scoring_of(result, bundle.model, coding), metrics=names)
    with (
        connect(placement, listener, in_process=not is_dask(frame)) as cluster,
        workspace(cluster, store_at) as store,
    ):
        rows = read_to_score(
            cluster, store, bundle.manifest, asked, coding, "evaluation", table, frame
        )
        scores = score(cluster, scoring, rows)
        return Evaluation(result.model.digest, rows.dataset.id, rows.rows, scores)


def read_to_score(
    cluster: Cluster,
    store: Store,
    manifest: Manifest,
    recipe: Recipe,
    coding: Coding,
    name: str,
    table: Source,
    frame: Any,
    segments: Sequence[Column] = (),
) -> RowSet:
    """Read a labelled table that the run does not know, as its own were read."""
    provenance, schema = manifest.provenance, manifest.result.inputs.dataset.table_schema
    source = table.like(provenance.workflow.data).used_for(released=provenance.types is None)
    if source.filter and table.filter is None:
        cluster.notify("The training data's filter applies. Set filter to [] to score all rows.")
    known = Known.of(provenance.types, schema, coding.categories)
    rule = scoring_rule(recipe.params, schema, coding.classes)
    return Tables(cluster, store, {name: frame}, known=known).scored(
        name,
        source,
        schema,
        rule,
        coding.categories,
        by_query=recipe.uses_queries,
        segments=segments,
    )


def evaluate_ranking(
    frame: Any,
    schema: Schema,
    params: dict[str, Any],
    store_at: Location | None,
    placement: Placement,
) -> dict[str, float | None]:
    """Return the metrics of a table in memory whose only feature is a ranking's score."""
    names = resolve_metrics(params["eval_metric"], params)
    scoring = Scoring(None, params, [0.0], [0.0], Coding([[]], None), names)
    rule = scoring_rule(params, schema, None)
    with (
        connect(placement, ignore, in_process=not is_dask(frame)) as cluster,
        workspace(cluster, store_at) as store,
    ):
        tables = Tables(cluster, store, {"evaluation": frame})
        return score(cluster, scoring, tables.scored("evaluation", Source(), schema, rule))
