"""Holding a run's model file to its manifest.

The digests cover the trees, the categories, the objective and the intercept. Every other field that
can change a prediction has one allowed value, which follows from those or from the recipe. Covers,
on which contributions rest, must add up here. Only the rows can show that they are true.
"""

import heapq
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.compat.model_document import (
    Document,
    feature_types,
    model_of,
    stock_names,
    writer_of,
)
from orchestrator.errors import DamagedError
from orchestrator.exact.links import start_margins
from orchestrator.model import model_checks
from orchestrator.model.forest import Forest, cover_tolerance
from orchestrator.model.model_checks import Nodes, SoundModel
from orchestrator.records.manifest import Result
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import output_count, output_levels

_LEAST_SHARE = float(np.float32(1e-6))
"""XGBoost may keep a logistic intercept this far from 0 and 1."""


def check_recorded(result: Result, content: bytes, where: str) -> None:
    """Raise DamagedError unless `content` is a sound model, and the one that `result` describes."""
    problem = mismatch(result, content, where)
    if problem:
        raise DamagedError(f"{where} is not the model that its manifest describes: {problem}.")


def mismatch(result: Result, content: bytes, where: str) -> str | None:
    """Say how a model file differs from `result`. Raises UnsoundModel if it is no model."""
    return mismatch_in(result, content, model_checks.checked(content, where))


def mismatch_in(result: Result, content: bytes, model: SoundModel) -> str | None:
    """Say how a model file differs from `result`, given the `model` that was found in it."""
    has_version = writer_of(content) == tuple(model.document["version"])
    members = model_of(model.document)
    if not (has_version and "cats" in members and "iteration_indptr" in members):
        return "the file is not in the form that XGBoost saves"
    try:
        categories = [[word.decode() for word in words] for words in model.categories]
    except (AttributeError, UnicodeDecodeError):
        return "the file has categories that are not text"
    categories = categories or [[] for _ in result.inputs.dataset.table_schema.features]
    forest = Forest.from_document(model.document)
    problem = _in_digests(result, forest, categories)
    if problem:
        return problem
    try:
        fields = _fixed_fields(result, model, forest, categories)
        wrong = ", ".join(name for name, (actual, allowed) in fields.items() if actual != allowed)
        if wrong:
            return f"the file and the manifest disagree on the {wrong}"
        return _in_nodes(result, model)
    except (KeyError, TypeError, ValueError, OverflowError):
        return "the manifest's recipe lacks a parameter, or has one of the wrong type"


def _in_digests(result: Result, forest: Forest, categories: list[list[str]]) -> str | None:
    origin = forest.origin(result.inputs.dataset.table_schema, categories, result.model.classes)
    digests = forest.digests(origin)[result.inputs.inherited_rounds :]
    if len(digests) != result.model.rounds:
        return f"the file has {len(digests)} rounds, not {result.model.rounds}"
    recorded = [entry.digest for entry in result.history]
    for round, digest in enumerate(digests):
        if [digest] != recorded[round : round + 1]:
            return f"round {round} of the file does not give the recorded digest"
    if forest.model_digest(digests[-1]) != result.model.digest:
        return "the file does not give the recorded model digest"
    return None


def _fixed_fields(
    result: Result, model: SoundModel, forest: Forest, categories: list[list[str]]
) -> dict[str, tuple[Any, Any]]:
    """Return for each field outside the trees what the file has, and the one value allowed."""
    params, schema = result.inputs.recipe.params, result.inputs.dataset.table_schema
    learner, trees = model.document["learner"], model_of(model.document)
    shape, classes = learner["learner_model_param"], params.get("num_class", 0)
    sizes = len(schema.features), classes, 1 if classes else output_count(params)
    copies = trees["gbtree_model_param"].get("num_parallel_tree")
    fields: dict[str, tuple[Any, Any]] = {
        "attributes": (learner.get("attributes"), {}),  # best_iteration would cut the model short
        "feature names": (learner.get("feature_names"), stock_names(schema)),
        "feature types": (learner.get("feature_types"), feature_types(categories)),
        "numbers of features and outputs": (
            [shape.get(f"num_{name}") for name in ("feature", "class", "target")],
            list(map(str, sizes)),
        ),
        "lists of categories": (
            [len(column.get("offsets", ())) for column in trees["cats"]["enc"]],
            [len(words) + bool(words) for words in categories] if any(categories) else [],
        ),
        "objective": (forest.objective, params["objective"]),
        "levels": (model.levels, np.array(output_levels(params), np.float32).tolist()),
        "base_score": (forest.base_score, result.model.base_score),
        "start_margin": (_is_derived(result.model.start_margin, params, forest.base_score), True),
        "num_parallel_tree": (copies, str(params["num_parallel_tree"])),
    }
    if forest.weights:  # the recorded XGBoost might not find them where another keeps them
        kind = "dart", list(map(str, model.document["version"][:2]))
        fields["tree weights"] = kind, (params["booster"], result.inputs.xgboost.split(".")[:2])
    return fields


def _is_derived(starts: list[float], params: Mapping[str, Any], base_score: list[float]) -> bool:
    """Tell whether some release derives these margins. Their last bits are its C library's."""
    objective = params["objective"]
    derived = [start_margins(objective, base_score)]
    if OBJECTIVES[objective].link == "logit":
        clipped = np.clip(base_score, _LEAST_SHARE, 1 - _LEAST_SHARE).tolist()
        derived.append(start_margins(objective, clipped))
    return len(starts) == len(base_score) and all(
        any(math.isclose(start, margin, rel_tol=2**-21, abs_tol=2**-21) for margin in margins)
        for start, *margins in zip(starts, *derived, strict=True)
    )


def _in_nodes(result: Result, model: SoundModel) -> str | None:
    """Name what XGBoost would not have written for the run's own rounds. A parent's may differ."""
    nodes, document = model.nodes, model_of(model.document)
    first = document["iteration_indptr"][result.inputs.inherited_rounds]
    params = result.inputs.recipe.params
    if params["grow_policy"] == "lossguide":
        late = [at for at, tree in enumerate(document["trees"]) if not _is_best_first(tree)]
        misnumbered = np.isin(nodes.tree, late)
    else:
        misnumbered = _is_out_of_level_order(nodes)
    covers = nodes["sum_hessian"]
    with np.errstate(all="ignore"):
        sides = covers[nodes.child(0)], covers[nodes.child(1)]
        slack = cover_tolerance(output_count(params)) * (abs(sides[0]) + abs(sides[1]))
        adds_up = np.isclose(covers, sides[0] + sides[1], 0, slack, equal_nan=True)
    for problem, marked in {
        "is left over from pruning": nodes.is_deleted,
        "is not numbered in the order of growth": misnumbered,
        "has a cover that is not the sum of its children's": nodes.is_split & ~adds_up,
    }.items():
        node = nodes.first(marked & (nodes.tree >= first))
        if node:
            return f"{node} {problem}"
    return None


def _is_out_of_level_order(nodes: Nodes) -> model_checks.Column:
    """Mark misplaced splits. Numbers are in no digest, but a row's leaves can be asked for."""
    earlier_splits = np.cumsum(nodes.is_split) - nodes.is_split
    place = earlier_splits - earlier_splits[nodes.root]
    return np.asarray(nodes.is_split & (nodes.left != 2 * place + 1))


def _is_best_first(tree: Document) -> bool:
    left, gains = tree["left_children"].tolist(), tree["loss_changes"].tolist()
    waiting, following = [(0.0, 0)] if left[0] >= 0 else [], 1
    while waiting:
        _, node = heapq.heappop(waiting)
        if left[node] != following:
            return False
        for child in (following, following + 1):
            if left[child] >= 0:
                heapq.heappush(waiting, (-gains[child], child))
        following += 2
    return True
