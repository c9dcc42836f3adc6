"""Choosing a run's recorded Python and packages, installing them with uv, and keeping them.

A manifest is untrusted. Every name here is our own, and it gives only plain version numbers, within
the ranges that this release supports. An environment is used again while nothing in it changes.
"""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from orchestrator.errors import InputError, StoreError, quoted
from orchestrator.events import Listener, Notice
from orchestrator.records.base import digest_of
from orchestrator.records.locations import without_secrets
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import XGBOOST_BUILDS, installed, recorded_versions
from orchestrator.runs.invocation import hash_of, source_files

FOLDER_VARIABLE = "ORCHESTRATOR_ENVIRONMENTS"
_SEAL, _OUR_CODE = "orchestrator-seal", "orchestrator-code"
PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
_UV_CHOICES = {
    *("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_RESOLUTION", "UV_PRERELEASE"),
    *("UV_NO_BINARY", "UV_NO_BINARY_PACKAGE", "UV_REQUIRE_HASHES", "UV_VENV_SEED"),
    *("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY"),
    *("UV_SYSTEM_PYTHON", "UV_PIP_SYSTEM_PYTHON"),
}
"""These choose what uv installs, or where. Its other variables say where packages come from."""
_KEPT_PYTHON_VARIABLES = ("PYTHONUTF8", "PYTHONDONTWRITEBYTECODE")
_DESCRIBE = (
    "import json, platform, sys; print(json.dumps([platform.python_version_tuple(), sys.path]))"
)
_RELEASE = re.compile(r"[0-9]{1,8}(\.[0-9]{1,8}){0,3}(\.post[0-9]{1,8})?")
_PYTHON_VERSION = re.compile(r"(3\.[0-9]{1,2})\.[0-9]{1,3}[a-z0-9+]{0,5}")


@dataclass(frozen=True)
class Requirements:
    python: str
    """The first two numbers of its version."""
    pins: Mapping[str, str]
    """The recorded versions, by name."""
    lines: tuple[str, ...]
    """All that we need, as pip would be told: pinned, or else with our own range."""
    passed_over: tuple[str, ...]
    """The packages whose recorded versions cannot be used."""

    def __str__(self) -> str:
        xgboost = next(self.pins[name] for name in XGBOOST_BUILDS if name in self.pins)
        return f"Python {self.python} and XGBoost {xgboost}"

    @property
    def are_installed(self) -> bool:
        """Whether this very process has the recorded Python and versions."""
        python = ".".join(platform.python_version_tuple()[:2])
        # A module on PYTHONPATH, or one from before an upgrade, is not what pip lists.
        modules = {n: sys.modules.get("xgboost" if n in XGBOOST_BUILDS else n) for n in self.pins}
        imported = {n: getattr(modules[n], "__version__", pin) for n, pin in self.pins.items()}
        return python == self.python and installed(*self.pins) == self.pins == imported


def requirements_of(manifest: Manifest, extras: Collection[str] = ()) -> Requirements:
    """Return orchestrator's dependencies and those of its `extras`, at the recorded versions."""
    recorded = recorded_versions(manifest)
    pins, lines, passed_over = {}, [], []
    python = _python(recorded.get("python", ""))
    for needed in _dependencies(metadata.distribution("orchestrator"), extras, {}):
        if needed.name == "orchestrator":  # an index's is not ours
            continue
        name = needed.name
        version = recorded.get(canonicalize_name(name), "")
        is_usable = _RELEASE.fullmatch(version) and version in needed.specifier
        if name == "xgboost":
            if not is_usable:
                raise _unsupported("XGBoost", version, needed.specifier)
            # Another build, such as xgboost-cpu, has a name of its own.
            builds = [build for build in XGBOOST_BUILDS if recorded.get(build) == version]
            needed.name = name = builds[-1]
        if is_usable:
            pins[name] = version
            needed.specifier = SpecifierSet(f"=={version}")
        elif version:
            passed_over.append(name)
        lines.append(str(needed))
    return Requirements(python, pins, tuple(lines), tuple(passed_over))


def _python(version: str) -> str:
    supported = SpecifierSet(metadata.metadata("orchestrator")["Requires-Python"])
    match = _PYTHON_VERSION.fullmatch(version)
    if not (match and match[1] in supported):
        raise _unsupported("Python", version, supported)
    return match[1]


def _unsupported(what: str, version: str, supported: SpecifierSet) -> InputError:
    return InputError(
        f"The run had {what} {quoted(version)}, and only a release that meets {supported} "
        "can be installed for it. Try audit --independent."
    )


def _dependencies(
    package: metadata.Distribution, extras: Collection[str], markers: dict[str, str]
) -> Iterator[Requirement]:
    """Yield what a package needs with these `extras`, under a Python that has these `markers`."""
    settings = [markers | {"extra": extra} for extra in ("", *extras)]
    for needed in map(Requirement, package.requires or ()):
        if needed.marker is None or any(map(needed.marker.evaluate, settings)):
            needed.marker = None
            yield needed


def environment_for(needs: Requirements, listener: Listener) -> tuple[Path, Path]:
    """Return the Python of an environment that meets `needs`, and a folder with our code for it."""
    key = digest_of([sys.platform, platform.machine(), needs.python, sorted(needs.lines)])
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.environ.get(FOLDER_VARIABLE) or os.path.join(cache, "orchestrator", "environments")
    home = Path(os.path.abspath(os.path.expanduser(folder)), f"python{needs.python}-{key[:16]}")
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
            path = os.path.join(above, name)
            status = os.stat(path)
            files.append([path.removeprefix(str(folder)), status.st_size, status.st_mtime_ns])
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
        draft = Path(scratch, folder.name)
        yield draft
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


def clean_variables() -> dict[str, str]:
    """Return our environment variables, without those that change what is installed or imported."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_PYTHON_VARIABLES or not (name in _UV_CHOICES or name.startswith("PYTHON"))
    }


def install(needs: Requirements, home: Path) -> None:
    """Build an environment at `home`, which must be alone in a temporary folder."""
    # uv takes settings from the nearest project above its folder, which may be an unpacked bundle.
    (home.parent / "pyproject.toml").write_text("[tool.uv.workspace]\n")
    is_ours = platform.python_version().startswith(f"{needs.python}.")
    python = sys.executable if is_ours else f"cpython@{needs.python}"
    _uv(
        ["venv", "--no-project", "--relocatable", "--python", python, home.name],
        home.parent,
        f"Python {needs.python} cannot be set up. Install it, and put it on the PATH",
    )
    # Linked files would be shared with uv's cache, and through it with other environments.
    options = ["--only-binary", ":all:", "--link-mode", "copy", "--python", str(home / PYTHON)]
    _uv(
        ["pip", "install", *options, *needs.lines],
        home.parent,
        "The recorded packages cannot be installed. audit --independent does not need them",
    )
    flaw = next(_flaws(needs, home), None)
    if flaw:
        raise StoreError(
            f"uv did not install what the run needs: {flaw}. Look for an override or an exclusion "
            "in your user's or the system's uv.toml, or set UV_NO_CONFIG=1 to do without those."
        )


def _uv(arguments: list[str], folder: Path, failure: str) -> None:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise InputError(
            "--recorded-packages needs uv. Install orchestrator with its extra called recorded."
        ) from None
    done = subprocess.run(
        [find_uv_bin(), "--quiet", "--color", "never", *arguments],
        cwd=folder,
        env=clean_variables(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        output = " ".join(done.stderr.decode(errors="replace").split())
        raise StoreError(f"{failure}. uv says: {without_secrets(output)[:1000]}")


def _flaws(needs: Requirements, home: Path) -> Iterator[str]:
    """Hold the environment to `needs`, and to all that those packages need in turn."""
    described = subprocess.check_output([home / PYTHON, "-I", "-c", _DESCRIBE], cwd=home)
    version, folders = json.loads(described)
    markers = {"python_version": ".".join(version[:2]), "python_full_version": ".".join(version)}
    if markers["python_version"] != needs.python:
        yield f"it has Python {markers['python_version']} in place of {needs.python}"
    packages = {canonicalize_name(p.name): p for p in metadata.distributions(path=folders)}
    pending = list(map(Requirement, needs.lines))
    seen = set()
    while pending:
        needed = pending.pop()
        seen.add(needed)
        package = packages.get(canonicalize_name(needed.name))
        if package is None:
            yield f"{needed.name} is missing"
        elif not needed.specifier.contains(package.version, prereleases=True):
            yield f"it has {needed.name} {package.version} in place of {needed.specifier}"
        else:
            pending += set(_dependencies(package, needed.extras, markers)) - seen
