"""Naming a recorded run's tables by their rows in a store, so that a refit reads no source.

The files may have changed, or hold a row that has been erased. And a manifest from elsewhere does
not get to choose which files are read.
"""

from collections.abc import Callable
from typing import Any

from orchestrator.errors import InputError, quoted
from orchestrator.records.lineage import Origin
from orchestrator.records.manifest import Provenance
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Source, Validation, Workflow
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.parents import adopt, stored_run
from orchestrator.store.chunk_format import missing_chunks
from orchestrator.store.chunks import read_chunk, write_chunk
from orchestrator.store.erased import BLANK, ERASURES, remaining
from orchestrator.store.store import Store


def on_stored_tables(
    run: UnverifiedRun,
    workflow: Workflow,
    store: Store,
    notify: Callable[[str], None],
    *,
    has_data: bool,
) -> Workflow:
    """Return `workflow` with the run's tables as `store` has them, copied there if need be.

    With `has_data`, other rows will take the place of the training and validation tables.
    """
    result, data = run.manifest.result, workflow.data
    keys: dict[str, Any] = {"upstream": None, "parent": _parent(run, store)}

    def needed(name: str, dataset: Dataset, source: Source) -> Source:
        stored = _stored(run, store, name, dataset, source)
        if stored is None:
            raise InputError(
                f"The run's {name} rows are not in {run.store(None)}. Say where its store is, or "
                "give refit the rows to train on, as its data."
            )
        return stored

    if has_data:  # which the recorded query or version was not meant for
        keys["data"] = data.stored_as(result.inputs.dataset.id)
    else:
        keys["data"] = needed("train", result.inputs.dataset, data)
    keys["validation"] = workflow.split and workflow.validation
    if result.inputs.validation:
        is_wanted = not has_data and remaining(store, result.inputs.validation)
        source = (workflow.validation or Validation()).like(data)
        stored = is_wanted and needed("validation", result.inputs.validation, source)
        keys["validation"] = Validation(**stored.plain()) if stored else None
    holdouts = {}
    for name, dataset in result.holdouts.items():
        source = (workflow.holdouts or {}).get(name, Source()).like(data)
        held = _stored(run, store, name, dataset, source)
        if held:
            holdouts[name] = Source(**held.model_dump(include={*Source.model_fields}))
        else:
            notify(f"Holdout {quoted(name)} is not in the store, and is left out.")
    keys["holdouts"] = holdouts or None
    keys["watch"] = [name for name in workflow.watch or () if name in holdouts] or None
    return workflow.model_copy(update=keys)


def erased_rows(run: UnverifiedRun, stored: Workflow, store: Store) -> int:
    """Count the run's training and validation rows that `on_stored_tables` has not found."""
    inputs = run.manifest.result.inputs
    ids = [source.dataset for source in (stored.data, stored.validation) if source]
    left = sum(store.dataset(id).rows for id in ids if id)
    return sum(dataset.rows for dataset in (inputs.dataset, inputs.validation) if dataset) - left


def _parent(run: UnverifiedRun, store: Store) -> str | None:
    link = run.manifest.result.inputs.parent
    if link is None or store.exists(f"models/{link.run}.ubj") or store.manifest_names(link.run):
        return link.run if link else None
    home = run.store(None)
    if link.external:
        return adopt(store, home.model(link.model))
    parent = stored_run(home, link.run)
    return adopt(store, UnverifiedRun(parent.manifest, held_in=home, content=parent.model))


def _stored(
    run: UnverifiedRun, store: Store, name: str, dataset: Dataset, source: Source
) -> Source | None:
    left = remaining(store, dataset)
    home = run.store(None) if left and missing_chunks(store, [left]) else store
    left = _fetched(dataset, home, store)
    if left is None:
        return None
    manifest = run.manifest
    with_ids = (manifest.provenance.with_ids or {}).get(name)
    with_ids = with_ids and _fetched(with_ids, home, store)
    if with_ids:
        store.link_ids(left, with_ids)
    origin = store.origin(left)
    if origin is None:
        # A manifest outside a store may still name an id that has been erased from it.
        file = f"runs/{manifest.result.run}/{manifest.digest}.json"
        is_current = all(s.exists(file) or not s.children(ERASURES) for s in (home, store))
        origin = (
            _origin(manifest.provenance, name, source)
            if is_current and left == dataset
            else home.origin(left)
        )
        if origin:
            store.put_origin(left, origin)
    keeps_filter = origin and origin.filter == source.filter and BLANK not in str(source.filter)
    stored = source.stored_as(left.id)
    return stored if keeps_filter else stored.model_copy(update={"filter": source.filter and []})


def _fetched(dataset: Dataset, home: Store, store: Store) -> Dataset | None:
    """Return what erasures have left of a dataset, once `store` has it. None if neither has."""
    left = remaining(store, dataset)
    left = left and remaining(home, left)
    if left is None or not home.lists_chunks_of(left):
        return None
    for ref in left.chunks if home != store else ():
        write_chunk(store, read_chunk(home, ref, left.table_schema))
    store.put_dataset(left)
    return left


def _origin(provenance: Provenance, name: str, source: Source) -> Origin:
    is_training = name == "train"
    return (provenance.prepared or {}).get(name) or Origin(
        sources=[file for file in provenance.sources if file.set == name],
        filter=source.filter,
        upstream=provenance.upstream if is_training else None,
        warnings=provenance.warnings if is_training else None,
        types=provenance.types,
        missing=source.missing,
        missing_in=source.missing_in,
    )
