"""A request to train: answered from the store or by a cluster, and saved."""

from dataclasses import replace

from orchestrator.runs.bundle import Bundle
from orchestrator.runs.train.cache import note_request, recall_request
from orchestrator.runs.train.request import Request


def train(request: Request) -> Bundle:
    if request.workflow.search:
        request.notify("train does not use the workflow's search section.")
        request = replace(request, workflow=request.workflow.model_copy(update={"search": None}))
    asked = request.store, request.workflow, request.placement
    recallable = not (request.frames or request.code)
    bundle = recall_request(*asked, request.invocation, request.listener) if recallable else None
    if bundle is None:
        from orchestrator.runs.train.session import (
            train_one,  # Dask and XGBoost take seconds to import
        )

        bundle = train_one(request)
        if recallable:
            note_request(*asked, bundle.manifest)
    if flagged := bundle.manifest.result.flagged_rounds:
        shown = ", ".join(map(str, flagged[:8])) + ", ..." * (len(flagged) > 8)
        request.notify(
            f"Round(s) {shown} have a leaf that is not finite or far outside the run's usual "
            "size. max_delta_step caps the leaves."
        )
    if request.out is not None:
        bundle.save(request.out)
    return bundle
