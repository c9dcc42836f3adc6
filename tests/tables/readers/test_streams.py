"""Folders whose log says that not all of their files are data."""

import json

import pandas as pd
import pytest

from orchestrator.errors import InputError
from orchestrator.records.workflow import Source
from orchestrator.tables.readers.listing import list_files
from tests.tables.pipeline import encoded, write

PATHS = ["lake/t", "lake", "lake/t/*", "lake/*/day=1/*.parquet", "lake/t/day=1"]
RELEASED = Source().in_place_of(Source(), released=True)


def save(folder, *numbers):
    for n in numbers:
        content = pd.DataFrame({"x": [0.5], "y": [n]}).to_parquet()
        write(folder / f"day=1/part-{n}.parquet", content)


@pytest.fixture
def stream(tmp_path):
    folder = tmp_path / "lake/t"
    save(folder, 0, 1, 2, 3)
    for batch, numbers in {"0": [0], "9.compact": [0, 1], "10": [3], ".11.tmp": [2]}.items():
        paths = (f"s3a://moved/day=1/part-{n}.parquet" for n in numbers)
        entries = (json.dumps({"path": path, "action": "add"}) for path in paths)
        write(folder / "_spark_metadata" / batch, "\n".join(["v1", *entries]))
    return folder


@pytest.mark.parametrize("path", PATHS)
def test_a_stream_has_only_its_committed_files(tmp_path, stream, path):
    assert encoded(tmp_path / path)["y"] == [0, 1, 3]
    assert len(list_files([str(tmp_path / path)], RELEASED)) == 4


def test_a_file_that_was_not_committed_or_is_lost_is_refused(stream):
    assert encoded(stream / "day=1/part-1.parquet")["y"] == [1]
    with pytest.raises(InputError, match="not in Spark's streaming log"):
        encoded(stream / "day=1/part-2.parquet")
    (stream / "day=1/part-3.parquet").unlink()
    with pytest.raises(InputError, match=r"lacks part-3\.parquet"):
        encoded(stream)
    (stream / "_spark_metadata/9.compact").unlink()
    with pytest.raises(InputError, match="a batch is missing"):
        encoded(stream)


@pytest.mark.parametrize("path", [*PATHS, "lake/t/day=1/part-0.parquet"])
def test_hudi_is_refused_by_name(tmp_path, path):
    save(tmp_path / "lake/t", 0)
    write(tmp_path / "lake/t/.hoodie/hoodie.properties", "hoodie.table.name=t\n")
    with pytest.raises(InputError, match=r"Hudi table .*lake/t,"):
        encoded(tmp_path / path)
    assert len(list_files([str(tmp_path / path)], RELEASED)) == 1
