"""Telling our files in an output folder from the user's, by their content."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress

from orchestrator.errors import InputError, StoreError, is_outage
from orchestrator.records.base import sha256
from orchestrator.records.locations import Location, absolute, is_url, join
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import FILE, SearchManifest
from orchestrator.runs.outputs.layout import (
    FOLD_MODELS,
    MANIFEST,
    MODEL,
    PREDICTIONS,
    TRAINED_BY,
    Contents,
    Files,
    beside,
    folder_at,
    parsed,
    stand_in,
)
from orchestrator.runs.signature_files import SIGNATURES, SignatureFile
from orchestrator.store.folder import Folder


def check_out(out: Location | None) -> None:
    """Refuse an output folder that cannot be written, before the work rather than after it."""
    if out is None or is_url(path := absolute(out)):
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
        _check_kind(folder, name)
    for _ in range(3):  # another save may come between the reads of a manifest and its model
        found = Contents.of(folder, new)
        others = (name for name in new if found.in_place[name] not in (None, new[name]))
        foreign = [name for name in others if not _is_ours(folder, name, found)]
        if not foreign:
            return found
    raise _refusal(folder, foreign[0])


def _check_kind(folder: Folder, name: str) -> None:
    """Refuse what is no plain file, or is someone else's table, without reading it whole."""
    if not is_url(path := join(folder.location, name)):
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


def _is_ours(folder: Folder, name: str, found: Contents) -> bool:
    leaf, content = posixpath.basename(name), found.in_place[name] or b""
    if leaf == MODEL:
        manifest = beside(name, MANIFEST)
        # A bucket that refuses deletes keeps the old manifest in place during a save.
        return _records(found.opened[manifest], content) or _records(
            folder.read(stand_in(manifest, content)), content
        )
    if leaf in (MANIFEST, TRAINED_BY, FILE) and name != f"{SIGNATURES}/{leaf}":
        return parsed(SearchManifest if leaf == FILE else Manifest, content) is not None
    with suppress(ValueError):
        return name == PREDICTIONS or bool(SignatureFile.parse(name, content))
    return False


def _records(text: bytes | None, model: bytes) -> bool:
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
