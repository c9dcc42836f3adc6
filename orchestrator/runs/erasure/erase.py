"""erase: replacing each dataset that holds an id by one that does not, and recording that.

It writes all that is new, then a list of what has to go, and only then removes anything. If it is
killed before the list, the store is as it was, but for some garbage. After that, the next erase
works through the list, for which it needs no id.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import StringConstraints

from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.events import Listener, Notice, Progress
from orchestrator.ingest.keys import occurrences
from orchestrator.records.base import Record, canonical_json
from orchestrator.records.erasure import FILE, Erased, ErasureRecord, Replaced
from orchestrator.records.schema import ChunkRef, Dataset
from orchestrator.results.erasure import Erasure, Holdings
from orchestrator.runs.cleanup import unneeded
from orchestrator.runs.erasure.find import Search
from orchestrator.runs.erasure.inventory import PENDING, Inventory, pending_erasures
from orchestrator.runs.erasure.rows import Hits
from orchestrator.runs.erasure.sought import Sought
from orchestrator.runs.invocation import now
from orchestrator.store.chunks import content_id, read_chunk, write_chunk
from orchestrator.store.erased import ERASURES, Tombstone, drop_tombstone, put_tombstone
from orchestrator.store.leases import Lease, sole_lease
from orchestrator.store.run_claims import Note, note_claim, note_name, user_name
from orchestrator.store.store import Store

_FOLDERS = "ids|datasets|origins|chunks|bins|checkpoints|signed|runs"
_Name = Annotated[str, StringConstraints(pattern=rf"^({_FOLDERS})/[0-9a-f]{{64}}([./]\w+)*$")]


class _Pending(Record):
    record: ErasureRecord
    remove: list[_Name]


def erase(
    store: Store,
    sought: Sought,
    columns: Sequence[str],
    tags: Mapping[str, str],
    yes: bool,
    listener: Listener,
) -> Erasure:
    if any(map(sought.token.search, (*tags, *tags.values()))):
        raise InputError("A tag has the id, which the record must not hold.")
    if not yes:
        return Erasure(**vars(Search(store, sought, columns, listener).to_erase()))
    with sole_lease(store, lambda text: listener(Notice(text))) as lease:
        finished = [_finish(store, folder, lease) for folder in pending_erasures(store)]
        search = Search(store, sought, columns, listener)
        found = search.to_erase()
        if finished and not (found.datasets or found.records):
            return Erasure(**vars(found), record=finished[-1], finished=finished)
        folder = _begin(search, found, tags, listener)
        return Erasure(**vars(found), record=_finish(store, folder, lease), finished=finished)


def _begin(search: Search, found: Holdings, tags: Mapping[str, str], listener: Listener) -> str:
    """Write all that is new, and last the list of what has to go. Return the erasure's folder."""
    store, hits = search.store, search.rows.hits
    successors = {id: _without(store, hits[id], listener) for id in sorted(hits)}
    _describe(search, successors)
    erased = Erased(
        user=user_name(),
        started=now(),
        tags=dict(tags),
        datasets=[
            Replaced(dataset=id, rows=hits[id].rows, successor=left.id if left else None)
            for id, left in successors.items()
        ],
        runs=[run.run for run in found.runs],
        redacted=len(found.records),
        not_reached=found.not_reached,
    )
    record = ErasureRecord.seal(erased)
    chunks = sorted({ref.id for each in hits.values() for ref in each.places})
    bins, checkpoints = _made_from_them(search)
    for id in (*chunks, *bins, *successors):
        tombstone = Tombstone(
            erasure=record.digest, day=erased.started[:10], successor=successors.get(id)
        )
        put_tombstone(store, id, tombstone)
    remove = [
        *(f"{folder}/{id}.json" for folder in ("datasets", "origins") for id in successors),
        *(f"datasets/{id}.json" for id in sorted(search.held.scratch)),
        *(f"chunks/{id}" for id in chunks),
        *(f"bins/{id}.json" for id in bins),
        *(f"checkpoints/{id}" for id in checkpoints),
        *search.signed,
        *_reseal(search),
    ]
    folder = f"{ERASURES}/{record.digest}"
    pending = _Pending(record=record, remove=remove)
    store.write(f"{folder}/{PENDING}", canonical_json(pending.plain()))
    return folder


def _without(store: Store, hits: Hits, listener: Listener) -> Dataset | None:
    """Store a dataset without the rows. It is what its source would give without them."""
    schema = hits.dataset.table_schema

    def rewritten(ref: ChunkRef) -> ChunkRef | None:
        kept = np.ones(ref.rows, np.bool_)
        kept[hits.places[ref]] = False
        if not kept.any():
            return None
        old = read_chunk(store, ref, schema)
        chunk = old.where(kept)
        counted = occurrences(chunk.key)
        counted[chunk.key == old.key[0]] += old.occurrence[0]  # of the chunk before
        chunk = replace(chunk, occurrence=counted)
        # A later source may have brought back what an earlier erasure removed.
        drop_tombstone(store, content_id(chunk.arrays()))
        return write_chunk(store, chunk)

    new = {}
    for ref in hits.places:
        new[ref] = rewritten(ref)
        listener(Progress("Rewriting chunks", len(new), len(hits.places)))
    refs = list(filter(None, (new.get(ref, ref) for ref in hits.dataset.chunks)))
    if not refs:
        return None
    dataset = Dataset.of(schema, refs)
    drop_tombstone(store, dataset.id)
    store.put_dataset(dataset)
    return dataset


def _describe(search: Search, successors: Mapping[str, Dataset | None]) -> None:
    """Blank the id in origins and claims, and give each new dataset its origin and links."""
    store = search.store
    for name, record in search.blanked.items():
        store.write(name, canonical_json(record.plain()))
    for id, left in successors.items():
        origin = store.origin(search.held.datasets[id])
        if left and origin and not store.origin(left):
            store.put_origin(left, origin)
    for pair in search.held.links:
        scored, with_ids = (successors.get(id, search.held.datasets[id]) for id in pair)
        if scored and with_ids and not successors.keys().isdisjoint(pair):
            store.link_ids(scored, with_ids)


def _made_from_them(search: Search) -> tuple[list[str], list[str]]:
    """Return the bins and checkpoints of the runs that trained on the rows. Both hold values."""
    bins, checkpoints, needed = set(), set(), set()
    for run in search.held.runs.values():
        own = {manifest.result.bins for manifest in run.manifests}
        if search.hits_in(run.inputs.dataset):
            bins |= own
            checkpoints.add(run.inputs.checkpoint_id)
        else:
            needed |= own
    return sorted(bins - needed), sorted(checkpoints)


def _reseal(search: Search) -> Iterator[str]:
    """Write the new manifests with their notes, and yield the names of the old ones."""
    store, new = search.store, search.manifests
    for id, run in search.held.runs.items():
        olds = [manifest.digest for manifest in run.manifests]
        for old in olds if not new.keys().isdisjoint(olds) else ():
            digest = new[old].digest if old in new else old
            note = store.read_record(note_name(id, old, "claim"), Note)
            if note:
                saved_as = new[note.saved_as].digest if note.saved_as in new else note.saved_as
                note_claim(store, id, digest, note.model_copy(update={"saved_as": saved_as}))
            if old in new:
                if store.exists(note_name(id, old, "ended")):
                    store.write(note_name(id, digest, "ended"), b"")
                store.write(f"runs/{id}/{digest}.json", new[old].to_json())
                yield f"runs/{id}/{old}.json"
                yield from (note_name(id, old, kind) for kind in ("claim", "ended"))


def _finish(store: Store, folder: str, lease: Lease) -> str:
    """Remove what an erasure has listed and all leftovers, and write its record."""
    pending = store.read_record(f"{folder}/{PENDING}", _Pending)
    if pending is None:
        raise DamagedError(f"{folder}/{PENDING} in {store} is damaged. Remove its folder.")

    def remove(names: Sequence[str]) -> None:
        for name in names:
            if lease.has_lapsed:
                raise StoreError("erase was held up for too long to go on safely. Run it again.")
            store.remove(name)

    remove(pending.remove)
    # Of what gc would remove, only datasets can be searched. They stay: they may be prepared.
    held = Inventory(store)
    kept = held.datasets.keys() & held.ids_in("datasets")
    remove([f"memos/{id}.json" for id in held.ids_in("memos")])
    remove(unneeded(store, {f"datasets/{id}.json" for id in kept}))
    remove(store.unfinished())
    store.write(f"{folder}/{FILE}", pending.record.to_json())
    store.remove(f"{folder}/{PENDING}")
    return f"{store}/{folder}"
