"""The entry to training: it answers a request from the cache or a cluster, and saves the run."""

from dataclasses import replace

from orchestrator.records.manifest import Result
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.removal import note_saved
from orchestrator.runs.saving import keep_or_save
from orchestrator.training import cache
from orchestrator.training.request import Request


def train_or_reuse(request: Request) -> Bundle:
    """Answer from the cache if that needs no cluster, and otherwise run the pipeline."""
    if request.workflow.search:
        request.notify("train does not use the workflow's search section.")
        request = replace(request, workflow=request.workflow.model_copy(update={"search": None}))
    if (bundle := cache.find(request)) is None:
        from orchestrator.training import pipeline, session

        bundle = session.in_session(request, pipeline.train)
        cache.add(request, bundle.manifest)
    _warn_of_blind_stopping(request, bundle.manifest.result)
    if flagged := bundle.manifest.result.flagged_rounds:
        shown = ", ".join(map(str, flagged[:8])) + ", ..." * (len(flagged) > 8)
        request.notify(
            f"Round(s) {shown} have a leaf that is not finite or far outside the run's usual "
            "size. max_delta_step caps the leaves."
        )
    if request.out is None:
        return bundle
    saved = keep_or_save(bundle, request.out, request.notify)
    note_saved(request.store, [bundle], [saved], [request.out])
    return saved


def _warn_of_blind_stopping(request: Request, result: Result) -> None:
    recipe = result.inputs.recipe
    if recipe.early_stopping and result.metrics["validation"][recipe.metrics[-1]] is None:
        request.notify(
            f"{recipe.metrics[-1]} is not defined on the validation rows, so early stopping kept "
            "only the first round. A label may have a single class there, or no event. Choose "
            "another metric, or other rows."
        )
