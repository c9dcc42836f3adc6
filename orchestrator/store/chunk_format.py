"""The one form of zarr group that a chunk may take, and the checks that need no decoding.

Each array is a single block, compressed by Blosc and followed by its CRC-32C. zarr would load any
codec that a file names, and allocate any shape, so it is only given metadata that is made here.
A run that is taken from the store imports this, so it imports nothing that decodes a chunk.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from orchestrator.records.schema import Dataset, Schema
from orchestrator.released import first_chunk_metadata
from orchestrator.store.folder import Folder

Metadata = dict[str, Any]
Fetch = Callable[[str], bytes]
"""Gives the content of a chunk's file, by its name within the chunk."""

METADATA = "zarr.json"
_ITEM_BYTES = {"uint8": 1, "int32": 4, "int64": 8, "uint64": 8, "float32": 4}
_MOST_ELEMENTS = 2**31
_BLOSC_HEADER_BYTES, _CHECKSUM_BYTES = 16, 4


def array_metadata(dtype: str, shape: list[int]) -> Metadata:
    item_bytes = _ITEM_BYTES[dtype]
    byte_order = {"configuration": {"endian": "little"}} if item_bytes > 1 else {}
    blosc = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
    return {
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0.0 if dtype == "float32" else 0,
        "codecs": [
            {"name": "bytes", **byte_order},
            {"name": "blosc", "configuration": {"typesize": item_bytes, **blosc}},
            {"name": "crc32c"},
        ],
        "zarr_format": 3,
        "node_type": "array",
    }


def _group_metadata(names: list[str]) -> Metadata:
    return {"attributes": {"arrays": names}, "zarr_format": 3, "node_type": "group"}


def metadata_files(arrays: Mapping[str, Metadata]) -> dict[str, Metadata]:
    """Return a chunk's metadata by file name. The root, which makes the chunk visible, is last."""
    files = {f"{name}/{METADATA}": metadata for name, metadata in arrays.items()}
    return files | {METADATA: _group_metadata(sorted(arrays))}


def block_key(metadata: Metadata) -> str:
    """Return the name of an array's one block, such as c.0.0."""
    return "c" + ".0" * len(metadata["shape"])


def checked_metadata(fetch: Fetch) -> Iterator[tuple[str, Metadata]]:
    """Yield each array's name and our own metadata. Raise ValueError if the stored one differs."""
    try:
        root = json.loads(fetch(METADATA))
        names = root["attributes"]["arrays"]
        if not (_says(root, _group_metadata(names)) and all(map(str.isidentifier, names))):
            raise ValueError("foreign group")
        for name in names:
            stored = json.loads(fetch(f"{name}/{METADATA}"))
            shape = stored["shape"]
            ours = array_metadata(stored["data_type"], shape)
            has_elements = shape and all(type(length) is int and length > 0 for length in shape)
            if not (has_elements and _says(_without_blosc(stored), _without_blosc(ours))):
                raise ValueError("foreign array")
            yield name, ours
    except (TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(error) from None


def _says(stored: Metadata, ours: Metadata) -> bool:
    return all(stored[key] == value for key, value in ours.items())


def _without_blosc(metadata: Metadata) -> Metadata:
    """Leave out Blosc's settings, which it reads from a block's header."""
    codecs = [None if codec["name"] == "blosc" else codec for codec in metadata["codecs"]]
    return metadata | {"codecs": codecs}


def has_its_size(block: bytes, metadata: Metadata) -> bool:
    """Hold Blosc's header to the shape and to the block. Blosc reads and trusts it unchecked."""
    elements, packed_bytes = math.prod(metadata["shape"]), len(block) - _CHECKSUM_BYTES
    stated = [int.from_bytes(block[at : at + 4], "little") for at in (4, 12)]
    expected = [elements * _ITEM_BYTES[metadata["data_type"]], packed_bytes]
    return elements <= _MOST_ELEMENTS and packed_bytes >= _BLOSC_HEADER_BYTES and stated == expected


def names_as_written(fetch: Fetch) -> list[str]:
    """Return a chunk's files. Raise ValueError unless its metadata is, to the byte, a release's."""
    fetch = cache(fetch)
    arrays = dict(checked_metadata(fetch))
    files = metadata_files(arrays)
    for name, metadata in files.items():
        if fetch(name) not in (json.dumps(metadata).encode(), first_chunk_metadata(metadata)):
            raise ValueError("foreign metadata")
    return [*files, *(f"{name}/{block_key(metadata)}" for name, metadata in arrays.items())]


def missing_chunks(store: Folder, datasets: Iterable[Dataset]) -> list[str]:
    """Return the ids of the datasets' chunks that lack a file, as a listing shows."""
    required: dict[str, set[str]] = {}
    for dataset in datasets:
        arrays = _required_arrays(dataset.table_schema)
        required |= {ref.id: arrays for ref in dataset.chunks}
    files = store.files_in("chunks", required) if required else {}
    return [id for id, arrays in required.items() if not _is_whole(files[id], arrays)]


def _required_arrays(schema: Schema) -> set[str]:
    """Return the arrays that every chunk of this schema has. Others are left out when empty."""
    others = schema.columns[len(schema.dense_features) :]
    names = {"key", "occurrence", "row_offsets" if schema.sparse else "features"}
    names |= {"codes" if column.is_text else "numbers" for column in others}
    if any(column.is_text for column in schema.columns):
        names |= {"text_offsets", "vocabulary_offsets"}
    return names


def _is_whole(files: set[str], required: set[str]) -> bool:
    """Return whether a zarr group has its root, and each array its metadata and its one block."""
    described = {name.rpartition("/")[0] for name in files if name.endswith(f"/{METADATA}")}
    filled = {name.partition("/")[0] for name in files if name.endswith(("/c.0", "/c.0.0"))}
    return METADATA in files and required <= described == filled
