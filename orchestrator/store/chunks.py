"""A chunk: rows in canonical order, as a zarr group named by the hash of its decoded content."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from scipy.sparse import csr_matrix
from zarr.buffer import cpu
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore

from orchestrator.errors import DamagedError
from orchestrator.exact import hashing
from orchestrator.exact.arrays import U64, Array, Matrix
from orchestrator.records.schema import ChunkRef, Schema
from orchestrator.store.folder import Folder
from orchestrator.tables import sparse
from orchestrator.tables.encoding import packed
from orchestrator.tables.encoding.categories import factorise, utf8_buffers

_ROOT = "zarr.json"
_ZARR_ERRORS = (
    *(ValueError, TypeError, KeyError, AttributeError),
    *(RuntimeError, ArithmeticError, Warning),
)
"""What zarr raises for damaged bytes, which depends on where the damage is."""


@dataclass(frozen=True)
class Chunk:
    key: U64
    occurrence: U64
    features: Matrix
    """The feature matrix. A category is its code. NaN, or an absent entry, is missing."""
    others: dict[int, Array]
    """The other columns by schema position: float32 values, or int32 codes with -1 for missing."""
    vocabularies: dict[int, pa.Array]
    """The sorted texts that occur in this chunk, by their column's position in the schema."""

    @classmethod
    def from_table(cls, table: pa.Table, key: U64, occurrence: U64, schema: Schema) -> "Chunk":
        """Build a chunk from a table of packed rows."""
        width, numbers = len(schema.dense_features), packed.numbers_of(table)
        numeric, vocabularies = packed.number_positions(schema), {}
        others: dict[int, Array] = {}
        for at in (at for at, column in enumerate(schema.columns) if column.is_text):
            others[at], vocabularies[at] = factorise(table[str(at)].combine_chunks())
        count = sum(at < width for at in numeric)
        for column, at in enumerate(numeric[count:], count):
            others[at] = numbers[:, column].copy()
        if schema.sparse:
            features = sparse.matrix_of(table[sparse.COLUMN], schema.sparse)
        elif count == width:
            features = numbers[:, :width].copy()
        else:
            features = np.empty((table.num_rows, width), np.float32)
            features[:, numeric[:count]] = numbers[:, :count]
            for at in (at for at in vocabularies if at < width):
                features[:, at] = np.where((codes := others.pop(at)) < 0, np.nan, codes)
        return cls(key, occurrence, features, dict(sorted(others.items())), vocabularies)

    @property
    def identities(self) -> U64:
        """A 64-bit hash of each row, which tells identical rows apart too."""
        return hashing.absorb(self.key, self.occurrence)

    def codes(self, at: int) -> Array:
        """Return a text column as positions in its vocabulary, with -1 for missing."""
        if at in self.others:
            return self.others[at]
        return np.asarray(np.nan_to_num(self.features[:, at], nan=-1), np.int32)

    def arrays(self) -> dict[str, Array]:
        """Return the arrays that are stored and hashed. One with no elements is left out."""
        arrays: dict[str, Array] = {"key": self.key, "occurrence": self.occurrence}
        if isinstance(self.features, np.ndarray):
            arrays["features"] = self.features
        else:
            arrays["row_offsets"] = self.features.indptr.astype(np.int64)
            arrays["indices"] = self.features.indices.astype(np.int32, copy=False)
            arrays["values"] = self.features.data
        for name, text in (("numbers", False), ("codes", True)):
            if columns := [v for at, v in self.others.items() if (at in self.vocabularies) == text]:
                arrays[name] = np.stack(columns)
        if vocabularies := list(self.vocabularies.values()):
            arrays["text"], arrays["text_offsets"] = utf8_buffers(pa.concat_arrays(vocabularies))
            arrays["vocabulary_offsets"] = np.cumsum([0, *map(len, vocabularies)], dtype=np.int64)
        return {name: array for name, array in arrays.items() if array.size}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], schema: Schema) -> "Chunk":
        width = len(schema.dense_features)
        texts = [at for at, column in enumerate(schema.columns) if column.is_text]
        numbers = [at for at, c in enumerate(schema.columns) if at >= width and not c.is_text]
        others = dict(zip(numbers, arrays.get("numbers", ()), strict=True))
        others |= zip([at for at in texts if at >= width], arrays.get("codes", ()), strict=True)
        vocabularies = {}
        if texts:
            offsets, content = arrays["text_offsets"], arrays.get("text", b"")
            words = pa.LargeStringArray.from_buffers(
                len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content)
            )
            words.validate(full=True)
            bounds = arrays["vocabulary_offsets"]
            for at, start, stop in zip(texts, bounds[:-1], bounds[1:], strict=True):
                vocabularies[at] = words[start:stop]
        if schema.sparse:
            values = arrays.get("values", np.empty(0, np.float32))
            indices = arrays.get("indices", np.empty(0, np.int32))
            shape = (len(arrays["key"]), schema.sparse)
            features = csr_matrix((values, indices, arrays["row_offsets"]), shape)
            features.check_format()
        else:
            features = arrays["features"].reshape(len(arrays["key"]), width)
        return cls(arrays["key"], arrays["occurrence"], features, others, vocabularies)


def content_id(arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name], arrays[name].dtype.newbyteorder("<"))
        digest.update(f"{name} {array.dtype.name} {','.join(map(str, array.shape))}\n".encode())
        digest.update(array.data)
    return digest.hexdigest()


def write_chunk(store: Folder, chunk: Chunk) -> ChunkRef:
    """Store the chunk, unless a sound copy is there. A damaged copy is replaced."""
    arrays = chunk.arrays()
    ref = ChunkRef(id=content_id(arrays), rows=len(chunk.key))
    try:
        _read_checked(store, ref)
    except DamagedError:
        objects = _encode(arrays)
        for name in sorted(objects, key=lambda name: name == _ROOT):  # the root makes it visible
            store.write(f"chunks/{ref.id}/{name}", objects[name])
    return ref


def read_chunk(store: Folder, ref: ChunkRef, schema: Schema) -> Chunk:
    """Read a chunk, and check it against its id."""
    arrays, _ = _read_checked(store, ref)
    try:
        chunk = Chunk.from_arrays(arrays, schema)
    except (KeyError, ValueError):
        raise DamagedError(f"Chunk {ref.id} in {store} does not fit its schema.") from None
    if len(chunk.key) != ref.rows:
        raise DamagedError(f"Chunk {ref.id} in {store} has {len(chunk.key)} rows, not {ref.rows}.")
    return chunk


def _encode(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    objects: dict[str, Any] = {}
    group = zarr.create_group(MemoryStore(objects), attributes={"arrays": sorted(arrays)})
    for name, array in arrays.items():
        group.create_array(
            name,
            data=array,
            chunks=array.shape,
            chunk_key_encoding={"name": "default", "separator": "."},
            # The checksum is verified first, so the decompressor never sees damaged bytes.
            compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
            config={"write_empty_chunks": True},
        )
    return {name: buffer.to_bytes() for name, buffer in objects.items()}


def chunk_objects(store: Folder, ref: ChunkRef) -> dict[str, bytes]:
    """Return the chunk's files as they are stored, checked against its id."""
    return _read_checked(store, ref)[1]


def _read_checked(store: Folder, ref: ChunkRef) -> tuple[dict[str, Array], dict[str, bytes]]:
    """Return the chunk's arrays and its files, or raise DamagedError."""
    files: dict[str, bytes] = {}
    objects: dict[str, Any] = {}
    memory = MemoryStore(objects, read_only=True)

    def fetch(name: str) -> None:
        # zarr would read a missing object as fill values, so each is fetched by name.
        content = store.read(f"chunks/{ref.id}/{name}")
        if content is None:
            raise FileNotFoundError(name)
        files[name], objects[name] = content, cpu.Buffer.from_bytes(content)

    arrays: dict[str, Array] = {}
    try:
        fetch(_ROOT)
        names: Any = zarr.open_group(memory, mode="r", zarr_format=3).attrs["arrays"]
        for name in names:
            if not name.isidentifier():
                raise ValueError(name)
            fetch(f"{name}/{_ROOT}")
            _check_metadata(files[f"{name}/{_ROOT}"])
            array = zarr.open_array(memory, path=name, mode="r", zarr_format=3)
            fetch(f"{name}/c{'.0' * array.ndim}")
            arrays[name] = np.asarray(array[...])
    except FileNotFoundError as error:
        problem = "is missing" if str(error) == _ROOT else f"is damaged: it lacks {error}"
        raise DamagedError(f"Chunk {ref.id} in {store} {problem}.") from None
    except _ZARR_ERRORS:
        arrays = {}
    if content_id(arrays) != ref.id:
        raise DamagedError(f"Chunk {ref.id} in {store} is damaged: it does not match its hash.")
    return arrays, files


def _check_metadata(content: bytes) -> None:
    """Refuse foreign metadata: a chunk may come from anyone, and zarr loads any codec named."""
    metadata = json.loads(content)
    codecs = [codec["name"] for codec in metadata["codecs"]]
    whole = metadata["chunk_grid"]["configuration"]["chunk_shape"] == metadata["shape"]
    if codecs != ["bytes", "blosc", "crc32c"] or not whole or math.prod(metadata["shape"]) > 2**31:
        raise ValueError(codecs)
