"""A chunk: rows in canonical order, as a zarr group named by the hash of its decoded content.

zarr encodes and decodes in memory, and the calling thread reads and writes the files through
`Folder`. So they appear whole and with the store's modes, and a zip can be read.
"""

import hashlib
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from orchestrator.errors import DamagedError
from orchestrator.exact import hashing
from orchestrator.exact.arrays import U64, Array, Mask, Matrix
from orchestrator.records.schema import ChunkRef, Schema
from orchestrator.store import chunk_format
from orchestrator.store.chunk_format import METADATA, Metadata, block_key
from orchestrator.store.erased import StillHasErased, refuse_erased, tombstone_of
from orchestrator.store.folder import Folder
from orchestrator.store.own_loop import awaited
from orchestrator.tables.encoding import packed
from orchestrator.tables.values import sparse
from orchestrator.tables.values.categories import factorise, utf8_buffers

if TYPE_CHECKING:
    import zarr

T = TypeVar("T")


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
        width = len(schema.dense_features)
        numbers, numeric = packed.numbers_of(table), packed.number_positions(schema)
        vocabularies = {}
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
                codes = others.pop(at)
                features[:, at] = np.where(codes < 0, np.nan, codes)
        return cls(key, occurrence, features, dict(sorted(others.items())), vocabularies)

    @property
    def identities(self) -> U64:
        """A 64-bit hash of each row, which tells identical rows apart too."""
        return hashing.absorb(self.key, self.occurrence)

    def codes(self, at: int) -> Array:
        """Return a text column as positions in its vocabulary, with -1 for missing."""
        if at in self.others:
            return self.others[at]
        return np.asarray(np.fmax(self.features[:, at].copy(), -1), np.int32)

    def where(self, kept: Mask) -> "Chunk":
        """Return some of the rows, with no word that only the others had."""
        features = self.features[kept]
        others = {at: values[kept] for at, values in self.others.items()}
        vocabularies = {}
        for at, words in self.vocabularies.items():
            places = self.codes(at)[kept]
            codes, vocabularies[at] = factorise(words.take(pa.array(places, mask=places < 0)))
            if at in others:
                others[at] = codes
            else:
                features[:, at] = np.where(codes < 0, np.nan, codes)
        return Chunk(self.key[kept], self.occurrence[kept], features, others, vocabularies)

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
            columns = [v for at, v in self.others.items() if (at in self.vocabularies) == text]
            if columns:
                arrays[name] = np.stack(columns)
        if self.vocabularies:
            vocabularies = list(self.vocabularies.values())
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
            words, bounds = _words(arrays), arrays["vocabulary_offsets"]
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


def _words(arrays: Mapping[str, Array]) -> pa.Array:
    offsets, content = arrays["text_offsets"], arrays.get("text", b"")
    words = pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content)
    )
    words.validate(full=True)
    return words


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
        tombstone = tombstone_of(store, ref.id)
        if tombstone:
            raise StillHasErased(
                f"The data still has a row that was {tombstone.story(store)}, so it is not stored "
                "again. Remove the row from the source, or give `orchestrator refit` the run."
            ) from None
        described = {
            name: chunk_format.array_metadata(array.dtype.name, list(array.shape))
            for name, array in arrays.items()
        }
        for name, block in awaited(lambda: _for_each(_encode, arrays, described)).items():
            store.write(f"chunks/{ref.id}/{name}/{block_key(described[name])}", block)
        # Signed zips are held to these bytes, and those that zarr writes vary with its version.
        for name, metadata in chunk_format.metadata_files(described).items():
            store.write(f"chunks/{ref.id}/{name}", json.dumps(metadata).encode())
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


def chunk_words(store: Folder, ref: ChunkRef) -> pa.Array:
    """Return the words of all of a chunk's text columns. Only their checksums are tested."""
    arrays, _ = _read_checked(store, ref, ("text", "text_offsets"))
    try:
        return _words(arrays)
    except (KeyError, ValueError):
        raise DamagedError(f"Chunk {ref.id} in {store} does not fit its schema.") from None


def chunk_objects(store: Folder, ref: ChunkRef) -> dict[str, bytes]:
    """Return the chunk's files as they are stored, checked against its id."""
    return _read_checked(store, ref)[1]


def _read_checked(
    store: Folder, ref: ChunkRef, only: Collection[str] = ()
) -> tuple[dict[str, Array], dict[str, bytes]]:
    """Return the chunk's arrays and the files that they came from, or raise DamagedError."""
    files = {}

    def fetch(name: str) -> bytes:
        content = store.read(f"chunks/{ref.id}/{name}")
        if content is None:
            refuse_erased(store, [ref.id])
            problem = "is missing" if name == METADATA else f"is damaged: it lacks {name}"
            raise DamagedError(f"Chunk {ref.id} in {store} {problem}.")
        files[name] = content
        return content

    with suppress(ValueError):
        described, blocks = {}, {}
        for name, metadata in chunk_format.checked_metadata(fetch):
            if name in only or not only:
                described[name], blocks[name] = metadata, fetch(f"{name}/{block_key(metadata)}")
        arrays = awaited(lambda: _for_each(_decode, blocks, described))
        if only or content_id(arrays) == ref.id:
            return arrays, files
    raise DamagedError(f"Chunk {ref.id} in {store} is damaged: it does not match its hash.")


async def _for_each(
    convert: Callable[[Any, Metadata], Awaitable[T]],
    contents: Mapping[str, Any],
    described: Mapping[str, Metadata],
) -> dict[str, T]:
    """Convert all of a chunk's arrays on one event loop, which takes a while to set up."""
    return {name: await convert(content, described[name]) for name, content in contents.items()}


async def _encode(array: Array, metadata: Metadata) -> bytes:
    from zarr.buffer import cpu

    blocks: dict[str, cpu.Buffer] = {}
    await _zarr_array(metadata, blocks).setitem(..., array, prototype=cpu.buffer_prototype)
    return blocks[block_key(metadata)].to_bytes()


async def _decode(block: bytes, metadata: Metadata) -> Array:
    """Raise ValueError for damage. zarr tests the checksum before Blosc sees the block."""
    from zarr.buffer import cpu

    if not chunk_format.has_its_size(block, metadata):
        raise ValueError("foreign size")
    array = _zarr_array(metadata, {block_key(metadata): cpu.Buffer.from_bytes(block)})
    try:
        return np.asarray(await array.getitem(..., prototype=cpu.buffer_prototype))
    except RuntimeError as error:
        if "blosc" not in str(error).lower():  # a thread that cannot start is no damage
            raise
        raise ValueError(error) from None


def _zarr_array(metadata: Metadata, blocks: dict[str, Any]) -> "zarr.AsyncArray[Any]":
    """Return an array over `blocks`, whatever the program has set in `zarr.config`."""
    import zarr  # slow to load, and most commands decode no chunk

    place = zarr.storage.StorePath(zarr.storage.MemoryStore(blocks))
    config: Any = {"order": "C", "write_empty_chunks": True}
    return zarr.AsyncArray(cast(Any, metadata), place, config)
