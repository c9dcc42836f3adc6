"""An audit: single rounds rebuilt by XGBoost, or proved without it, from the trees before them."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from xgboost import Booster

from orchestrator.errors import InputError, quoted
from orchestrator.records.manifest import Result
from orchestrator.results.audits import Audit, spans
from orchestrator.results.verdicts import PROVENANCE, Change, Replay
from orchestrator.runs.bundle import Opened
from orchestrator.runs.lineage.parent_state import stored_parent
from orchestrator.runs.replay import changes
from orchestrator.runs.replay.findings import Facts, Findings, on_ranks
from orchestrator.runs.replay.independent import prove
from orchestrator.runs.replay.recorded_data import RecordedData
from orchestrator.runs.replay.setup import ReplayRequest, parent_state_in_model, set_up
from orchestrator.runs.replay.verify import model_problems
from orchestrator.training.engines import ENGINES
from orchestrator.training.job import Job
from orchestrator.training.portable.auditor import AuditPlan, audit_rank
from orchestrator.trees import grafting, model_file
from orchestrator.trees.forest import Forest

DEFAULT_SAMPLE = 3
Rounds = Sequence[int] | Literal["all"] | None


def audit(
    opened: Opened,
    request: ReplayRequest,
    rounds: Rounds,
    sample: int | None,
    independent: bool = False,
) -> Audit:
    """Check the given rounds, or a random sample, against the rows and the trees before them."""
    manifest, result = opened.manifest, opened.manifest.result
    if not ENGINES[result.inputs.guarantee].exact:
        raise InputError("Only a portable run's rounds can be checked alone. Replay this one.")
    request.user_code.refuse_unused(result.inputs.recipe.custom)
    chosen, content = _choose(result.model.rounds, rounds, sample), opened.model(request.store)
    problems = [Change("result", text.rstrip(".")) for text in model_problems(result, content)]
    try:
        finished = model_file.load(content)
        held = finished.num_boosted_rounds() - result.inputs.inherited_rounds
        if not held == result.model.rounds <= len(result.history):
            raise ValueError
        for trees in (forest := Forest.of(finished)).rounds:
            if not all(tree.leaves.size for tree in trees) or not trees:
                raise ValueError
    except (ValueError, IndexError, KeyError):
        raise InputError(f"The model of {opened.name} does not have its recorded rounds.") from None
    parent_state = parent_state_in_model(opened, request.store)
    with set_up(opened, request, parent_state, engine=not independent) as (data, job):
        found = (prove if independent else _rebuild)(data, job, finished, chosen)
        problems += data.changes
        inherits = _holds_its_parent(data, job, forest)
    if inherits is False:
        problems.append(Change("parent", "the model does not begin with its parent's trees"))
    if not independent:  # a proof does not depend on them
        problems += changes.environment(manifest, job.inputs, found.machines)
    facts = _facts(result, job, finished, found) | found.facts
    if wrong := [name for name, (ours, recorded) in facts.items() if ours != recorded]:
        problems.append(Change("result", f"the rows do not give the recorded {', '.join(wrong)}"))
    first, digest = min(found.differing, default=None), result.model.digest
    verdict = Replay.of(manifest, digest, first, problems, len(chosen), len(found.machines))
    checked = [
        "every training and validation chunk against its hash",
        "the bins, row counts, classes and intercept against the rows",
        "the model file against each round's digest",
        *found.checked,
        *["that the model begins with the trees of its stored parent"] * (inherits is not None),
    ]
    verdict = replace(verdict, not_checked=list(_not_checked(result, chosen, found)))
    return Audit(
        **vars(verdict),
        audited=chosen,
        differing=found.differing,
        checked=checked,
        independent=independent,
        flaws=list(found.flaws),
    )


def _choose(total: int, rounds: Rounds, sample: int | None) -> list[int]:
    if rounds is not None and sample is not None:
        raise InputError("Give the rounds or the size of a sample, not both.")
    if isinstance(rounds, str):
        if rounds != "all":
            raise InputError(
                f'The rounds to audit should be numbers or "all", not {quoted(rounds)}.'
            )
        return list(range(total))
    if rounds is None:
        if sample is not None and sample < 1:
            raise InputError(f"The sample is {sample}, but it should be at least 1 round.")
        size = min(sample or DEFAULT_SAMPLE, total)
        # Unseeded: whoever made the model must not be able to tell which rounds will be drawn.
        return sorted(random.SystemRandom().sample(range(total), size))
    if not len(rounds) or not all(round in range(total) for round in rounds):
        raise InputError(f"The rounds to audit should be from 0 to {total - 1}, the model's last.")
    return sorted(set(map(int, rounds)))


def _rebuild(data: RecordedData, job: Job, finished: Booster, chosen: list[int]) -> Findings:
    """Have XGBoost grow the chosen rounds again, and compare them with the recorded trees."""
    result, recipe = data.opened.manifest.result, job.inputs.recipe
    own = grafting.bare(finished, model_file.categories_of(finished))
    own = model_file.sliced(own, result.inputs.inherited_rounds, finished.num_boosted_rounds())
    halvings = {repair.round: repair.retakes for repair in result.repairs}
    etas = {round: recipe.eta_at(round) * 0.5 ** halvings.get(round, 0) for round in chosen}
    plan = AuditPlan(model_file.to_bytes(own), etas)
    rebuilt, machines = on_ranks(data.cluster, audit_rank, job, plan)
    gaps = []
    if recipe.guard != "off":
        gaps.append(
            "the guard's decisions: a round is repaired here if the manifest says that it was"
        )
    if recipe.early_stopping:
        gaps.append("the round at which training stopped")
    if result.holdouts:
        gaps.append("the holdouts")
    differing = [round for round in chosen if not rebuilt.same_trees[round]]
    checked = [f"the trees and metrics of round(s) {spans(chosen)}"]
    return Findings(machines, differing, rebuilt.base_score, rebuilt.metrics, {}, checked, gaps)


def _holds_its_parent(data: RecordedData, job: Job, forest: Forest) -> bool | None:
    """Tell whether the model's first trees are its parent's. None if the store has no parent."""
    if (link := job.inputs.parent) is None:
        return None
    try:
        stored = stored_parent(data.store, link.run)
    except InputError:
        return None
    origin = forest.origin(job.inputs.dataset.layout, job.bins.categories, job.classes)
    return (
        stored.parent == link
        and stored.bins(job.bins).categories == job.bins.categories
        and stored.attach_to(job).origin == forest.digests(origin)[link.rounds - 1]
    )


def _facts(result: Result, job: Job, finished: Booster, found: Findings) -> Facts:
    row_counts = {name: rows.rows for name, rows in job.sets.items()}
    false = [at for at, metrics in found.metrics.items() if metrics != result.history[at].metrics]
    return {
        "bins": (job.bins.id, result.bins),
        "categories": (job.bins.categories, model_file.categories_of(finished)),
        "row counts": (row_counts, {name: result.rows.get(name) for name in job.sets}),
        "classes": (job.classes, result.model.classes),
        "intercept": (found.base_score, Forest.of_round(finished, 0).base_score),
        f"metrics of round{'s' * (len(false) > 1)} {spans(false)}": (false, []),
    }


def _not_checked(result: Result, audited: list[int], found: Findings) -> Iterator[str]:
    if others := result.model.rounds - len(audited):
        yield f"the other {others:,} round(s), whose trees were taken as recorded"
    if (last := result.model.rounds - 1) not in audited:
        yield f"the model's final metrics, which are those of round {last}"
    yield from found.not_checked
    if link := result.inputs.parent:
        whose = "which were trained elsewhere" if link.external else f"those of run {link.run[:12]}"
        yield f"the parent's trees, {whose}"
    yield PROVENANCE
