import pytest

from orchestrator.errors import InputError, StoreError
from orchestrator.records.workflow_file import load_workflow, overridden, parse_settings

LATE = """\
data:
  path: [flights/*.parquet, "s3://bucket/more"]
  label: late
  positive: yes
  missing: ["007", .inf]
  filter: [[day, ">=", 2013-02-01], [late, "!=", null]]
validation: {column: month, from: 2013-10}
holdouts: {2014: {path: ../next.csv}}
params: {eta: 1e-3}
guard: off
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/late.yaml").write_text(LATE)
    return tmp_path / "flows/late.yaml"


def test_paths_are_relative_to_the_file(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow = load_workflow("flows/late.yaml")
    assert workflow.data.path == [f"{tmp_path}/flows/flights/*.parquet", "s3://bucket/more"]
    assert workflow.holdouts["2014"].path == [f"{tmp_path}/next.csv"]


def test_paths_in_a_workflow_at_a_url_are_urls(path, tmp_path):
    workflow = load_workflow(path.as_uri())
    assert workflow.holdouts["2014"].path == [f"file://{tmp_path}/next.csv"]


def test_yaml_values_mean_what_they_look_like(path):
    workflow = load_workflow(path)
    assert (workflow.guard, workflow.data.positive) == ("off", "yes")
    assert workflow.params == {"eta": 0.001}
    assert workflow.split.start == "2013-10"
    assert workflow.data.filter == [[("day", ">=", "2013-02-01"), ("late", "!=", None)]]


def test_settings_override_the_file_and_their_paths_are_the_callers(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = ["data.path=here.csv", "params.max_depth=3", "pinned.ranks=2", "validation=null"]
    workflow = load_workflow(path, parse_settings(pairs, "--set"))
    assert workflow.data.path == [f"{tmp_path}/here.csv"]
    assert workflow.params == {"eta": 0.001, "max_depth": 3}
    assert (workflow.pinned.ranks, workflow.validation) == (2, None)


def test_a_path_replaces_a_dataset_and_the_original_is_kept():
    content = {"data": {"dataset": "abc"}}
    assert overridden(content, {"data.path": "a"}) == {"data": {"path": "a"}}
    assert content == {"data": {"dataset": "abc"}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("1e-3", 0.001),
        ("binary:logistic", "binary:logistic"),
        ("[a, b]", ["a", "b"]),
        ("{fraction: 0.2}", {"fraction": 0.2}),
        ("year=2013/a.csv", "year=2013/a.csv"),
        ("*.csv", "*.csv"),
        (",", ","),
        ("?", "?"),
        ("\t", "\t"),
        ("", None),
    ],
)
def test_the_value_of_a_setting(text, value):
    assert parse_settings([f"key={text}"], "--set") == {"key": value}


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("rounds", '--set takes KEY=VALUE, not "rounds"'),
        ("data.drop=[a", "not valid YAML"),
        ("guard.on=1", '"guard" is not a section'),
        ("data.lable=y", 'Did you mean "label"'),
    ],
)
def test_a_bad_setting_is_explained(path, pair, message):
    with pytest.raises(InputError, match=message):
        load_workflow(path, parse_settings([pair], "--set"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "a workflow is a YAML mapping"),
        (b"data: {label: y}\nrounds: 1\nrounds: 2\n", "line 3: not valid YAML: found duplicate"),
        (b"data:\n\tlabel: y\n", "line 2: not valid YAML"),
        (b"data: {label: \xe9}\n", "not valid YAML"),
        (b"data: !!python/name:os.getcwd\n", "not valid YAML"),
        (b"data: {label: y, positive: 2013-13-01}\n", "not valid YAML"),
    ],
)
def test_a_bad_file_is_explained(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"late\.yaml.*{message}"):
        load_workflow(path)


def test_a_file_that_cannot_be_read_is_explained(tmp_path):
    for location, cause in [
        (tmp_path / "absent.yaml", "no such file"),
        (tmp_path, "Is a directory"),
        ("memory://absent.yaml", "no such file"),
        ("nosuch://ann:secret@host/late.yaml", "Protocol not known"),
    ]:
        with pytest.raises(InputError, match=f"cannot read the workflow: {cause}") as raised:
            load_workflow(location)
        assert "secret" not in str(raised.value)


def test_a_saved_workflow_loads_as_itself_from_anywhere(path, tmp_path):
    workflow = load_workflow(path)
    workflow.save(tmp_path / "copy.yaml")
    assert load_workflow(tmp_path / "copy.yaml") == workflow
    with pytest.raises(StoreError, match="Cannot write"):
        workflow.save(tmp_path)
