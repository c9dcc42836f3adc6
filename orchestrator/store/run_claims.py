"""Who wants a run kept. Each command that began it or recorded it has a claim on it.

A claim is noted beside the run's folder, in which earlier releases allow only manifests:

- `<run>.<hash of a user>.begun`, until that user's command has recorded the run.
- `<run>.<manifest>.claim`, for each manifest. Without it, the claim is the manifest's user's.
- `<run>.<manifest>.ended`, for a manifest that stays only because other records name it.
  It is empty, so that a claim can be given up on a full disk.
"""

import getpass
import os
import re
from collections import defaultdict
from contextlib import suppress
from typing import Literal

from pydantic import Field

from orchestrator.errors import StoreError
from orchestrator.records.base import Digest, Record, canonical_json, digest_of
from orchestrator.store.folder import Folder

Kind = Literal["begun", "claim", "ended"]
_NOTE = re.compile(r"[0-9a-f]{64}\.[0-9a-f]{64}\.(begun|claim|ended)")


class Note(Record):
    user: str
    saved_as: Digest | None = None
    """The manifest that stands for this one, if the output folder held an equal run already."""
    saved_in: list[str] = Field(default_factory=list)
    """The folders that the manifest was saved in."""


def user_name() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"uid {os.getuid()}"  # a container's user often has no name


def note_name(run: str, key: str, kind: Kind) -> str:
    return f"runs/{run}.{key}.{kind}"


def begun_name(run: str) -> str:
    return note_name(run, digest_of(user_name()), "begun")


def note_begun(store: Folder, run: str) -> None:
    store.write(begun_name(run), canonical_json(Note(user=user_name()).plain()))


def drop_begun(store: Folder, run: str) -> None:
    with suppress(StoreError):  # it then stays until the run is removed
        store.remove(begun_name(run))


def note_claim(store: Folder, run: str, manifest: str, note: Note | None = None) -> None:
    note = note or Note(user=user_name())
    store.write(note_name(run, manifest, "claim"), canonical_json(note.plain()))


def notes_by_run(store: Folder) -> defaultdict[str, list[str]]:
    """Return the names of all notes in the store."""
    notes = defaultdict(list)
    for leaf in filter(_NOTE.fullmatch, store.children("runs")):
        notes[leaf.partition(".")[0]].append(f"runs/{leaf}")
    return notes
