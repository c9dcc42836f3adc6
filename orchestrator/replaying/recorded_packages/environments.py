"""Keeping an environment for the next replay, for as long as nothing in it changes."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.errors import StoreError
from orchestrator.events import Listener, Notice
from orchestrator.records.base import digest_of
from orchestrator.replaying.recorded_packages.installing import PYTHON, install
from orchestrator.replaying.recorded_packages.requirements import Requirements
from orchestrator.runs.environment import hash_of, source_files

FOLDER_VARIABLE = "ORCHESTRATOR_ENVIRONMENTS"
_SEAL, _OUR_CODE = "orchestrator-seal", "orchestrator-code"


def environments_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = os.environ.get(FOLDER_VARIABLE) or os.path.join(cache, "orchestrator", "environments")
    return Path(os.path.abspath(os.path.expanduser(chosen)))


def environment_for(needs: Requirements, listener: Listener) -> tuple[Path, Path]:
    """Return the Python of an environment that meets `needs`, and a folder with our code for it."""
    key = digest_of([sys.platform, platform.machine(), needs.python, sorted(needs.lines)])
    home = environments_folder() / f"python{needs.python}-{key[:16]}"
    try:
        if not _is_as_built(home):
            again = " The one that is there is not as it was built." if home.exists() else ""
            listener(Notice(f"Building an environment with {needs}, in {home}.{again}"))
            with _building(home) as draft:
                install(needs, draft)
        return home / PYTHON, _copy_of_our_code(home)
    except OSError as error:
        raise StoreError(
            f"Cannot keep an environment in {home.parent}: {error.strerror or error}. "
            f"Set {FOLDER_VARIABLE} to a folder that you can write."
        ) from None


def _state(folder: Path) -> str:
    """Digest the names, sizes and times of a folder's files, and of the Python that it links to."""
    files = []
    for above, folders, names in os.walk(folder):
        folders[:] = set(folders) - {"__pycache__", _OUR_CODE}
        for name in set(names) - {_SEAL}:
            found = os.stat(path := os.path.join(above, name))
            files.append([path.removeprefix(str(folder)), found.st_size, found.st_mtime_ns])
    return digest_of(sorted(files))


def _is_as_built(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return (folder / _SEAL).read_bytes() == _state(folder).encode()
    return False


@contextmanager
def _building(folder: Path) -> Iterator[Path]:
    """Yield a path to build a folder at, which becomes `folder` unless another process is first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        yield (draft := Path(scratch, folder.name))
        (draft / _SEAL).write_text(_state(draft))
        if folder.exists() and not _is_as_built(folder):
            with suppress(FileNotFoundError):
                folder.rename(Path(scratch, "replaced"))
        try:
            draft.rename(folder)
        except OSError:
            if not _is_as_built(folder):
                raise


def _copy_of_our_code(home: Path) -> Path:
    """Copy the running orchestrator alone. The folder that it lies in has other packages too."""
    files = source_files()
    folder = home / _OUR_CODE / hash_of(files)[:16]
    if not _is_as_built(folder):
        ours = metadata.distribution("orchestrator")
        members = {f"orchestrator/{name}": content for name, content in files.items()}
        header = f"Metadata-Version: 2.1\nName: orchestrator\nVersion: {ours.version}\n"
        members[f"orchestrator-{ours.version}.dist-info/METADATA"] = header.encode()
        with _building(folder) as draft:
            for name, content in members.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
    return folder
