"""The guard, which checks after each round that neither the loss nor the engine has gone wrong.

Every decision rests on exact sums or on the trees, so all ranks reach the same one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, Allreduce
from orchestrator.training.divergence import Fault, check_same_trees, describe_leaf, non_finite_leaf
from orchestrator.training.job import Job
from orchestrator.training.portable.gradients import GradientPairs, Gradients, RawGradients
from orchestrator.training.portable.loading import Shard
from orchestrator.trees.tree import Tree

MAX_RETAKES = 32
_RISE = 1.001
_ROUNDING = 1 + 2.0**-20
_TINY = float(np.finfo(np.float32).tiny)
_HUGE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Attempt:
    """One attempt at a round, with the gradients before (`old`) and after (`new`) its trees."""

    round: int
    eta: float
    trees: list[Tree]
    pairs: GradientPairs
    old: RawGradients
    new: RawGradients
    digest: str


class Step(NamedTuple):
    """A round's trees, with the gradients before (`old`) and after (`new`) them."""

    trees: list[Tree]
    pairs: GradientPairs
    old: RawGradients
    new: RawGradients


def rejection(
    step: Step, old: float, new: float, gradients: Gradients, allreduce: Allreduce
) -> str | None:
    """Return why the rule rejects a round, if it does, given all ranks' rough deviances."""
    reason = non_finite_leaf(step.trees)
    # These sums have no negative terms, so rounding moves them far less than this margin:
    # what passes here passes the exact rule, which is slower.
    if not reason and not new <= (1 + _RISE) / 2 * old < 1e300:
        return _rise(step, gradients, allreduce)
    return reason


def _rise(step: Step, gradients: Gradients, allreduce: Allreduce) -> str | None:
    """Describe the rise in the exact training deviance, if it is more than is allowed."""
    pairs = step.pairs

    def tallies(block: slice) -> np.ndarray:
        sampled = pairs.sampled[block]
        # What rounding the margins to float32, and the deviance to float64, can cost.
        spacing = np.spacing(np.abs(step.old.margin[block])).astype(np.float64)
        gradient, hessian = pairs.gradient[block], pairs.hessian[block]
        slack = np.abs(gradient) * spacing + hessian * spacing * spacing
        noise = 2.0**-50 * gradients.weight(block) * np.abs(gradients.least_loss(block))
        old, new = (
            gradients.deviance(step.old, block),
            gradients.deviance(step.new, block, step.old),
        )
        terms = (old, new, slack, noise)
        return np.stack([sums.tally(values[sampled]) for values in terms])

    totals = allreduce(np.sum(gradients.evaluator.map_blocks(tallies), axis=0))
    old, new, slack, noise = map(sums.value, totals)
    if new <= _RISE * old + slack + noise:
        return None
    to = f"{2 * new:.6g}" if math.isfinite(new) else "infinity"
    return f"the training deviance rose from {2 * old:.6g} to {to}"


class Guard:
    def __init__(self, job: Job, comm: Communicator, gradients: Gradients, shard: Shard) -> None:
        self._job, self._comm, self._gradients, self._shard = job, comm, gradients, shard
        self._params = job.inputs.recipe.params

    def objection(self, attempt: Attempt) -> str | None:
        """Return why the round must be rejected, if it must. Raise Fault for an engine fault."""
        pairs, outputs = attempt.pairs, self._gradients.evaluator.outputs
        deviances = attempt.old.deviance, attempt.new.previous_sample_deviance
        mine = np.r_[deviances, pairs.hessian_sums, pairs.largest_ratios]
        ranks = check_same_trees(attempt.round, attempt.digest, self._comm, mine)
        with np.errstate(over="ignore"):
            old, new, *hessians = ranks[:, :-outputs].sum(axis=0).tolist()
        self._check_bounds(attempt, hessians, ranks[:, -outputs:].max(axis=0))
        step = Step(attempt.trees, pairs, attempt.old, attempt.new)
        if reason := rejection(step, old, new, self._gradients, self._comm.allreduce):
            self._recompute(attempt)
        return reason

    def _step(self, attempt: Attempt) -> float:
        return float(np.float32(attempt.eta)) / int(self._params["num_parallel_tree"])

    def _check_bounds(self, attempt: Attempt, hessians: list[float], ratios: F64) -> None:
        """Raise Fault if a tree's hessian sum or largest leaf is impossible for the gradients."""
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

    def _recompute(self, attempt: Attempt) -> None:
        """Recompute the round's leaves and margins, so that no fault is mistaken for a blow-up.

        They come from the stored rows: neither XGBoost's bins nor its sums are trusted.
        """
        comm, trees, pairs = self._comm, attempt.trees, attempt.pairs
        totals = [np.zeros((tree.left.size, 2)) for tree in trees]
        margin, block = attempt.old.margin.copy(), slice(0, 0)
        for rows in self._shard.stored():
            block = slice(block.stop, block.stop + len(rows))
            for tree, total in zip(trees, totals, strict=True):
                leaves = tree.route(rows.features)
                # The pairs are on a grid, so these sums are exact.
                for side, values in enumerate((pairs.gradient, pairs.hessian)):
                    total[:, side] += np.bincount(leaves, values[block, tree.output], len(total))
                with np.errstate(over="ignore", invalid="ignore"):
                    margin[block, tree.output] += tree.values[leaves, 0]
        for at, tree in enumerate(trees):
            by_leaf = comm.allreduce(totals[at][tree.leaves]).tolist()
            for leaf, (gradient, hessian) in zip(tree.leaves.tolist(), by_leaf, strict=True):
                self._check_leaf(attempt, at, leaf, gradient, hessian)
        self.check_margins(attempt.round, "this round's model", margin, attempt.new.margin)

    def _check_leaf(
        self, attempt: Attempt, at: int, leaf: int, gradient: float, hessian: float
    ) -> None:
        tree = attempt.trees[at]
        alpha, penalty, cap, least = (
            _float32(self._params[name])
            for name in ("alpha", "lambda", "max_delta_step", "min_child_weight")
        )
        size = max(abs(gradient) - alpha, 0) / (hessian + penalty) if hessian else 0.0
        weight = _float32(-math.copysign(min(size, cap or size), gradient))
        wanted, found = _float32(weight * self._step(attempt)), float(tree.values[leaf, 0])
        fits = (
            math.isclose(found, wanted, rel_tol=_ROUNDING - 1, abs_tol=_TINY)
            or (found == 0 and hessian < least)
            or self._is_constrained(tree, leaf)
        )
        if not fits or tree.cover[leaf] != _float32(hessian):
            raise Fault(
                attempt.round,
                f"{describe_leaf(self._job, attempt.trees, at, leaf)}, but the rows in that leaf "
                f"give a value of {wanted:.6g} and a hessian of {hessian:.6g}",
            )

    def _is_constrained(self, tree: Tree, leaf: int) -> bool:
        """Tell whether a leaf is below a monotone split, where the other branch bounds it."""
        directions = self._params.get("monotone_constraints")
        return directions is not None and any(
            directions[tree.feature[node]] for node, _ in tree.path(leaf)
        )

    def check_margins(self, round: int, what: str, found: F32, trained: F32) -> None:
        """Raise Fault if the margins `found` from the model `what` are not those of training."""
        if self._job.inputs.device == "cpu":
            wrong = found != trained
        else:  # the GPU predictor may add up the trees in another order
            scale = np.abs(trained[np.isfinite(trained)]).max(initial=0)
            wrong = ~np.isclose(found, trained, rtol=1e-4, atol=1e-4 * scale)
        wrong &= ~(np.isnan(found) & np.isnan(trained))
        counts = self._comm.allreduce(np.array([wrong.any(axis=1).sum(), len(wrong)], np.int64))
        if counts[0]:
            raise Fault(
                round,
                f"{what} does not give the training margins on {counts[0]} of {counts[1]} rows",
            )


def _float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))
