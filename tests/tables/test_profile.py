import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import orchestrator
from orchestrator.display.text import profile_lines, profile_parts
from orchestrator.results.data import ColumnProfile
from tests.tables.pipeline import write

FRAME = pd.DataFrame(
    {
        "row": np.arange(100),
        "name": [f"n{n}" for n in range(100)],
        "same": 1,
        "big": 2**40 + np.arange(100) % 2,
        "tree": ["ash", "birch", None, "cedar"] * 25,
        "x": np.linspace(0, 1, 100),
        "y": [0, 1] * 50,
        "note": "-",
    }
)


def test_roles_types_spread_and_warnings():
    found = orchestrator.show(FRAME, "y", drop=["note"])
    assert found.rows == 100
    assert found.columns[4:] == [
        ColumnProfile("tree", "feature", "category", 0.25, 3),
        ColumnProfile("x", "feature", "number", 0, 100),
        ColumnProfile("y", "label", "number", 0, 2),
        ColumnProfile("note", "unused"),
    ]
    gists = [
        '"row" looks like an id',
        '"name" looks like an id',
        '"same" is constant',
        '"big" has whole',
    ]
    assert [gist in text for gist, text in zip(gists, found.warnings, strict=True)] == [True] * 4
    assert (
        orchestrator.show(FRAME, "y", id=["row", "name", "big"], drop=["same", "note"]).warnings
        == []
    )


def test_a_workflow_with_a_filter_and_data_with_no_label(tmp_path):
    FRAME.rename(columns={"x": "\x1b[2J"}).to_csv(tmp_path / "rows.csv", index=False)
    flow = write(
        tmp_path / "flow.yaml", 'data: {path: rows.csv, label: y, filter: [[row, "<", 10]]}'
    )
    lines = profile_lines(orchestrator.show(workflow=flow))
    assert lines[0] == "10 rows, of 100 before the filter, in 1 file(s)"
    assert r"\x1b[2J feature number 0.0% 10" in [" ".join(line.split()) for line in lines]
    assert {column.role for column in orchestrator.show(tmp_path / "rows.csv").columns} == {
        "feature"
    }


def test_sparse_features_take_one_line():
    found = orchestrator.show(csr_matrix(np.eye(4)), [0, 1, 0, 1])
    assert found.columns[0] == ColumnProfile("f0 to f3", "feature", "sparse", 0.75)


def test_it_refuses_what_training_would(tmp_path):
    with pytest.raises(orchestrator.InputError, match="read as the one column"):
        orchestrator.show(write(tmp_path / "a.txt", "1 3:1 10:1\n0 4:1\n"))
    with pytest.raises(orchestrator.InputError, match='row 3, column "x": "oops" is not a number'):
        orchestrator.show(write(tmp_path / "a.csv", "x,y\n1,1\n2,1\noops,1\n"))


def test_it_says_what_a_stored_number_or_time_holds():
    days = pd.date_range("2024-01-01", periods=3)
    frame = pd.DataFrame({"a": days - days[0], "b": days.date, "c": days.tz_localize("UTC")})
    _, rows = profile_parts(orchestrator.show(frame.assign(y=[1, 2, 3]), "y"))
    assert [row[2] for row in rows] == ["number (duration)", "time (date)", "zoned time", "number"]
