"""An audit: single rounds rebuilt by XGBoost, or proved without it, from the trees before them."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Literal

import numpy as np
from xgboost import Booster

from orchestrator.auditing.findings import Facts, Findings
from orchestrator.auditing.independent.proof import prove
from orchestrator.auditing.rebuilding import rebuild, same_statistics
from orchestrator.compat.model_document import Document
from orchestrator.engines.history import History
from orchestrator.engines.job import Job
from orchestrator.errors import InputError, quoted
from orchestrator.model import model_checks, model_file
from orchestrator.model.forest import Forest
from orchestrator.records.manifest import Result
from orchestrator.records.recipe import Recipe
from orchestrator.replaying import changes
from orchestrator.replaying.recorded_data import RecordedData
from orchestrator.replaying.recorded_job import ReplayRequest, parent_state_in_model, set_up
from orchestrator.replaying.verify import model_problems
from orchestrator.results.verdicts import PROVENANCE, Audit, Change, Replay, spans
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.training.parent_state import stored_parent

DEFAULT_SAMPLE = 3
Rounds = Sequence[int] | Literal["all"] | None


def audit(
    opened: UnverifiedRun,
    request: ReplayRequest,
    rounds: Rounds,
    sample: int | None,
    independent: bool = False,
) -> Audit:
    """Check the given rounds, or a random sample, against the rows and the trees before them.

    If the last kept round is among them, so are the rounds that early stopping discarded.
    """
    manifest, result = opened.manifest, opened.manifest.result
    if result.inputs.guarantee != "portable":
        raise InputError("Only a portable run's rounds can be checked alone. Replay this one.")
    request.user_code.refuse_unused(result.inputs.recipe.custom)
    chosen = _choose(result.model.rounds, rounds, sample)
    content, name = opened.hashed_model(request.store)
    model = model_checks.checked(content, name)
    in_file = model_problems(result, content, model)
    problems = [Change("result", text.rstrip(".")) for text in in_file]
    finished = model_file.load(content)
    forest = _forest_in(model.document, opened)
    parent_state = parent_state_in_model(opened, request.store)
    has_last = chosen[-1] == result.model.rounds - 1
    later = list(range(result.model.rounds, len(result.history))) if has_last else []
    with set_up(opened, request, parent_state, engine=not independent) as (data, job):
        if independent:
            findings = prove(data, job, finished, forest, chosen, later)
        else:
            findings = rebuild(data.cluster, result, job, finished, chosen, later)
        problems += data.changes
        inherits = _begins_with_parent(data, job, forest)
    if inherits is False:
        problems.append(Change("parent", "the model does not begin with its parent's trees"))
    if not independent:  # a proof does not depend on them
        problems += changes.environment(manifest, job.inputs, findings.machines)
    facts = _facts(result, job, finished, findings) | findings.facts
    wrong = [name for name, (ours, recorded) in facts.items() if ours != recorded]
    if wrong:
        problems.append(Change("result", f"the rows do not give the recorded {', '.join(wrong)}"))
    if findings.unproved:
        problems.append(Change("result", findings.unproved))
    first = min(findings.differing, default=None)
    digest = result.model.digest
    verdict = Replay.of(manifest, digest, first, problems, len(chosen), len(findings.machines))
    checked = [
        "every training and validation chunk against its hash",
        "the bins, row counts, classes and intercept against the rows",
        "the model file against each round's digest",
        *findings.checked,
        "that the recorded metrics give the best round and the last",
    ]
    reached = [round for round in later if round in findings.metrics]
    if reached:
        checked.append(f"the trees and metrics of round(s) {spans(reached)}, past the best one")
    if inherits is not None:
        checked.append("that the model begins with the trees of its stored parent")
    verdict = replace(verdict, not_checked=list(_not_checked(result, chosen, findings)))
    return Audit(
        **vars(verdict),
        audited=chosen,
        differing=findings.differing,
        checked=checked,
        independent=independent,
        flaws=list(findings.flaws),
    )


def _forest_in(document: Document, opened: UnverifiedRun) -> Forest:
    """Read the trees from the file itself: XGBoost 3.2 would drop a vector tree's categories."""
    result = opened.manifest.result
    with suppress(KeyError):
        forest = Forest.from_document(document)
        held = len(forest.rounds) - result.inputs.inherited_rounds
        if held == result.model.rounds <= len(result.history):
            return forest
    raise InputError(f"The model of {opened.name} does not have its recorded rounds.")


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


def _begins_with_parent(data: RecordedData, job: Job, forest: Forest) -> bool | None:
    """Tell whether the model's first trees are its parent's. None if the store has no parent."""
    link = job.inputs.parent
    if link is None:
        return None
    try:
        stored = stored_parent(data.store, link.run)
    except InputError:
        return None
    origin = forest.origin(job.inputs.dataset.table_schema, job.bins.categories, job.classes)
    if stored.parent != link or stored.bins(job.bins).categories != job.bins.categories:
        return False
    continued = stored.attach_to(job)
    assert continued.inherited is not None
    theirs = list(chain(*Forest.of_file(continued.inherited).rounds))
    ours = list(chain(*forest.rounds))
    return (
        continued.origin == forest.digests(origin)[link.rounds - 1]
        and all(np.array_equal(a.nodes, b.nodes) for a, b in zip(theirs, ours, strict=False))
        and same_statistics(theirs, ours)
    )


def _facts(result: Result, job: Job, finished: Booster, findings: Findings) -> Facts:
    row_counts = {name: rows.rows for name, rows in job.sets.items()}
    false = [
        at for at, metrics in findings.metrics.items() if metrics != result.history[at].metrics
    ]
    ending = len(result.history), True, result.model.rounds
    return {
        "last and best round": (_ending(result, job.inputs.recipe), ending),
        "bins": (job.bins.id, result.bins),
        "categories": (job.bins.categories, model_file.categories_of(finished)),
        "row counts": (row_counts, {name: result.rows.get(name) for name in job.sets}),
        "classes": (job.classes, result.model.classes),
        "intercept": (findings.base_score, Forest.of_round(finished, 0).base_score),
        f"metrics of {'rounds' if len(false) > 1 else 'round'} {spans(false)}": (false, []),
    }


def _ending(result: Result, recipe: Recipe) -> tuple[int, bool, int] | None:
    """By the recorded metrics: the rounds trained, whether training is over, the rounds kept."""
    try:
        history = History(recipe, result.history)
    except KeyError:  # a round lacks the metric that decides
        return None
    return len(history.rounds), history.is_complete, history.best + 1


def _not_checked(result: Result, audited: list[int], findings: Findings) -> Iterator[str]:
    others = result.model.rounds - len(audited)
    if others:
        yield f"the other {others:,} round(s), whose trees were taken as recorded"
    last = result.model.rounds - 1
    if last not in audited:
        yield f"the model's final metrics, which are those of round {last}"
    later = range(result.model.rounds, len(result.history))
    unchecked = [round for round in later if round not in findings.metrics]
    if unchecked:
        yield f"round(s) {spans(unchecked)}, past the best one, and so whether it is the best"
    if result.inputs.recipe.calibration or result.inputs.recipe.threshold:
        yield "any calibration, and the final metrics, which follow from it and the threshold"
    yield from findings.not_checked
    link = result.inputs.parent
    if link:
        whose = "which were trained elsewhere" if link.external else f"those of run {link.run[:12]}"
        yield f"the parent's trees, {whose}"
    yield PROVENANCE
