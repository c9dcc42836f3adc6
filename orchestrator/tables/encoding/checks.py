"""The checks that a column's values must pass, given its role."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError, quoted
from orchestrator.exact.arrays import F32, I64, Mask
from orchestrator.records.objectives import LabelRange
from orchestrator.records.schema import ClassValue, Role
from orchestrator.tables.readers.parts import Batch
from orchestrator.tables.values import sparse
from orchestrator.tables.values.cells import BadCell, mask_of, refuse

RANGES: dict[LabelRange, tuple[Callable[[F32], Mask], str]] = {
    "unit": (lambda y: (y < 0) | (y > 1), "from 0 to 1"),
    "nonnegative": (lambda y: y < 0, "of 0 or more"),
    "positive": (lambda y: y <= 0, "above 0"),
    "above -1": (lambda y: y <= -1, "above -1"),
    "0 or 1": (lambda y: (y != 0) & (y != 1), "of 0 or 1"),
    "grade": (
        lambda y: (y < 0) | (y > 31) | (y != np.floor(y)),
        "that are whole numbers from 0 to 31, unless ndcg_exp_gain is false",
    ),
}
_TWO_TARGETS = ". If the two labels are no survival bounds, set params.objective"


@dataclass(frozen=True)
class LabelRule:
    objective: str
    range: LabelRange
    classes: list[ClassValue] | None = None
    """The classes of the training data, when other data is being read."""
    probabilities: bool = False
    """Whether values between the classes 0 and 1 are labels too."""
    counted: bool = False
    """Whether the classes are still to be found, so that the distinct labels are needed."""

    def check(self, labels: F32 | pa.Array) -> None:
        unseen = "the class {} does not occur in the training data"
        if not isinstance(labels, np.ndarray):
            if self.classes:
                known = pc.is_in(labels, pa.array(self.classes, pa.large_string()))
                refuse(~mask_of(known), labels, unseen)
            return
        range = "unit" if self.probabilities else self.range
        if range in RANGES:
            outside, wanted = RANGES[range]
            problem = f"the label {{}} is out of range: {self.objective} takes labels {wanted}"
            if self.objective == "survival:aft":
                problem += _TWO_TARGETS
            refuse(outside(labels), labels, problem)
        if self.classes and not self.probabilities:
            refuse(~np.isin(labels, np.array(self.classes, np.float32)), labels, unseen)


def check_role(values: F32, role: Role) -> None:
    if role == "weight":
        refuse(values < 0, values, "the weight {} is negative")
    if role == "exposure":
        refuse(values <= 0, values, "the exposure {} is not above 0")


def check_bounds(lower: F32, upper: F32) -> None:
    refuse(upper < lower, upper, "the upper bound {} is below the lower bound" + _TWO_TARGETS)
    refuse(upper == 0, upper, "the upper bound {} is not above 0" + _TWO_TARGETS)


@contextmanager
def located(batch: Batch, rows: I64, name: str) -> Iterator[None]:
    """Turn a bad cell into an error that names its file, row and column."""
    try:
        yield
    except BadCell as error:
        place = batch.part.place(int(rows[error.index]))
        name = error.column if isinstance(error, sparse.BadEntry) else name
        raise InputError(f"{place}, column {quoted(name)}: {error.problem}.") from None
