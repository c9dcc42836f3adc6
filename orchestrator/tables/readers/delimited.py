"""Reading delimited text. Every cell stays text here; types are decided from all files."""

import json
import re
from collections.abc import Iterator
from functools import cache, reduce
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.parts import (
    BATCH_CELLS,
    Batch,
    Part,
    check_column_count,
    check_distinct,
)
from orchestrator.tables.scratch import scratch_file, writing_scratch

if TYPE_CHECKING:  # a Predictor does not need DuckDB
    from duckdb import DuckDBPyConnection

_DIALECT = """header = false, skip = 0, quote = '"', escape = '"', comment = ''"""


def batches(part: Part, reading: Reading, *unused: object) -> Iterator[Batch]:
    """Yield the file's rows, trimmed, without empty rows and without columns that have no name."""
    names, row = reading.columns, 0
    for columns, skipped in _cells(part, reading):
        if names is None:
            names = [column[0].as_py() or "" for column in columns]
            columns = [column[1:] for column in columns]
        if len(names) != len(columns):
            raise InputError(
                f"{part.name} has {len(columns)} columns, but data.columns names {len(names)}. "
                "Mend the list, or set data.separator."
            )
        remedy = "Rename them, or set data.columns if the file has no header"
        check_distinct([name for name in names if name], part.name, remedy)
        table = pa.table({name: cells for name, cells in zip(names, columns, strict=True) if name})
        yield Batch(part, table, row, skipped)
        row += table.num_rows


@cache
def _database() -> "DuckDBPyConnection":
    """Return the process's one database: starting it takes longer than reading a small file."""
    import duckdb

    # The path of a scratch file is soon that of another, so nothing may be cached by path.
    off = dict.fromkeys(("autoinstall_known_extensions", "enable_external_file_cache"), False)
    return duckdb.connect(config={**off, "threads": 1})


def _cells(part: Part, reading: Reading) -> Iterator[tuple[list[pa.Array], int]]:
    import duckdb

    with writing_scratch(), scratch_file() as (file, plain), _database().cursor() as db:
        if not _copy_as_utf8(part, reading, file):
            return
        try:
            for batch in _parse(db, plain, reading.separator):
                columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
                filled = reduce(pc.or_, (pc.not_equal(c, "").fill_null(False) for c in columns))
                if filled.true_count:
                    yield [column.filter(filled) for column in columns], filled.false_count
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise InputError(_explain(error, part, reading)) from None


def _copy_as_utf8(part: Part, reading: Reading, target: IO[bytes]) -> bool:
    """Copy the text to a plain local file for DuckDB. Return whether any line is not blank."""
    anything, begun = False, False
    with open(target.fileno(), "w", encoding="utf-8", newline="", closefd=False) as copy:
        for line in part.lines(reading):
            blank = line.isspace()
            if not anything:  # the sniffer would take minutes over a line of a million cells
                check_column_count(
                    max(map(line.count, reading.separator or ",;|\t")) + 1, part.name
                )
            if not (begun or blank or line.startswith("%")):  # which starts a comment in ARFF
                _refuse_other_formats(line, part, reading)
                begun = True
            anything = anything or not blank
            copy.write("\n" if blank else line)
    return anything


def _refuse_other_formats(first: str, part: Part, reading: Reading) -> None:
    if re.match(r"(?i)\s*@relation\s", first):
        raise InputError(
            f"{part.name} is in Weka's ARFF format, which is not read. Save it as CSV, or load it "
            "with scipy.io.arff.loadarff and pass that as a pandas frame."
        )
    if hint := re.fullmatch(r'(?i)"?sep=(.)"?\1*\n?', first):
        raise InputError(
            f"{part.name} starts with Excel's line {quoted(first.strip())}, and not with a header. "
            f"Set data.skip_rows to {(reading.skip_rows or 0) + 1} and data.separator to "
            f"{json.dumps(hint[1])}."
        )


def _parse(db: "DuckDBPyConnection", path: str, separator: str | None) -> pa.RecordBatchReader:
    # The sniffer may skip broken lines. Otherwise it takes a file with one for a single column.
    sniffed = db.execute(
        f"select Delimiter, len(Columns) from sniff_csv(?, {_DIALECT}, all_varchar = true, "
        f"ignore_errors = true{', delim = ?' if separator else ''})",
        [path, separator] if separator else [path],
    )
    ((delimiter, width),) = sniffed.fetchall()
    rows = db.sql(
        f"from read_csv(?, {_DIALECT}, auto_detect = false, delim = ?, columns = ?)",
        params=[path, delimiter, {str(at): "VARCHAR" for at in range(width)}],
    )
    return rows.to_arrow_reader(max(BATCH_CELLS // (4 * width), 1))


def _explain(error: Exception, part: Part, reading: Reading) -> str:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    place = f"{part.name}, line {int(line[1]) + (reading.skip_rows or 0)}" if line else part.name
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        return (
            f"{place}: it has {'more' if int(counts[2]) > int(counts[1]) else 'fewer'} cells than "
            f"the {counts[1]} of other lines. Mend the line, or set data.separator, or "
            "data.skip_rows for lines above the table."
        )
    if "unterminated quote" in text:
        return f"{place}: a quote is not closed, or is followed by other text."
    if "Error when sniffing" in text:
        return f"{place} cannot be split into cells. Look for a quote that is not closed."
    if size := re.search(r"Maximum line size of (\d+)", text):
        return f"{place}: the line is longer than {int(size[1]):,} bytes."
    cause = re.sub(r' ?"[^"]*(rows\.txt|/fd/\d+)"', "", first_line(error))
    return f"{place} cannot be read as delimited text: {cause}."
