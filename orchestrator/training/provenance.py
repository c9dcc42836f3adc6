"""Recording where a run was trained."""

from orchestrator.cluster.preflight.machines import this_machine
from orchestrator.engines.job import TrainingResult
from orchestrator.records.lineage import SourceFile
from orchestrator.records.locations import public
from orchestrator.records.manifest import Manifest, Provenance, Rank
from orchestrator.records.workflow import Workflow
from orchestrator.runs.environment import this_environment
from orchestrator.runs.invocation import Invocation
from orchestrator.store.folder import Folder


def provenance_of(
    invocation: Invocation,
    store: Folder,
    workflow: Workflow,
    files: list[SourceFile],
    work: TrainingResult | Manifest,
) -> Provenance:
    """Build the provenance. `work` is the training, or the manifest whose result was reused."""
    if isinstance(work, TrainingResult):
        theirs, on_disk = list(work.machines), work.on_disk or None
        ranks = [
            Rank(worker=w.address, machine=at, threads=w.threads, rows=rows, on_disk=on_disk)
            for at, (w, rows) in enumerate(zip(work.workers, work.rows, strict=True))
        ]
    else:
        theirs, ranks = work.provenance.machines, work.provenance.ranks
    environment = work.provenance.environment if isinstance(work, Manifest) else this_environment()
    machines = [this_machine()]
    for machine in (theirs[rank.machine] for rank in ranks):
        machines += [machine] * (machine not in machines)
    return Provenance(
        **invocation.stamp(store),
        workflow=workflow.with_paths(public),
        sources=files,
        machines=machines,
        ranks=[r.model_copy(update={"machine": machines.index(theirs[r.machine])}) for r in ranks],
        restarts=list(work.restarts) if isinstance(work, TrainingResult) else [],
        resumed_from=work.resumed_from if isinstance(work, TrainingResult) else None,
        computed_by=None if isinstance(work, TrainingResult) else work.digest,
        environment=environment,
    )
