"""The distinct labels of a classification table, and where each first occurs."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import I64
from orchestrator.records.classes import MAX_CLASSES, LabelValue
from orchestrator.tables.readers.parts import Part


def bounded(size: int) -> I64:
    """Pick enough of `size` sorted labels to show that there are too many, and the largest."""
    return np.union1d(np.arange(min(size, MAX_CLASSES + 1)), [size - 1])


@dataclass
class LabelCounts:
    counts: Counter[LabelValue] = field(default_factory=Counter)
    first: dict[LabelValue, str] = field(default_factory=dict)

    def count(self, labels: pa.ChunkedArray, rows: I64, part: Part) -> None:
        distinct = pc.unique(labels).sort()
        codes = pc.index_in(labels, distinct).to_numpy()
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        for at in bounded(len(distinct)):
            value = distinct[int(at)].as_py()
            self.counts[value] += int(counts[at])
            self.first.setdefault(value, part.place(int(rows[firsts[at]])))

    def add(self, later: "LabelCounts") -> None:
        self.counts.update(later.counts)
        self.first = later.first | self.first

    @property
    def places(self) -> dict[LabelValue, str]:
        """Where each label first occurs, rarest first, since that is the likeliest mistake."""
        rarest_first = sorted(self.counts, key=self.counts.__getitem__)
        return {value: self.first[value] for value in rarest_first}
