"""Installing the recorded Python and packages with uv, and checking what it installed."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.errors import InputError, StoreError
from orchestrator.records.locations import without_secrets
from orchestrator.replaying.recorded_packages.requirements import Requirements

PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
_MEDDLING = {
    *("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_RESOLUTION", "UV_PRERELEASE"),
    *("UV_NO_BINARY", "UV_NO_BINARY_PACKAGE", "UV_REQUIRE_HASHES", "UV_VENV_SEED"),
    *("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY"),
    *("UV_SYSTEM_PYTHON", "UV_PIP_SYSTEM_PYTHON"),
}
"""These choose what uv installs, or where. Its other variables say where packages come from."""
_HARMLESS = ("PYTHONUTF8", "PYTHONDONTWRITEBYTECODE")
_DESCRIBE = (
    "import json, platform, sys; print(json.dumps([platform.python_version_tuple(), sys.path]))"
)


def clean_variables() -> dict[str, str]:
    """Return our environment variables, without those that change what is installed or imported."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _HARMLESS or not (name in _MEDDLING or name.startswith("PYTHON"))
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
    for flaw in _flaws(needs, home):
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
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise StoreError(f"{failure}. uv says: {without_secrets(said)[:1000]}")


def _flaws(needs: Requirements, home: Path) -> Iterator[str]:
    """Hold the environment to `needs`, and to all that those packages need in turn."""
    described = subprocess.check_output([home / PYTHON, "-I", "-c", _DESCRIBE], cwd=home)
    version, folders = json.loads(described)
    markers = {"python_version": ".".join(version[:2]), "python_full_version": ".".join(version)}
    if markers["python_version"] != needs.python:
        yield f"it has Python {markers['python_version']} in place of {needs.python}"
    found = {canonicalize_name(each.name): each for each in metadata.distributions(path=folders)}
    pending, seen = list(map(Requirement, needs.lines)), set[Requirement]()
    while pending:
        seen.add(needed := pending.pop())
        package = found.get(canonicalize_name(needed.name))
        if package is None:
            yield f"{needed.name} is missing"
        elif not needed.specifier.contains(package.version, prereleases=True):
            yield f"it has {needed.name} {package.version} in place of {needed.specifier}"
        else:
            settings = [markers | {"extra": extra} for extra in ("", *needed.extras)]
            for own in set(map(Requirement, package.requires or ())) - seen:
                if own.marker is None or any(map(own.marker.evaluate, settings)):
                    pending.append(own)
