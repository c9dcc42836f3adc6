"""An audit: a few rounds rebuilt and compared, at a fraction of a replay's cost."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.cluster.collective.worker_group import reserve_workers
from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Machine, Result
from orchestrator.results.verdicts import Replay
from orchestrator.runs.bundle import Opened
from orchestrator.runs.replay import changes
from orchestrator.runs.replay.changes import Change
from orchestrator.runs.replay.setup import Sources, Staged, parent_state_in_model, staged
from orchestrator.runs.replay.verify import model_problems
from orchestrator.runs.user_code.functions import UserCode
from orchestrator.training.history import raw
from orchestrator.training.memory import must_use_disk
from orchestrator.training.portable.auditor import AuditPlan, Findings, audit_rank
from orchestrator.training.retries import choose_workers
from orchestrator.trees import grafting, model_file
from orchestrator.trees.forest import Forest

DEFAULT_SAMPLE = 3


@dataclass(frozen=True)
class Audit(Replay):
    """The verdict of an audit. `identical` speaks only of what was checked."""

    audited: list[int]
    differing: list[int]
    checked: list[str]
    not_checked: list[str]


def audit(
    opened: Opened,
    rounds: Sequence[int] | None,
    sample: int | None,
    sources: Sources,
    store_at: Location | None,
    placement: Placement,
    listener: Listener,
    user_code: UserCode,
) -> Audit:
    manifest, result = opened.manifest, opened.manifest.result
    if result.inputs.guarantee != "portable":
        raise InputError("Only a portable run's rounds can be rebuilt alone. Replay this one.")
    user_code.refuse_unused(result.inputs.recipe.custom)
    chosen, content = _choose(result.model.rounds, rounds, sample), opened.model(store_at)
    problems = [Change("result", text.rstrip(".")) for text in model_problems(result, content)]
    try:
        finished = model_file.load(content)
        own = grafting.bare(finished, model_file.categories_of(finished))
        own = model_file.sliced(own, result.inputs.inherited_rounds, finished.num_boosted_rounds())
        if own.num_boosted_rounds() != result.model.rounds or len(result.history) <= chosen[-1]:
            raise ValueError
    except (ValueError, IndexError, KeyError):
        raise InputError(f"The model of {opened.name} does not have its recorded rounds.") from None
    eta, halvings = result.inputs.recipe.params["eta"], {r.round: r.retakes for r in result.repairs}
    parent_state = parent_state_in_model(opened, store_at)
    with staged(opened, sources, store_at, parent_state, placement, listener, user_code) as stage:
        etas = {round: eta * 0.5 ** halvings.get(round, 0) for round in chosen}
        findings, machines = _rebuild(stage, AuditPlan(raw(own), etas))
        problems += stage.changes + list(changes.environment(manifest, stage.job.inputs, machines))
    facts: dict[str, tuple[object, object]] = {
        "bins": (stage.job.bins.id, result.bins),
        "categories": (stage.job.bins.categories, model_file.categories_of(finished)),
        "row counts": (
            [rows.rows for rows in stage.job.sets.values()],
            [result.rows.get(name) for name in stage.job.sets],
        ),
        "classes": (stage.job.classes, result.model.classes),
        "intercept": (findings.base_score, Forest.of_round(own, 0).base_score),
    }
    facts |= {
        f"metrics of round {k}": (findings.metrics[k], result.history[k].metrics) for k in chosen
    }
    if wrong := [name for name, (found, recorded) in facts.items() if found != recorded]:
        problems.append(Change("result", f"the rows do not give the recorded {', '.join(wrong)}"))
    differing = [round for round in chosen if not findings.same_trees[round]]
    verdict = Replay.of(
        manifest,
        result.model.digest,
        min(differing, default=None),
        problems,
        len(chosen),
        len(machines),
    )
    checked = [
        "every training and validation chunk against its hash",
        "the bins, row counts, classes and intercept against the rows",
        "the model file against each round's digest",
        f"the trees and metrics of round(s) {', '.join(map(str, chosen))}",
    ]
    gaps = list(_gaps(result, chosen))
    return Audit(
        **vars(verdict), audited=chosen, differing=differing, checked=checked, not_checked=gaps
    )


def _choose(total: int, rounds: Sequence[int] | None, sample: int | None) -> list[int]:
    if rounds is not None and sample is not None:
        raise InputError("Give the rounds or the size of a sample, not both.")
    if rounds is None:
        if sample is not None and sample < 1:
            raise InputError(f"The sample is {sample}, but it should be at least 1 round.")
        # Unseeded: whoever made the model must not be able to tell which rounds will be drawn.
        return sorted(
            random.SystemRandom().sample(range(total), min(sample or DEFAULT_SAMPLE, total))
        )
    if not len(rounds) or not all(round in range(total) for round in rounds):
        raise InputError(f"The rounds to audit should be from 0 to {total - 1}, the model's last.")
    return sorted(set(map(int, rounds)))


def _rebuild(stage: Staged, plan: AuditPlan) -> tuple[Findings, list[Machine]]:
    cluster = stage.cluster

    def attempt() -> tuple[Findings, list[Machine]]:
        workers, machines = choose_workers(cluster, stage.job)
        job = replace(stage.job, on_disk=must_use_disk(cluster, stage.job, workers))
        with reserve_workers(cluster, workers) as worker_group:
            return worker_group.run(audit_rank, (job, plan))[0], machines

    return cluster.retrying(attempt)


def _gaps(result: Result, audited: list[int]) -> Iterator[str]:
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
