"""Reading delimited text. Every cell stays text here; types are decided from all files.

Arrow parses plain text. DuckDB tells the separator where that is in doubt, reads the files that
take liberties, such as a quote within a cell, and finds the line at which one is broken.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.records.workflow import Data, Reading
from orchestrator.tables.readers import plain_csv
from orchestrator.tables.readers.layout import SEPARATORS, blanked, footer_length, table_lines
from orchestrator.tables.readers.parts import BATCH_CELLS, Batch, Part, check_distinct
from orchestrator.tables.readers.signatures import refuse_other_format
from orchestrator.tables.scratch import scratch_file, writing_scratch

if TYPE_CHECKING:  # a Predictor does not need DuckDB
    from duckdb import DuckDBPyConnection

_DIALECT = """header = false, skip = 0, quote = '"', escape = '"', comment = ''"""
_MAY_BE_NO_TEXT = re.compile(r"\s*[{[<@%]|HEADER RECORD|.*[\x00-\x08]")


def batches(part: Part, reading: Reading, wanted: Sequence[str] = ()) -> Iterator[Batch]:
    """Yield the file's rows, trimmed unless they are carried. Only a prediction gets empty ones."""
    names, row, table = reading.columns, 0, None
    for columns in _cells(part, reading):
        if names is None:
            names = [pc.utf8_trim_whitespace(column[0]).as_py() or "" for column in columns]
            columns = [column[1:] for column in columns]
        if len(names) != len(columns):
            raise InputError(
                f"{part.name} has {len(columns)} columns, but data.columns names {len(names)}. "
                "Mend the list, or set data.separator."
            )
        remedy = "Rename them, or set data.columns if the file has no header"
        check_distinct([name for name in names if name], part.name, remedy)
        table = _named(part, reading, names, columns, wanted)
        yield Batch(part, table, row)
        row += table.num_rows
    if table is not None and table.num_columns > 1 and reading.refuses_footers:
        _refuse_note(Batch(part, table, row - table.num_rows), reading)


def _refuse_note(batch: Batch, reading: Reading) -> None:
    """Refuse a last row that is a sentence in the first cell, as a spreadsheet saves a note."""
    table, last = batch.table, batch.table.num_rows - 1
    if last < 1 or getattr(reading, "filter", None):
        return
    text = table[0][last].as_py() or ""
    if not re.search(r"[^\W\d].*[ :]", text) or any(c[last].as_py() for c in table.columns[1:]):
        return
    if pc.index(table[0], text).as_py() == last:
        raise InputError(
            f"{batch.part.place(batch.first_row + last)}: {quoted(text)} is a note, and not a "
            f"row. Set {reading.footer_key} to the number of lines below the table, or to 0 if "
            "it is a row."
        )


def _named(
    part: Part, reading: Reading, names: list[str], columns: list[pa.Array], wanted: Sequence[str]
) -> pa.Table:
    """Return the columns that have a name, and under pandas' names the others with values."""
    table: dict[str, pa.Array] = {}
    for at, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if name:
            table[name] = cells
            continue
        name = f"Unnamed: {at}"
        if name in names or not (name in wanted or _is_filled(cells).true_count):
            continue
        if not isinstance(reading, Data) or name in reading.names:
            table[name] = cells
        elif not reading.features and reading.columns is None and (table or not _is_index(cells)):
            value = cells.filter(_is_filled(cells))[0].as_py()
            raise InputError(
                f"{part.name}: column {at + 1} has no name, but holds values such as "
                f"{quoted(value)}. Name it in the header, or list {quoted(name)} under "
                "data.features or data.drop."
            )
    return pa.table(table)


def _is_filled(cells: pa.Array) -> pa.Array:
    return pc.not_equal(cells, "").fill_null(False)


def _is_index(cells: pa.Array) -> bool:
    """Return whether these could be the labels of rows, and not fractions or a few categories."""
    if pc.match_substring_regex(cells, r"^-?\d*[.,]\d*[1-9]").true_count:
        return bool(pc.match_substring_regex(cells, r"[.,:].*[.,:]").true_count)  # dates
    has_digits = pc.match_substring_regex(cells, r"\d").true_count
    return bool(has_digits or 2 * len(cells.unique()) > len(cells))


@cache
def _database() -> "DuckDBPyConnection":
    """Return the process's one database: starting it takes longer than reading a small file."""
    import duckdb

    # The path of a scratch file is soon that of another, so nothing may be cached by path.
    off = dict.fromkeys(("autoinstall_known_extensions", "enable_external_file_cache"), False)
    return duckdb.connect(config={**off, "threads": 1})


def _cells(part: Part, reading: Reading) -> Iterator[list[pa.Array]]:
    begun = reading.columns is not None
    for table in _tables(part, reading):
        columns = table.combine_chunks().to_batches()[0].columns if table.num_rows else []
        kept = pa.repeat(False, table.num_rows)
        for column in map(pc.utf8_trim_whitespace, columns) if reading.use.carrying else columns:
            kept = pc.or_(kept, _is_filled(column))
            if not kept.false_count:
                break
        if not (kept.true_count or (columns and begun and reading.use.predicting)):
            continue
        if not reading.use.predicting:
            yield [column.filter(kept) for column in columns] if kept.false_count else columns
        else:
            start = 0 if begun else pc.index(kept, True).as_py()
            yield [column[start:] for column in columns]
        begun = True


def _tables(part: Part, reading: Reading) -> Iterator[pa.Table]:
    """Yield all rows. DuckDB starts at the top, and takes over where Arrow stopped."""
    done, separator = 0, None
    with suppress(plain_csv.Irregular, InputError):
        separator, tables = _plain_tables(part, reading)
        for table in tables:
            done += table.num_rows
            yield table
        return
    for table in _lenient_tables(part, reading, separator if done else None):
        yield table.slice(min(done, table.num_rows))
        done = max(done - table.num_rows, 0)


def _plain_tables(part: Part, reading: Reading) -> tuple[str, Iterator[pa.Table]]:
    table = table_lines(part, reading)
    blocks = plain_csv.blocks_of_rows(table.lines)
    first = next(blocks, "")
    if _MAY_BE_NO_TEXT.match(first) or first[:1].isspace() or table.above:
        refuse_other_format(part)
    marks = [table.separator] if table.separator else [m for m in SEPARATORS if m in first]
    separator = marks[0] if len(marks) == 1 else _separator_of(first)
    width = plain_csv.width_of(first, separator)
    blocks = chain(iter([first]), blocks)
    trims = not reading.use.carrying
    return separator, plain_csv.tables(blocks, separator, width, part.threads // 2, trims)


def _separator_of(text: str) -> str:
    import duckdb

    with writing_scratch(), scratch_file() as (file, plain), _database().cursor() as db:
        _copy_as_utf8([text], file)
        try:
            return _sniff(db, plain, None)[0]
        except duckdb.Error:
            raise plain_csv.Irregular from None


def _lenient_tables(part: Part, reading: Reading, known: str | None) -> Iterator[pa.Table]:
    import duckdb

    with writing_scratch(), scratch_file() as (file, plain), _database().cursor() as db:
        try:
            table = table_lines(part, reading)
            first = _copy_as_utf8(table.lines, file)
        except InputError:
            refuse_other_format(part)
            raise
        if not first:
            return
        if _MAY_BE_NO_TEXT.match(first) or table.above:
            refuse_other_format(part)
        separator, width = table.separator or ",", 0
        try:
            separator, width = _sniff(db, plain, known or table.separator)
            for batch in _parse(db, plain, separator, width):
                rows = pa.table(batch)
                yield rows if reading.use.carrying else plain_csv.trimmed(rows)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            below = footer_length(part, reading, separator, width)
            raise InputError(_explain(error, part, reading, table.above, below)) from None


def _copy_as_utf8(lines: Iterable[str], target: IO[bytes]) -> str:
    """Copy the text to a plain local file for DuckDB. Return the first line that is not blank.

    Blank lines at the end are left out: in a file of one column they would be rows.
    """
    first, blanks = "", ""
    with open(target.fileno(), "w", encoding="utf-8", newline="", closefd=False) as copy:
        for text in map(blanked, lines):
            filled = text[: len(text.rstrip("\n")) + 1] if text.strip("\n") else ""
            if filled:
                copy.write(blanks + filled)
                first, blanks = first or filled.lstrip("\n").partition("\n")[0], ""
            blanks += text[len(filled) :]
    return first


def _sniff(db: "DuckDBPyConnection", path: str, separator: str | None) -> tuple[str, int]:
    # The sniffer may skip broken lines. Otherwise it takes a file with one for a single column.
    sniffed = db.execute(
        f"select Delimiter, len(Columns) from sniff_csv(?, {_DIALECT}, all_varchar = true, "
        f"ignore_errors = true{', delim = ?' if separator else ''})",
        [path, separator] if separator else [path],
    )
    ((delimiter, width),) = sniffed.fetchall()
    return delimiter, width


def _parse(db: "DuckDBPyConnection", path: str, separator: str, width: int) -> pa.RecordBatchReader:
    rows = db.sql(
        f"from read_csv(?, {_DIALECT}, auto_detect = false, delim = ?, columns = ?)",
        params=[path, separator, {str(at): "VARCHAR" for at in range(width)}],
    )
    return rows.to_arrow_reader(max(BATCH_CELLS // (4 * width), 1))


def _explain(error: Exception, part: Part, reading: Reading, above: int, below: int) -> str:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    place = f"{part.name}, line {int(line[1]) + above}" if line else part.name
    counts = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text)
    if counts:
        remedy = "data.separator, or data.skip_rows or data.skip_footer for lines around the table"
        if below:
            remedy = f"{reading.footer_key} to {below} for the lines below the table"
        return (
            f"{place}: it has {'more' if int(counts[2]) > int(counts[1]) else 'fewer'} cells than "
            f"the {counts[1]} of other lines. Mend the line, or set {remedy}."
        )
    if "unterminated quote" in text:
        return f"{place}: a quote is not closed, or is followed by other text."
    if "Error when sniffing" in text:
        return f"{place} cannot be split into cells. Look for a quote that is not closed."
    if size := re.search(r"Maximum line size of (\d+)", text):
        return f"{place}: the line is longer than {int(size[1]):,} bytes."
    cause = re.sub(r' ?"[^"]*(rows\.txt|/fd/\d+)"', "", first_line(error))
    return f"{place} cannot be read as delimited text: {cause}."
