"""What a search cannot see and an erasure cannot remove. No sentence here holds the id."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import pyarrow as pa

from orchestrator.errors import InputError, listed
from orchestrator.model.model_checks import checked
from orchestrator.records.locations import is_url
from orchestrator.records.manifest import Result
from orchestrator.runs.erasure.inventory import Inventory, pending_erasures
from orchestrator.runs.erasure.rows import RowSearch

_MOST_NAMED = 8


def not_reached(held: Inventory, search: RowSearch) -> Iterator[str]:
    if pending_erasures(held.store):
        yield "An erasure was interrupted, and its rows may still be there. erase --yes ends it."
    yield from _datasets(held, search)
    yield from _models(held, search)
    yield "Sources, zips, output folders and files of rows or predictions are outside the store."
    if is_url(held.store.location):
        yield "A bucket may keep old versions, replicas and unfinished uploads of removed objects."
    else:
        yield "Backups, snapshots and the disk's free blocks may keep removed files."


def _named(ids: Collection[str]) -> str:
    return listed([id[:12] for id in sorted(ids)], _MOST_NAMED)


def _datasets(held: Inventory, search: RowSearch) -> Iterator[str]:
    blind = {id for id, dataset in held.datasets.items() if not search.sees(dataset)}
    blind -= {scored for scored, with_ids in held.links if with_ids not in blind}
    spare, blind = blind & held.spare, blind - held.spare
    if spare:
        yield f"{len(spare):,} scored table(s) of no run have no ids, so erase removes them whole."
    scored = {
        id
        for id, run in held.runs.items()
        if run.inputs.dataset.table_schema.names("id")
        if any(name != "train" and held.id_of(table) in blind for name, table in run.tables)
    }
    if blind:
        rows = sum(held.datasets[id].rows for id in blind)
        yield (
            f"{len(blind):,} dataset(s) with {rows:,} rows have no column with the id, so they "
            f"cannot be searched: {_named(blind)}. To remove one whole, use rm and gc."
        )
    if scored:
        yield (
            f"Among them are validation or holdout tables of run(s) {_named(scored)}. If their "
            "sources have the ids, give the same train command again before you erase: it stores "
            "them, and trains nothing."
        )
    if search.unread:
        yield f"Dataset(s) {_named(search.unread)} are damaged, and were searched only in part."
    elsewhere = {
        id
        for id, run in held.runs.items()
        if held.id_of(run.inputs.dataset) not in ("", *held.datasets)
    }
    if elsewhere:
        yield f"The rows of run(s) {_named(elsewhere)} are not here. Search their own store too."


def _models(held: Inventory, search: RowSearch) -> Iterator[str]:
    runs = held.runs.items()
    trained = [id for id, run in runs if held.id_of(run.inputs.dataset) in search.hits]
    if trained:
        yield (
            f"The models of {len(trained):,} run(s), and of any that continue them, stay as they "
            "were trained. A threshold, or a cut in a manifest's distributions, may equal one of "
            "the rows' values, and a manifest keeps the hashes of the chunks that held them."
        )
    results = {id: run.manifests[0].result for id, run in runs if run.manifests}
    naming = [id for id, result in results.items() if _names_it(result, search)]
    if naming:
        yield (
            f"The id is a category, a class or the point of a split in run(s) {_named(naming)}. "
            "It stays in their models, bins or manifests until you rm them, and gc."
        )


def _names_it(result: Result, search: RowSearch) -> bool:
    schema, split, sought = (
        result.inputs.dataset.table_schema,
        result.inputs.recipe.split,
        search.sought,
    )
    places = [
        at
        for at in search.places_in(schema)
        if sought.is_distinctive or schema.columns[at].name.casefold() in search.id_columns
    ]
    names = {schema.columns[at].name for at in places}
    values: list[object] = []
    if schema.label.name in names:
        values += result.model.classes or ()
    if split and split.column in names:
        values += split.plain().values()
    features = [at for at in places if schema.columns[at].role == "feature"]
    if features:
        with suppress(InputError):
            model = search.store.model(result.model.sha256)
            may_have_it = sought.text.encode() in model or not sought.text.isascii()
            categories = checked(model, "").categories if may_have_it else []
            words = [word for at in features if categories for word in categories[at]]
            if sought.among(pa.array(words, pa.large_string())).any():
                return True
    return bool(values and sought.are_values(values).any())
