"""Our files in an output folder, and telling them from the user's by their content.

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

from orchestrator.errors import InputError, StoreError, is_outage
from orchestrator.records.base import sha256
from orchestrator.records.cv_manifest import CV_FILE, CvManifest
from orchestrator.records.locations import Location, absolute, is_url, join, public
from orchestrator.records.manifest import Manifest, Sealed
from orchestrator.records.search_manifest import FILE, SearchManifest
from orchestrator.runs.signature_files import SIGNATURES, SignatureFile
from orchestrator.store.folder import Folder

MANIFEST, MODEL = "manifest.json", "model.ubj"
TRAINED_BY = "trained-by.json"
"""Beside a cached run's manifest, the manifest of the invocation that trained it."""
RUN_FILES = (MANIFEST, MODEL, TRAINED_BY)
PREDICTIONS = "predictions.parquet"
ROW = "row"
"""The column of those predictions that counts the source's rows."""
FOLD_MODELS = b"orchestrator.model"
"""In the metadata of a cross-validation's predictions, the digests of the folds' models."""

_RECORDS: dict[str, type[Sealed]] = {
    MANIFEST: Manifest,
    TRAINED_BY: Manifest,
    FILE: SearchManifest,
    CV_FILE: CvManifest,
}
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


def check_out(out: Location | None) -> None:
    """Refuse an output folder that cannot be written, before the work rather than after it."""
    if out is None:
        return
    path = absolute(out)
    if path.rstrip("/").lower().endswith(".zip") and not folder_at(out).children(""):
        raise InputError(
            f"{public(path)} would be opened as a zip, but the output is a folder. Give it another "
            "name, or use export."
        )
    if is_url(path):
        return
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise InputError(f"The output needs a folder, but {path} is a file.")
    if not os.access(path, os.W_OK):
        raise StoreError(f"Cannot write to {path}: permission denied.")


def check_ours(out: Location | None, names: Iterable[str]) -> None:
    """Refuse a folder in which one of these names is taken by a file that we did not write."""
    if out is not None:
        own_contents(folder_at(out), dict.fromkeys(names))


def own_contents(folder: Folder, new: Files) -> Contents:
    """Return what the folder has under these names, or refuse if any of it is not ours."""
    for name in new:
        _check_replaceable(folder, name)
    for _ in range(3):  # another save may come between the reads of a manifest and its model
        contents = Contents.of(folder, new)
        others = (name for name in new if contents.in_place[name] not in (None, new[name]))
        foreign = [name for name in others if not _is_ours(folder, name, contents)]
        if not foreign:
            return contents
    raise _refusal(folder, foreign[0])


def _check_replaceable(folder: Folder, name: str) -> None:
    """Refuse what is no plain file, or is someone else's table, without reading it whole."""
    path = join(folder.location, name)
    if not is_url(path):
        if os.path.lexists(path) and not os.path.isfile(path):
            raise _refusal(folder, name)
        check_out(os.path.dirname(path))
        if os.path.exists(path) and not os.access(path, os.R_OK):
            raise StoreError(
                f"{path} cannot be read, so it is not replaced. Ask its owner to let you read it, "
                "as with chmod g+r, or give another folder."
            )
    if name == PREDICTIONS and folder.exists(name) and not _holds_folds(folder):
        raise _refusal(folder, name)


def _holds_folds(folder: Folder) -> bool:
    import pyarrow.parquet

    try:
        with folder.open(PREDICTIONS) as file, suppress(pyarrow.ArrowException):
            digests = (pyarrow.parquet.read_schema(file).metadata or {}).get(FOLD_MODELS, b"")
            return re.fullmatch(rb"[0-9a-f]{64}(,[0-9a-f]{64})+", digests) is not None
    except StoreError as error:
        if is_outage(error):
            raise
    return not folder.exists(PREDICTIONS)  # another save may have just removed it


def _is_ours(folder: Folder, name: str, contents: Contents) -> bool:
    leaf = posixpath.basename(name)
    content = contents.in_place[name] or b""
    if leaf == MODEL:
        manifest = beside(name, MANIFEST)
        # A bucket that refuses deletes keeps the old manifest in place during a save.
        return _is_manifest_of(contents.opened[manifest], content) or _is_manifest_of(
            folder.read(stand_in(manifest, content)), content
        )
    if leaf in _RECORDS and name != f"{SIGNATURES}/{leaf}":
        return parsed(_RECORDS[leaf], content) is not None
    with suppress(ValueError):
        return name == PREDICTIONS or bool(SignatureFile.parse(name, content))
    return False


def _is_manifest_of(text: bytes | None, model: bytes) -> bool:
    manifest = parsed(Manifest, text)
    return manifest is not None and manifest.result.model.sha256 == sha256(model)


def _refusal(folder: Folder, name: str) -> InputError:
    what = {
        MODEL: f"the model of a {MANIFEST} beside it",
        PREDICTIONS: "the predictions of a cross-validation",
    }.get(posixpath.basename(name), "a file that this release of orchestrator can read as its own")
    return InputError(
        f"{join(str(folder), name)} is not {what}, and saving there would destroy it. "
        "Move it away, or give another folder."
    )
