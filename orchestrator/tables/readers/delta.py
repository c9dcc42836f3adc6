"""Planning the read of a Delta table, with the deltalake package."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from orchestrator.compat.delta_errors import outage_in
from orchestrator.errors import InputError
from orchestrator.records.locations import is_url, join, public
from orchestrator.records.workflow import Source
from orchestrator.tables.readers.lakes import pack_positions
from orchestrator.tables.readers.parts import (
    Part,
    SourceVersion,
    View,
    explaining_failure,
    require_extra,
)

_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
"""The reader features that are honoured here, or that make no difference to a reader of files."""
_MATCH: dict[str, Literal["name", "physical name", "id"]] = {
    "none": "name",
    "name": "physical name",
    "id": "id",
}


def parts(location: str, source: Source) -> list[Part]:
    """Return a part for each file of the table's current version, or else of `source.version`."""
    require_extra("deltalake", "delta", f"{public(location)} is a Delta table")
    from deltalake import DeltaTable

    at = "" if source.version is None else f" at version {source.version}"
    with explaining_failure(f"The Delta table {public(location)} cannot be read{at}"), _outages():
        if unquote(location) != location:  # it would look for the log in another folder
            raise ValueError("deltalake takes a % in a table's path for an escape. Rename it")
        table = DeltaTable(location, source.version, _storage_options(location))
        if source.version not in (None, table.version()):
            raise ValueError(f"its latest version is {table.version()}")
        protocol = table.protocol()
        unknown = sorted(set(protocol.reader_features or ()) - _FEATURES)
        if unknown:
            raise ValueError(f"it needs the reader feature {unknown[0]}, which is not supported")
        maps = protocol.min_reader_version == 2 or "columnMapping" in (
            protocol.reader_features or ()
        )
        mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        match = _MATCH[mode.lower()] if maps else "name"
        whole, schema = SourceVersion(location, "delta", table.version()), table.schema().to_arrow()
        schema, partitioned = pa.schema(schema), table.metadata().partition_columns
        if not table.file_uris():
            raise InputError(f"{public(location)}: the table has no rows{at}.")
        files = pa.table(table.get_add_actions()).sort_by("path")
        root, deleted = join(unquote(table.table_uri), ""), _deleted(table)
        found = []
        for number, written in enumerate(files["path"].to_pylist()):
            path, constants = unquote(written), {}
            for name in partitioned:
                constants[name] = files["partition"][number][name].cast(schema.field(name).type)
            elsewhere = is_url(path) or path.startswith(("/", "file:"))
            gone = deleted.pop(_plain(path if elsewhere else root + path), b"")
            file = path if elsewhere else join(location, path)
            view = View(schema, match, constants, gone)
            found.append(Part(file, "delta", number=number, whole=whole, view=view))
        if deleted:
            raise ValueError(f"the deletion vector of {min(deleted)} belongs to none of its files")
    return found


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        text = outage_in(error)
        if text:
            raise ConnectionError(text) from error
        raise


def _plain(uri: str) -> str:
    """Return a file's URI in one spelling: file:/a and file:///a are both /a."""
    return "/" + uri.removeprefix("file:").lstrip("/")


def _deleted(table: Any) -> dict[str, bytes]:
    """Return the deleted rows of each file that has a deletion vector."""
    found = {}
    if "deletionVectors" in (table.protocol().reader_features or ()):
        for batch in map(pa.record_batch, table.deletion_vectors()):
            for file, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                gone = np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
                found[_plain(unquote(file.as_py()))] = pack_positions(gone)
    return found


def _storage_options(location: str) -> dict[str, str]:
    """Let deltalake trust what s3fs does: a named endpoint without TLS, or a private CA."""
    if not location.startswith(("s3://", "s3a://")):
        return {}
    if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://"):
        return {"allow_http": "true"}
    bundle = os.environ.get("AWS_CA_BUNDLE")
    return {"certificate_path": bundle} if bundle else {}
