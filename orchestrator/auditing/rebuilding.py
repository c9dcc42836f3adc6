"""Having XGBoost grow recorded rounds again, each from the trees before it."""

from xgboost import Booster

from orchestrator.auditing.findings import Facts, Findings, on_ranks
from orchestrator.auditing.rebuilding_rank import AuditPlan, Rebuilt, audit_rank
from orchestrator.engines.job import Job
from orchestrator.engines.portable.guard import MAX_RETAKES
from orchestrator.model import grafting, model_file
from orchestrator.records.manifest import Machine, Result
from orchestrator.replaying.recorded_data import RecordedData
from orchestrator.results.audits import spans


def grow_again(
    data: RecordedData, job: Job, finished: Booster, rounds: list[int]
) -> tuple[Rebuilt, list[Machine]]:
    """Grow these rounds of the `finished` model's run. Those past its end must all be there."""
    result = data.opened.manifest.result
    own = grafting.bare(finished, model_file.categories_of(finished))
    own = model_file.sliced(own, result.inputs.inherited_rounds, finished.num_boosted_rounds())
    plan = AuditPlan(model_file.to_bytes(own), rounds, halvings_of(result))
    return on_ranks(data.cluster, audit_rank, job, plan)


def halvings_of(result: Result) -> dict[int, int]:
    """Return how often `eta` was halved in each repaired round, within what the guard can do."""
    most = MAX_RETAKES if result.inputs.recipe.guard == "repair" else 0
    return {each.round: min(max(each.retakes, 0), most) for each in result.repairs}


def rebuild(
    data: RecordedData, job: Job, finished: Booster, chosen: list[int], later: list[int]
) -> Findings:
    """Compare the chosen rounds, and those `later` than the model's, with what XGBoost grows."""
    result = data.opened.manifest.result
    rebuilt, machines = grow_again(data, job, finished, chosen + later)
    gaps = []
    if job.inputs.recipe.guard != "off":
        gaps.append("whether the guard accepts the rounds that were not repaired")
    if result.holdouts:
        gaps.append("the holdouts")
    differing = [round for round, same in rebuilt.same_trees.items() if not same]
    false = {"covers, gains or weights": rebuilt.false_statistics, "repairs": rebuilt.false_repairs}
    facts: Facts = {f"{what} of round(s) {spans(at)}": (at, []) for what, at in false.items()}
    checked = [f"the trees, their statistics and the metrics of round(s) {spans(chosen)}"]
    return Findings(machines, differing, rebuilt.base_score, rebuilt.metrics, facts, checked, gaps)
