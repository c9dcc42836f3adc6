"""Our files in an output folder, and the hidden ones that a save keeps beside them.

Two files cannot be replaced at once. So while model.ubj is replaced, the folder has no
manifest.json, but a hidden stand-in for the old one and for the new one, each named after the
model that it belongs to. Whenever a save stops, the folder opens as the run whose model is there.
search.json has stand-ins too, which are named after the winner's manifest.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from orchestrator.errors import InputError
from orchestrator.records.base import sha256
from orchestrator.records.locations import Location, absolute, is_url, join
from orchestrator.records.manifest import Sealed
from orchestrator.records.search_manifest import FILE
from orchestrator.store.folder import Folder

MANIFEST, MODEL = "manifest.json", "model.ubj"
TRAINED_BY = "trained-by.json"
"""Beside a cached run's manifest, the manifest of the invocation that trained it."""
RUN_FILES = (MANIFEST, MODEL, TRAINED_BY)
PREDICTIONS = "predictions.parquet"
FOLD_MODELS = b"orchestrator.model"
"""In the metadata of a cross-validation's predictions, the digests of the folds' models."""

BELONGS_TO = {MANIFEST: MODEL, FILE: MANIFEST}
LOCK = ".orchestrator.saving"
HIDDEN = re.compile(r"\..+\.[0-9a-f]{32}\.saving")

Files = Mapping[str, bytes | None]
"""Contents by path from the folder. None stands for no file."""
T = TypeVar("T")
S = TypeVar("S", bound=Sealed)


def inside(place: str, files: Files) -> dict[str, bytes | None]:
    return {f"{place}/{name}": content for name, content in files.items()}


def run_files(*places: str) -> list[str]:
    return [posixpath.join(place, leaf) for place in places for leaf in RUN_FILES]


def beside(name: str, leaf: str) -> str:
    return posixpath.join(posixpath.dirname(name), leaf)


def hidden(name: str, key: str) -> str:
    return beside(name, f".{posixpath.basename(name)}.{key[:32]}.saving")


def owner_of(name: str) -> str:
    """Return the file that a run's or a search's manifest belongs to."""
    return beside(name, BELONGS_TO[posixpath.basename(name)])


def stand_in(name: str, owner: bytes | None) -> str:
    return hidden(name, sha256(owner or b""))


def read_record(folder: Folder, name: str) -> bytes | None:
    """Read a file, or the stand-in for a manifest that is being replaced."""
    content = folder.read(name)
    if content is None and posixpath.basename(name) in BELONGS_TO:
        return folder.read(stand_in(name, read_record(folder, owner_of(name))))
    return content


def is_unfinished(folder: Folder) -> bool:
    """Return whether a save into a local folder is going on, or was killed."""
    return os.path.lexists(join(folder.location, LOCK))


def parsed(kind: type[S], content: bytes | None) -> S | None:
    with suppress(InputError):
        return kind.from_json(content or b"", "")
    return None


def folder_at(out: Location) -> Folder:
    return Folder(absolute(absolute(out).removeprefix("file://")))


class Contents(NamedTuple):
    in_place: Files
    opened: Files
    """The same files, with the stand-in for any manifest that is not in its place."""

    @classmethod
    def of(cls, folder: Folder, names: Iterable[str]) -> "Contents":
        held = for_each(folder, folder.read, names)
        absent = [n for n in held if held[n] is None and posixpath.basename(n) in BELONGS_TO]
        return cls(held, held | for_each(folder, partial(read_record, folder), absent))


def for_each(folder: Folder, call: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
    """Call a function for each name. A bucket's requests are made side by side."""
    names = list(names)
    if not is_url(folder.location):
        return {name: call(name) for name in names}
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(call, names), strict=True))
