"""A local folder or a bucket prefix, in which a file appears whole or not at all."""

import io
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from orchestrator.errors import DamagedError, OrchestratorError, StoreError, first_line, is_outage
from orchestrator.records.base import Record
from orchestrator.records.locations import join, public, without_secrets
from orchestrator.store import access
from orchestrator.tables.scratch import try_lock

R = TypeVar("R", bound=Record)

PARTIAL = ".partial"
_DRAFT = re.compile(r"/\.[^/]+\.[0-9a-f]{16}\.partial$")
_LOCAL = LocalFileSystem()
_FOLDERS_PER_PAGE = 80
"""About how many chunks a bucket lists the files of in one answer."""


@dataclass(frozen=True)
class Folder:
    location: str
    """An absolute path or a URL, so that it means the same on every worker."""

    def __str__(self) -> str:
        return public(self.location)

    @contextmanager
    def _at(self, name: str, action: str) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
        try:
            if self.location.startswith("/"):  # parsing it takes longer than reading a small file
                system, root = _LOCAL, self.location
            else:  # a cached listing would miss what other workers have written
                system, root = fsspec.url_to_fs(self.location, use_listings_cache=False)
            yield system, join(root, name).rstrip("/")
        except (OrchestratorError, MemoryError):
            raise
        except Exception as error:  # every file system has its own errors
            cause = without_secrets(getattr(error, "strerror", None) or first_line(error))
            is_denied = isinstance(error, PermissionError) and self.location.startswith("/")
            remedy = self._if_denied() if is_denied else ""
            raise StoreError(f"Cannot {action} {join(str(self), name)}: {cause}.{remedy}") from None

    def _if_denied(self) -> str:
        """Return the remedy for a local permission that is lacking, after a space."""
        return ""

    def read(self, name: str) -> bytes | None:
        """Return the file's content, or None if there is no such file."""
        with self._at(name, "read") as (system, path):
            try:
                if system is not _LOCAL:
                    return bytes(system.cat_file(path))
                with io.FileIO(path) as file:
                    return file.readall()
            except (FileNotFoundError, NotADirectoryError) as error:
                if is_outage(error):
                    raise
                return None

    def read_record(self, name: str, kind: type[R]) -> R | None:
        """Return the record in a JSON file, or None if that is missing or damaged."""
        with suppress(ValueError):
            return kind.model_validate_json(self.read(name) or b"")
        return None

    def read_part(self, name: str, start: int, stop: int) -> bytes:
        with self._at(name, "read") as (system, path):
            try:
                content: bytes = system.cat_file(path, start=start, end=stop)
            except FileNotFoundError as error:
                if is_outage(error):
                    raise
                raise DamagedError(f"{name} in {self} is missing.") from None
            if len(content) != stop - start:
                raise EOFError("it has been cut short")
            return content

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self._at(name, "read") as (system, path), system.open(path, "rb") as file:
            yield file

    @contextmanager
    def create(
        self, name: str, *, private: bool = False, like_old: bool = True
    ) -> Iterator[IO[bytes]]:
        """Open a file that replaces `name` once the block has ended without an error.

        A new local file that is `private` is for its owner alone. One that replaces another has
        that one's mode and group if `like_old`, and a symbolic link goes on pointing at it.
        """
        with self._at(name, "write") as (system, path):
            if not isinstance(system, LocalFileSystem):
                file = system.open(path, "wb", autocommit=False)
                try:
                    yield file
                    file.close()
                except BaseException:
                    file.discard()
                    raise
                file.commit()
                return
            path, opener = self._make_way(path, private, like_old)
            folder, leaf = os.path.split(path)
            partial = os.path.join(folder, f".{leaf}.{secrets.token_hex(8)}{PARTIAL}")
            try:
                with ExitStack() as stack:
                    with open(partial, "wb", opener=lambda new, _: opener(new)) as file:
                        if "/" not in name:  # an output, which no gc looks after
                            _remove_abandoned(folder, leaf)
                            if try_lock(file.fileno()):  # the copy keeps it until the rename
                                stack.callback(os.close, os.dup(file.fileno()))
                        yield file
                    os.replace(partial, path)
            except BaseException:
                with suppress(FileNotFoundError):
                    os.remove(partial)
                raise

    def _make_way(
        self, path: str, private: bool, like_old: bool
    ) -> tuple[str, Callable[[str], int]]:
        """Make a local file's folder. Return its real path, and a function to create its draft."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replaced = access.status_of(path)  # first, so that the system may refuse to follow a link
        target = os.path.realpath(path)
        like = replaced if like_old else None
        return target, lambda draft: access.open_output(draft, like, target, private)

    def write(self, name: str, content: bytes) -> None:
        with self._at(name, "write") as (system, path):
            if not isinstance(system, LocalFileSystem):
                system.pipe_file(path, content)  # one request, where create() takes several
                return
        with self.create(name) as file:
            file.write(content)

    def exists(self, name: str = "") -> bool:
        with self._at(name, "read") as (system, path):
            return bool(system.exists(path))

    def children(self, name: str) -> list[str]:
        """Return the sorted names directly inside the folder `name`, without unfinished files."""
        with self._at(name, "list") as (system, path):
            try:
                entries = system.ls(path, detail=False)
            except FileNotFoundError:
                return []
            inside = (entry for entry in entries if entry != f"{path}/")  # a bucket's folder marker
            names = (entry.rstrip("/").rpartition("/")[2] for entry in inside)
            return sorted(name for name in names if not name.endswith(PARTIAL))

    def unfinished(self) -> list[str]:
        """Return the files that are being written or whose writer was killed, except leases."""
        with self._at("", "list") as (system, root):
            names = (path[len(root) + 1 :] for path in system.find(root) if _DRAFT.search(path))
            return [name for name in names if not name.startswith("leases/")]

    def files_in(self, name: str, children: Collection[str]) -> dict[str, set[str]]:
        """Return the files in each of these `children` of `name`, by their paths within it."""
        files: dict[str, set[str]] = {child: set() for child in children}
        with self._at(name, "list") as (system, root):
            folders = [f"{root}/{child}" for child in files]
            if isinstance(system, LocalFileSystem):
                walks = (step for folder in folders for step in os.walk(folder, followlinks=True))
                paths = [f"{folder}/{leaf}" for folder, _, leaves in walks for leaf in leaves]
            elif len(files) <= 1 or len(files) * _FOLDERS_PER_PAGE < len(self.children(name)):
                paths = [path for folder in folders for path in system.find(folder)]
            else:
                paths = system.find(root)
        for path in paths:
            folder, _, rest = path[len(root) + 1 :].partition("/")
            if folder in files:
                files[folder].add(rest)
        return files

    def size(self, name: str) -> int:
        """Return the number of bytes in a file, or in all files under a folder."""
        with self._at(name, "list") as (system, path), suppress(FileNotFoundError):
            return sum(entry["size"] for entry in system.find(path, detail=True).values())
        return 0

    def move(self, name: str, new_name: str) -> None:
        """Rename a file. A bucket copies it, and sends none of it here."""
        with self._at(name, "move") as (system, path):
            target = path.removesuffix(name) + new_name
            if isinstance(system, LocalFileSystem):
                os.makedirs(os.path.dirname(target), exist_ok=True)
            system.mv(path, target)

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all in it. It need not exist."""
        with self._at(name, "remove") as (system, path):
            with suppress(FileNotFoundError):
                system.rm(path, recursive=True)
            if isinstance(system, LocalFileSystem):
                return
            # A bucket's bulk delete hides the keys that it refused. A single delete says why.
            for left in system.find(path):
                with suppress(FileNotFoundError):
                    system.rm_file(left)

    def remove_if_empty(self, name: str) -> None:
        """Remove a folder that holds nothing. A bucket has no such folders."""
        with self._at(name, "remove") as (system, path), suppress(OSError):
            if isinstance(system, LocalFileSystem):
                os.rmdir(path)


def _remove_abandoned(folder: str, leaf: str) -> None:
    """Remove what killed writers left of a file. A live one locks it before its first byte."""
    with suppress(OSError):
        for name in os.listdir(folder):
            path = f"{folder}/{name}"
            if name.startswith(f".{leaf}.") and _DRAFT.search(path):
                with suppress(OSError), io.FileIO(path, "r+") as file:
                    if os.path.getsize(path) and try_lock(file.fileno()):
                        os.remove(path)
