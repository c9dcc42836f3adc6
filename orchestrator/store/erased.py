"""What an erasure leaves in place of each dataset, chunk and file of bins that it removes.

A tombstone says why the object has gone, and keeps the same rows from being stored again. It counts
only while its erasure's folder holds something, so that an erasure begins with a single write.
"""

from collections.abc import Iterable

from orchestrator.errors import DamagedError, InputError
from orchestrator.records.base import Digest, Record, canonical_json
from orchestrator.records.schema import Dataset
from orchestrator.store.folder import Folder

ERASED, ERASURES = "erased", "erasures"
BLANK = "[erased]"
"""What stands in a record in place of an erased id."""


class StillHasErased(InputError):
    """A table would bring an erased row back into the store."""


class Tombstone(Record):
    erasure: Digest
    day: str
    successor: Dataset | None = None
    """For a dataset, the one with its other rows, if there are any."""

    def story(self, store: Folder) -> str:
        return f"erased from the store {store} on {self.day} (erasure {self.erasure[:12]})"


def put_tombstone(store: Folder, id: str, tombstone: Tombstone) -> None:
    store.write(f"{ERASED}/{id}.json", canonical_json(tombstone.plain()))


def drop_tombstone(store: Folder, id: str) -> None:
    store.remove(f"{ERASED}/{id}.json")


def tombstone_of(store: Folder, id: str) -> Tombstone | None:
    tombstone = store.read_record(f"{ERASED}/{id}.json", Tombstone)
    return tombstone if tombstone and store.children(f"{ERASURES}/{tombstone.erasure}") else None


def remaining(store: Folder, dataset: Dataset) -> Dataset | None:
    """Return the dataset with the rows that all erasures have left, or None if they left none."""
    left: Dataset | None = dataset
    while left and (tombstone := tombstone_of(store, left.id)):
        successor = tombstone.successor
        if successor and not (successor.matches_its_id and successor.rows < left.rows):
            raise DamagedError(f"{ERASED}/{left.id}.json in {store} is damaged.")
        left = successor
    return left


def refuse_erased(store: Folder, ids: Iterable[str]) -> None:
    """Say why, if an erasure has removed any of these objects."""
    for id in ids:
        tombstone = tombstone_of(store, id)
        if tombstone:
            left = tombstone.successor and remaining(store, tombstone.successor)
            which = f", which are dataset {left.id}" if left else ""
            raise DamagedError(
                f"Some of the recorded rows were {tombstone.story(store)}. `orchestrator refit` "
                f"trains a run again on those that are left{which}."
            )
