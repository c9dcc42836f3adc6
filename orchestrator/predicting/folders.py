"""A folder of predictions, with a Parquet file for each piece of the input.

Tasks write drafts that readers pass over, so an earlier result stays as it is. A bucket cannot swap
folders, so the drafts then take their places one by one. Whenever the folder holds anything but one
whole result, it also has a file that no Parquet reader can read.
"""

import os
import re
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa
import xgboost

from orchestrator.errors import InputError, StoreError, quoted
from orchestrator.events import ignore
from orchestrator.predicting.features import Encoded, ReadingPlan
from orchestrator.predicting.options import PredictOptions
from orchestrator.predicting.predictor import LoadedModel
from orchestrator.predicting.routed import TablePredictor
from orchestrator.predicting.writing import write_tables
from orchestrator.records.locations import Location, is_url
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.parts import Part

SUCCESS, UNFINISHED = "_SUCCESS", "UNFINISHED.parquet"
_OPEN = "_open"
"""The file among the drafts that tells a task that they are still wanted."""
_PART = re.compile(r"(.*/)?part-\d+-[0-9a-f]{16}\.parquet")
_DRAFTS = re.compile(r"_drafts-[0-9a-f]{16}")
_WARNING = b"These predictions are not complete. If no command is writing them, run it again.\n"


def names_a_folder(out: Location) -> bool:
    text = os.fspath(out)
    return text.endswith("/") or not os.path.splitext(text)[1] or os.path.isdir(text)


def earlier_parts(folder: Folder) -> list[str]:
    """Return the files of an earlier result. Refuse a folder that holds anything else."""
    if not is_url(folder.location) and os.path.isfile(folder.location):
        raise InputError(f"{folder} is a file, and not a folder.")
    parts = []
    for name in _contents(folder):
        if _PART.fullmatch(name):
            parts.append(name)
        elif name not in (SUCCESS, UNFINISHED) and not _DRAFTS.fullmatch(name):
            raise InputError(
                f"{folder} holds {quoted(name)}, which predict did not write. Give a new or an "
                "empty folder, or a name that ends in .parquet or .csv."
            )
    return parts


def _contents(folder: Folder, place: str = "") -> Iterator[str]:
    """Yield what is not hidden. Of a `column=value` folder, yield what it holds."""
    for name in folder.children(place):
        if "=" in name and not f"/{place}".endswith(f"/{name}/"):  # a file lists itself
            yield from _contents(folder, f"{place}{name}/")
        elif not name.startswith("."):
            yield place + name


def _remove(folder: Folder, parts: Collection[str]) -> None:
    """Remove files, and the `column=value` folders that are then empty."""
    _each(folder.remove, parts)
    places = {str(place) for part in parts for place in PurePosixPath(part).parents[:-1]}
    for place in sorted(places, reverse=True):
        folder.remove_if_empty(place)


@dataclass(frozen=True)
class Drafts:
    """The parts of one attempt. Its `token` is in their names, so it overwrites no other's."""

    folder: Folder
    token: str
    is_new: bool
    """Whether the folder was made for them."""

    @property
    def place(self) -> str:
        return f"_drafts-{self.token}"

    def are_wanted(self) -> bool:
        return self.folder.exists(f"{self.place}/{_OPEN}")

    def discard(self) -> None:
        self.folder.remove(f"{self.place}/{_OPEN}")
        self.folder.remove(self.place)
        if self.folder.children("") == [UNFINISHED]:
            self.folder.remove(UNFINISHED)
        if self.is_new:
            self.folder.remove_if_empty("")

    def write(self, number: int, tables: Iterator[pa.Table], digest: str) -> int:
        return write_tables(tables, self.folder, f"{self.place}/{number}", digest)

    def publish(self, places: list[str]) -> None:
        """Move each draft to its subfolder. The earlier result goes only once all are in."""
        folder, count = self.folder, len(places)
        digits = max(len(str(count)), 5)
        names = [f"{at}part-{n:0{digits}}-{self.token}.parquet" for n, at in enumerate(places)]
        self._require(len(folder.children(self.place)) == count + 1)
        was_whole = not folder.exists(UNFINISHED)
        try:
            folder.write(UNFINISHED, _WARNING)
            folder.remove(SUCCESS)
            _each(folder.move, [f"{self.place}/{number}" for number in range(count)], names)
        except BaseException:
            with suppress(StoreError):
                _remove(folder, names)
                if was_whole:
                    self._mark_whole()
            raise
        _remove(folder, set(filter(_PART.fullmatch, _contents(folder))).difference(names))
        self._require(set(filter(_PART.fullmatch, _contents(folder))) == set(names))
        self._mark_whole()
        for name in filter(_DRAFTS.fullmatch, folder.children("")):
            folder.remove(name)

    def _mark_whole(self) -> None:
        self.folder.remove(UNFINISHED)
        self.folder.write(SUCCESS, b"")

    def _require(self, is_all_there: bool) -> None:
        if not is_all_there:
            raise StoreError(
                f"Another command has changed {self.folder} meanwhile. Run this again."
            )


def _each(action: Callable[..., None], *names: Iterable[str]) -> None:
    with ThreadPoolExecutor(16) as pool:  # a bucket takes a while to answer each request
        list(pool.map(action, *names))


@contextmanager
def drafting(folder: Folder) -> Iterator[Drafts]:
    """Yield new drafts. If the block fails before it publishes them, nothing is left of them."""
    drafts = Drafts(folder, secrets.token_hex(8), not folder.exists())
    try:
        if not earlier_parts(folder):  # it would read as a result of no rows
            folder.write(UNFINISHED, _WARNING)
        folder.write(f"{drafts.place}/{_OPEN}", b"")
        yield drafts
    except BaseException:
        with suppress(StoreError):
            drafts.discard()
        raise


@dataclass(frozen=True)
class PartWriter:
    """What the tasks share. Each has `threads`, and each process about `rows` to predict."""

    model: LoadedModel
    options: PredictOptions
    plan: ReadingPlan
    drafts: Drafts
    keys: list[str]
    """The columns that subfolders give. Readers refuse a file that has them too."""
    rows: int
    threads: int


def write_part(
    writer: PartWriter, number: int, piece: Part, table: pa.Table | None
) -> Counter[str]:
    """Write one draft. Return for each column how many of its rows have an unseen category."""
    drafts, plan, unseen = writer.drafts, writer.plan, Counter[str]()
    if not drafts.are_wanted():
        raise StoreError(
            f"A worker does not find what the driver has written to {drafts.folder}. Give a folder "
            "that all workers share, and that no other command is writing to."
        )
    predictor = TablePredictor(writer.model, ignore, writer.options)

    def encoded() -> Iterator[Encoded]:
        batches = read(piece, table, plan.encoder.source, plan.names)
        for rows in predictor.reader.of_batches(plan, batches, writer.rows, ignore):
            unseen.update(rows.unseen)
            yield rows

    keys = [name for name in writer.keys if name in plan.ids | plan.carried]
    try:
        with xgboost.config_context(nthread=writer.threads):
            tables = (table.drop_columns(keys) for table in predictor.tables(encoded()))
            drafts.write(number, tables, writer.model.digest)
    finally:
        if not drafts.are_wanted():  # the driver has cleared up meanwhile
            drafts.discard()
    return unseen
