"""Refusing an output file that would replace what the command, or the run, was made from."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from orchestrator.errors import InputError
from orchestrator.records.lineage import Origin
from orchestrator.records.locations import Location, absolute, is_url, public
from orchestrator.records.manifest import Provenance
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.tables.readers.listing import list_files


def files_of(opened: UnverifiedRun) -> Iterator[str]:
    """Yield the file that a run was opened from, and the sources and upstream files it records."""
    if opened.folder:
        yield from (opened.folder.location, opened.name)
    provenance = opened.manifest.provenance
    origins: list[Provenance | Origin] = [provenance, *(provenance.prepared or {}).values()]
    for origin in origins:
        yield from (file.location for file in origin.sources)
        yield from (file.location for file in origin.upstream or ())


def refuse_inputs(out: Location, files: Iterable[str], tables: Iterable[Source] = ()) -> None:
    """Refuse `out` if it is one of `files`, or a file of one of `tables`, by whatever name."""
    path = absolute(out).removeprefix("file://")
    if not is_url(path) and not os.path.exists(path):
        return
    for table in (table for table in tables if table.path):
        files = [*files, *(table.path or ())]
        with suppress(InputError):  # reading the table will say what is wrong with it
            files += [part.location for part in list_files(table.path or [], table, lambda _: None)]
    if any(_is_same(path, file) for file in files):
        raise InputError(
            f"{public(path)} is an input of this command or one of the run's sources, and the "
            "output would replace it. Give the output another name."
        )


def _is_same(first: str, second: str) -> bool:
    second = second.removeprefix("file://")
    if is_url(first) or is_url(second):
        return public(first) == public(second)
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False
