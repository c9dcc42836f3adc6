"""The two passes of `gradients.py` on a GPU. Each is a kernel traced from the CPU's own code."""

from typing import Any

import numpy as np

from orchestrator.engines.portable import gradients as cpu
from orchestrator.engines.portable.gradients import (
    GradientPairs,
    Gradients,
    GradientSource,
    RawGradients,
    by_label,
)
from orchestrator.exact import grid, hashing, sums
from orchestrator.exact.arrays import F64, I64
from orchestrator.exact.gpu.device import DeviceArray
from orchestrator.exact.gpu.row_kernels import Gather
from orchestrator.exact.interpreter import interpret
from orchestrator.objectives.gpu_evaluator import GpuEvaluator
from orchestrator.objectives.interface import Objective, loss_weights


def gpu_gradients(evaluator: GpuEvaluator, *, guarded: bool) -> GradientSource:
    """Return a source of gradients that takes its margins, and gives its pairs, on the GPU."""
    if evaluator.has_kernels and evaluator.host.functions.objective is None:
        return GpuGradients(evaluator, guarded=guarded)
    return _FetchedGradients(evaluator, guarded=guarded)


class GpuGradients:
    """A row-wise objective's gradients. Only sums and counts come to the host."""

    def __init__(self, evaluator: GpuEvaluator, *, guarded: bool) -> None:
        self._on_gpu, self._guarded = evaluator, guarded
        self.evaluator = host = evaluator.host
        self.labels: int = host.params.get("num_target", 1)
        # Settings that a search may vary are arguments, so that its trials share one kernel.
        self._rows = evaluator.columns | {
            "positives": float(host.params.get("scale_pos_weight", 1))
        }
        self._drawing: dict[str, Any] = {}
        if host.params["subsample"] < 1:
            self._drawing["identities"] = evaluator.gpu.to_device(host.rows.identities)
            self._drawing["limit"] = hashing.limit(host.params["subsample"])

    def compute(
        self, round: int, margin: DeviceArray, before: RawGradients | None = None
    ) -> RawGradients:
        """Compute the gradients for `round` at `margin`. `before` is the previous round's."""
        on_gpu, rows = self._on_gpu, len(margin)
        values = on_gpu.gpu.empty((2, self.evaluator.outputs, rows), np.float32)
        sampled, scales = on_gpu.gpu.empty(rows, np.bool_), on_gpu.scales(margin)
        drawing = self._drawing
        if drawing:
            salt = hashing.salt(hashing.SUBSAMPLE, self.evaluator.params["seed"], round)
            drawing = drawing | {"salt": salt}
        totals = on_gpu.kernels.run(
            self._first_pass,
            rows,
            margin=margin,
            scales=scales,
            gradient=values[0].T,
            hessian=values[1].T,
            sampled=sampled,
            old_margin=before.margin if before else margin,
            old_scales=before.metric_sums.totals if before else scales,
            old_sampled=before.sampled if before else on_gpu.gpu.zeros(rows, np.bool_),
            **drawing,
            **self._rows,
        )
        tallies, deviances = np.split(totals.tallies, [len(on_gpu.means)])
        both = list(map(sums.value, deviances)) or [0.0] * 2 * self.labels
        metric_sums = on_gpu.complete(margin, tallies)._replace(totals=scales)
        counts = totals.exponents.reshape(self.labels, 2, grid.EXPONENTS)
        now, previous = both[0::2], both[1::2] if before else both[0::2]
        return RawGradients(margin, metric_sums, values, sampled, counts, now, previous, None)

    def _first_pass(
        self,
        gather: Gather,
        margin: Any,
        scales: Any,
        gradient: Any,
        hessian: Any,
        sampled: Any,
        old_margin: Any,
        old_scales: Any,
        old_sampled: Any,
        positives: Any,
        identities: Any = None,
        limit: Any = None,
        salt: Any = None,
        **columns: Any,
    ) -> None:
        objective = self._on_gpu.traced(margin, scales, columns)
        self._on_gpu.gather_means(gather, objective)
        weight = _weight(objective, positives)
        sampled[:] = weight[0] > 0
        if identities is not None:
            sampled[:] = sampled & (interpret(hashing.absorb_word, identities[0], salt) < limit)
        for terms, out in zip(objective.pair(), (gradient, hessian), strict=True):
            for at, term in enumerate(by_label(terms)):
                interpret(cpu.weigh, term, weight[at % self.labels], sampled, out[:, at])
        for label in range(self.labels):
            gather.count_exponents(gradient[0, label :: self.labels])
            gather.count_exponents(hessian[0, label :: self.labels])
        if self._guarded:
            now, moved = self._losses(objective, old_margin, old_scales, columns)
            for label, least in enumerate(by_label(objective.least_loss())):
                for side, loss in enumerate((now, moved)):
                    row = loss[label], least, weight[label], sampled, old_sampled
                    gather.tally(interpret(cpu.deviances, *row)[side])

    def _losses(
        self, objective: Objective, old_margin: Any, old_scales: Any, columns: dict[str, Any]
    ) -> tuple[F64, F64]:
        """Return by label this round's loss, and the one that the old round descended."""
        moved = objective.loss
        if objective.loss_moves:
            moved = objective.loss_as_of(self._on_gpu.traced(old_margin, old_scales, columns))
        return by_label(objective.loss), by_label(moved)

    def snap(self, raw: RawGradients, exponents: I64) -> GradientPairs:
        """Round the gradients of `raw` in place, to the grid for all ranks' `exponents`."""
        outputs = self.evaluator.outputs
        steps = np.array([list(map(grid.quantum, counts)) for counts in exponents])
        hessian_sums, ratios = np.empty((2, outputs))
        for at in range(outputs):
            totals = self._on_gpu.kernels.run(
                _second_pass,
                len(raw.sampled),
                gradient=raw.values[0, at],
                hessian=raw.values[1, at],
                sampled=raw.sampled,
                steps=steps[at % self.labels],
            )
            hessian_sums[at], ratios[at] = sums.value(totals.tallies[0]), totals.largest[0]
        return GradientPairs(raw.values[0].T, raw.values[1].T, raw.sampled, hessian_sums, ratios)

    def rise_tallies(
        self, pairs: GradientPairs, old: RawGradients, new: RawGradients, label: int
    ) -> I64:
        totals = self._on_gpu.kernels.run(
            self._rise,
            len(new.margin),
            margin=new.margin,
            scales=new.metric_sums.totals,
            old_margin=old.margin,
            old_scales=old.metric_sums.totals,
            gradient=pairs.gradient,
            hessian=pairs.hessian,
            sampled=pairs.sampled,
            **self._rows,
        )
        tallies: I64 = np.split(totals.tallies, self.labels)[label]
        return tallies

    def _rise(
        self,
        gather: Gather,
        margin: Any,
        scales: Any,
        old_margin: Any,
        old_scales: Any,
        gradient: Any,
        hessian: Any,
        sampled: Any,
        positives: Any,
        **columns: Any,
    ) -> None:
        old = self._on_gpu.traced(old_margin, old_scales, columns)
        new = self._on_gpu.traced(margin, scales, columns)
        losses = by_label(old.loss), self._losses(new, old_margin, old_scales, columns)[1]
        least, weight = by_label(old.least_loss()), _weight(old, positives)
        for label in range(self.labels):
            step = old_margin, gradient, hessian
            for terms in cpu.rise_terms(label, losses, least, weight, step):
                gather.tally(np.where(sampled, terms, 0.0))


def _weight(objective: Objective, positives: Any) -> F64:
    return by_label(loss_weights(objective.rows, {"scale_pos_weight": positives}))


def _second_pass(gather: Gather, gradient: Any, hessian: Any, sampled: Any, steps: Any) -> None:
    interpret(cpu.round_to_grid, gradient, hessian, sampled, *steps)
    total, largest = interpret(cpu.extent, gradient, hessian)
    gather.tally(total)
    gather.largest.append(largest)


class _FetchedGradients(Gradients):
    """Gradients that only the CPU can compute: it fetches the margins, and sends back the pairs."""

    def __init__(self, evaluator: GpuEvaluator, *, guarded: bool) -> None:
        super().__init__(evaluator.host, guarded=guarded)
        self._gpu = evaluator.gpu

    def compute(
        self, round: int, margin: DeviceArray, before: RawGradients | None = None
    ) -> RawGradients:
        return super().compute(round, self._gpu.to_host(margin), before)._replace(margin=margin)

    def snap(self, raw: RawGradients, exponents: I64) -> GradientPairs:
        pairs, values = super().snap(raw, exponents), self._gpu.to_device(raw.values)
        return pairs._replace(gradient=values[0].T, hessian=values[1].T)

    def rise_tallies(
        self, pairs: GradientPairs, old: RawGradients, new: RawGradients, label: int
    ) -> I64:
        on_host = pairs._replace(gradient=old.values[0].T, hessian=old.values[1].T)
        return super().rise_tallies(on_host, old, new, label)
