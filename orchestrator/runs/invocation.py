"""Who asked for a run, when, and from which commit."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from orchestrator.records.lineage import Upstream
from orchestrator.records.manifest import Git, Manifest, Provenance
from orchestrator.store.folder import Folder
from orchestrator.store.run_claims import user_name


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

    def stamp(self, store: Folder) -> dict[str, Any]:
        """Return the fields of a provenance that describe this invocation, which ends here."""
        return {
            "user": user_name(),
            "started": self.started,
            "finished": now(),
            "store": str(store),
            "git": git_state(self.folder, self.workflow_file),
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

    def ask(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", folder, *arguments]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10)
        return output.decode(errors="replace")

    with suppress(OSError, subprocess.SubprocessError):
        commit = ask("rev-parse", "HEAD").strip()
        changed = ask("status", "--porcelain", "--untracked-files=no")
        name = workflow_file and f":(literal){os.path.basename(workflow_file)}"
        return Git(commit=commit, dirty=bool(changed or (name and not ask("ls-files", name))))
    return None
