import re
import zipfile

import pandas as pd
import pytest

from orchestrator.errors import InputError
from tests.tables.pipeline import encoded, write

FRAME = pd.DataFrame({"x": [1.5, 2.5], "y": [0, 1]})


@pytest.mark.parametrize(
    "save",
    [
        lambda path: FRAME.to_stata(path, write_index=False),
        lambda path: FRAME.to_stata(path, write_index=False, version=118),
        FRAME.to_pickle,
    ],
)
def test_the_line_of_pandas_in_the_message_reads_the_file(tmp_path, save):
    save(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"is a (Stata|pickle) file") as raised:
        encoded(tmp_path / "a.csv")
    line = re.search(r"pandas\.\w+\(.*?\)", str(raised.value))[0]
    assert encoded(eval(line, {"pandas": pd})) == encoded(FRAME)


@pytest.mark.parametrize("options", [{}, {"encoding": "latin-1"}])
@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", "an Excel file.*read_excel"),
        (bytes(12) + b"\xc2\xea\x81\x60\xb3\x14\x11\xcf", "a SAS file.*read_sas.*sas7bdat"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "a SAS file.*read_sas.*xport"),
        (b"$FL2@(#) SPSS DATA FILE\x02\0\0\0", "an SPSS file.*read_spss"),
        (FRAME.to_parquet(), r"Rename it to \.parquet"),
        (FRAME.to_json(orient="records", lines=True).encode(), r"Rename it to \.jsonl"),
    ],
    ids=["xls", "sas7bdat", "xport", "sav", "parquet", "jsonl"],
)
def test_other_formats_are_named_by_their_content(tmp_path, start, message, options):
    with pytest.raises(InputError, match=message):
        encoded(write(tmp_path / "a.csv", start), **options)


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv"])
def test_a_workbook_is_named(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("[Content_Types].xml", "<Types/>")
        book.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(InputError, match=r"is an Excel file.*pandas\.read_excel"):
        encoded(tmp_path / name)


def test_text_under_excels_name_is_read(tmp_path):
    assert encoded(write(tmp_path / "a.xls", "x\ty\n1.5\t0\n2.5\t1\n")) == encoded(FRAME)
