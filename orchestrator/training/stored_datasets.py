"""Checking that a stored dataset is what a workflow asks for. Its rows are taken as they are."""

from collections.abc import Iterator

from orchestrator.errors import InputError, quoted
from orchestrator.records.column_types import Types
from orchestrator.records.lineage import Origin
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Source, Workflow
from orchestrator.store.store import Store
from orchestrator.tables.encoding.roles import expand_list_columns, named_roles, split_column
from orchestrator.tables.types.recorded import difference
from orchestrator.tables.values.codes import family_held
from orchestrator.training.parent_state import ParentState


def markers(source: Source) -> object:
    """Return what tells whether two sources take the same values for missing."""
    return (source.missing and (set(source.missing), source.missing_in or "all")) or None


def check_options(
    key: str, source: Source, dataset: Dataset, origin: Origin | None, store: Store
) -> None:
    """Refuse a filter, or values that mean missing, that the rows were not stored with."""
    if not (source.filter or source.missing):
        return
    lacks_markers = origin is None or origin.types is None  # as an earlier release stored it
    for earlier in _readings(dataset, origin, store):
        filtered = not source.filter or source.filter == earlier.filter
        if filtered and (lacks_markers or markers(source) in (None, markers(earlier))):
            return
    is_filtered = not source.filter or source.filter == (origin and origin.filter)
    option = "missing" if is_filtered else "filter"
    raise InputError(
        f"{key}: dataset {dataset.id[:12]} was not stored with this {option} setting, and its rows "
        f"are taken as they are. Give {option} to prepare, or name the table itself. To take the "
        f"stored rows, set its {option} to []."
    )


def _readings(dataset: Dataset, origin: Origin | None, store: Store) -> Iterator[Source]:
    """Yield the options that are known to give these rows. Several tables can give the same."""
    yield origin.source if origin else Source()
    for manifest in (manifest for run in store.runs() for manifest in store.manifests(run)):
        workflow, result = manifest.provenance.workflow, manifest.result
        holdouts = workflow.holdouts or {}
        sets: list[tuple[Dataset | None, Source | None]] = [
            (result.inputs.dataset, workflow.data),
            (result.inputs.validation, workflow.validation),
            *((rows, holdouts.get(name)) for name, rows in result.holdouts.items()),
        ]
        for rows, source in sets:
            if source and rows and rows.id == dataset.id:
                yield source.like(workflow.data)


def check_types(key: str, dataset: Dataset, ours: Types | None, theirs: Types | None) -> None:
    """Refuse rows whose stored values would have needed converting."""
    found = difference(ours, theirs, dataset.table_schema)
    if found:
        raise InputError(
            f"{key}: in dataset {dataset.id[:12]}, {found} as in the model's data. "
            "Name the table itself, or prepare it again with the same types."
        )


def check_category(key: str, name: str, ours: Types | None, theirs: Types | None) -> None:
    """Refuse a column that has new categories, if they may be old ones in another type."""
    one, other = (ours or {}).get(name), (theirs or {}).get(name)
    if one and other and family_held(one) != family_held(other):
        raise InputError(
            f"{key}: in the stored dataset, column {quoted(name)} has the type {one.holds}, and "
            f"not {other.holds} as in the model's data. Name the table itself."
        )


def check_parent(dataset: Dataset, types: Types | None, parent: ParentState) -> None:
    """Refuse rows that would have been read otherwise, had the parent been known."""
    schema = dataset.table_schema
    if parent.checked(schema) != schema:
        raise InputError("The stored dataset has fewer sparse features than the parent.")
    check_types("data", dataset, types, parent.types)
    for name, vocabulary in parent.known(schema).categories.items():
        if vocabulary.has_idle_zeros:
            check_category("data", name, types, parent.types)


def check_columns(workflow: Workflow, dataset: Dataset) -> None:
    """Refuse a workflow that asks for other columns than a stored dataset has."""
    data, schema = workflow.data, dataset.table_schema
    features = [feature.name for feature in schema.scalar_features]
    texts = {c.name for c in schema.columns if c.is_text}
    agrees: dict[str, bool] = {
        role: names in ([], schema.names(role)) for role, names in named_roles(data).items()
    }
    agrees["keep"] = set(data.keep or ()) <= set(schema.names("keep"))
    dropped = set(expand_list_columns(data.drop or (), schema))
    listed = expand_list_columns(data.features or (), schema)
    if schema.vector:
        features, listed = sorted([schema.vector.name, *features]), sorted(listed)
    agrees["features"] = data.features is None or listed == features
    agrees["drop"] = not dropped & set(features)
    categorical = set(expand_list_columns(data.categorical or (), schema))
    agrees["categorical"] = categorical & set(features) <= texts
    differing = [key for key, agreed in agrees.items() if not agreed]
    if differing:
        raise InputError(
            f"data.{differing[0]} differs from what dataset {dataset.id[:12]} was stored with. "
            "Train from the table itself to change it."
        )
    name = split_column(workflow.split)
    if name and name not in texts:
        raise InputError(f"validation: dataset {dataset.id[:12]} does not keep {quoted(name)}.")
