"""A request to `train`, `cv` or `search`, checked as far as it can be without the data."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import fsspec

from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.lineage import Origin, Upstream
from orchestrator.records.locations import Location, is_url, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Review, Workflow
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.invocation import Invocation
from orchestrator.store.store import Store
from orchestrator.tables.readers import walking
from orchestrator.tables.readers.parts import explaining_failure
from orchestrator.training.user_functions import Code

ALREADY_DONE = Notice("The store already holds this run, so nothing is trained.")


@dataclass(frozen=True)
class Request:
    workflow: Workflow
    params: dict[str, Any]
    """The workflow's parameters, under their canonical names."""
    frames: Mapping[str, Any]
    """In-memory tables, by set."""
    store: Store
    out: Location | None
    placement: Placement
    invocation: Invocation
    listener: Listener
    code: Code | None
    origin: Origin | None = None
    """For prepared data, how it came into the store."""

    def notify(self, text: str) -> None:
        self.listener(Notice(text))


def hash_upstream(paths: Sequence[str] | None) -> list[Upstream] | None:
    """Hash each file that `paths` name. A folder or a glob stands for all files in it."""
    digests = {}
    for path in paths or ():
        with explaining_failure(f"upstream: {public(path)} cannot be read"):
            system, inner = fsspec.url_to_fs(path, use_listings_cache=False)
            names = walking.files_at(system, inner)
            if not names:
                raise InputError(f"upstream: {public(path)}: no such file, or no file in it.")
            for name in names:
                with system.open(name, "rb") as file:
                    digest = hashlib.file_digest(file, "sha256")
                digests[public(system.unstrip_protocol(name)) if is_url(path) else name] = digest
    return [Upstream(location=name, sha256=h.hexdigest()) for name, h in digests.items()] or None


def with_parents_review(
    workflow: Workflow, parent: UnverifiedRun | bytes | str, store: Store
) -> Workflow:
    """Fill in the keys of `review` that the workflow leaves out. Its parent is in `store`."""
    manifest = _manifest(parent, str(workflow.parent), store)
    inherited = manifest.provenance.workflow.review if manifest else None
    if manifest is None or inherited is None:
        return workflow
    stored = _stored_columns(workflow, manifest) if inherited.by else set()
    keys = inherited.plain()
    keys["by"] = [name for name in inherited.by or () if name in stored] or None
    if workflow.review:
        keys |= workflow.review.plain()
    return workflow.model_copy(update={"review": Review(**keys)})


def _manifest(parent: UnverifiedRun | bytes | str, id: str, store: Store) -> Manifest | None:
    """Return the manifest that was named, or for an id the latest. An external model has none."""
    if isinstance(parent, UnverifiedRun):
        return parent.manifest
    if isinstance(parent, bytes):
        return None
    manifests = store.manifests(id)
    if not manifests:
        return None
    return manifests[-1] if parent == id else UnverifiedRun.at(parent).manifest


def _stored_columns(workflow: Workflow, parent: Manifest) -> set[str | None]:
    from orchestrator.tables.encoding.roles import named_roles, split_column

    features = (feature.name for feature in parent.result.inputs.dataset.table_schema.features)
    others = (name for names in named_roles(workflow.data).values() for name in names)
    return {*features, *others, split_column(workflow.split)}
