"""Saying why a run stopped, and checking that all ranks agree. Both engines use this."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator.engines.history import Failure
from orchestrator.engines.job import Job
from orchestrator.errors import quoted
from orchestrator.exact.arrays import I64
from orchestrator.model.forest import Tree


class Fault(Exception):
    """An engine fault: a result that the mathematics rules out. It is reported, never repaired."""

    def __init__(self, round: int, problem: str) -> None:
        self.failure = Failure(
            message=f"Engine fault in round {round}: {problem}. The data and the settings cannot "
            "cause this: suspect the XGBoost build, or a worker's memory or device.",
            engine_fault=True,
        )


def digest_words(digest: str) -> I64:
    """Return a digest as numbers, which the ranks can gather."""
    return np.frombuffer(bytes.fromhex(digest), np.int64)


def check_same_trees(round: int, digests: I64) -> None:
    """Raise Fault if the ranks' `digest_words`, of which each row holds one's, differ."""
    first, *others = digests.tolist()
    for rank, words in enumerate(others, 1):
        if words != first:
            raise Fault(round, f"rank {rank} holds other trees than rank 0")


def non_finite_leaf(trees: Sequence[Tree]) -> str | None:
    """Return the reason to reject these trees, if a leaf of theirs is infinite or NaN."""
    finite = all(math.isfinite(tree.worst_leaf[1]) for tree in trees)
    return None if finite else "a leaf is not finite"


def describe_leaf(job: Job, trees: Sequence[Tree], at: int, leaf: int | None = None) -> str:
    """Describe a leaf of `trees[at]` for a message. By default it is the largest leaf."""
    tree = trees[at]
    leaf = tree.worst_leaf[0] if leaf is None else leaf
    schema = job.inputs.dataset.table_schema
    names = [feature.name for feature in schema.features]
    largest = int(np.argmax(np.abs(tree.values[leaf])))
    value = tree.values[leaf][largest]
    which = ""
    if schema.targets:
        which = f" (label {quoted(schema.targets[tree.output + largest].name)})"
    elif job.classes and len({other.output for other in trees}) > 1:
        which = f" (class {quoted(job.classes[tree.output])})"
    return (
        f"tree {at}{which} has a leaf of value {value:.6g} and hessian {tree.cover[leaf]:.6g} at "
        f"{tree.describe_path(leaf, names, job.bins.categories)}"
    )


def blow_up(
    job: Job, round: int, trees: Sequence[Tree], reason: str, retakes: int | None = None
) -> Failure:
    """Describe a round that diverged. `retakes` is None for an engine that cannot repair."""
    params = job.inputs.recipe.params
    step = params["max_delta_step"]
    remedies = [
        f"max_delta_step={min(step / 2, 1) if step else 1:g}",
        f"eta below {job.inputs.recipe.eta_at(round):g}",
        f"lambda above {params['lambda']:g}",
        f"min_child_weight above {params['min_child_weight']:g}",
    ]
    if retakes == 0:
        remedies.append("guard: repair")
    tried = f", even with eta halved {retakes} times" if retakes else ""
    worst = int(np.argmax([tree.worst_leaf[1] for tree in trees]))
    return Failure(
        message=f"Training diverged in round {round}: {reason}{tried}; "
        f"{describe_leaf(job, trees, worst)}. Try {', '.join(remedies[:-1])} or {remedies[-1]}."
    )
