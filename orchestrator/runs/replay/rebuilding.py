"""Having XGBoost grow recorded rounds again, each from the trees before it."""

from xgboost import Booster

from orchestrator.records.manifest import Machine, Result
from orchestrator.results.audits import spans
from orchestrator.runs.replay.findings import Facts, Findings, on_ranks
from orchestrator.runs.replay.recorded_data import RecordedData
from orchestrator.training.job import Job
from orchestrator.training.portable.auditor import AuditPlan, Rebuilt, audit_rank
from orchestrator.training.portable.guard import MAX_RETAKES
from orchestrator.trees import grafting, model_file


def grow_again(
    data: RecordedData, job: Job, finished: Booster, rounds: list[int]
) -> tuple[Rebuilt, list[Machine]]:
    """Grow these rounds of the `finished` model's run. Those past its end must all be there."""
    result, recipe = data.opened.manifest.result, job.inputs.recipe
    own = grafting.bare(finished, model_file.categories_of(finished))
    own = model_file.sliced(own, result.inputs.inherited_rounds, finished.num_boosted_rounds())
    halvings = halvings_of(result)
    etas = {round: recipe.eta_at(round) * 0.5 ** halvings.get(round, 0) for round in rounds}
    return on_ranks(data.cluster, audit_rank, job, AuditPlan(model_file.to_bytes(own), etas))


def halvings_of(result: Result) -> dict[int, int]:
    """Return how often `eta` was halved in each repaired round, within what the guard can do."""
    return {each.round: min(max(each.retakes, 0), MAX_RETAKES) for each in result.repairs}


def rebuild(
    data: RecordedData, job: Job, finished: Booster, chosen: list[int], later: list[int]
) -> Findings:
    """Compare the chosen rounds, and those `later` than the model's, with what XGBoost grows."""
    result = data.opened.manifest.result
    rebuilt, machines = grow_again(data, job, finished, chosen + later)
    gaps = []
    if job.inputs.recipe.guard != "off":
        gaps.append(
            "the guard's decisions: a round is repaired here if the manifest says that it was"
        )
    if result.holdouts:
        gaps.append("the holdouts")
    differing = [round for round, same in rebuilt.same_trees.items() if not same]
    false = rebuilt.false_statistics
    facts: Facts = {f"covers, gains or weights of round(s) {spans(false)}": (false, [])}
    checked = [f"the trees, their statistics and the metrics of round(s) {spans(chosen)}"]
    return Findings(machines, differing, rebuilt.base_score, rebuilt.metrics, facts, checked, gaps)
