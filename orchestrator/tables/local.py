"""Reading a source in this process, for the operations that need no cluster."""

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from orchestrator.records.workflow import Source
from orchestrator.tables.readers import frames, sql
from orchestrator.tables.readers.formats import read_each
from orchestrator.tables.readers.kept import on_threads, shelved
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.scratch import scratch_folder, writing_scratch
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey, survey_each


class LocalSource:
    """A surveyed source: `frame` if there is one, and otherwise what the source names."""

    def __init__(self, source: Source, frame: Any) -> None:
        self._source = source
        self._parts: list[tuple[Part, pa.Table | None]]
        if frame is None:
            with ExitStack() as stack:
                files = self._files(stack)
                self._parts = [(part, None) for part in files]
                self.surveys = survey_each(files, source)
                weakref.finalize(self, stack.pop_all().close)
        else:
            name = frames.frame_name(frame)
            self._parts = [*frames.slices(frames.to_arrow(frame, name), name)]
            self.surveys = [survey(part, table, source) for part, table in self._parts]
        self.columns = Columns(self.surveys)
        self.rows = sum(found.rows for found in self.surveys)

    def _files(self, stack: ExitStack) -> list[Part]:
        """Return the source's files. Any temporary ones last until `stack` is closed."""
        source = self._source
        if source.query:
            with writing_scratch():
                folder = stack.enter_context(scratch_folder())
                return sql.spool(source, folder, lambda name: open(f"{folder}/{name}", "wb"))
        parts = on_threads(list_files(source.path or [], source), os.cpu_count() or 1)
        return stack.enter_context(shelved(parts))

    def batches(self, names: list[str]) -> Iterator[Batch]:
        """Yield the batches that have rows, in the source's order."""
        pieces: list[tuple[Part, pa.Table | None]] = []
        for (_, table), found in zip(self._parts, self.surveys, strict=True):
            if found.rows:  # for each piece of a Parquet file, its footer would be parsed again
                own = found.pieces if found.pieces[0].kept else [found.part]
                pieces += [(piece, table) for piece in own]
        batches = read_each(pieces, self._source, names)
        yield from (batch for batch in batches if batch.table.num_rows)
