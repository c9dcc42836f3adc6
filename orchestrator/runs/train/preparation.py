"""From a workflow to datasets in the store, and to the recipe that follows from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import InputError, quoted
from orchestrator.ingest.census import Census
from orchestrator.ingest.census_cache import cached_census
from orchestrator.ingest.datasets import Ingested, ingest
from orchestrator.ingest.shards import RowSet
from orchestrator.records.classes import class_list
from orchestrator.records.custom import Custom
from orchestrator.records.manifest import SourceFile
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.parameters import GENERAL
from orchestrator.records.recipe import Guarantee, Recipe, resolve
from orchestrator.records.schema import Bins, ClassValue, Dataset, Schema
from orchestrator.records.workflow import Data, Source, Workflow
from orchestrator.runs.lineage.parents import stored_run
from orchestrator.runs.train import labels
from orchestrator.runs.train.parent_state import ParentState
from orchestrator.store.store import Store
from orchestrator.tables.encoding.categories import numbers_notice, unseen_notice
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.encoding.roles import build_schema, named_roles, split_column
from orchestrator.tables.survey import Columns


@dataclass(frozen=True)
class Prepared:
    workflow: Workflow
    """With the id of its dataset in place of each table that was in memory."""
    recipe: Recipe
    guarantee: Guarantee
    classes: list[ClassValue] | None
    bins: Bins
    sets: dict[str, RowSet]
    holdouts: dict[str, RowSet]
    files: list[SourceFile]
    parent_state: ParentState | None

    @property
    def validation(self) -> Dataset | None:
        """If it is a table of its own."""
        rows = self.sets.get("validation")
        return rows.dataset if rows and rows.split is None else None


def _options(source: Source) -> dict[str, Any]:
    return {key: value for key, value in source.plain().items() if key != "path"}


def _with_objective(given: Mapping[str, Any], schema: Schema, data: Data) -> dict[str, Any]:
    return {"objective": labels.likely_objective(schema, data.positive), **given}


def training_table(
    cluster: Cluster,
    store: Store,
    workflow: Workflow,
    given: Mapping[str, Any],
    frame: Any,
    *,
    reuse: bool,
) -> Ingested:
    (parent_state, data, given), split = _inherited(cluster, store, workflow, given), workflow.split

    def encoder_for(columns: Columns) -> Encoder:
        schema = build_schema(data, split, columns, cluster.notify)
        schema = parent_state.fitted(schema) if parent_state else schema
        rule = labels.training_rule(params := _with_objective(given, schema, data), schema)
        rule = (
            labels.scoring_rule(params, schema, parent_state.result.model.classes)
            if parent_state
            else rule
        )
        ordered_by = split.column if split else None
        return Encoder.of(schema, data, columns, rule, training=True, ordered_by=ordered_by)

    request = {
        "data": _options(data),
        "split": [split_column(split), split and split.column],
        "labels": [given.get("objective"), given.get("ndcg_exp_gain")],
        "parent": parent_state
        and parent_state.schema.only("feature", "label", "exposure", "base_margin").plain(),
    }
    found = ingest(cluster, store, "train", data, frame, encoder_for, request, reuse=reuse)
    if not found.files:
        _check_stored(workflow, found.dataset, cluster)
        if parent_state and parent_state.fitted(found.dataset.layout) != found.dataset.layout:
            raise InputError("The stored dataset has fewer sparse features than the parent.")
    return found


def _inherited(
    cluster: Cluster, store: Store, workflow: Workflow, given: Mapping[str, Any]
) -> tuple[ParentState | None, Data, Mapping[str, Any]]:
    if not workflow.parent:
        return None, workflow.data, given
    parent_state = ParentState.of(stored_run(store, workflow.parent))
    return (
        parent_state,
        parent_state.data(workflow.data),
        parent_state.params(given, cluster.notify),
    )


def _with_strata(workflow: Workflow, rule: LabelRule, schema: Schema) -> Workflow:
    """Unless the workflow says, folds are stratified where they can be."""
    split = workflow.validation
    if split is None or not split.folds:
        return workflow
    possible = rule.counted and not split.by and schema.position("group") is None
    if split.stratified and not possible:
        raise InputError("Stratified folds need a label with classes, and no by or group column.")
    stratified = possible if split.stratified is None else split.stratified
    return workflow.model_copy(
        update={"validation": split.model_copy(update={"stratified": stratified})}
    )


def _notice_objective(
    cluster: Cluster,
    given: Mapping[str, Any],
    params: Mapping[str, Any],
    custom: Custom | None,
    parent_state: ParentState | None,
) -> None:
    own, theirs = (
        custom and custom.objective,
        parent_state and parent_state.result.inputs.recipe.custom,
    )
    if own and "objective" not in given and params["objective"] == "reg:squarederror":
        cluster.notify(
            "params.objective is not set, so a prediction is the margin itself. "
            "For probabilities, set it to binary:logistic."
        )
    if theirs and theirs.objective and not own:
        cluster.notify(
            f"The parent was trained with the objective {quoted(theirs.objective.path)}, "
            f"and this run goes on with {params['objective']}."
        )


def prepare(
    cluster: Cluster,
    store: Store,
    workflow: Workflow,
    given: Mapping[str, Any],
    frames: Mapping[str, Any],
    custom: Custom | None,
    found: dict[str, Ingested],
    *,
    reuse: bool,
) -> Prepared:
    """`found` has the tables that were read already, by set, and gets the others.

    With `reuse`, what the store remembers of these sources is not worked out again.
    """
    if "train" not in found:
        frame = frames.get("train")
        found["train"] = training_table(cluster, store, workflow, given, frame, reuse=reuse)
    parent_state, data, given = _inherited(cluster, store, workflow, given)
    dataset = found["train"].dataset
    schema, params = dataset.layout, _with_objective(given, dataset.layout, data)
    max_bin = given.get("max_bin", GENERAL["max_bin"].default)
    classes = parent_state.result.model.classes if parent_state else None
    rule = labels.training_rule(params, schema)
    split = (workflow := _with_strata(workflow, rule, schema)).split
    rule = labels.scoring_rule(params, schema, classes) if parent_state else rule
    census = cached_census(cluster, store, dataset, rule, split, max_bin, reuse=reuse)
    bins = census.bins
    assert bins is not None
    if parent_state:
        store.put_bins(bins := parent_state.bins(bins))
    else:
        objective, places = OBJECTIVES[params["objective"]], found["train"].labels.places
        classes = class_list(census.labels, schema.label, objective, data.positive, places)
    found["train"].remember(store)
    for feature, words in zip(schema.dense_features, bins.categories, strict=False):
        if feature.name not in (data.categorical or ()) and (
            doubt := numbers_notice(feature.name, words)
        ):
            cluster.notify(doubt)
    if "objective" not in given and params["objective"] != "reg:squarederror":
        if len(classes or ()) == 2:
            params["objective"] = "binary:logistic"
        cluster.notify(f"No objective is set; going by the label, it is {params['objective']}.")
    _notice_objective(cluster, given, params, custom, parent_state)
    recipe, guarantee = resolve(workflow, params, schema, classes, cluster.notify, custom)
    check_queries(recipe, census)

    sets = {"train": census.training} | (
        {"validation": census.validation} if census.validation else {}
    )
    others = dict(workflow.holdouts or {})
    if workflow.validation and not split:
        others = {"validation": workflow.validation, **others}
    rule = labels.scoring_rule(recipe.params, schema, classes)
    holdouts: dict[str, RowSet] = {}
    for name, source in others.items():
        found[name], rows = prepare_scored(
            cluster,
            store,
            name,
            source.like(data),
            frames.get(name),
            schema,
            rule,
            bins.categories,
            reuse=reuse,
            ingested=found.get(name),
        )
        (sets if name == "validation" else holdouts)[name] = rows
    return Prepared(
        _with_dataset_ids(
            workflow, {name: found[name].dataset for name in frames if name in found}
        ),
        recipe,
        guarantee,
        classes,
        bins,
        sets,
        holdouts,
        [file for ingested in found.values() for file in ingested.files],
        parent_state,
    )


def prepare_scored(
    cluster: Cluster,
    store: Store,
    name: str,
    source: Source,
    frame: Any,
    schema: Schema,
    rule: LabelRule,
    categories: list[list[str]] | None = None,
    *,
    reuse: bool = False,
    ingested: Ingested | None = None,
) -> tuple[Ingested, RowSet]:
    """A table that a model with the training schema `schema` is measured on."""
    wanted = schema.for_scoring()
    request = {"source": _options(source), "schema": wanted.plain(), "labels": asdict(rule)}

    def encoder_for(columns: Columns) -> Encoder:
        return Encoder.of(wanted, source, columns, rule)

    ingested = ingested or ingest(
        cluster, store, name, source, frame, encoder_for, request, reuse=reuse
    )
    ingested.remember(store)
    if ingested.dataset.layout.for_scoring() != wanted:
        raise InputError(f"{name}: the stored dataset has other columns than the training data.")
    known = categories if categories and any(categories) else None
    census = cached_census(cluster, store, ingested.dataset, rule, known=known, reuse=reuse)
    for column, count in census.unseen.items():
        cluster.notify(f"{name}: {unseen_notice(column, count)}")
    return ingested, census.training


def check_queries(recipe: Recipe, census: Census) -> None:
    if recipe.uses_queries and census.scattered_groups:
        raise InputError(
            "A query has rows in several partitions, so it would be split. "
            "Remove data.partition_by, or partition by a column that is the same within a query."
        )


def _check_stored(workflow: Workflow, dataset: Dataset, cluster: Cluster) -> None:
    """A stored dataset's columns are settled. Refuse a workflow that asks for others."""
    data, schema = workflow.data, dataset.layout
    stored = {
        role: [column.name for column in schema.columns if column.role == role]
        for role in ("feature", *named_roles(data))
    }
    texts = {column.name for column in schema.columns if column.is_text}
    agrees: dict[str, bool] = {
        role: names in ([], stored[role]) for role, names in named_roles(data).items()
    }
    agrees["keep"] = set(data.keep or ()) <= set(stored["keep"])
    agrees["features"] = data.features in (None, stored["feature"])
    agrees["drop"] = not set(data.drop or ()) & set(stored["feature"])
    agrees["categorical"] = set(data.categorical or ()) & set(stored["feature"]) <= texts
    for key in (key for key, agreed in agrees.items() if not agreed):
        raise InputError(
            f"data.{key} differs from what dataset {dataset.id[:12]} was stored with. "
            "Train from the table itself to change it."
        )
    if (name := split_column(workflow.split)) and name not in texts:
        raise InputError(f"validation: dataset {dataset.id[:12]} does not keep {quoted(name)}.")
    if data.filter:
        cluster.notify("A stored dataset is taken whole: data.filter is not applied again.")


def _with_dataset_ids(workflow: Workflow, datasets: Mapping[str, Dataset]) -> Workflow:
    plain = workflow.plain()
    sources = {"train": plain["data"], "validation": plain.get("validation")}
    for name, dataset in datasets.items():
        source = sources[name] if name in sources else plain["holdouts"][name]
        source.pop("path", None)
        source["dataset"] = dataset.id
    return Workflow.model_validate(plain)
