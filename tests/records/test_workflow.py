from datetime import date
from pathlib import Path

import numpy as np
import pytest

from orchestrator.errors import InputError
from orchestrator.records.base import digest_of
from orchestrator.records.workflow import Data, Source, Split, Workflow


def workflow(data=None, **keys):
    return Workflow.parse({"data": {"label": "y", **(data or {})}, **keys}, "late.yaml")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"round": 5}, 'unknown key "round". Did you mean "rounds"?'),
        ({"data": {"wieght": "w"}}, 'unknown key "data.wieght". Did you mean "weight"?'),
        ({"validation": {"frac": 1}}, 'unknown key "validation.frac". Did you mean "fraction"?'),
        ({"holdouts": {"next": {"pth": "a"}}}, '"holdouts.next.pth". Did you mean "path"?'),
        ({"weight": "w"}, 'unknown key "weight". It belongs under data.'),
        ({"rounds": 0}, 'rounds is "0", but it should be greater than or equal to 1.'),
        ({"rounds": True}, 'rounds is "True", but it should be a valid integer.'),
        ({"guard": "fix"}, "it should be 'repair', 'stop' or 'off'."),
        ({"validation": 0.2}, "it should be a mapping of keys to values."),
        ({"validation": {"fraction": 1}}, "validation.fraction is"),
        ({"validation": {"fraction": 0.2, "path": "a"}}, "path does not go with the fraction form"),
        ({"validation": {"column": "month"}}, "validation: column and from go together."),
        ({"holdouts": {"train": {"path": "a"}}}, 'a holdout cannot be called "train".'),
        ({"guarantee": "portable", "pinned": {"ranks": 2}}, "a portable run has no pinned layout"),
        ({"data": {"path": "a", "dataset": "0" * 64}}, "data: give path or dataset, not both."),
        ({"data": {"path": []}}, "data.path is"),
        ({"data": {"dataset": "../runs"}}, "data.dataset is"),
        ({"data": {"filter": "x > 1"}}, "a list of [column, operator, value] conditions."),
        ({"data": {"filter": [["x", "~", 1]]}}, "it should be '=', '=='"),
        ({"data": {"filter": [[["x", "<", 1]], []]}}, "data.filter.1 is"),
        ({"data": {"positive": {}}}, "it should be text, a finite number, true or false."),
        ({"validation": "https://ann:secret@host/a"}, 'validation is "https://host/a"'),
    ],
)
def test_a_mistake_is_explained(keys, message):
    with pytest.raises(InputError, match=r"^late\.yaml: ") as raised:
        workflow(**keys)
    assert message in str(raised.value)


def test_a_misspelt_key_is_reported_rather_than_the_missing_one():
    with pytest.raises(InputError, match='Did you mean "label"'):
        Workflow.parse({"data": {"lable": "y"}}, "late.yaml")
    with pytest.raises(InputError, match=r"data\.label is missing"):
        Workflow.parse({"data": {}}, "late.yaml")


def test_python_values_become_plain_ones():
    data = {
        "path": Path("a.csv"),
        "label": np.int64(3),
        "features": np.array(["a", "b"]),
        "drop": 2013,
        "missing": [np.float64(-1), np.inf, None, "?"],
        "filter": [("day", ">=", date(2013, 1, 2)), ("a", "in", {2, 1})],
    }
    plain = workflow(data, params={"eta": np.float32(0.5)}, rounds=np.int64(7)).plain()
    assert plain["data"] == {
        "path": ["a.csv"],
        "label": "3",
        "features": ["a", "b"],
        "drop": ["2013"],
        "missing": [-1, "inf", "null", "?"],
        "filter": [[["day", ">=", "2013-01-02"], ["a", "in", [1, 2]]]],
    }
    assert (plain["params"], plain["rounds"]) == ({"eta": 0.5}, 7)


def test_the_forms_of_validation():
    assert workflow(validation={"fraction": 0.2}).split == Split(fraction=0.2, seed=0)
    assert workflow(validation={"column": "t", "from": 0}).split == Split(column="t", start=0)
    assert workflow(validation={"path": "a.csv"}).split is None


def test_other_sources_are_read_like_the_training_data():
    data = Data(path="a", label="y", separator=";", skip_rows=2, filter=[["x", ">", 0]])
    assert Source(path="b", skip_rows=0).like(data) == Source(
        path="b", separator=";", skip_rows=0, filter=[["x", ">", 0]]
    )


def test_a_digest_ignores_key_order_and_unset_fields():
    assert digest_of({"a": 1, "b": [2]}) == digest_of({"b": [2], "a": 1})
    assert Split(fraction=0.5, by=None).plain() == {"fraction": 0.5}
