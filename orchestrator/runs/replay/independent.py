"""The driver's part of the independent check: what the ranks prove, and what the record implies."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
from xgboost import Booster

from orchestrator.compat.xgboost_growth import Growth
from orchestrator.compat.xgboost_stand_in import start_margins
from orchestrator.errors import InputError, quoted
from orchestrator.records.manifest import Result
from orchestrator.records.recipe import Recipe, has_vector_leaves, output_count
from orchestrator.results.audits import spans
from orchestrator.runs.replay.findings import Facts, Findings, on_ranks
from orchestrator.runs.replay.recorded_data import RecordedData
from orchestrator.training.history import History, flagged_rounds
from orchestrator.training.independent.rank import CheckPlan, Proof, check_rank
from orchestrator.training.job import Job
from orchestrator.training.objectives.metrics import defined
from orchestrator.training.portable.guard import MAX_RETAKES
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest
from orchestrator.trees.tree import Tree

_LEAST_SHARE = float(np.float32(1e-6))
"""XGBoost may keep a logistic intercept this far from 0 and 1."""


def prove(data: RecordedData, job: Job, finished: Booster, chosen: list[int]) -> Findings:
    """Prove the chosen rounds of the `finished` model from the job's rows."""
    result, recipe = data.opened.manifest.result, job.inputs.recipe
    forest, categories = Forest.of(finished), model_file.categories_of(finished)
    inherited = result.inputs.inherited_rounds
    own, outputs = forest.rounds[inherited:], output_count(recipe.params)
    is_sound = (
        len(categories) == len(job.bins.categories)
        and len(result.model.start_margin) == outputs
        and all(_is_well_formed(tree, categories, outputs) for tree in chain(*forest.rounds))
    )
    if not is_sound:
        raise InputError(f"The model of {data.opened.name} does not fit its features and outputs.")
    holdouts = data.holdouts(job) if chosen[-1] == len(own) - 1 else {}
    plan = CheckPlan(
        inherited=list(chain(*forest.rounds[:inherited])),
        rounds=own,
        chosen=chosen,
        start_margin=result.model.start_margin,
        categories=categories,
        retakes={r.round: min(max(r.retakes, 0), MAX_RETAKES) for r in result.repairs},
        growth=Growth.of(result.inputs.xgboost, result.inputs.device),
        holdouts={name: rows for name, rows in holdouts.items() if name not in job.sets},
    )
    proof, machines = on_ranks(data.cluster, check_rank, job, plan)
    facts = _of_model(result, recipe, forest) | _of_history(result, recipe, own, proof)
    # Stock XGBoost finds a frame's columns by these names, and may stop at a best_iteration.
    names = model_file.stock_names(job.inputs.dataset.layout)
    facts["feature names in the model file"] = names, finished.feature_names
    facts["attributes in the model file"] = {}, finished.attributes()
    for name, rows in plan.holdouts.items():
        recorded = result.rows.get(name), result.metrics.get(name)
        facts[f"metrics of holdout {quoted(name)}"] = (rows.rows, proof.holdouts[name]), recorded
    return Findings(
        machines,
        proof.differing,
        proof.base_score,
        proof.metrics,
        facts,
        list(_checked(result, plan)),
        list(_not_checked(result, plan, proof)),
        proof.flaws,
    )


def _is_well_formed(tree: Tree, categories: list[list[str]], outputs: int) -> bool:
    """Tell whether the tree's indices are in range. Kernels follow them without looking."""
    splits = tree.left >= 0
    ranges = (tree.right[splits], tree.left.size), (tree.feature[splits], len(categories))
    return (
        all(((indices >= 0) & (indices < size)).all() for indices, size in ranges)
        and tree.output in range(outputs)
        and (tree.values.shape[1] == 1 or tree.outputs == slice(0, outputs))
        and all(
            0 <= codes[0] <= codes[-1] < len(categories[tree.feature[node]])
            for node, codes in tree.categories.items()
            if codes and splits[node]
        )
    )


def _of_model(result: Result, recipe: Recipe, forest: Forest) -> Facts:
    params, starts = recipe.params, result.model.start_margin
    width, copies = len(starts) if has_vector_leaves(params) else 1, params["num_parallel_tree"]
    outputs = [(at, width) for at in range(0, len(starts), width or 1) for _ in range(copies)]
    own = forest.rounds[result.inputs.inherited_rounds :]
    grown = [[(tree.output, tree.values.shape[1]) for tree in trees] for trees in own]
    # XGBoost takes the logarithm from the C library, so the last bits are the recorded machine's.
    follows = len(starts) == len(forest.base_score) and all(
        any(math.isclose(start, m, rel_tol=2**-21, abs_tol=2**-21) for m in margins)
        for start, margins in zip(starts, _margins(recipe, forest.base_score), strict=True)
    )
    return {
        "objective": (params["objective"], forest.objective),
        "base_score": (forest.base_score, result.model.base_score),
        "start_margin": (follows, True),
        "trees of each round": ([outputs] * len(own), grown),
        "weights of the trees": (set(), set(forest.weights) - {1}),
    }


def _margins(recipe: Recipe, scores: list[float]) -> list[list[float]]:
    """Return for each output the margins that XGBoost's releases derive from a `base_score`."""
    if recipe.objective.loss in ("expectile", "squaredlog1p"):
        return [[margin] for margin in start_margins(recipe.params["objective"], scores)]
    return [_margins_of_one(recipe, score) for score in scores]


def _margins_of_one(recipe: Recipe, score: float) -> list[float]:
    with np.errstate(all="ignore"):
        if recipe.params["objective"] in ("binary:logistic", "reg:logistic"):
            shares = np.array([score, np.clip(score, _LEAST_SHARE, 1 - _LEAST_SHARE)], np.float32)
            return list((-np.log((1 / shares - 1).astype(np.float64))).tolist())
        is_logged = recipe.objective.log_link or recipe.objective.task == "survival"
        return [float(np.log(score)) if is_logged else score]


def _of_history(result: Result, recipe: Recipe, own: list[list[Tree]], proof: Proof) -> Facts:
    """Derive from the recorded metrics where training had to end, and check the repairs' record."""
    try:
        history = History(recipe, result.history)
        ending = len(history.rounds), history.is_complete, history.best + 1
    except KeyError:  # a round lacks the metric that decides
        ending = 0, False, 0
    largest = [defined(float(np.max([tree.worst_leaf[1] for tree in trees]))) for trees in own]
    allowed = range(1, MAX_RETAKES + 1) if recipe.guard == "repair" else ()
    repairs = {
        r.round: (recipe.eta_at(r.round) * 0.5**r.retakes, proof.reasons.get(r.round, r.reason))
        for r in result.repairs
        if r.retakes in allowed and r.round in range(len(result.history))
    }
    sets = {*next(iter(proof.metrics.values())), *result.holdouts}
    return {
        "last and best round": (ending, (len(result.history), True, result.model.rounds)),
        "largest leaves": (largest, [entry.largest_leaf for entry in result.history[: len(own)]]),
        "flagged rounds": (flagged_rounds(result.history), result.flagged_rounds),
        "repairs": (list(repairs.items()), [(r.round, (r.eta, r.reason)) for r in result.repairs]),
        "sets": (sets, {*result.metrics, *result.rows}),
    }


def _checked(result: Result, plan: CheckPlan) -> Iterator[str]:
    trees = [tree for round in plan.chosen for tree in plan.rounds[round]]
    leaves = sum(tree.leaves.size for tree in trees)
    device = "GPU" if plan.growth.gpu else "CPU"
    exactly = "to within float32 rounding" if plan.growth.gpu else "bit for bit"
    yield f"that each of {leaves:,} leaves is what its rows give, {exactly}"
    yield (
        f"that each of {leaves - len(trees):,} splits is the best that its rows allow, to within "
        f"float32 rounding, by the rules of XGBoost {result.inputs.xgboost} on a {device}"
    )
    yield "that no node stopped early or went too far, and that the constraints hold"
    guarded = " and the guard's decisions" * (result.inputs.recipe.guard != "off")
    yield f"the metrics{guarded} in round(s) {spans(plan.chosen)}"
    yield "that the recorded metrics give the best round and the last"
    if plan.holdouts:
        yield f"the metrics of holdout(s) {', '.join(map(quoted, plan.holdouts))}"


def _not_checked(result: Result, plan: CheckPlan, proof: Proof) -> Iterator[str]:
    if past := list(range(result.model.rounds, len(result.history))):
        yield f"round(s) {spans(past)}, past the best one, whose trees the model does not hold"
    if not proof.draws_known:
        yield (
            "which columns XGBoost drew: a better split is excused if a draw of the recipe's size "
            "can have left its feature out"
        )
    below = result.inputs.recipe.params["max_cat_to_onehot"]
    if any(len(words) >= below for words in plan.categories):
        yield "subsets of categories other than those that XGBoost's search tries"
    yield (
        "which of equally good splits was taken, such as the side for missing values where a node "
        "had none"
    )
    if proof.unjudged:
        yield (
            f"the choice at {proof.unjudged:,} node(s), where XGBoost's scores overflow or it ends "
            "a very wide tree early"
        )
    scored = {*plan.holdouts, *(result.inputs.watched or ())}
    if unscored := [name for name in result.holdouts if name not in scored]:
        yield f"the metrics of holdout(s) {', '.join(map(quoted, unscored))}"
