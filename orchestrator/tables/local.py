"""Reading a source in this process, for the operations that need no cluster."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from orchestrator.records.workflow import Source
from orchestrator.tables.readers import frames, sql
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.scratch import scratch_folder, writing_scratch
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey


class LocalSource:
    """A surveyed source: `frame` if there is one, and otherwise what the source names."""

    def __init__(self, source: Source, frame: Any) -> None:
        self._source = source
        self._parts: list[tuple[Part, pa.Table | None]]
        if frame is None and source.query:
            with ExitStack() as stack, writing_scratch():
                folder = stack.enter_context(scratch_folder())
                parts = sql.spool(source, folder, lambda name: open(f"{folder}/{name}", "wb"))  # noqa: SIM115
                weakref.finalize(self, stack.pop_all().close)
            self._parts = [(part, None) for part in parts]
        elif frame is None:
            self._parts = [(part, None) for part in list_files(source.path or [], source)]
        else:
            name = frames.frame_name(frame)
            self._parts = [*frames.slices(frames.to_arrow(frame, name), name)]
        self.surveys = [survey(part, table, source) for part, table in self._parts]
        self.columns = Columns(self.surveys)
        self.rows = sum(found.rows for found in self.surveys)

    def batches(self, names: list[str]) -> Iterator[Batch]:
        """Yield the batches that have rows, in the source's order."""
        for (_, table), found in zip(self._parts, self.surveys, strict=True):
            if found.rows:
                batches = read(found.part, table, self._source, names)
                yield from (batch for batch in batches if batch.table.num_rows)
