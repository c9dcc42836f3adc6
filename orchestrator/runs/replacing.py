"""Saving into an output folder, so that it holds the old files or the new, however that ends."""

import os
import posixpath
import random
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from orchestrator.errors import StoreError, is_outage
from orchestrator.records.cv_manifest import CV_FILE
from orchestrator.records.locations import Location, is_url, join
from orchestrator.records.search_manifest import FILE
from orchestrator.runs.output_folder import (
    BELONGS_TO,
    HIDDEN,
    LOCK,
    MODEL,
    PREDICTIONS,
    Contents,
    Files,
    check_out,
    folder_at,
    for_each,
    hidden,
    own_contents,
    owner_of,
    read_record,
    run_files,
    stand_in,
)
from orchestrator.store import access
from orchestrator.store.folder import Folder
from orchestrator.tables.scratch import try_lock

_ATTEMPTS = 8


def replace_files(out: Location, files: Files, obsolete: Callable[[], list[str]] = list) -> None:
    """Write and remove files, or change nothing. `files` has all `RUN_FILES` of each run.

    `obsolete` names more files to remove. It is asked once it is this save's turn.
    """
    folder = folder_at(out)
    with _turn(folder) as locked:
        new = {**files, **dict.fromkeys(obsolete())}
        old = own_contents(folder, new)
        try:
            _write(folder, old, new)
            if not locked:
                _outlast_others(folder, new)
        except BaseException:
            with suppress(StoreError):
                now = Contents.of(folder, new)
                if now.in_place != old.in_place:
                    _write(folder, now, old.opened)
            raise
        finally:
            for_each(folder, partial(_tidy, folder), _places(new))


def _places(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(posixpath.dirname, names)))


class _Step(NamedTuple):
    name: str
    content: bytes | None
    like: str | None = None
    """For a stand-in, the file whose mode it takes."""


def _steps(old: Contents, new: Files) -> Iterator[_Step]:
    """Yield the writes and removals in an order in which the folder opens after each of them."""
    changed = {name: content for name, content in new.items() if content != old.in_place[name]}

    def withdraw(name: str) -> Iterator[_Step]:
        if posixpath.basename(name) in BELONGS_TO:
            for files in (old.opened, new):
                if files[name] is not None:
                    yield _Step(stand_in(name, files[owner_of(name)]), files[name], name)
        if old.in_place[name] is not None:
            yield _Step(name, None)

    def put(*names: str) -> Iterator[_Step]:
        yield from (_Step(name, new[name]) for name in names if new[name] is not None)

    about_all = [name for name in (FILE, PREDICTIONS) if name in new and changed]
    about_all += [CV_FILE] if CV_FILE in changed else []  # it changes if any fold does
    runs = [run_files(place) for place in _places(new) if posixpath.join(place, MODEL) in new]
    of_runs = {name for names in runs for name in names}
    yield from put(*(name for name in changed if name not in of_runs and name not in about_all))
    for name in about_all:
        yield from withdraw(name)
    for manifest, model, trained_by in runs:
        if new[manifest] is None:
            yield from (_Step(n, None) for n in (model, trained_by, manifest) if n in changed)
        elif changed.keys() & {manifest, model, trained_by}:
            yield from withdraw(trained_by)
            yield from withdraw(manifest)
            if model in changed:
                yield _Step(model, new[model])
            yield from put(trained_by, manifest)
    yield from put(*about_all)


def _write(folder: Folder, old: Contents, new: Files) -> None:
    """Take the steps. On a disk all files are drafted first, so a full one changes nothing."""
    steps = list(_steps(old, new))
    local = not is_url(folder.location)
    drafts = [_draft(folder, step, old) if local else None for step in steps]
    for (name, content, _), draft in zip(steps, drafts, strict=True):
        if draft:
            path = join(folder.location, name)
            with _writing(path):
                os.replace(draft, path)
        elif content is not None:
            folder.write(name, content)
        else:
            try:
                _remove(folder, name)
            except StoreError as error:
                # A bucket may refuse deletes, and yet let the file be overwritten.
                if local or new[name] is None or is_outage(error):
                    raise


def _draft(folder: Folder, step: _Step, old: Contents) -> str | None:
    """Write a file under a hidden name, with the mode of the one that it will replace."""
    if step.content is None:
        return None
    target = like = step.like or step.name
    if old.in_place[like] != old.opened[like]:
        like = stand_in(like, old.opened[owner_of(like)])
    draft = join(folder.location, hidden(target, secrets.token_hex(16)))
    with _writing(join(folder.location, target)):
        os.makedirs(os.path.dirname(draft), exist_ok=True)
        path = join(folder.location, like)
        replaced = access.status_of(path)
        with open(access.open_output(draft, replaced, path, like == PREDICTIONS), "wb") as file:
            file.write(step.content)
    return draft


def _remove(folder: Folder, name: str) -> None:
    if is_url(folder.location):
        folder.remove(name)
        return
    path = join(folder.location, name)
    with _writing(path), suppress(FileNotFoundError):
        os.remove(path)


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror or error}.") from None


def _tidy(folder: Folder, place: str) -> None:
    """Remove the hidden files of this save and of killed ones, except a stand-in in use."""
    with suppress(StoreError):
        leaves = filter(HIDDEN.fullmatch, folder.children(place))
        left = {posixpath.join(place, leaf) for leaf in leaves}
        for leaf in BELONGS_TO:
            name = posixpath.join(place, leaf)
            if any(f".{leaf}." in file for file in left) and not folder.exists(name):
                left.discard(stand_in(name, read_record(folder, owner_of(name))))
        for name in left:
            _remove(folder, name)


@contextmanager
def _turn(folder: Folder) -> Iterator[bool]:
    """Wait until no other save is in the folder. Yield False if it has no locks, as in a bucket."""
    check_out(folder.location)
    if is_url(folder.location) or sys.platform == "win32":
        yield False
        return
    path = join(folder.location, LOCK)
    while True:
        with _writing(folder.location):
            os.makedirs(folder.location, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            if os.fstat(descriptor).st_nlink == 1:
                with suppress(OSError):  # whoever may save in the folder must be able to wait
                    os.chmod(descriptor, 0o666)
            while (locked := try_lock(descriptor)) is False:
                time.sleep(0.02)
            if _is_at(descriptor, path):  # if not, the save before ours has removed it
                try:
                    yield bool(locked)
                finally:
                    with suppress(OSError):
                        os.remove(path)
                return
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: str) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False


def _outlast_others(folder: Folder, new: Files) -> None:
    """Without a lock, write until all files are found as written. The last save to end wins."""
    for attempt in range(_ATTEMPTS):
        if Contents.of(folder, new).in_place == new:
            return
        time.sleep(random.SystemRandom().uniform(0, 0.1 * 2**attempt))
        _write(folder, Contents.of(folder, new), new)
    raise StoreError(f"Cannot save to {folder}: others keep writing there. Give another folder.")
