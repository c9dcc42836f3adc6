"""A folder of predictions, with a Parquet file for each piece of the input.

Tasks write drafts that readers pass over, so an earlier result stays as it is. A bucket cannot swap
folders, so the drafts then take their places one by one. Whenever the folder holds anything but one
whole result, it also has a file that no Parquet reader can read.
"""

import os
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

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
_PART = re.compile(r"part-\d+-[0-9a-f]{16}\.parquet")
_DRAFTS = re.compile(r"_drafts-[0-9a-f]{16}")
_WARNING = b"These predictions are not complete. If no command is writing them, run it again.\n"


def names_a_folder(out: Location) -> bool:
    text = os.fspath(out)
    return text.endswith("/") or not os.path.splitext(text)[1] or os.path.isdir(text)


def earlier_parts(folder: Folder) -> list[str]:
    """Return the files of an earlier result. Refuse a folder that holds anything else."""
    if not is_url(folder.location) and os.path.isfile(folder.location):
        raise InputError(f"{folder} is a file, and not a folder.")
    names = [name for name in folder.children("") if not name.startswith((".", "_"))]
    for name in names:
        if not (_PART.fullmatch(name) or name == UNFINISHED):
            raise InputError(
                f"{folder} holds {quoted(name)}, which predict did not write. Give a new or an "
                "empty folder, or a name that ends in .parquet or .csv."
            )
    return [name for name in names if name != UNFINISHED]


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

    def publish(self, count: int) -> None:
        """Put `count` drafts in place of the earlier result, which goes only once all are in."""
        folder, digits = self.folder, max(len(str(count)), 5)
        names = [f"part-{number:0{digits}}-{self.token}.parquet" for number in range(count)]
        self._require(len(folder.children(self.place)) == count + 1)
        was_whole = not folder.exists(UNFINISHED)
        try:
            folder.write(UNFINISHED, _WARNING)
            folder.remove(SUCCESS)
            _each(folder.move, [f"{self.place}/{number}" for number in range(count)], names)
        except BaseException:
            with suppress(StoreError):
                _each(folder.remove, names)
                if was_whole:
                    self._mark_whole()
            raise
        _each(folder.remove, set(filter(_PART.fullmatch, folder.children(""))).difference(names))
        self._require(list(filter(_PART.fullmatch, folder.children(""))) == names)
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

    digest = writer.model.bundle.manifest.result.model.digest
    try:
        with xgboost.config_context(nthread=writer.threads):
            tables = predictor.tables(encoded())
            write_tables(tables, drafts.folder, f"{drafts.place}/{number}", digest)
    finally:
        if not drafts.are_wanted():  # the driver has cleared up meanwhile
            drafts.discard()
    return unseen
