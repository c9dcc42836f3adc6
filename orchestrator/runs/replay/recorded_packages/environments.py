"""Building an environment with uv, and keeping it for the next replay."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.errors import InputError, StoreError
from orchestrator.events import Listener, Notice
from orchestrator.records.base import digest_of
from orchestrator.records.locations import without_secrets
from orchestrator.runs.lineage.environment import hash_of, source_files
from orchestrator.runs.replay.recorded_packages.requirements import Requirements

FOLDER_VARIABLE = "ORCHESTRATOR_ENVIRONMENTS"
_PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


def environments_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = os.environ.get(FOLDER_VARIABLE) or os.path.join(cache, "orchestrator", "environments")
    return Path(os.path.abspath(os.path.expanduser(chosen)))


def environment_for(needs: Requirements, listener: Listener) -> tuple[Path, Path]:
    """Return the Python of an environment that meets `needs`, and a folder with our code for it."""
    key = digest_of([sys.platform, platform.machine(), needs.python, sorted(needs.lines)])
    home = environments_folder() / f"python{needs.python}-{key[:16]}"
    try:
        if home.exists() and not (home / _PYTHON).exists():  # the Python behind it was removed
            shutil.rmtree(home)
        if not home.exists():
            listener(Notice(f"Building an environment with {needs}, in {home}."))
            with _whole_or_absent(home) as draft:
                _install(needs, draft)
        return home / _PYTHON, _copy_of_our_code(home)
    except OSError as error:
        raise StoreError(
            f"Cannot keep an environment in {home.parent}: {error.strerror or error}. "
            f"Set {FOLDER_VARIABLE} to a folder that you can write."
        ) from None


@contextmanager
def _whole_or_absent(folder: Path) -> Iterator[Path]:
    """Yield a path to build a folder at, which becomes `folder` unless another process is first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        yield (draft := Path(scratch, folder.name))
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise


def _install(needs: Requirements, home: Path) -> None:
    is_ours = platform.python_version().startswith(f"{needs.python}.")
    python = sys.executable if is_ours else f"cpython@{needs.python}"
    _uv(
        ["venv", "--no-project", "--relocatable", "--python", python, home.name],
        home.parent,
        f"Python {needs.python} cannot be set up. Install it, and put it on the PATH",
    )
    _uv(
        ["pip", "install", "--only-binary", ":all:", "--python", str(home / _PYTHON), *needs.lines],
        home.parent,
        "The recorded packages cannot be installed. audit --independent does not need them",
    )


def _uv(arguments: list[str], folder: Path, failure: str) -> None:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise InputError(
            "--recorded-packages needs uv. Install orchestrator with its extra called recorded."
        ) from None
    # uv takes its index from a uv.toml in the current folder, which may be an unpacked bundle.
    done = subprocess.run(
        [find_uv_bin(), "--quiet", "--color", "never", *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise StoreError(f"{failure}. uv says: {without_secrets(said)[:1000]}")


def _copy_of_our_code(home: Path) -> Path:
    """Copy the running orchestrator alone. The folder that it lies in has other packages too."""
    files = source_files()
    folder = home / "code" / hash_of(files)[:16]
    if not folder.exists():
        ours = metadata.distribution("orchestrator")
        members = {f"orchestrator/{name}": content for name, content in files.items()}
        header = f"Metadata-Version: 2.1\nName: orchestrator\nVersion: {ours.version}\n"
        members[f"orchestrator-{ours.version}.dist-info/METADATA"] = header.encode()
        with _whole_or_absent(folder) as draft:
            for name, content in members.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
    return folder
