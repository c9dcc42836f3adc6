import pickle

from orchestrator.records.schema import Column, Schema


def test_unpickled_schemas_are_equal_and_share_their_columns():
    columns = [Column(name="a", role=role, kind="number") for role in ("feature", "label")]
    content = pickle.dumps(Schema(columns=columns))
    one, other = pickle.loads(content), pickle.loads(content)
    assert one == Schema(columns=columns)
    assert one.columns[1] is other.columns[1]
