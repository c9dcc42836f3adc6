"""Who ran what, when and where."""

import getpass
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from orchestrator.cluster.machines import this_machine
from orchestrator.records.locations import public
from orchestrator.records.manifest import Git, Manifest, Provenance, Rank, SourceFile
from orchestrator.records.workflow import Workflow
from orchestrator.store.folder import Folder
from orchestrator.training.attempts import Trained


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Invocation:
    tags: Mapping[str, str] = field(default_factory=dict)
    folder: str = "."
    """Whose git commit is recorded."""
    started: str = field(default_factory=_now)

    def provenance(
        self, store: Folder, workflow: Workflow, files: list[SourceFile], work: Trained | Manifest
    ) -> Provenance:
        """`work` is the training, or the manifest of the invocation whose result was taken."""
        machines, ranks = [this_machine()], []
        if isinstance(work, Trained):
            held = zip(work.workers, work.machines, work.outcome.rows, strict=True)
            placed = [
                (worker.address, machine, worker.threads, rows) for worker, machine, rows in held
            ]
        else:
            earlier = work.provenance
            placed = [
                (r.worker, earlier.machines[r.machine], r.threads, r.rows) for r in earlier.ranks
            ]
        for address, machine, threads, rows in placed:
            if machine not in machines:
                machines.append(machine)
            at = machines.index(machine)
            ranks.append(Rank(worker=address, machine=at, threads=threads, rows=rows))
        return Provenance(
            user=_user(),
            started=self.started,
            finished=_now(),
            store=str(store),
            workflow=workflow.with_paths(public),
            sources=files,
            machines=machines,
            ranks=ranks,
            restarts=work.restarts if isinstance(work, Trained) else [],
            resumed_from=work.resumed_from if isinstance(work, Trained) else None,
            computed_by=None if isinstance(work, Trained) else work.digest,
            git=_git(self.folder),
            tags={str(key): str(value) for key, value in self.tags.items()},
        )


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"uid {os.getuid()}"  # a container's user often has no name


def _git(folder: str) -> Git | None:
    def ask(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", folder, *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode(
            errors="replace"
        )

    with suppress(OSError, subprocess.SubprocessError):
        commit = ask("rev-parse", "HEAD").strip()
        return Git(commit=commit, dirty=bool(ask("status", "--porcelain", "--untracked-files=no")))
    return None
