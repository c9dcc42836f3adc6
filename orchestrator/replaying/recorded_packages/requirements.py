"""Choosing what to install for a run.

A manifest is untrusted. Every name here is our own, and it gives only plain version numbers, within
the ranges that this release supports.
"""

import platform
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import metadata

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from orchestrator.errors import InputError, quoted
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import XGBOOST_BUILDS, installed, recorded_versions

_RELEASE = re.compile(r"[0-9]{1,8}(\.[0-9]{1,8}){0,3}(\.post[0-9]{1,8})?")
_PYTHON = re.compile(r"(3\.[0-9]{1,2})\.[0-9]{1,3}[a-z0-9+]{0,5}")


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
    recorded, pins, lines, passed_over = recorded_versions(manifest), {}, [], []
    python = _python(recorded.get("python", ""))
    for needed in _our_dependencies(extras):
        name, version = needed.name, recorded.get(re.sub(r"[_.]", "-", needed.name).lower(), "")
        is_usable = _RELEASE.fullmatch(version) and version in needed.specifier
        if name == "xgboost" and not is_usable:
            raise InputError(
                f"The run had XGBoost {quoted(version)}, and only a release that meets "
                f"{needed.specifier} can be installed for it. Try audit --independent."
            )
        if name == "xgboost":  # another build, such as xgboost-cpu, has a name of its own
            builds = [build for build in XGBOOST_BUILDS if recorded.get(build) == version]
            needed.name = name = builds[-1]
        if is_usable:
            pins[name], needed.specifier = version, SpecifierSet(f"=={version}")
        elif version:
            passed_over.append(name)
        lines.append(str(needed))
    return Requirements(python, pins, tuple(lines), tuple(passed_over))


def _python(version: str) -> str:
    supported = SpecifierSet(metadata.metadata("orchestrator")["Requires-Python"])
    if not ((found := _PYTHON.fullmatch(version)) and found[1] in supported):
        raise InputError(
            f"The run had Python {quoted(version)}, and only a release that meets {supported} "
            "can be installed for it. Try audit --independent."
        )
    return found[1]


def _our_dependencies(extras: Collection[str]) -> list[Requirement]:
    found = []
    for needed in map(Requirement, metadata.requires("orchestrator") or ()):
        marker, needed.marker = needed.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found.append(needed)
    return [needed for needed in found if needed.name != "orchestrator"]  # an index's is not ours
