"""What `train`, `cv` and `search` are asked, checked as far as it can be without the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.cluster.local.persistent import with_its_device
from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import will_be_pinned
from orchestrator.records.workflow import Pin, Workflow
from orchestrator.runs.bundle import Opened, check_out
from orchestrator.runs.lineage.invocation import Invocation
from orchestrator.runs.lineage.parents import adopt
from orchestrator.runs.user_code.functions import Code
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Request:
    workflow: Workflow
    given: dict[str, Any]
    """The normalised parameters."""
    frames: Mapping[str, Any]
    """In-memory tables, by set."""
    store: Store
    out: Location | None
    placement: Placement
    invocation: Invocation
    listener: Listener
    code: Code | None

    @classmethod
    def checked(
        cls,
        workflow: Workflow,
        frames: Mapping[str, Any],
        store_at: Location,
        out: Location | None,
        placement: Placement,
        invocation: Invocation,
        listener: Listener,
        parent: Opened | str | None,
        code: Code | None,
    ) -> "Request":
        given = normalise(workflow.params, lambda text: listener(Notice(text)))
        if not (workflow.data.path or workflow.data.dataset or "train" in frames):
            raise InputError("data.path is missing.")
        check_out(out)
        placement, pin = with_its_device(placement.filled_from(given)), workflow.pinned or Pin()
        if will_be_pinned(workflow, given):
            placement = pinned_to(placement, pin.ranks, pin.threads, listener)
        store = Store.prepare(store_at)
        if parent := parent or workflow.parent:
            workflow = workflow.model_copy(update={"parent": adopt(store, parent)})
        return cls(workflow, given, frames, store, out, placement, invocation, listener, code)

    def notify(self, text: str) -> None:
        self.listener(Notice(text))


def pinned_to(
    placement: Placement, ranks: int | None, threads: int | None, listener: Listener
) -> Placement:
    for name, pinned, asked in (
        ("rank(s)", ranks, placement.workers),
        ("thread(s)", threads, placement.threads),
    ):
        if pinned and asked and pinned != asked:
            listener(Notice(f"The run is pinned to {pinned} {name}, so it does not use {asked}."))
    return replace(
        placement, workers=ranks or placement.workers, threads=threads or placement.threads
    )
