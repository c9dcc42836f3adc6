"""The types that all readers share: parts that a worker can read on its own, and their batches."""

import hashlib
import io
import re
import zipfile
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import IO, Any, Literal, NamedTuple, cast

import fsspec
import pyarrow as pa
from fsspec.utils import infer_compression

from orchestrator.errors import (
    InputError,
    OrchestratorError,
    first_line,
    is_outage,
    quoted,
    read_error,
)
from orchestrator.exact.arrays import I64
from orchestrator.records.locations import public, without_secrets
from orchestrator.records.schema import MAX_COLUMNS
from orchestrator.records.workflow import FileFormat, Reading

Format = FileFormat | Literal["memory", "delta", "iceberg"]
BATCH_CELLS = 2**23

MAX_LINE = 2_000_000
_READ_AT_ONCE = 2**18


@dataclass(frozen=True)
class SourceVersion:
    """The version of a table, or the result of a query, that some parts make up together."""

    location: str
    kind: Literal["delta", "iceberg", "sql"]
    version: int | None = None
    schema_id: int | None = None
    query: str | None = None

    @property
    def name(self) -> str:
        place = public(self.location)
        return f"The query on {place}" if self.kind == "sql" else place


@dataclass(frozen=True)
class View:
    """A view says how the rows and columns of one file become those of its table."""

    schema: pa.Schema
    """The table's columns, with their ids and physical names in their metadata."""
    match: Literal["name", "physical name", "id"]
    """What identifies a column in the file."""
    constants: Mapping[str, pa.Scalar]
    """The values of partition columns."""
    deleted: bytes = b""
    """The positions of the deleted rows, as `pack_positions` gives them."""
    defaults: Mapping[str, pa.Scalar] | None = None
    """The values of columns that were added after the file was written, if they are not null."""
    aliases: Mapping[int, Sequence[str]] | None = None
    """The names that each id has in files that were written without ids."""

    @property
    def digest(self) -> str:
        """A hash of all that decides the rows, besides the file's bytes."""
        given = (self.constants, self.defaults or {})
        values = [{n: str(v) for n, v in each.items() if v.is_valid} for each in given]
        columns = [_described(field) for field in self.schema]
        facts = [columns, self.match, sorted(self.constants), values, self.aliases]
        return hashlib.sha256(repr(facts).encode() + self.deleted).hexdigest()


def _described(field: pa.Field) -> list[object]:
    inner = [_described(field.type.field(at)) for at in range(field.type.num_fields)]
    return [field.name, str(field.type), sorted((field.metadata or {}).items()), inner]


class Shelf(NamedTuple):
    """Private scratch on this machine, and how many bytes of its disk must stay free."""

    folder: str
    least_free: int


@dataclass(frozen=True)
class Part:
    location: str
    """An absolute path or a URL. For a table in memory, what to call it."""
    format: Format
    first_row: int = 0
    """How many rows of the file or frame come before this part."""
    row_groups: tuple[int, ...] | None = None
    keys: tuple[tuple[str, str], ...] = ()
    """The columns that the file's folders spell out, with their values."""
    number: int = 0
    """The file's position among its source's."""
    files: int = field(default=1, compare=False)
    """How many files its source has."""
    companion: "Part | None" = None
    """The .query file beside a libsvm file."""
    whole: SourceVersion | None = None
    view: View | None = field(default=None, compare=False, repr=False)
    """For a file of a Delta or Iceberg table, how to read it."""
    deleted_before: int = 0
    """How many deleted rows of the file come before this part. `first_row` leaves them out."""
    offset: int = 0
    """How many rows of a query's result come before this file."""
    totals: tuple[int, ...] = ()
    """The rows that add up others, counted from `first_row`. A filter may yet leave them out."""
    threads: int = field(default=1, compare=False)
    """How many threads the file may keep busy."""
    shelf: Shelf | None = field(default=None, compare=False, repr=False)
    """Where the survey may keep what it has parsed."""
    kept: str | None = field(default=None, repr=False)
    """The file on the shelf that holds this piece."""
    spans: "tuple[tuple[Part, int, int], ...]" = field(default=(), repr=False)
    """If it stands for small files that were joined: each, with its first row and its rows."""

    @property
    def name(self) -> str:
        return self.whole.name if self.whole and self.whole.query else public(self.location)

    @property
    def is_untyped(self) -> bool:
        """Whether every cell is text, so that a column's type must be told from its spelling."""
        return self.format == "csv"

    @property
    def compression(self) -> str | None:
        """The compression of a text file, going by its name."""
        return cast(str | None, infer_compression(self.name))

    def place(self, row: int) -> str:
        """Name a row's place for a message. Rows count from 1, and a header is not a row."""
        for part, first_row, rows in self.spans:
            if row < rows:
                return part.place(first_row + row)
            row -= rows
        return f"{self.name}, row {self.offset + row + 1}"

    def refuse_totals(self, rows: I64, reading: Reading) -> None:
        """Refuse to use these rows if one of them is a row of totals."""
        for row in (self.first_row + total for total in self.totals):
            if row in rows:
                raise self.totals_error(row, reading)

    def totals_error(self, row: int, reading: Reading) -> InputError:
        remedy = "Remove it, or leave it out with data.filter"
        if self.is_untyped:
            remedy += f", or set {reading.footer_key} to the number of lines from there on"
        return InputError(
            f"{self.place(row)} is a row of totals: its numbers are the sums of other rows. "
            f"{remedy}. If it is a true row, set {reading.footer_key} to 0."
        )

    def start(self, size: int) -> bytes:
        """Return the file's first bytes, uncompressed unless it is a zip."""
        compression = None if self.compression == "zip" else self.compression
        with explaining_failure(f"{self.name} cannot be read as {self.format}"):
            system, path = fsspec.url_to_fs(self.location, use_listings_cache=False)
            with system.open(path, block_size=2**16, compression=compression) as file:
                return bytes(file.read(size))

    @contextmanager
    def open(self, mode: str = "rb", **options: Any) -> Iterator[IO[Any]]:
        """Open the file. Whatever stops it from being read becomes an error that names it."""
        with explaining_failure(f"{self.name} cannot be read as {self.format}"):
            try:
                system, path = fsspec.url_to_fs(self.location, use_listings_cache=False)
                with fsspec.core.OpenFile(system, path, mode, **options) as file:
                    yield file
            except UnicodeError:
                encoding = options.get("encoding", "utf-8").removesuffix("-sig")
                raise InputError(
                    f"{self.name} is not {encoding} text. Set "
                    "data.encoding (to cp1252 or utf-16, say), or data.format if it is not text."
                ) from None

    @contextmanager
    def _open_text(self, encoding: str) -> Iterator[IO[str]]:
        if self.compression != "zip":
            with self.open("rt", compression=self.compression, encoding=encoding) as text:
                yield text
            return
        # fsspec would read a zip's first member, whatever else it holds.
        with self.open(encoding=encoding) as file, zipfile.ZipFile(file) as archive:
            names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", n)]
            if len(names) != 1:
                raise InputError(f"{self.name} holds {len(names)} files, and not one. Unzip it.")
            with io.TextIOWrapper(archive.open(names[0]), encoding) as text:
                yield text

    def lines(
        self, reading: Reading, row: str | None = None, singly: int | None = None
    ) -> Iterator[str]:
        """Yield the lines, whatever the compression and encoding. Skipped ones are blank.

        A line that starts with the pattern `row` is not skipped by another table's count.
        After the first `singly` lines, each text holds many.
        """
        if "skip_rows" not in reading.use.inherited or reading.use.replays_release:
            row = None
        encoding, skipped = reading.encoding or "utf-8", reading.skip_rows or 0
        encoding = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
        with self._open_text(encoding) as file:
            lines = iter(partial(file.readline, MAX_LINE + 1), "")
            for number, line in enumerate(islice(lines, singly), 1):
                if len(line) > MAX_LINE:
                    raise InputError(
                        f"{self.name}, line {number}: "
                        f"the line is longer than {MAX_LINE:,} characters."
                    )
                yield line if number > skipped or (row and re.match(row, line)) else "\n"
            while text := file.read(_READ_AT_ONCE):
                rest = next(lines, "")
                if len(text) - text.rfind("\n") - 1 + len(rest) > MAX_LINE:
                    deque(self.lines(reading), 0)  # which refuses the line by its number
                yield text + rest


def require_extra(package: str, extra: str, why: str) -> None:
    if find_spec(package) is None:
        raise InputError(
            f"{why}, and reading it needs the {extra} extra. "
            f'In orchestrator\'s source folder, run pip install ".[{extra}]".'
        )


@contextmanager
def explaining_failure(what: str) -> Iterator[None]:
    """Turn a library's error into an InputError, or a StoreError if storage has an outage."""
    try:
        yield
    except (OrchestratorError, MemoryError):
        raise
    except Exception as error:  # every file system, codec and format has its own errors
        # For a web server, fsspec calls every failure a missing file.
        misnamed = isinstance(error, FileNotFoundError) and is_outage(error)
        cause = (misnamed and error.__cause__) or error
        raise read_error(error, f"{what}: {without_secrets(first_line(cause))}.") from None


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a part, as the file or frame holds them."""

    part: Part
    table: pa.Table
    first_row: int
    padded: pa.Table | None = None
    """Delimited cells before they were trimmed, if they are carried."""


def parsed_name(name: str) -> str:
    """Return the name of the numbers or codes that a kept batch has beside a column's text."""
    return f" {name}\0parsed"


class Description(NamedTuple):
    """The columns, rows and pieces of a file, as its metadata gives them."""

    types: dict[str, pa.DataType]
    """Each column's type. A column with no value has the null type."""
    rows: int
    pieces: list[Part]
    """The file, cut to a size that suits one task."""
    index_columns: set[str]
    """The columns that were the index of a pandas frame."""


def in_other_case(held: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Return the wanted name of each held column that differs from it only in letter case.

    A column that is wanted under its own name keeps it, and so do two that could both be meant.
    """
    lacking = _by_folded(set(wanted).difference(held))
    spare = _by_folded(set(held).difference(wanted)) if lacking else {}
    pairs = ((spare[folded], lacking[folded]) for folded in spare.keys() & lacking.keys())
    return {have[0]: want[0] for have, want in pairs if len(have) == len(want) == 1}


def with_nulls(table: pa.Table, part: Part, wanted: Sequence[str]) -> pa.Table:
    """Add a column of nulls for each wanted one that neither the rows nor the folders give."""
    names = table.column_names
    present = {*names, *in_other_case(names, wanted).values(), *dict(part.keys)}
    lacking = {name: pa.nulls(table.num_rows) for name in wanted if name not in present}
    return pa.table([*table.columns, *lacking.values()], [*names, *lacking]) if lacking else table


def _by_folded(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name.casefold(), []).append(name)
    return groups


def check_column_count(columns: int, where: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{where} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Wider data can be given as libsvm or as a sparse matrix."
        )


def check_distinct(names: Sequence[str], where: str, remedy: str = "Rename them") -> None:
    check_column_count(len(names), where)
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{where} has {count} columns called {quoted(name)}. {remedy}.")
