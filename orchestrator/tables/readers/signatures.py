"""Telling a file's format by its first bytes, where its name does not or is wrong."""

import json
import re
from contextlib import suppress

from orchestrator.errors import InputError
from orchestrator.records.workflow import FileFormat
from orchestrator.tables.readers.parts import Part

START = 4096
"""How many bytes tell a format."""
_JSON = rb"(\xef\xbb\xbf)?\s*"
_BY_PANDAS = rb'\{\s*"[^"]*":\s*\{\s*"\d+":'
_CONTAINERS = rb"PK\x03\x04|Obj\x01|\x89HDF|SQLite format|\x93NUMPY|\x28\xb5\x2f\xfd|\x04\x22M\x18"
_NUMBERS = rb"[-+.:\deqid\s]+"
"""A line of libsvm, or of numbers between spaces."""
_OURS: dict[FileFormat, bytes] = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "arrow": rb"ARROW1\0|\xff\xff\xff\xff",
    "jsonl": _JSON + rb'\{ *"',
}
_OTHERS = [
    (rb"PK\x03\x04.*(xl/|\[Content_Types\]|\.spreadsheet)", "an Excel", "pandas.read_excel({})"),
    (rb"\xd0\xcf\x11\xe0", "an Excel", "pandas.read_excel({})"),
    (
        rb"\0{12}\xc2\xea\x81\x60",
        "a SAS",
        'pandas.read_sas({}, format="sas7bdat", encoding="infer")',
    ),
    (rb"HEADER RECORD\*{7}LIB", "a SAS", 'pandas.read_sas({}, format="xport", encoding="utf-8")'),
    (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", "a Stata", "pandas.read_stata({})"),
    (rb"\$FL[23]", "an SPSS", "pandas.read_spss({})"),
    (rb"\x80[\x02-\x05]", "a pickle", "pandas.read_pickle({}), if you trust it,"),
    (rb"ORC[\x00-\x1f]", "an ORC", "pandas.read_orc({})"),
    (_JSON + rb'(\[\s*[{[]|\{\s*")', "a JSON", "pandas.read_json({})"),
    (
        rb"(?i)(\s*%[^\n]*\n)*\s*@relation\s",
        "an ARFF",
        "pandas.DataFrame(scipy.io.arff.loadarff({})[0])",
    ),
]


def format_of(start: bytes) -> FileFormat | None:
    """Return the format of a file that starts so, if it is one that is read and is not CSV."""
    return next((format for format, mark in _OURS.items() if re.match(mark, start)), None)


def may_be_table(start: bytes) -> bool:
    """Return whether a file that starts so may hold rows, unlike prose or a JSON document."""
    format, other = format_of(start), _other_format(start)
    if re.match(_JSON + rb"\{", start):
        is_long = len(start) == START and b"\n" not in start
        return is_long or _has_records(start) or bool(re.match(_BY_PANDAS, start))
    if format or re.match(_CONTAINERS, start):
        return True
    if other:
        return other[0] != "a pickle"  # which is mostly a model
    lines = re.sub(rb'"[^"]*"|\0', b"", start).splitlines()
    if len(start) == START:
        if len(lines) < 3:  # the lines of a wide table
            return b"\0" not in start
        lines.pop()
    lines = [line for line in lines if line.strip()][-10:]
    counts = ({line.count(mark) for line in lines} for mark in b",;|\t")
    is_even = any(len(count) == 1 and count != {0} for count in counts)
    return len(lines) > 1 and (is_even or all(re.fullmatch(_NUMBERS, line) for line in lines[1:]))


def _other_format(start: bytes) -> tuple[str, str] | None:
    """Return what a file that is not read is called, and the line of Python that reads it."""
    return next(((name, line) for mark, name, line in _OTHERS if re.match(mark, start, re.S)), None)


def refuse_other_format(part: Part) -> None:
    """Refuse a file that is not in the format of text that it is being read as."""
    start = part.start(START)
    ours, other = format_of(start), _other_format(start)
    if ours == "jsonl" and not _has_records(start):
        ours = None
    if ours and ours != part.format:
        raise InputError(f"{part.name} is not {part.format}, but {ours}. Rename it to .{ours}.")
    if other and not ours:
        name, line = other
        raise InputError(
            f"{part.name} is {name} file, which is not read. Load it with "
            f"{line.format(json.dumps(part.name))} and pass that as a frame, or save it as Parquet."
        )


def _has_records(start: bytes) -> bool:
    """Return whether there is an object on each line, and not one document."""
    first, _, rest = start.strip().partition(b"\n")
    with suppress(ValueError):
        return isinstance(json.loads(first), dict) and bool(rest)
    return False
