import asyncio
import hashlib
import json
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor

import google_crc32c
import numpy as np
import pyarrow as pa
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numcodecs import blosc
from zarr.codecs import BloscCodec, Crc32cCodec

from orchestrator.errors import DamagedError
from orchestrator.records.schema import ChunkRef, Column, Schema
from orchestrator.store import chunks
from orchestrator.store.chunks import Chunk, content_id, read_chunk, write_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding.packed import pack


def schema_of(*columns):
    return Schema(
        columns=[Column(name=f"c{at}", role=r, kind=k) for at, (r, k) in enumerate(columns)]
    )


NUMBER, TEXT = ("feature", "number"), ("feature", "category")
SCHEMA = schema_of(NUMBER, TEXT, ("label", "category"), ("weight", "number"), ("id", "category"))
ROWS = [(0.5, "Ulm", "no", 1.0, "7"), (None, None, "yes", 0.0, None), (2.0, "Köln", "no", 2.0, "8")]


def chunk_of(rows, schema=SCHEMA):
    arrays = [
        pa.array(values, pa.large_string()) if column.is_text else np.array(values, np.float32)
        for column, values in zip(schema.columns, zip(*rows, strict=True), strict=True)
    ]
    keys = np.arange(len(rows), dtype=np.uint64) + np.uint64(2**63)
    table = pa.table(arrays, [str(at) for at in range(len(arrays))])
    return Chunk.from_table(pack(table, schema), keys, np.zeros_like(keys), schema)


def rows_of(chunk, schema=SCHEMA):
    def values(at, column):
        if column.is_text:
            return [[*chunk.vocabularies[at].to_pylist(), None][code] for code in chunk.codes(at)]
        numbers = chunk.features[:, at] if column.role == "feature" else chunk.others[at]
        return [None if np.isnan(number) else number for number in numbers]

    return list(zip(*(values(*column) for column in enumerate(schema.columns)), strict=True))


@st.composite
def tables(draw):
    features = draw(st.lists(st.sampled_from([NUMBER, TEXT]), min_size=1, max_size=3))
    others = st.sampled_from([("label", "number"), ("label", "category"), ("keep", "number")])
    schema = schema_of(*features, *draw(st.lists(others, max_size=3)))
    text, number = st.text("aBé", min_size=1), st.floats(width=32, allow_nan=False)
    row = st.tuples(*(st.none() | (text if c.is_text else number) for c in schema.columns))
    return schema, draw(st.lists(row, min_size=1, max_size=6))


def sealed(packed):
    return packed + google_crc32c.value(packed).to_bytes(4, "little")


@pytest.fixture
def store(tmp_path):
    return Folder(str(tmp_path))


@pytest.fixture
def ref(store):
    return write_chunk(store, chunk_of(ROWS))


@pytest.fixture
def objects(ref, tmp_path):
    return sorted(path for path in tmp_path.rglob("*") if path.is_file())


@settings(max_examples=15)
@given(tables())
def test_a_chunk_comes_back_as_it_went_in(tmp_path_factory, table):
    schema, rows = table
    store, chunk = Folder(str(tmp_path_factory.mktemp("store"))), chunk_of(rows, schema)
    ref = write_chunk(store, chunk)
    found = read_chunk(store, ref, schema)
    assert rows_of(found, schema) == rows
    assert found.identities.tolist() == chunk.identities.tolist()
    assert content_id(found.arrays()) == ref.id


@pytest.mark.exactness
def test_the_id_is_the_one_that_existing_stores_hold(ref):
    assert ref == ChunkRef(
        id="0e2b4111d10c82619f4755b92c1cb71be9113807a3d98537379548c1f113629d", rows=3
    )


@pytest.mark.contract
def test_the_format_can_be_read_and_checked_without_zarr(ref, tmp_path):
    folder, digest = tmp_path / "chunks" / ref.id, hashlib.sha256()
    for name in json.loads((folder / "zarr.json").read_text())["attributes"]["arrays"]:
        metadata = json.loads((folder / name / "zarr.json").read_text())
        assert [codec["name"] for codec in metadata["codecs"]] == ["bytes", "blosc", "crc32c"]
        (block,) = (path.read_bytes() for path in (folder / name).glob("c.0*"))
        assert block == sealed(block[:-4])
        shape = ",".join(map(str, metadata["shape"]))
        digest.update(f"{name} {metadata['data_type']} {shape}\n".encode())
        digest.update(blosc.decompress(block[:-4]))
    assert digest.hexdigest() == ref.id


@pytest.mark.contract
def test_the_settings_that_a_program_gives_zarr_change_nothing(store, ref, tmp_path):
    other = Folder(str(tmp_path / "other"))
    settings = {"array.order": "F", "array.write_empty_chunks": False, "default_zarr_format": 2}
    with zarr.config.set(settings), zarr.config.enable_gpu():
        write_chunk(other, chunk_of(ROWS))
        assert read_chunk(store, ref, SCHEMA).features.flags.c_contiguous
    assert chunks.chunk_objects(other, ref) == chunks.chunk_objects(store, ref)


@pytest.mark.contract
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_coroutines_and_forked_processes_can_read(store, ref):
    def read(_=None):
        assert rows_of(read_chunk(store, ref, SCHEMA)) == ROWS

    async def in_a_loop():
        read()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(16)))
        pool.submit(asyncio.run, in_a_loop()).result()
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.contract
def test_the_format_can_be_read_and_checked_with_plain_zarr(ref, tmp_path):
    group = zarr.open_group(tmp_path / "chunks" / ref.id, mode="r")
    digest = hashlib.sha256()
    for name, array in sorted(group.arrays()):
        digest.update(f"{name} {array.dtype} {','.join(map(str, array.shape))}\n".encode())
        digest.update(array[...].astype(array.dtype.newbyteorder("<")).tobytes())
    assert digest.hexdigest() == ref.id
    np.testing.assert_array_equal(group["features"], [[0.5, 1], [np.nan, np.nan], [2, 0]])
    assert group["numbers"][...].tolist() == [[1, 0, 2]]
    assert group["codes"][...].tolist() == [[0, 1, 0], [0, -1, 1]]
    assert group["text"][...].tobytes().decode() == "KölnUlmnoyes78"
    assert group["text_offsets"][...].tolist() == [0, 5, 8, 10, 13, 14, 15]
    assert group["vocabulary_offsets"][...].tolist() == [0, 2, 4, 6]


@pytest.mark.contract
def test_what_the_zarr_library_wrote_for_earlier_releases_is_read(store, tmp_path):
    arrays = chunk_of(ROWS).arrays()
    ref = ChunkRef(id=content_id(arrays), rows=len(ROWS))
    group = zarr.create_group(tmp_path / "chunks" / ref.id, attributes={"arrays": sorted(arrays)})
    for name, array in arrays.items():
        group.create_array(
            name,
            data=array,
            chunks=array.shape,
            chunk_key_encoding={"name": "default", "separator": "."},
            compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
            config={"write_empty_chunks": True},
        )
    assert rows_of(read_chunk(store, ref, SCHEMA)) == ROWS


@pytest.mark.parametrize(
    "change",
    [
        {"data_type": "object"},
        {"data_type": "int32"},
        {"shape": "3"},
        *(
            {"shape": s, "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": s}}}
            for s in ([], [0], [-3], [3.0], ["3", 2**60])
        ),
        {"shape": [4], "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4]}}},
        {"codecs": None},
        {
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "big"}},
                *({"name": name} for name in ("blosc", "crc32c")),
            ]
        },
        {"codecs": [{"name": "numcodecs.pickle"}]},
    ],
)
def test_metadata_that_does_not_describe_the_bytes_is_refused(store, ref, change):
    name = f"chunks/{ref.id}/key/zarr.json"
    store.write(name, json.dumps(json.loads(store.read(name)) | change).encode())
    with pytest.raises(DamagedError, match="does not match its hash"):
        read_chunk(store, ref, SCHEMA)


def test_a_flipped_byte_in_any_object_is_refused(store, ref, objects):
    for path in objects:
        sound = path.read_bytes()
        damaged = bytearray(sound)
        damaged[len(sound) // 2] ^= 0xFF
        path.write_bytes(damaged)
        with pytest.raises(DamagedError, match=f"Chunk {ref.id} in .* is damaged"):
            read_chunk(store, ref, SCHEMA)
        path.write_bytes(sound)


@pytest.mark.contract
@pytest.mark.parametrize("kept", [0, 3, 4, 15, 16, -5, -1])
@pytest.mark.parametrize("resealed", [False, True])
def test_a_block_that_is_cut_short_is_refused(store, ref, kept, resealed):
    name = f"chunks/{ref.id}/key/c.0"
    left = store.read(name)[:kept]
    store.write(name, sealed(left) if resealed else left)
    with pytest.raises(DamagedError, match=f"Chunk {ref.id} in .* is damaged"):
        read_chunk(store, ref, SCHEMA)


@pytest.mark.contract
def test_a_block_that_blosc_cannot_unpack_is_refused(store):
    rows = ROWS * 200
    ref = write_chunk(store, chunk_of(rows))
    name = f"chunks/{ref.id}/key/c.0"
    block = store.read(name)
    store.write(name, sealed(block[:16].ljust(len(block) - 4, b"\x7f")))
    with pytest.raises(DamagedError, match="does not match its hash"):
        read_chunk(store, ref, SCHEMA)


def test_a_block_that_unpacks_to_more_than_its_shape_never_reaches_zarr(store, ref, monkeypatch):
    first = min(chunk_of(ROWS).arrays())
    store.write(f"chunks/{ref.id}/{first}/c.0.0", sealed(blosc.compress(bytes(2**20), b"lz4", 5)))
    monkeypatch.delattr(zarr, "AsyncArray")
    with pytest.raises(DamagedError, match="does not match its hash"):
        read_chunk(store, ref, SCHEMA)


def test_a_thread_that_cannot_start_is_not_taken_for_damage(store, ref, monkeypatch):
    def refuse(*arguments, **options):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(zarr.AsyncArray, "getitem", refuse)
    with pytest.raises(RuntimeError, match="new thread"):
        read_chunk(store, ref, SCHEMA)


def test_metadata_that_is_valid_json_but_makes_no_sense_is_refused(store, ref):
    name = f"chunks/{ref.id}/key/zarr.json"
    metadata = json.loads(store.read(name))
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = [0]
    store.write(name, json.dumps(metadata).encode())
    with pytest.raises(DamagedError, match="does not match its hash"):
        read_chunk(store, ref, SCHEMA)


def test_a_deleted_object_is_named_even_if_it_held_only_zeros(store, ref, objects, tmp_path):
    for path in objects:
        name = str(path.relative_to(tmp_path / "chunks" / ref.id))
        problem = "is missing" if name == "zarr.json" else f"it lacks {name}"
        sound = path.read_bytes()
        path.unlink()
        with pytest.raises(DamagedError, match=f"Chunk {ref.id} in .* {problem}"):
            read_chunk(store, ref, SCHEMA)
        path.write_bytes(sound)


def test_a_sound_object_of_another_chunk_is_refused(store, ref, tmp_path):
    other = write_chunk(store, chunk_of(ROWS[::-1]))
    shutil.copy(*(tmp_path / "chunks" / r.id / "features/c.0.0" for r in (other, ref)))
    with pytest.raises(DamagedError, match="does not match its hash"):
        read_chunk(store, ref, SCHEMA)


def test_a_wrong_row_count_or_schema_is_refused(store, ref):
    with pytest.raises(DamagedError, match="has 3 rows, not 4"):
        read_chunk(store, ChunkRef(id=ref.id, rows=4), SCHEMA)
    with pytest.raises(DamagedError, match="does not fit its schema"):
        read_chunk(store, ref, SCHEMA.for_scoring())


@pytest.mark.parametrize("name", ["zarr.json", "key/zarr.json", "features/c.0.0"])
def test_writing_again_heals_a_damaged_copy(store, ref, name):
    store.write(f"chunks/{ref.id}/{name}", b"")
    assert write_chunk(store, chunk_of(ROWS)) == ref
    assert rows_of(read_chunk(store, ref, SCHEMA)) == ROWS


def test_the_root_is_written_last_and_a_sound_copy_is_left_alone(store, monkeypatch):
    written, write = [], Folder.write

    def record(self, name, content):
        written.append(name)
        write(self, name, content)

    monkeypatch.setattr(Folder, "write", record)
    ref = write_chunk(store, chunk_of(ROWS))
    write_chunk(store, chunk_of(ROWS))
    assert written[-1] == f"chunks/{ref.id}/zarr.json"
    assert len(set(written)) == len(written)
