import pyarrow as pa
import pytest

from orchestrator.errors import InputError
from orchestrator.records.workflow import Split
from tests.tables.pipeline import Surveyed, encoded, write

TABLE = pa.table({name: [1] for name in ("b", "y", "a", "w", "user", "day")})


def layout(split=None, **options):
    return [(c.name, c.role, c.kind) for c in Surveyed(TABLE, **options).schema(split).columns]


def test_features_are_the_columns_without_a_role_in_the_tables_order():
    assert layout(weight="w", id="user", partition_by="day", categorical="a") == [
        ("b", "feature", "number"),
        ("a", "feature", "category"),
        ("day", "feature", "number"),
        ("y", "label", "number"),
        ("w", "weight", "number"),
        ("user", "id", "category"),
        ("day", "partition", "number"),
    ]


def test_a_features_list_sets_the_order():
    assert [name for name, _, _ in layout(features=["a", "b"])] == ["a", "b", "y"]


def test_the_column_of_a_split_is_stored_as_text_once():
    by_user = Split(fraction=0.2, by="user")
    assert layout(by_user)[-1] == ("user", "keep", "number")
    assert layout(by_user, drop="user")[-1] == ("user", "keep", "number")
    assert layout(by_user, group="user") == layout(group="user")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "usr"}, 'no column "usr" (data.drop). Did you mean "user"?'),
        ({"categorical": "usr"}, "(data.categorical)"),
        ({"partition_by": "dy"}, "(data.partition_by)"),
        ({"features": ["a", "a"]}, 'data.features lists "a" twice'),
        ({"features": ["a", "y"]}, '"y" cannot be in both data.label and data.features'),
        ({"drop": "y"}, "both data.drop and data.label"),
        ({"exposure": "w", "base_margin": "a"}, "not both"),
        ({"drop": ["a", "b", "w", "user", "day"]}, "No column is left to be a feature"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError) as raised:
        layout(**options)
    assert message in str(raised.value)


def test_a_column_that_only_some_files_have(tmp_path):
    write(tmp_path / "b.csv", "x,y\n1,1\n")
    write(tmp_path / "c.csv", "x,new,y\n1,1,1\n")
    with pytest.raises(InputError, match=r'b\.csv has no column "new".* data.drop'):
        encoded(tmp_path)
    write(tmp_path / "a.csv", "x,new,y\n1,1,1\n")
    with pytest.raises(InputError, match=r'b\.csv has no column "new"'):
        encoded(tmp_path)
    assert list(encoded(tmp_path, drop="new")) == ["x", "y"]
