"""The steps from a source to an encoded table, in one process."""

import os

from orchestrator.events import ignore
from orchestrator.records.workflow import Data
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.encoding.roles import build_schema
from orchestrator.tables.readers import frames
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey


class Surveyed:
    """A path or an in-memory table, surveyed with the options of a workflow's data section."""

    def __init__(self, source, *, label="y", **options):
        self.data = Data(label=label, **options)
        if isinstance(source, os.PathLike):
            parts = [(part, None) for part in list_files([str(source)], self.data)]
        else:
            name = frames.frame_name(source)
            parts = frames.slices(frames.to_arrow(source, name), name)
        self.surveys = [(survey(part, table, self.data), table) for part, table in parts]
        self.columns = Columns([found for found, _ in self.surveys])

    def schema(self, split=None, notify=ignore):
        return build_schema(self.data, split, self.columns, notify)

    def batches(self, schema=None, labels=None, **options):
        """Each encoded table with its row numbers. With a `schema`, it is not training data."""
        training = schema is None
        schema = schema or self.schema()
        encoder = Encoder.of(schema, self.data, self.columns, labels, training=training, **options)
        return [
            encoder.encode(batch)
            for found, table in self.surveys
            for piece in found.pieces
            for batch in read(piece, table, self.data, encoder.names)
        ]

    def values(self, schema=None, labels=None, **options):
        """The encoded values by column name, with None for missing."""
        tables = [table for table, _ in self.batches(schema, labels, **options)]
        return {
            column.name: [v if v == v else None for table in tables for v in table[at].to_pylist()]
            for at, column in enumerate((schema or self.schema()).columns)
        }


def encoded(source, **options):
    return Surveyed(source, **options).values()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
