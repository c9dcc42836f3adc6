"""An audit: a few rounds rebuilt and compared, at a fraction of a replay's cost."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.collective.worker_group import reserve_workers
from orchestrator.errors import InputError
from orchestrator.records.manifest import Machine, Result
from orchestrator.results.audits import Audit
from orchestrator.results.verdicts import Change, Replay
from orchestrator.runs.bundle import Opened
from orchestrator.runs.replay import changes
from orchestrator.runs.replay.setup import ReplayRequest, parent_state_in_model, set_up
from orchestrator.runs.replay.verify import model_problems
from orchestrator.training.engines import ENGINES
from orchestrator.training.job import Job
from orchestrator.training.memory import must_use_disk
from orchestrator.training.portable.auditor import AuditPlan, Findings, audit_rank
from orchestrator.training.retries import choose_workers
from orchestrator.trees import grafting, model_file
from orchestrator.trees.forest import Forest

DEFAULT_SAMPLE = 3


def audit(
    opened: Opened, request: ReplayRequest, rounds: Sequence[int] | None, sample: int | None
) -> Audit:
    """Rebuild the given rounds, or a random sample, and compare them with the recorded trees."""
    manifest, result = opened.manifest, opened.manifest.result
    if not ENGINES[result.inputs.guarantee].exact:
        raise InputError("Only a portable run's rounds can be rebuilt alone. Replay this one.")
    request.user_code.refuse_unused(result.inputs.recipe.custom)
    chosen, content = _choose(result.model.rounds, rounds, sample), opened.model(request.store)
    problems = [Change("result", text.rstrip(".")) for text in model_problems(result, content)]
    try:
        finished = model_file.load(content)
        own = grafting.bare(finished, model_file.categories_of(finished))
        own = model_file.sliced(own, result.inputs.inherited_rounds, finished.num_boosted_rounds())
        if own.num_boosted_rounds() != result.model.rounds or len(result.history) <= chosen[-1]:
            raise ValueError
    except (ValueError, IndexError, KeyError):
        raise InputError(f"The model of {opened.name} does not have its recorded rounds.") from None
    eta_at, halvings = result.inputs.recipe.eta_at, {r.round: r.retakes for r in result.repairs}
    with set_up(opened, request, parent_state_in_model(opened, request.store)) as (data, job):
        etas = {round: eta_at(round) * 0.5 ** halvings.get(round, 0) for round in chosen}
        plan = AuditPlan(model_file.to_bytes(own), etas)
        findings, machines = data.cluster.retrying(lambda: _rebuild(data.cluster, job, plan))
        problems += [*data.changes, *changes.environment(manifest, job.inputs, machines)]
    row_counts = {name: rows.rows for name, rows in job.sets.items()}
    facts: dict[str, tuple[object, object]] = {
        "bins": (job.bins.id, result.bins),
        "categories": (job.bins.categories, model_file.categories_of(finished)),
        "row counts": (row_counts, {name: result.rows.get(name) for name in job.sets}),
        "classes": (job.classes, result.model.classes),
        "intercept": (findings.base_score, Forest.of_round(own, 0).base_score),
    }
    for at in chosen:
        facts[f"metrics of round {at}"] = (findings.metrics[at], result.history[at].metrics)
    if wrong := [name for name, (found, recorded) in facts.items() if found != recorded]:
        problems.append(Change("result", f"the rows do not give the recorded {', '.join(wrong)}"))
    differing = [round for round in chosen if not findings.same_trees[round]]
    first, digest = min(differing, default=None), result.model.digest
    verdict = Replay.of(manifest, digest, first, problems, len(chosen), len(machines))
    checked = [
        "every training and validation chunk against its hash",
        "the bins, row counts, classes and intercept against the rows",
        "the model file against each round's digest",
        f"the trees and metrics of round(s) {', '.join(map(str, chosen))}",
    ]
    gaps = list(_not_checked(result, chosen))
    verdict = replace(verdict, not_checked=gaps)
    return Audit(**vars(verdict), audited=chosen, differing=differing, checked=checked)


def _choose(total: int, rounds: Sequence[int] | None, sample: int | None) -> list[int]:
    if rounds is not None and sample is not None:
        raise InputError("Give the rounds or the size of a sample, not both.")
    if rounds is None:
        if sample is not None and sample < 1:
            raise InputError(f"The sample is {sample}, but it should be at least 1 round.")
        size = min(sample or DEFAULT_SAMPLE, total)
        # Unseeded: whoever made the model must not be able to tell which rounds will be drawn.
        return sorted(random.SystemRandom().sample(range(total), size))
    if not len(rounds) or not all(round in range(total) for round in rounds):
        raise InputError(f"The rounds to audit should be from 0 to {total - 1}, the model's last.")
    return sorted(set(map(int, rounds)))


def _rebuild(cluster: Cluster, job: Job, plan: AuditPlan) -> tuple[Findings, list[Machine]]:
    workers, machines = choose_workers(cluster, job)
    job = replace(job, on_disk=must_use_disk(cluster, job, workers))
    with reserve_workers(cluster, workers) as worker_group:
        return worker_group.run(audit_rank, (job, plan))[0], machines


def _not_checked(result: Result, audited: list[int]) -> Iterator[str]:
    if others := result.model.rounds - len(audited):
        yield f"the other {others:,} round(s), whose trees were taken as recorded"
    if (last := result.model.rounds - 1) not in audited:
        yield f"the model's final metrics, which are those of round {last}"
    if result.inputs.recipe.guard != "off":
        yield "the guard's decisions: a round is repaired here if the manifest says that it was"
    if result.inputs.recipe.early_stopping:
        yield "the round at which training stopped"
    if result.holdouts:
        yield "the holdouts"
    if result.inputs.parent:
        yield "the parent's trees"
