"""A request to `train`, `cv` or `search`, checked as far as it can be without the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.cluster.placement import Placement
from orchestrator.events import Listener, Notice
from orchestrator.records.lineage import Origin
from orchestrator.records.locations import Location
from orchestrator.records.workflow import Workflow
from orchestrator.runs.invocation import Invocation
from orchestrator.store.store import Store
from orchestrator.training.user_code.functions import Code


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
