"""The guard, which checks after each round that neither the loss nor the engine has gone wrong.

Every decision rests on exact sums or on the trees, so all ranks reach the same one.
"""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from xgboost import Booster

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.divergence import (
    Fault,
    check_same_trees,
    describe_leaf,
    digest_words,
    non_finite_leaf,
)
from orchestrator.engines.job import Job
from orchestrator.engines.portable.gradients import GradientPairs, GradientSource, RawGradients
from orchestrator.engines.portable.loading import Shard
from orchestrator.exact import grid, sums
from orchestrator.exact.arrays import F32, F64, I64, Allreduce
from orchestrator.model import boosters, matrices
from orchestrator.model.forest import Tree
from orchestrator.model.gpu_routing import GpuRows

MAX_RETAKES = 32
_DIGEST_WORDS = 4
_RISE = 1.001
_ROUNDING = 1 + 2.0**-20
_TINY = float(np.finfo(np.float32).tiny)
_HUGE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Step:
    """A round's trees, with the gradients before (`old`) and after (`new`) them."""

    trees: list[Tree]
    pairs: GradientPairs
    old: RawGradients
    new: RawGradients


@dataclass(frozen=True)
class Attempt(Step):
    """A step that training has just taken, and may take again with a lower `eta`."""

    round: int
    eta: float


def rejection(
    step: Step, old: list[float], new: list[float], gradients: GradientSource, allreduce: Allreduce
) -> str | None:
    """Return why the rule rejects a round, if it does, given each label's rough deviances."""
    reason = non_finite_leaf(step.trees)
    for label in may_have_risen(old, new):
        reason = reason or _rise(step, label, gradients, allreduce)
    return reason


def review(
    step: Step,
    retakes: int,
    tried: Callable[[float], RawGradients],
    gradients: GradientSource,
    allreduce: Allreduce,
) -> tuple[list[str], str | None]:
    """Take a recorded round's decisions again. Return what is wrong, and why it was first rejected.

    Halving `eta` changes the leaves and no more. `tried` gives the gradients after the round's
    trees, with their leaves multiplied by its argument.
    """

    def objection(new: RawGradients, scale: float) -> str | None:
        deviances = np.array([step.old.deviance, new.previous_sample_deviance])
        before, after = allreduce(deviances).tolist()
        scaled = replace(step, trees=[tree.scaled(scale) for tree in step.trees], new=new)
        return rejection(scaled, before, after, gradients, allreduce)

    wrongs = []
    first = None
    reason = objection(step.new, 1)
    if reason:
        wrongs.append(f"the guard would not have accepted the round, as {reason}")
    for halvings in range(retakes):
        scale = 2.0 ** (retakes - halvings)
        reason = objection(tried(scale), scale)
        if reason is None:
            wrongs.append(
                f"eta was halved {retakes} time(s), but the guard is content with {halvings}"
            )
            break
        first = first or reason
    return wrongs, first


def may_have_risen(old: list[float], new: list[float]) -> list[int]:
    """Return the labels to whose rough deviances the exact rule, which is slower, could object.

    These sums have no negative terms, so rounding moves them far less than the margin left here.
    """
    return [at for at, was in enumerate(old) if not new[at] <= (1 + _RISE) / 2 * was < 1e300]


def _rise(step: Step, label: int, gradients: GradientSource, allreduce: Allreduce) -> str | None:
    """Describe the rise in a label's exact training deviance, if it is more than is allowed."""
    totals = allreduce(gradients.rise_tallies(step.pairs, step.old, step.new, label))
    old, new, slack, noise = map(sums.value, totals)
    if new <= _RISE * old + slack + noise:
        return None
    to = f"{2 * new:.6g}" if math.isfinite(new) else "infinity"
    which = f" of label {label}" if gradients.labels > 1 else ""
    return f"the training deviance{which} rose from {2 * old:.6g} to {to}"


class Guard:
    def __init__(
        self, job: Job, comm: Communicator, gradients: GradientSource, shard: Shard
    ) -> None:
        self._job, self._comm, self._gradients, self._shard = job, comm, gradients, shard
        self._params, self._on_gpu = job.inputs.recipe.params, shard.on_gpu.get("train")

    def evidence(self, attempt: Attempt, digest: str) -> I64:
        """Return what this rank knows of an attempt. `objection` takes its sum over all ranks."""
        pairs = attempt.pairs
        deviances = attempt.old.deviance + attempt.new.previous_sample_deviance
        numbers = np.concatenate([deviances, pairs.hessian_sums, pairs.largest_ratios])
        return self._comm.own_row(np.concatenate([digest_words(digest), numbers.view(np.int64)]))

    def objection(self, attempt: Attempt, evidence: I64) -> str | None:
        """Return why the round must be rejected, if it must. Raise Fault for an engine fault."""
        labels, outputs = self._gradients.labels, self._gradients.evaluator.outputs
        check_same_trees(attempt.round, evidence[:, :_DIGEST_WORDS])
        columns: list[list[float]] = evidence.view(np.float64).T[_DIGEST_WORDS:].tolist()
        totals = [sum(ranks, 0.0) for ranks in columns[:-outputs]]
        old, new, hessians = totals[:labels], totals[labels:-outputs], totals[-outputs:]
        self._check_bounds(attempt, hessians, list(map(max, columns[-outputs:])))
        reason = rejection(attempt, old, new, self._gradients, self._comm.allreduce)
        if reason:
            self._recompute(attempt)
        return reason

    def _shrinkage(self, attempt: Attempt) -> float:
        return float(np.float32(attempt.eta)) / int(self._params["num_parallel_tree"])

    def _check_bounds(self, attempt: Attempt, hessians: list[float], ratios: list[float]) -> None:
        """Raise Fault if a tree's hessian sum or largest leaf is impossible for the gradients."""
        for at, tree in enumerate(attempt.trees):
            cover = sum(hessians[tree.outputs])
            if not _covers(tree, 0, cover):
                raise Fault(
                    attempt.round,
                    f"the root of tree {at} covers a hessian of {tree.cover[0]:.9g}, "
                    f"but the rows' hessians add up to {_float32(cover):.9g}",
                )
            ratio = max(ratios[tree.outputs])
            bound = self._shrinkage(attempt) * ratio * _ROUNDING + _TINY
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
        if self._on_gpu:  # its margins are ours, from the same leaves
            self._check_leaves(attempt, self._leaf_sums_on_gpu(attempt, self._on_gpu))
            return
        trees, pairs = attempt.trees, attempt.pairs
        totals = [np.zeros((*tree.values.shape, 2)) for tree in trees]
        margin = attempt.old.margin.copy()
        for block, rows in self._shard.stored():
            for tree, total in zip(trees, totals, strict=True):
                leaves = tree.route(rows.features)
                # The pairs are on a grid, so these sums are exact.
                for side, values in enumerate((pairs.gradient, pairs.hessian)):
                    for column, terms in enumerate(values[block, tree.outputs].T):
                        total[:, column, side] += np.bincount(leaves, terms, len(total))
                with np.errstate(over="ignore", invalid="ignore"):
                    margin[block, tree.outputs] += tree.values[leaves]
        self._check_leaves(attempt, totals)
        self._check_margins(attempt.round, "this round's model", margin, attempt.new.margin)

    def _leaf_sums_on_gpu(self, attempt: Attempt, rows: GpuRows) -> list[F64]:
        by_label = self._comm.allreduce(attempt.old.exponents)
        steps = [list(map(grid.quantum, counts)) for counts in by_label]
        by_output = np.resize(steps, (self._gradients.evaluator.outputs, 2))
        sides = list(zip((attempt.pairs.gradient, attempt.pairs.hessian), by_output.T, strict=True))
        return [
            np.stack([rows.sums_by_leaf(tree, *side) for side in sides], axis=2)
            for tree in attempt.trees
        ]

    def _check_leaves(self, attempt: Attempt, totals: list[F64]) -> None:
        """Check each tree, given this rank's sums of pairs, as nodes by outputs by two."""
        for at, tree in enumerate(attempt.trees):
            by_leaf = self._comm.allreduce(totals[at][tree.leaves]).tolist()
            for leaf, by_output in zip(tree.leaves.tolist(), by_leaf, strict=True):
                self._check_leaf(attempt, at, leaf, by_output)

    def _check_leaf(self, attempt: Attempt, at: int, leaf: int, pairs: list[list[float]]) -> None:
        """Raise Fault unless a leaf follows from the sums of its rows' `pairs` for each output."""
        tree = attempt.trees[at]
        cover = sum(hessian for _, hessian in pairs)
        alpha, penalty, cap, least = (
            _float32(self._params[name])
            for name in ("alpha", "lambda", "max_delta_step", "min_child_weight")
        )
        for value, (gradient, hessian) in zip(tree.values[leaf].tolist(), pairs, strict=True):
            size = max(abs(gradient) - alpha, 0) / (hessian + penalty) if hessian else 0.0
            weight = _float32(-math.copysign(min(size, cap or size), gradient))
            expected = _float32(weight * self._shrinkage(attempt))
            fits = (
                math.isclose(value, expected, rel_tol=_ROUNDING - 1, abs_tol=_TINY)
                or (value == 0 and hessian < least)
                or self._is_constrained(tree, leaf)
            )
            if not fits or not _covers(tree, leaf, cover):
                raise Fault(
                    attempt.round,
                    f"{describe_leaf(self._job, attempt.trees, at, leaf)}, but the rows in that "
                    f"leaf give a value of {expected:.6g} and a hessian of {cover:.6g}",
                )

    def _is_constrained(self, tree: Tree, leaf: int) -> bool:
        """Tell whether a leaf is below a monotone split, where the other branch bounds it."""
        directions = self._params.get("monotone_constraints")
        return directions is not None and any(
            directions[tree.feature[node]] for node, _ in tree.path(leaf)
        )

    def check_rewind(self, round: int, rewound: F32, trained: F32) -> None:
        """Raise Fault unless the model that went back to before `round` has the margins of then."""
        if self._on_gpu:
            rewound, trained = map(self._probed, (rewound, trained))
        self._check_margins(round, "the model before this round", rewound, trained)

    def check_saved(
        self, round: int, saved: Booster, offset: F32 | None, trained: F32, growing: Booster
    ) -> None:
        """Raise Fault unless the `saved` model, on a CPU, gives the probe rows' `trained` margins.

        On a GPU those are our own. So it must also give the margins that the `growing` booster has
        kept, which show how it divided the rows in every round. They have no offsets.
        """
        shard, what = self._shard, "the saved model"
        probe = partial(matrices.plain, shard.probe.features, self._job.bins.categories, 1)
        predicted = boosters.margins(saved, probe(offset))
        self._check_margins(round, what, predicted, self._probed(trained))
        if self._on_gpu:
            kept = boosters.margins(growing, shard.matrices["train"])[shard.probed]
            self._check_margins(round, what, boosters.margins(saved, probe()), kept, ours=False)

    def _probed(self, margin: F32) -> F32:
        places = self._shard.probed
        return self._on_gpu.fetch(margin, places) if self._on_gpu else margin[places]

    def _check_margins(
        self, round: int, what: str, predicted: F32, trained: F32, *, ours: bool = True
    ) -> None:
        """Raise Fault if the `predicted` margins of the model `what` are not those of training."""
        if self._job.inputs.device == "cpu" or (self._on_gpu and ours):
            wrong = predicted != trained
        else:  # XGBoost's GPU may start a step away, and add up the trees in another order
            scale = np.abs(trained[np.isfinite(trained)]).max(initial=0)
            wrong = ~np.isclose(predicted, trained, rtol=1e-4, atol=1e-4 * scale)
        wrong &= ~(np.isnan(predicted) & np.isnan(trained))
        counts = self._comm.allreduce(np.array([wrong.any(axis=1).sum(), len(wrong)], np.int64))
        if counts[0]:
            raise Fault(
                round,
                f"{what} does not give the training margins on {counts[0]} of {counts[1]} rows",
            )


def _covers(tree: Tree, node: int, hessian: float) -> bool:
    return math.isclose(tree.cover[node], _float32(hessian), rel_tol=tree.cover_rounding)


def _float32(value: float) -> float:
    return ctypes.c_float(value).value  # NumPy would warn of an overflow
