"""Which dataset some files gave, so that they need not be parsed again."""

from contextlib import suppress

from orchestrator.errors import InputError
from orchestrator.records.base import Digest, Record, canonical_json
from orchestrator.records.schema import Dataset
from orchestrator.store.store import Store


class KnownSource(Record):
    key: Digest
    dataset: Digest
    rows: list[int]
    """In each file, before the filter."""


def remember_source(store: Store, known: KnownSource) -> None:
    store.write(f"sources/{known.key}.json", canonical_json(known.plain()))


def known_source(store: Store, key: str) -> KnownSource | None:
    with suppress(ValueError):
        known = KnownSource.model_validate_json(store.read(f"sources/{key}.json") or b"")
        return known if known.key == key else None
    return None


def recall_source(store: Store, key: str) -> tuple[Dataset, list[int]] | None:
    """The dataset and each file's rows, if the store still has them."""
    if known := known_source(store, key):
        with suppress(InputError):
            return store.dataset(known.dataset), known.rows
    return None
