"""Arrays as the files of a zarr v3 group, in the one form that chunks take.

Each array is a single block, compressed by Blosc and followed by its CRC-32C. The zarr library
reads such groups, but spends milliseconds on each array, and loads any codec that a file names.
"""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc

from orchestrator.exact.arrays import Array

ROOT = "zarr.json"
_TYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in ("uint8", "int32", "int64", "uint64", "float32")
}
_LEVEL = 5
_MOST_ELEMENTS = 2**31
_HEADER = 16
"""The bytes of Blosc's header, which it reads without checking that they are there."""

blosc.use_threads = False  # Blosc's own pool of threads does not survive a fork


def encode(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    """Return the group's files by name. The root, which makes the group visible, comes last."""
    files = {}
    for name, array in arrays.items():
        array = np.ascontiguousarray(array, _TYPES[array.dtype.name])
        packed = blosc.compress(array, b"lz4", _LEVEL, blosc.SHUFFLE)
        files[f"{name}/{ROOT}"] = _text(_array_metadata(array.dtype.name, list(array.shape)))
        files[_block_name(name, array.ndim)] = packed + _checksum(packed)
    return files | {ROOT: _text(_group_metadata(sorted(arrays)))}


def decode(fetch: Callable[[str], bytes]) -> dict[str, Array]:
    """Return the arrays of the group whose files `fetch` gives. Raise ValueError for damage."""
    try:
        root = json.loads(fetch(ROOT))
        names = root["attributes"]["arrays"]
        _require(root, _group_metadata(names))
        return {name: _decode_array(name, fetch) for name in names}
    except (TypeError, KeyError, AttributeError, RuntimeError) as error:
        raise ValueError(error) from None


def names_as_written(fetch: Callable[[str], bytes]) -> list[str]:
    """Return a group's files. Raise ValueError unless its metadata is, to the byte, a release's."""
    try:
        arrays = json.loads(root := fetch(ROOT))["attributes"]["arrays"]
        names, is_ours = [ROOT], root in _spellings(_group_metadata(sorted(set(arrays))))
        for name in arrays:
            found = json.loads(content := fetch(f"{name}/{ROOT}"))
            is_ours &= content in _spellings(_array_metadata(found["data_type"], found["shape"]))
            names += [f"{name}/{ROOT}", _block_name(name, len(found["shape"]))]
        if is_ours and all(name.isidentifier() for name in arrays):
            return names
    except (TypeError, KeyError, AttributeError, RuntimeError) as error:
        raise ValueError(error) from None
    raise ValueError("foreign metadata")


def _spellings(metadata: dict[str, Any]) -> tuple[bytes, bytes]:
    """Return metadata as we write it, and as the zarr library did for the first release."""
    fields = list(metadata.items())
    if metadata["node_type"] == "array":
        fields = [*fields[:-2], ("attributes", {}), *fields[-2:], ("storage_transformers", [])]
    return _text(metadata), json.dumps(dict(fields), indent=2).encode()


def _decode_array(name: str, fetch: Callable[[str], bytes]) -> Array:
    if not name.isidentifier():
        raise ValueError(name)
    metadata = json.loads(fetch(f"{name}/{ROOT}"))
    kind, shape = metadata["data_type"], metadata["shape"]
    if not (shape and all(type(length) is int and length > 0 for length in shape)):
        raise ValueError(name)
    expected = _array_metadata(kind, shape)
    for each in (metadata, expected):  # Blosc's header has its settings
        each["codecs"] = [None if codec["name"] == "blosc" else codec for codec in each["codecs"]]
    _require(metadata, expected)
    content = fetch(_block_name(name, len(shape)))
    packed, size = np.frombuffer(content, np.uint8)[:-4], math.prod(shape)
    # The decompressor never sees damaged bytes. Its header gives the sizes after and before.
    if content[-4:] != _checksum(packed) or size > _MOST_ELEMENTS or len(packed) < _HEADER:
        raise ValueError(name)
    sizes = [int.from_bytes(content[at : at + 4], "little") for at in (4, 12)]
    if sizes != [size * _TYPES[kind].itemsize, len(packed)]:
        raise ValueError(name)
    array = np.empty(shape, _TYPES[kind])
    blosc.decompress(packed, array)
    return array


def _require(found: dict[str, Any], expected: dict[str, Any]) -> None:
    if any(found[key] != value for key, value in expected.items()):
        raise ValueError("foreign metadata")


def _group_metadata(names: list[str]) -> dict[str, Any]:
    return {"attributes": {"arrays": names}, "zarr_format": 3, "node_type": "group"}


def _array_metadata(kind: str, shape: list[int]) -> dict[str, Any]:
    size = _TYPES[kind].itemsize
    packing = {"typesize": size, "cname": "lz4", "clevel": _LEVEL, "shuffle": "shuffle"}
    return {
        "shape": shape,
        "data_type": kind,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0.0 if kind == "float32" else 0,
        "codecs": [
            {"name": "bytes"} | ({"configuration": {"endian": "little"}} if size > 1 else {}),
            {"name": "blosc", "configuration": packing | {"blocksize": 0}},
            {"name": "crc32c"},
        ],
        "zarr_format": 3,
        "node_type": "array",
    }


def _block_name(name: str, dimensions: int) -> str:
    return f"{name}/c{'.0' * dimensions}"


def _checksum(content: bytes | Array) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(4, "little")


def _text(metadata: dict[str, Any]) -> bytes:
    return json.dumps(metadata).encode()
