import hashlib
import pickle

from orchestrator.records.schema import ChunkRef, Column, Dataset, Schema

SCHEMA = Schema(
    columns=[
        Column(name="month", role="feature", kind="number"),
        Column(name="y", role="label", kind="number"),
        Column(name="month", role="partition", kind="number"),
    ]
)
CHUNKS = [ChunkRef(id="a" * 64, rows=2), ChunkRef(id="b" * 64, rows=3)]


def test_a_column_with_two_roles_is_stored_twice():
    assert SCHEMA.text_position("month") == 2
    assert SCHEMA.for_scoring().columns == SCHEMA.columns[:2]
    assert SCHEMA.position("weight") is None


def test_a_dataset_id_is_the_hash_of_its_canonical_json():
    text = (
        f'{{"chunks":["{"a" * 64}"],'
        '"schema":{"columns":[{"kind":"number","name":"y","role":"label"}]}}'
    )
    dataset = Dataset.of(SCHEMA.only("label"), CHUNKS[:1])
    assert dataset.id == hashlib.sha256(text.encode()).hexdigest()


def test_a_changed_dataset_no_longer_matches_its_id():
    dataset = Dataset.of(SCHEMA, CHUNKS)
    assert dataset.rows == 5
    assert Dataset.parse(dataset.plain(), "here").matches_its_id
    assert not dataset.model_copy(update={"chunks": CHUNKS[::-1]}).matches_its_id
    assert not dataset.model_copy(update={"table_schema": SCHEMA.for_scoring()}).matches_its_id


def test_unpickled_schemas_are_equal_and_share_their_columns():
    one, other = (pickle.loads(pickle.dumps(SCHEMA)) for _ in range(2))
    assert one == SCHEMA
    assert one.columns[2] is other.columns[2]
