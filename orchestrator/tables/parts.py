"""A source, cut into parts that a worker can read on its own."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import has_magic
from typing import IO, Any, Literal

import fsspec
import pyarrow as pa
from fsspec.utils import infer_compression

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.records.locations import is_url, public, without_secrets
from orchestrator.records.workflow import Reading

Format = Literal["parquet", "csv", "memory"]
BATCH_CELLS = 2**23

_FORMATS: dict[str, Format] = {
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
}
_HIDDEN = re.compile(r"/[._]")


@dataclass(frozen=True)
class Part:
    location: str
    """An absolute path or a URL. For a table in memory, what to call it."""
    format: Format
    first_row: int = 0
    """How many rows of the file or frame come before this part."""
    row_groups: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return public(self.location)

    def place(self, row: int) -> str:
        """Where a row is, for a message. Rows count from 1, and a header is not a row."""
        return f"{self.name}, row {row + 1}"

    @contextmanager
    def open(self, mode: str = "rb", **options: Any) -> Iterator[IO[Any]]:
        """The file. Whatever stops it from being read becomes an InputError that names it."""
        try:
            with fsspec.open(self.location, mode, expand=False, **options) as file:
                yield file
        except (InputError, MemoryError):
            raise
        except UnicodeError:
            encoding = options.get("encoding", "utf-8").removesuffix("-sig")
            raise InputError(
                f"{self.name} is not {encoding} text. Set "
                "data.encoding (to cp1252 or utf-16, say), or data.format if it is not text."
            ) from None
        except Exception as error:  # every file system, codec and format has its own errors
            cause = without_secrets(first_line(error))
            raise InputError(f"{self.name} cannot be read as {self.format}: {cause}.") from None


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a part, as the file or frame holds them."""

    part: Part
    table: pa.Table
    first_row: int


def check_distinct(names: Sequence[str], where: str, remedy: str = "Rename them") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{where} has {count} columns called {quoted(name)}. {remedy}.")


def list_files(paths: Sequence[str], reading: Reading, notify: Callable[[str], None]) -> list[Part]:
    """The files that `paths` name, each once, in the order of their paths."""
    locations = sorted({found for path in paths for found in _expand(path, reading, notify)})
    return [Part(found, _format_of(found) or reading.format or "csv") for found in locations]


def _format_of(location: str) -> Format | None:
    pieces = public(location).lower().split(".")
    return _FORMATS.get(pieces[-2 if infer_compression(public(location)) else -1])


def _expand(path: str, reading: Reading, notify: Callable[[str], None]) -> list[str]:
    try:
        system, inner = fsspec.url_to_fs(path, use_listings_cache=False)
        if system.isfile(inner):
            return [path]
        folder = system.isdir(inner)
        roots = [inner] if folder else system.glob(inner) if has_magic(inner) else []
        # Below the folder that the path spells out, hidden names count only if it asks for them.
        top = len(inner) if folder else re.split(r"[*?[]", inner)[0].rfind("/")
        found = [
            name
            for root in roots
            for name in (system.find(root) if system.isdir(root) else [root])
            if len(_HIDDEN.findall(name, top)) <= len(_HIDDEN.findall(inner, top))
        ]
    except (OSError, ValueError, ImportError) as error:
        cause = without_secrets(first_line(error))
        raise InputError(f"{public(path)} cannot be listed: {cause}.") from None
    tables = [name for name in found if _format_of(name)]
    if folder and tables and len(tables) < len(found) and reading.format is None:
        other = next(name for name in found if name not in tables)
        notify(f"Skipping {len(found) - len(tables)} file(s) that are not tables, such as {other}.")
        found = tables
    if not found:
        raise InputError(f"{public(path)}: no such file, or no file in it.")
    if keyed := re.search(r"/([^/=]+)=[^/]*/", found[0][len(inner) :] if folder else ""):
        notify(f"Folder names are not read as columns, so {quoted(keyed[1])} comes from none.")
    if not is_url(path):
        return found
    start = path.find(inner)  # what precedes it may hold a host and a login
    return [path[:start] + name if start > 0 else system.unstrip_protocol(name) for name in found]
