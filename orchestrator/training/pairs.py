"""The gradient pairs that XGBoost is given: sampled by row key, and on an exact grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.exact import grid, hashing
from orchestrator.exact.arrays import F32, I64, AddUp, Mask
from orchestrator.training.assessor import Assessment, Assessor


@dataclass(frozen=True)
class Pairs:
    gradient: F32
    hessian: F32
    sampled: Mask
    """The rows that take part in the round. The pairs of the others are zero."""


def pairs_for(
    round: int, now: Assessment, rows: Assessor, params: Mapping[str, Any], add_up: AddUp
) -> Pairs:
    gradient, hessian = np.empty_like(now.gradient), np.empty_like(now.hessian)
    sampled = rows.weight > 0

    def count(block: slice) -> I64:
        if params["subsample"] < 1:
            identities = rows.rows.identities[block]
            draws = hashing.draw(identities, hashing.SUBSAMPLE, params["seed"], round)
            sampled[block] &= hashing.below(draws, params["subsample"])
        for source, out in ((now.gradient, gradient), (now.hessian, hessian)):
            np.multiply(source[block], sampled[block, None], out=out[block])
        return np.stack([grid.count_exponents(values[block]) for values in (gradient, hessian)])

    counts = add_up(np.sum(rows.each(count), axis=0))
    coarse, fine = map(grid.quantum, counts)

    def snap(block: slice) -> None:
        gradient[block] = grid.snap(gradient[block], coarse)
        floor = sampled[block, None] * np.float32(fine)
        np.maximum(grid.snap(hessian[block], fine), floor, out=hessian[block])

    rows.each(snap)
    return Pairs(gradient, hessian, sampled)
