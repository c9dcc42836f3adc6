"""Handing a model's purpose, owner and limitations on to the run that continues it."""

from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Review, Workflow
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.store.store import Store


def with_parents_review(
    workflow: Workflow, parent: UnverifiedRun | bytes | str, store: Store
) -> Workflow:
    """Fill in the keys of `review` that the workflow leaves out. Its parent is in `store`."""
    manifest = _manifest(parent, str(workflow.parent), store)
    if manifest is None or (theirs := manifest.provenance.workflow.review) is None:
        return workflow
    stored = _stored_columns(workflow, manifest) if theirs.by else set()
    inherited = theirs.plain() | {
        "by": [name for name in theirs.by or () if name in stored] or None
    }
    own = workflow.review.plain() if workflow.review else {}
    return workflow.model_copy(update={"review": Review(**inherited | own)})


def _manifest(parent: UnverifiedRun | bytes | str, id: str, store: Store) -> Manifest | None:
    """Return the manifest that was named, or for an id the latest. An external model has none."""
    if isinstance(parent, UnverifiedRun):
        return parent.manifest
    if isinstance(parent, bytes) or not (manifests := store.manifests(id)):
        return None
    return manifests[-1] if parent == id else UnverifiedRun.at(parent).manifest


def _stored_columns(workflow: Workflow, parent: Manifest) -> set[str | None]:
    from orchestrator.tables.encoding.roles import named_roles, split_column

    features = (feature.name for feature in parent.result.inputs.dataset.table_schema.features)
    others = (name for names in named_roles(workflow.data).values() for name in names)
    return {*features, *others, split_column(workflow.split)}
