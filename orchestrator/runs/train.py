"""A request to train: checked, answered from the store or by a cluster, and saved."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import will_be_pinned
from orchestrator.records.workflow import Pin, Workflow
from orchestrator.runs.bundle import Bundle, Opened, check_out
from orchestrator.runs.invocation import Invocation
from orchestrator.runs.parents import adopt
from orchestrator.runs.recall import note_request, recall_request
from orchestrator.store.store import Store


def train(
    workflow: Workflow,
    frames: Mapping[str, Any],
    store_at: Location,
    out: Location | None,
    placement: Placement,
    invocation: Invocation,
    listener: Listener,
    parent: Opened | str | None = None,
) -> Bundle:
    def notify(text: str) -> None:
        listener(Notice(text))

    given = normalise(workflow.params, notify)
    if not (workflow.data.path or workflow.data.dataset or "train" in frames):
        raise InputError("data.path is missing.")
    check_out(out)
    placement, pin = placement.filled_from(given), workflow.pinned or Pin()
    if will_be_pinned(workflow, given):
        placement = pinned_to(placement, pin.ranks, pin.threads, listener)
    store = Store.prepare(store_at)
    if parent := parent or workflow.parent:
        workflow = workflow.model_copy(update={"parent": adopt(store, parent)})
    bundle = None if frames else recall_request(store, workflow, placement, invocation, listener)
    if bundle is None:
        from orchestrator.runs.compute import compute  # Dask and XGBoost take seconds to import

        bundle = compute(workflow, given, frames, store, out, placement, invocation, listener)
        if not frames:
            note_request(store, workflow, placement, bundle.manifest)
    if flagged := bundle.manifest.result.flagged_rounds:
        shown = ", ".join(map(str, flagged[:8])) + ", ..." * (len(flagged) > 8)
        notify(
            f"Round(s) {shown} have a leaf that is not finite or far outside the run's usual "
            "size. max_delta_step caps the leaves."
        )
    if out is not None:
        bundle.save(out)
    return bundle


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
