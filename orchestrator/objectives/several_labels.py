"""Several labels: an objective for one label, applied to each label and its own output."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact.arrays import F32, F64, Allreduce
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import Objective, SetTotals, once


def _by_label(rows: Rows) -> list[Rows]:
    """Return the rows once for each label, as a run with only that label would have them."""
    margins = rows.base_margin
    return [
        replace(rows, label=label, base_margin=None if margins is None else margins[:, at])
        for at, label in enumerate(rows.label.T)
    ]


def _single_label_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name != "num_target"}


def _columns(values: Iterable[F64]) -> F64:
    """Return the values as rows by labels, with each label's together in memory."""
    columns = list(values)
    return np.array(columns, like=columns[0]).T  # traced values stay traced


class EachLabel(Objective):
    """The objective `one` on each label. All arrays are rows by labels, and so is the loss."""

    several_outputs = True
    one: ClassVar[type[Objective]]

    @once
    def parts(self) -> list[Objective]:
        margin, totals = self.raw_margin, self.totals
        params = _single_label_params(self.params)
        return [
            self.one(margin[:, at : at + 1], rows, params, totals and totals[at], self.block)
            for at, rows in enumerate(_by_label(self.rows))
        ]

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        return [
            cls.one.intercept(label_rows, _single_label_params(params), allreduce)[0]
            for label_rows in _by_label(rows)
        ]

    @once
    def mean(self) -> F64:
        return _columns(part.mean for part in self.parts)

    @once
    def loss(self) -> F64:
        return _columns(part.loss for part in self.parts)

    def loss_as_of(self, earlier: Self) -> F64:
        pairs = zip(self.parts, earlier.parts, strict=True)
        return _columns(part.loss_as_of(before) for part, before in pairs)

    def pair(self) -> tuple[F64, F64]:
        gradients, hessians = zip(*(part.pair() for part in self.parts), strict=True)
        return _columns(gradients), _columns(hessians)

    def least_loss(self) -> F64:
        return _columns(part.least_loss() for part in self.parts)


@cache
def for_each_label(objective: type[Objective]) -> type[Objective]:
    """Return the objective that applies `objective` to each of several labels."""

    class Totals(SetTotals):
        def __init__(self, rows: Rows, params: Mapping[str, Any], comm: Communicator) -> None:
            super().__init__(rows, params, comm)
            single = _single_label_params(params)
            self._by_label = [
                objective.set_totals(label_rows, single, comm) for label_rows in _by_label(rows)
            ]

        def parts(self) -> list[SetTotals]:
            return self._by_label

        def at(self, margin: F32, round: int | None) -> list[Any]:
            return [
                totals.at(margin[:, at : at + 1], round) for at, totals in enumerate(self._by_label)
            ]

    class Each(EachLabel):
        one = objective
        set_totals = Totals
        loss_moves = objective.loss_moves
        row_wise = objective.row_wise

    return Each
