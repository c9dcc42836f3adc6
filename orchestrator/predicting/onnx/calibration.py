"""The steps of `exact/calibration.py`, as ONNX nodes in float64."""

from functools import partial, reduce

import numpy as np

from orchestrator.exact.calibration import LEAST_CHANCE, knots
from orchestrator.predicting.onnx.graph import Graph
from orchestrator.records.calibration import Calibration, Isotonic, Sigmoid

_ROUNDING = 1e-6
"""About how far a runtime's probability may lie from ours, as a share of it."""


def calibrated(graph: Graph, chances: str, calibration: Calibration, add_to_1: bool) -> str:
    """Return the calibrated probabilities, which like `chances` are rows by outputs."""
    wide, columns = graph.cast(chances, np.float64), []
    for at, curve in enumerate(calibration.curves):
        # Older runtimes fuse such nodes under the first one's name, which must not recur.
        column = graph.add("Gather", wide, graph.constant(at, np.int64), axis=1, name=f"curve {at}")
        if isinstance(curve, Isotonic):
            columns.append(_isotonic(graph, column, curve))
        elif isinstance(curve, Sigmoid):
            columns.append(_sigmoid(graph, column, curve))
    if add_to_1:
        total = reduce(partial(graph.add, "Add"), columns)
        has_any = graph.add("Greater", total, graph.constant(0, np.float64))
        even = graph.constant(1 / len(columns))
        shares = (graph.cast(graph.add("Div", each, total), np.float32) for each in columns)
        columns = [graph.add("Where", has_any, share, even) for share in shares]
    return graph.cast(graph.side_by_side(columns), np.float32)


def _sigmoid(graph: Graph, chances: str, curve: Sigmoid) -> str:
    number = partial(graph.constant, type=np.float64)
    clipped = graph.add("Clip", chances, number(LEAST_CHANCE), number(1 - LEAST_CHANCE))
    log_odds = graph.add("Log", graph.add("Div", clipped, graph.add("Sub", number(1), clipped)))
    against = graph.add("Mul", log_odds, number(-curve.slope))
    odds = graph.add("Exp", graph.add("Sub", against, number(curve.intercept)))
    return graph.add("Div", number(1), graph.add("Add", number(1), odds))


def _isotonic(graph: Graph, chances: str, curve: Isotonic) -> str:
    """ONNX has no search of a sorted list, so a row's knot is found a bit at a time."""
    number = partial(graph.constant, type=np.float64)
    x, y, slopes = knots(_with_wider_steps(curve))
    bits = max((len(x) - 1).bit_length(), 1)
    starts = number(np.pad(x, (0, 2**bits - len(x)), constant_values=2))
    inside, at = graph.add("Max", chances, number(x[0])), graph.constant([0], np.int64)
    for bit in reversed(range(bits)):
        later = graph.add("Add", at, graph.constant(2**bit, np.int64))
        at = graph.add(
            "Where", graph.add("Less", inside, graph.add("Gather", starts, later)), at, later
        )
    past = graph.add("Sub", inside, graph.add("Gather", starts, at))
    rise = graph.add("Mul", graph.add("Gather", number(slopes), at), past)
    return graph.add("Add", graph.add("Gather", number(y), at), rise)


def _with_wider_steps(curve: Isotonic) -> Isotonic:
    """Many rows lie at the very end of a step. Rounding should not push them onto its slope."""
    x, y = np.array(curve.x), np.array(curve.y)
    if len(x) == 1:
        return curve
    reach = np.minimum(_ROUNDING * x[1:], np.diff(x) / 3)
    ends, levels = np.c_[x[:-1] + reach, x[1:] - reach], np.c_[y[:-1], y[1:]]
    return Isotonic.model_construct(x=ends.ravel().tolist(), y=levels.ravel().tolist())
