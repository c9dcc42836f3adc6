"""The driver's part of the independent check: what the ranks prove, and what the record implies."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
from xgboost import Booster

from orchestrator.auditing.findings import Facts, Findings, on_ranks
from orchestrator.auditing.independent.column_sampling import FALSE_ALARM
from orchestrator.auditing.independent.rank import CheckPlan, Proof, check_rank
from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.auditing.rebuilding import grow_again, halvings_of
from orchestrator.engines.history import flagged_rounds
from orchestrator.engines.job import Job
from orchestrator.engines.portable.guard import MAX_RETAKES
from orchestrator.engines.start import gpu_start_of
from orchestrator.errors import InputError, quoted
from orchestrator.model import model_checks
from orchestrator.model.forest import Forest, Tree
from orchestrator.objectives.metrics import defined
from orchestrator.records.manifest import Result
from orchestrator.records.recipe import Recipe, has_vector_leaves, output_count
from orchestrator.replaying.recorded_data import RecordedData
from orchestrator.results.verdicts import spans
from orchestrator.store.checkpoints import latest_checkpoint


def prove(
    data: RecordedData,
    job: Job,
    finished: Booster,
    forest: Forest,
    chosen: list[int],
    later: list[int],
) -> Findings:
    """Prove the chosen rounds of the `finished` model, and those `later` than it, from the rows."""
    result, recipe = data.opened.manifest.result, job.inputs.recipe
    inherited, outputs = result.inputs.inherited_rounds, output_count(recipe.params)
    _check_fit(data, forest.rounds, job, outputs)
    past: list[list[Tree]] = []
    if later:
        with suppress(InputError):  # this XGBoost may refuse what the recorded one grew
            past = _checkpointed(data)
            past = past or grow_again(data.cluster, result, job, finished, later)[0].later
        _check_fit(data, past, job, outputs)
    rounds = forest.rounds[inherited:] + past
    holdouts = data.holdouts(job) if chosen[-1] == result.model.rounds - 1 else {}
    plan = CheckPlan(
        inherited=list(chain(*forest.rounds[:inherited])),
        rounds=rounds,
        chosen=chosen + later[: len(past)],
        start_margin=result.model.start_margin,
        categories=job.bins.categories,
        retakes=halvings_of(result),
        growth=Growth.of(result.inputs.xgboost, result.inputs.device),
        holdouts={name: rows for name, rows in holdouts.items() if name not in job.sets},
        gpu_start=gpu_start_of(result.inputs, forest.base_score),
        past_best=len(past),
    )
    proof, machines = on_ranks(data.cluster, check_rank, job, plan)
    facts = _of_model(result, recipe, replace(forest, rounds=rounds))
    facts |= _of_history(result, recipe, rounds, proof)
    for name, rows in plan.holdouts.items():
        recorded = result.rows.get(name), result.metrics.get(name)
        facts[f"metrics of holdout {quoted(name)}"] = (rows.rows, proof.holdouts[name]), recorded
    return Findings(
        machines,
        proof.differing,
        proof.base_score,
        proof.metrics,
        facts,
        list(_checked(result, plan, proof)),
        list(_not_checked(result, plan, proof)),
        proof.flaws,
        _why_unproved(later[len(past) :], result, job),
    )


def _check_fit(data: RecordedData, rounds: list[list[Tree]], job: Job, outputs: int) -> None:
    """Refuse sound trees that are for another table. Kernels follow indices without looking."""
    sizes = list(map(len, job.bins.categories))
    fits = len(data.opened.manifest.result.model.start_margin) == outputs and all(
        (tree.feature[tree.left >= 0] < len(sizes)).all()
        and tree.output < outputs
        and tree.values.shape[1] in (1, outputs)
        and all(codes[-1] < sizes[tree.feature[node]] for node, codes in tree.categories.items())
        for tree in chain(*rounds)
    )
    if not fits:
        raise InputError(f"The model of {data.opened.name} does not fit its features and outputs.")


def _checkpointed(data: RecordedData) -> list[list[Tree]]:
    """Return the rounds past the best one, if the store's last checkpoint has the recorded ones."""
    result = data.opened.manifest.result
    checkpoint, _ = latest_checkpoint(data.store, result.inputs.checkpoint_id)
    best, *recorded = (entry.digest for entry in result.history[result.model.rounds - 1 :])
    if checkpoint is not None:
        with suppress(InputError, KeyError):
            forest = Forest.from_document(model_checks.checked(checkpoint.model, "It").document)
            past = forest.rounds[result.model.rounds : len(result.history)]
            if replace(forest, rounds=past).digests(best) == recorded:
                return past
    return []


def _why_unproved(rounds: list[int], result: Result, job: Job) -> str | None:
    """Explain that these rounds past the best one have no trees to judge."""
    if not rounds:
        return None
    recorded, ours = ((inputs.xgboost, inputs.device) for inputs in (result.inputs, job.inputs))
    remedy = "Give the store that it was trained in"
    if recorded != ours:
        remedy += ", or audit it without --independent under XGBoost {} on {}".format(*recorded)
    return (
        f"nothing shows that round {result.model.rounds - 1} is the best. No checkpoint has the "
        f"trees of round(s) {spans(rounds)}, and XGBoost {ours[0]} does not grow the recorded "
        f"ones. {remedy}"
    )


def _of_model(result: Result, recipe: Recipe, forest: Forest) -> Facts:
    """Check the shape of the run's own rounds, which `forest` has."""
    params, starts = recipe.params, result.model.start_margin
    width = len(starts) if has_vector_leaves(params) else 1
    copies = params["num_parallel_tree"]
    outputs = [(at, width) for at in range(0, len(starts), width or 1) for _ in range(copies)]
    grown = [[(tree.output, tree.values.shape[1]) for tree in trees] for trees in forest.rounds]
    return {
        "trees of each round": ([outputs] * len(grown), grown),
        "weights of the trees": (set(), set(forest.weights) - {1}),
    }


def _of_history(result: Result, recipe: Recipe, rounds: list[list[Tree]], proof: Proof) -> Facts:
    """Check what the manifest says of the rounds' leaves, repairs and sets."""
    largest = [defined(float(np.max([tree.worst_leaf[1] for tree in trees]))) for trees in rounds]
    recorded_largest = [entry.largest_leaf for entry in result.history[: len(rounds)]]
    allowed = range(1, MAX_RETAKES + 1) if recipe.guard == "repair" else ()
    repairs = {
        r.round: (recipe.eta_at(r.round) * 0.5**r.retakes, proof.reasons.get(r.round, r.reason))
        for r in result.repairs
        if r.retakes in allowed and r.round in range(len(result.history))
    }
    sets = {*next(iter(proof.metrics.values())), *result.holdouts}
    return {
        "largest leaves": (largest, recorded_largest),
        "flagged rounds": (flagged_rounds(result.history), result.flagged_rounds),
        "repairs": (list(repairs.items()), [(r.round, (r.eta, r.reason)) for r in result.repairs]),
        "sets": (sets, {*result.metrics, *result.rows}),
    }


def _checked(result: Result, plan: CheckPlan, proof: Proof) -> Iterator[str]:
    trees = [tree for round in plan.chosen for tree in plan.rounds[round]]
    leaves = sum(tree.leaves.size for tree in trees)
    device = "GPU" if plan.growth.gpu else "CPU"
    exactly = "to within float32 rounding" if plan.growth.gpu else "bit for bit"
    yield f"that each of {leaves:,} leaves is what its rows give, {exactly}"
    yield (
        f"that each of {leaves - len(trees):,} splits is the best that its rows allow, to within "
        f"float32 rounding, by the rules of XGBoost {result.inputs.xgboost} on a {device}"
    )
    yield "that of splits with the same sums, each is the one that those rules prefer"
    tested = list(filter(proof.luck.bets_on, plan.chosen)) if proof.luck else []
    if tested:
        yield (
            f"that chance explains the column draws of round(s) {spans(tested)}, with a false "
            f"alarm once in {1 / FALSE_ALARM:,.0f} runs at most"
        )
    yield "that no node stopped early or went too far, and that the constraints hold"
    guarded = "" if result.inputs.recipe.guard == "off" else " and the guard's decisions"
    yield f"the metrics{guarded} in round(s) {spans(plan.chosen)}"
    if plan.holdouts:
        yield f"the metrics of holdout(s) {', '.join(map(quoted, plan.holdouts))}"


def _not_checked(result: Result, plan: CheckPlan, proof: Proof) -> Iterator[str]:
    if proof.luck:
        yield f"which columns XGBoost drew: the draws excuse a better split at {proof.luck}"
        shared = [round for round in plan.chosen if not proof.luck.bets_on(round)]
        if shared:
            yield (
                f"whether chance explains the column draws of round(s) {spans(shared)}, which an "
                "ancestor may have had too"
            )
    below = result.inputs.recipe.params["max_cat_to_onehot"]
    if any(len(words) >= below for words in plan.categories):
        yield "subsets of categories other than those that XGBoost's search tries"
    yield "which of two splits with other sums was taken, if float32 cannot tell their gains apart"
    if not plan.growth.mirrors(has_vector_leaves(result.inputs.recipe.params)):
        features = ", or that two features give alike" if plan.growth.early_gpu else ""
        yield f"which of two splits was taken that mirror each other{features}"
    if proof.unjudged:
        yield (
            f"the choice at {proof.unjudged:,} node(s), where XGBoost's scores overflow or it ends "
            "a very wide tree early"
        )
    scored = {*plan.holdouts, *(result.inputs.watched or ())}
    unscored = [name for name in result.holdouts if name not in scored]
    if unscored:
        yield f"the metrics of holdout(s) {', '.join(map(quoted, unscored))}"
