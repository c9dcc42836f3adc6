"""The guard: after each round, is the model still sound, and did the engine do its job?

Every decision rests on exact sums or on the trees, so all ranks reach the same one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.cluster.team import Team
from orchestrator.errors import quoted
from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, Mask, kernel
from orchestrator.ingest.shares import Rows
from orchestrator.training.assessor import Assessment, Assessor
from orchestrator.training.job import Failure, Job
from orchestrator.training.pairs import Pairs
from orchestrator.trees.tree import Tree

MAX_RETAKES = 32
_RISE = 1.001
_ROUNDING = 1 + 2.0**-20
_TINY = float(np.finfo(np.float32).tiny)
_HUGE = float(np.finfo(np.float32).max)


class Fault(Exception):
    """A breach of what must hold. It is reported, and never repaired."""

    def __init__(self, round: int, problem: str) -> None:
        self.failure = Failure(
            message=f"Engine fault in round {round}: {problem}. The data and the settings cannot "
            "cause this: suspect the XGBoost build, or a worker's memory or device.",
            engine_fault=True,
        )


def check_same_trees(round: int, digest: str, team: Team) -> None:
    words = team.collect(np.frombuffer(bytes.fromhex(digest), np.int64))
    if differing := np.flatnonzero((words != words[0]).any(axis=1)).tolist():
        raise Fault(round, f"rank {differing[0]} holds other trees than rank 0")


def worst_tree(trees: Sequence[Tree]) -> int:
    return int(np.argmax([tree.worst_leaf[1] for tree in trees]))


def describe_leaf(job: Job, trees: Sequence[Tree], at: int) -> str:
    """The worst leaf of one of a round's trees."""
    tree = trees[at]
    leaf, _ = tree.worst_leaf
    names = [feature.name for feature in job.inputs.dataset.layout.features]
    value = tree.values[leaf][np.argmax(np.abs(tree.values[leaf]))]
    several = job.classes and len({other.output for other in trees}) > 1
    which = f" (class {quoted(job.classes[tree.output])})" if job.classes and several else ""
    return (
        f"tree {at}{which} has a leaf of value {value:.6g} and hessian {tree.cover[leaf]:.6g} at "
        f"{tree.describe_path(leaf, names, job.bins.categories)}"
    )


def blow_up(job: Job, round: int, trees: Sequence[Tree], reason: str, retakes: int = 0) -> Failure:
    params = job.inputs.recipe.params
    step = params["max_delta_step"]
    remedies = [
        f"max_delta_step={min(step / 2, 1) if step else 1:g}",
        f"eta below {params['eta']:g}",
        f"lambda above {params['lambda']:g}",
        f"min_child_weight above {params['min_child_weight']:g}",
    ]
    if job.inputs.guarantee == "portable" and not retakes:
        remedies.append("guard: repair")
    tried = f", even with eta halved {retakes} times" if retakes else ""
    return Failure(
        message=f"Training diverged in round {round}: {reason}{tried}; "
        f"{describe_leaf(job, trees, worst_tree(trees))}. "
        f"Try {', '.join(remedies[:-1])} or {remedies[-1]}."
    )


@kernel
def _summarise(gradient: F32, hessian: F32, sampled: Mask, old: F64, new: F64) -> F64:
    """The old and the new deviance; for each output its hessian sum; then its largest |g/h|."""
    outputs = gradient.shape[1]
    out = np.zeros(2 + 2 * outputs)
    before, after = 0.0, 0.0
    for row in range(sampled.size):
        before += old[row] if sampled[row] else 0.0
        after += new[row] if sampled[row] else 0.0
    out[0], out[1] = before, after
    for output in range(outputs):
        total, ratio = 0.0, 0.0
        for row in range(sampled.size):
            size, curvature = (
                abs(np.float64(gradient[row, output])),
                np.float64(hessian[row, output]),
            )
            total += curvature
            if size > ratio * curvature:
                ratio = size / curvature
        out[2 + output], out[2 + outputs + output] = total, ratio
    return out


@dataclass(frozen=True)
class Attempt:
    """One take of a round of the portable engine."""

    round: int
    eta: float
    trees: list[Tree]
    pairs: Pairs
    old: Assessment
    new: Assessment


class Guard:
    def __init__(self, job: Job, team: Team, rows: Assessor) -> None:
        self._job, self._team, self._rows = job, team, rows
        self._params = job.inputs.recipe.params

    def objection(self, attempt: Attempt) -> str | None:
        """Why the round cannot stand, if it cannot. Raises Fault if the engine is to blame."""
        pairs, outputs = attempt.pairs, self._rows.outputs

        def summary(at: slice) -> F64:
            deviances = attempt.old.deviance[at], attempt.new.deviance[at]
            return _summarise(pairs.gradient[at], pairs.hessian[at], pairs.sampled[at], *deviances)

        blocks = np.array(self._rows.each(summary))
        with np.errstate(over="ignore"):
            mine = np.r_[blocks[:, :-outputs].sum(axis=0), blocks[:, -outputs:].max(axis=0)]
            ranks = self._team.collect(mine)
            old, new, *hessians = ranks[:, :-outputs].sum(axis=0).tolist()
        self._check_bounds(attempt, hessians, ranks[:, -outputs:].max(axis=0))
        if not all(math.isfinite(tree.worst_leaf[1]) for tree in attempt.trees):
            reason: str | None = "a leaf is not finite"
        # These sums have no negative terms, so rounding moves them far less than this margin:
        # what passes here passes the exact rule, which is slower.
        elif new <= (1 + _RISE) / 2 * old < 1e300:
            return None
        else:
            reason = self._rise(attempt)
        if reason:
            share = self._job.sets["train"].share(
                self._team.rank, self._team.size, self._job.coding
            )
            self._recompute_worst_leaf(attempt, share)
        return reason

    def _step(self, attempt: Attempt) -> float:
        return float(np.float32(attempt.eta)) / int(self._params["num_parallel_tree"])

    def _check_bounds(self, attempt: Attempt, hessians: list[float], ratios: F64) -> None:
        for at, tree in enumerate(attempt.trees):
            cover = _float32(hessians[tree.output])
            if tree.cover[0] != cover:
                raise Fault(
                    attempt.round,
                    f"the root of tree {at} covers a hessian of {tree.cover[0]:.9g}, "
                    f"but the rows' hessians add up to {cover:.9g}",
                )
            ratio = float(ratios[tree.output])
            bound = self._step(attempt) * ratio * _ROUNDING + _TINY
            if max(ratio, bound) < _HUGE and not tree.worst_leaf[1] <= bound:
                raise Fault(
                    attempt.round,
                    f"{describe_leaf(self._job, attempt.trees, at)}, "
                    f"but no leaf can exceed {bound:.6g} with these gradients",
                )

    def _rise(self, attempt: Attempt) -> str | None:
        pairs, rows = attempt.pairs, self._rows

        def tallies(block: slice) -> np.ndarray:
            sampled = pairs.sampled[block]
            # What rounding the margins to float32, and the deviance to float64, can cost.
            spacing = np.spacing(np.abs(attempt.old.margin[block])).astype(np.float64)
            slack = (
                np.abs(pairs.gradient[block]) * spacing + pairs.hessian[block] * spacing * spacing
            )
            noise = 2.0**-50 * rows.weight[block] * np.abs(rows.least_loss[block])
            terms = (attempt.old.deviance[block], attempt.new.deviance[block], slack, noise)
            return np.stack([sums.tally(values[sampled]) for values in terms])

        totals = self._team.add_up(np.sum(rows.each(tallies), axis=0))
        old, new, slack, noise = map(sums.value, totals)
        if new <= _RISE * old + slack + noise:
            return None
        to = f"{2 * new:.6g}" if math.isfinite(new) else "infinity"
        return f"the training deviance rose from {2 * old:.6g} to {to}"

    def _recompute_worst_leaf(self, attempt: Attempt, share: Iterable[Rows]) -> None:
        """From the stored rows, so that neither XGBoost's bins nor its sums are trusted."""
        at = worst_tree(attempt.trees)
        tree, pairs = attempt.trees[at], attempt.pairs
        leaf, _ = tree.worst_leaf
        inside = np.concatenate([tree.reaching(leaf, rows.features) for rows in share])
        gradient, hessian = sums.totals(
            [
                values[inside, tree.output].astype(np.float64)
                for values in (pairs.gradient, pairs.hessian)
            ],
            self._team.add_up,
        )
        alpha, penalty, cap = (
            _float32(self._params[name]) for name in ("alpha", "lambda", "max_delta_step")
        )
        size = max(abs(gradient) - alpha, 0) / (hessian + penalty) if hessian else 0.0
        weight = _float32(-math.copysign(min(size, cap or size), gradient))
        wanted, found = _float32(weight * self._step(attempt)), float(tree.values[leaf, 0])
        fits = (
            math.isclose(found, wanted, rel_tol=_ROUNDING - 1, abs_tol=_TINY)
            or (found == 0 and hessian < self._params["min_child_weight"])
            or "monotone_constraints" in self._params  # its bounds come from other leaves
        )
        if not fits or tree.cover[leaf] != _float32(hessian):
            raise Fault(
                attempt.round,
                f"{describe_leaf(self._job, attempt.trees, at)}, but the rows in that leaf give "
                f"a value of {wanted:.6g} and a hessian of {hessian:.6g}",
            )

    def check_margins(self, round: int, what: str, found: F32, trained: F32) -> None:
        if self._job.inputs.device == "cpu":
            wrong = found != trained
        else:  # the GPU predictor may add up the trees in another order
            wrong = ~np.isclose(found, trained, rtol=1e-4, atol=1e-4 * np.abs(trained).max())
        counts = self._team.add_up(np.array([wrong.any(axis=1).sum(), len(wrong)], np.int64))
        if counts[0]:
            raise Fault(
                round,
                f"{what} does not give the training margins on {counts[0]} of {counts[1]} rows",
            )


def _float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))
