"""Whether chunks have all their files, told from a listing. Only reading tells if they are sound.

A run that is taken from the store asks this, so it imports nothing that decodes a chunk.
"""

from collections.abc import Iterable

from orchestrator.records.schema import Dataset, Schema
from orchestrator.store.folder import Folder


def missing_chunks(store: Folder, datasets: Iterable[Dataset]) -> list[str]:
    """Return the ids of the datasets' chunks that lack a file."""
    required: dict[str, set[str]] = {}
    for dataset in datasets:
        required |= dict.fromkeys(
            (ref.id for ref in dataset.chunks), _arrays_of(dataset.table_schema)
        )
    files = store.files_in("chunks", required) if required else {}
    return [id for id, arrays in required.items() if not _is_whole(files[id], arrays)]


def _arrays_of(schema: Schema) -> set[str]:
    """Return the arrays that every chunk of this schema has. Others are left out when empty."""
    others = schema.columns[len(schema.dense_features) :]
    names = {"key", "occurrence", "row_offsets" if schema.sparse else "features"}
    names |= {"codes" if column.is_text else "numbers" for column in others}
    if any(column.is_text for column in schema.columns):
        names |= {"text_offsets", "vocabulary_offsets"}
    return names


def _is_whole(files: set[str], required: set[str]) -> bool:
    """Return whether a zarr group has its root, and each array its metadata and its one block."""
    described = {name.removesuffix("/zarr.json") for name in files if name.endswith("/zarr.json")}
    filled = {name.partition("/")[0] for name in files if name.endswith(("/c.0", "/c.0.0"))}
    return "zarr.json" in files and required <= described == filled
