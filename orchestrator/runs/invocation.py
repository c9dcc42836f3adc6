"""Who asked for a run, when, from which commit, and with which packages and code."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.cluster.on_worker import in_thread
from orchestrator.records.base import digest_of, sha256
from orchestrator.records.environment import Environment
from orchestrator.records.lineage import Upstream
from orchestrator.records.manifest import Git, Manifest, Provenance
from orchestrator.store.folder import Folder
from orchestrator.store.run_claims import user_name

PACKAGE = Path(__file__).resolve().parents[1]
_HEADER = re.compile(r"^(Name|Version): *([\w.!+-]{1,100})\s*$", re.MULTILINE | re.ASCII)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Invocation:
    tags: Mapping[str, str] = field(default_factory=dict)
    folder: str = "."
    """The folder whose git commit is recorded."""
    workflow_file: str | None = None
    upstream: list[Upstream] | None = None
    started: str = field(default_factory=now)

    @cached_property
    def _git(self) -> Future[Git | None]:
        return in_thread(partial(git_state, self.folder, self.workflow_file))

    def look_ahead(self) -> None:
        """Begin to find what a manifest will say of the commit and the packages."""
        self._git.add_done_callback(lambda _: this_environment())

    def stamp(self, store: Folder) -> dict[str, Any]:
        """Return the fields of a provenance that describe this invocation, which ends here."""
        return {
            "user": user_name(),
            "started": self.started,
            "finished": now(),
            "store": str(store),
            "git": self._git.result(),
            "upstream": self.upstream,
            "tags": {str(key): str(value) for key, value in self.tags.items()},
        }

    def again(self, store: Folder, earlier: Manifest) -> Provenance:
        """Return the provenance for a repeat of `earlier`, on the same machine and files."""
        origin = earlier.provenance.computed_by or earlier.digest
        untrained: dict[str, Any] = {"restarts": [], "resumed_from": None, "computed_by": origin}
        return earlier.provenance.model_copy(update=self.stamp(store) | untrained)


def git_state(folder: str, workflow_file: str | None) -> Git | None:
    """Return the commit of `folder`. It also counts as dirty if the file is not tracked."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", folder, *arguments]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10)
        return output.decode(errors="replace")

    with suppress(OSError, subprocess.SubprocessError):
        commit = git("rev-parse", "HEAD").strip()
        changed = git("status", "--porcelain", "--untracked-files=no")
        name = workflow_file and f":(literal){os.path.basename(workflow_file)}"
        return Git(commit=commit, dirty=bool(changed or (name and not git("ls-files", name))))
    return None


def source_files() -> dict[str, bytes]:
    """Return the files of this copy of orchestrator, by their paths inside the package."""
    paths = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyi", ".css"))
    return {p.relative_to(PACKAGE).as_posix(): p.read_bytes() for p in paths if p.is_file()}


def hash_of(files: dict[str, bytes]) -> str:
    return digest_of({name: sha256(content) for name, content in files.items()})


@cache
def this_environment() -> Environment:
    return Environment(packages=_every_package(), code=hash_of(source_files()), **_our_commit())


def _every_package() -> dict[str, str]:
    versions: dict[str, str] = {}
    for package in metadata.distributions():  # in the order in which an import would find them
        # Parsing all of each file, with its description, would take a third of a second.
        with suppress(OSError, ValueError, KeyError):
            text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
            header = dict(reversed(_HEADER.findall(text.partition("\n\n")[0])))
            versions.setdefault(re.sub(r"[-_.]+", "-", header["Name"]).lower(), header["Version"])
    return dict(sorted(versions.items()))


def _our_commit() -> dict[str, Any]:
    # Git would also answer for a user's repository that merely has our package in its .venv.
    if (PACKAGE.parent / ".git").exists():
        clone = git_state(str(PACKAGE), "__init__.py")
        return clone.plain() if clone else {}
    with suppress(ValueError, KeyError, TypeError):
        origin = metadata.distribution("orchestrator").read_text("direct_url.json") or ""
        commit = json.loads(origin)["vcs_info"]["commit_id"]
        if re.fullmatch("[0-9a-f]{7,64}", commit):
            return {"commit": commit}
    return {}
