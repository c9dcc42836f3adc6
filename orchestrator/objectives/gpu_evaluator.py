"""The evaluator for margins on a GPU, where it runs the objective's own code as one kernel."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F64, I64
from orchestrator.exact.gpu.device import DeviceArray, Gpu
from orchestrator.exact.gpu.row_kernels import Gather, RowKernels
from orchestrator.ingest.shards import Rows
from orchestrator.objectives import metrics
from orchestrator.objectives.evaluator import Evaluator, MetricSums, weighted
from orchestrator.objectives.interface import Objective
from orchestrator.objectives.registry import objective_of, set_metric_of
from orchestrator.objectives.residual_scales import ResidualScales, Scale, roots
from orchestrator.records.custom import PREFIX
from orchestrator.records.recipe import output_count

MOST_CLASSES, MOST_OUTPUTS = 128, 32
"""A kernel spells out each class, label or level. For more, it would take too long to compile."""


def has_kernels(params: Mapping[str, Any]) -> bool:
    most = MOST_CLASSES if params.get("num_class") else MOST_OUTPUTS
    return objective_of(params).row_wise and output_count(params) <= most


def kernel_metrics(names: list[str], params: Mapping[str, Any]) -> list[str]:
    """Return the built-in metrics that are a mean over the rows."""
    built_in = [name for name in names if not name.startswith(PREFIX)]
    return [
        name for name in built_in if name not in metrics.AREAS and not set_metric_of(name, params)
    ]


class GpuEvaluator:
    """Takes the means of row-wise objectives on the GPU, and leaves all else to `host`."""

    def __init__(self, gpu: Gpu, host: Evaluator) -> None:
        self.gpu, self.host, self.kernels = gpu, host, RowKernels(gpu)
        self._objective = objective_of(host.params)
        self.has_kernels = has_kernels(host.params)
        self.means = kernel_metrics(host.names, host.params)
        self._scales = [part for part in host.totals.parts() if isinstance(part, ResidualScales)]
        columns = {name: getattr(host.rows, name) for name in ("label", "upper", "weight")}
        self.columns: dict[str, DeviceArray] = {
            name: gpu.to_device(values)
            for name, values in columns.items()
            if values is not None and self.has_kernels
        }

    def evaluate(self, margin: DeviceArray) -> MetricSums:
        """Sum this rank's metrics."""
        if not self.has_kernels:
            return self.host.evaluate(self.gpu.to_host(margin))
        totals = self.kernels.run(self._measure, len(margin), margin=margin, **self.columns)
        return self.complete(margin, totals.tallies)

    def metrics(self, local: MetricSums, tallies: I64 | None = None) -> dict[str, float | None]:
        return self.host.metrics(local, tallies)

    def complete(self, margin: DeviceArray, tallies: I64) -> MetricSums:
        """Add to the tallies of `means` what other metrics need. Only they fetch the margins."""
        if self.means == self.host.names:
            return MetricSums(margin, margin, tallies, None)
        known = dict(zip(self.means, tallies, strict=True))
        return self.host.evaluate(self.gpu.to_host(margin), known=known)

    def scales(self, margin: DeviceArray) -> F64 | None:
        """Return each output's scale and reach, if the objective has them. It is collective."""
        if not self._scales:
            return None
        caps = np.array([part.centre_and_spread for part in self._scales], np.float64)
        totals = self.kernels.run(_roots, len(margin), margin=margin, caps=caps, **self.columns)
        by_label = totals.tallies.reshape(len(caps), -1, 2, sums.TALLY)
        scales = [part.of(tallies) for part, tallies in zip(self._scales, by_label, strict=True)]
        pairs = [scale for of_label in scales for scale in of_label]
        return np.array([(size, math.inf if reach is None else reach) for size, reach in pairs])

    def traced(self, margin: Any, scales: Any, columns: dict[str, Any]) -> Objective:
        """Return the objective on a traced row."""
        totals: Any = None if scales is None else [Scale(*scale) for scale in scales]
        if totals and "num_target" in self.host.params:
            totals = [[scale] for scale in totals]
        rows = Rows(None, np.empty(0, np.uint64), **columns)
        return self._objective(margin, rows, self.host.params, totals)

    def gather_means(self, gather: Gather, objective: Objective) -> None:
        for name in self.means:
            gather.tally(weighted(metrics.terms(name, objective), objective.rows.weight))

    def _measure(self, gather: Gather, margin: Any, **columns: Any) -> None:
        self.gather_means(gather, self.traced(margin, None, columns))


def _roots(gather: Gather, margin: Any, caps: Any, label: Any, weight: Any = None) -> None:
    weight = np.empty(0) if weight is None else weight
    for output, column in enumerate(margin.T):
        at = output % len(caps)
        centre, spread = caps[at]
        for limit in (math.inf, spread):
            gather.tally(roots(column, label.reshape(-1, 1)[at], weight, centre, limit)[0])
