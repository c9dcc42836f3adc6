"""What a search cannot see and an erasure cannot remove. No sentence here holds the id."""

from collections.abc import Collection, Iterator

from orchestrator.errors import listed
from orchestrator.records.locations import is_url
from orchestrator.runs.erasure.inventory import Inventory, pending_erasures
from orchestrator.runs.erasure.rows import RowSearch


def not_reached(held: Inventory, search: RowSearch) -> Iterator[str]:
    if pending_erasures(held.store):
        yield "An erasure was interrupted, and its rows may still be there. erase --yes ends it."
    yield from _datasets(held, search)
    if any(held.id_of(run.inputs.dataset) in search.hits for run in held.runs.values()):
        yield (
            "Models stay as they were trained. A threshold, a category, a class, or a cut in a "
            "manifest's distributions may be one of the rows' values, or the id if that was "
            "trained on. A manifest also keeps the hashes of the chunks that held the rows."
        )
    yield "Sources, zips, output folders and files of rows or predictions are outside the store."
    if is_url(held.store.location):
        yield "A bucket may keep old versions, replicas and unfinished uploads of removed objects."
    else:
        yield "Backups, snapshots and the disk's free blocks may keep removed files."


def _named(ids: Collection[str]) -> str:
    return listed([id[:12] for id in sorted(ids)], 8)


def _datasets(held: Inventory, search: RowSearch) -> Iterator[str]:
    blind = {id for id, dataset in held.datasets.items() if not search.sees(dataset)}
    blind -= {scored for scored, with_ids in held.links if with_ids not in blind}
    blind -= held.scratch
    if blind:
        yield (
            f"{len(blind):,} dataset(s) have no column with the id, so they cannot be searched: "
            f"{_named(blind)}. rm and gc remove one whole. For a holdout or a validation table "
            "whose source has the ids, give the same train command again, which stores them."
        )
    if held.scratch:
        yield f"{len(held.scratch):,} table(s) were only scored. erase clears them with the caches."
    if search.unread:
        yield f"Dataset(s) {_named(search.unread)} are damaged, and were searched only in part."
    elsewhere = {
        id
        for id, run in held.runs.items()
        if held.id_of(run.inputs.dataset) not in ("", *held.datasets)
    }
    if elsewhere:
        yield f"The rows of run(s) {_named(elsewhere)} are not here. Search their own store too."
