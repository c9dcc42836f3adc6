"""Finding the columns that would train without an error, but not as was meant.

Each part of a table is observed where it is encoded. Observations are small, and add up to the
same in any order.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.errors import InputError, listed, quoted
from orchestrator.exact.arrays import I64, Array
from orchestrator.records.findings import Finding
from orchestrator.records.parameters import GENERAL, normalise
from orchestrator.records.schema import Column, Schema
from orchestrator.records.workflow import Data
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.encoding.roles import expand_list_columns
from orchestrator.tables.quality import identifiers, rounding
from orchestrator.tables.values.cells import joined
from orchestrator.tables.values.dates import DAY
from orchestrator.tables.values.distinct import Common, Distinct, count_numbers, count_small

Report = tuple[list[str], list[Finding]]

_MAX_BIN = GENERAL["max_bin"].default
_PLACEHOLDERS = [0, -1, -9, -99, -999, -9999, np.inf]
_HEAD = 100
_NARROW = 0.01
"""Fractions have a large offset if their range is at most this share of their size."""
_LARGE = 2**20
"""So have those that all lie past this, where a float32 has eighths at best."""
_EXACT_IN_FLOAT32 = 2**24


@dataclass
class _Observed:
    column: Column
    is_duration: bool
    rows: int = 0
    whole: bool = True
    low: float = np.inf
    high: float = -np.inf
    """The range of the numbers, apart from those that often stand for no value."""
    distinct: Distinct | None = None
    common: Common | None = None
    """Of the numbers that may be rounded, if it has any."""
    small: I64 | None = None
    """The rows that have each number, of the batches that have only whole ones from 0 to 255."""

    @property
    def is_plain(self) -> bool:
        """Whether it holds fractions with no large offset, of which float32 rounds only noise.

        More rows cannot change that, so such a column needs no further look.
        """
        wide = self.high - self.low > _NARROW * max(abs(self.low), abs(self.high))
        return wide and self.low < _LARGE and not self.whole and not self.is_duration

    def observe(self, values: pa.Array) -> None:
        self.rows += len(values)
        if self.column.is_text:
            self._count(identifiers.distinct_text(values))
            return
        if self.is_plain:
            self._count(None)
            return
        numbers = values.cast(pa.int64()) if pa.types.is_timestamp(values.type) else values
        small = count_small(numbers)
        if small is None:
            self._take(*count_numbers(numbers))
        else:
            self._add_small(small)

    def _add_small(self, counts: I64) -> None:
        fewer, more = sorted([counts, counts[:0] if self.small is None else self.small], key=len)
        self.small = more.copy()
        self.small[: len(fewer)] += fewer

    def settle(self) -> None:
        """Take in the small numbers, which were only counted since that is many times cheaper."""
        if self.small is not None:
            distinct = np.flatnonzero(self.small)
            self._take(distinct, self.small[distinct])
            self.small = None

    def _take(self, distinct: Array, counts: I64) -> None:
        """Take in ascending numbers, which end with any NaN."""
        floats, few = distinct.astype(np.float64), len(_PLACEHOLDERS) + 2
        ends = floats[:few].tolist() + floats[-few:].tolist()
        ends = [end for end in ends if end not in _PLACEHOLDERS and not math.isnan(end)]
        fractions = np.floor(floats) < floats
        self.widen(min(ends, default=np.inf), max(ends, default=-np.inf), not fractions.any())
        at_risk = (np.abs(floats) >= _EXACT_IN_FLOAT32) | fractions
        common = Common.of(floats[at_risk], counts[at_risk]) if at_risk.any() else None
        self._count(Distinct.of_numbers(distinct, counts), common)

    def widen(self, low: float, high: float, whole: bool) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.whole &= whole

    def _count(self, more: Distinct | None, common: Common | None = None) -> None:
        if self.is_plain:
            self.distinct = self.common = None
        elif more is not None:
            self.distinct = more if self.distinct is None else self.distinct + more
            self.common = self.common + common if self.common and common else self.common or common

    def add(self, other: "_Observed") -> None:
        self.rows += other.rows
        self.widen(other.low, other.high, other.whole)
        self._count(other.distinct, other.common)
        if other.small is not None:
            self._add_small(other.small)

    def warning(self) -> str | None:
        """Return what is odd about the column, though it does no harm."""
        name, distinct = quoted(self.column.name), self.distinct
        is_feature = self.column.role == "feature"
        remedy = "List it under data.drop" if is_feature else "Check data.label and data.filter"
        if distinct is not None and len(distinct) == 0:
            return f"Column {name} is always missing. {remedy}."
        if distinct is not None and len(distinct) == 1 and distinct.rows == self.rows > 1:
            return f"Column {name} is constant. {remedy}."
        return None

    def finding(self) -> Finding | None:
        column, distinct = self.column, self.distinct
        if distinct is None or len(distinct) < 2:
            return None
        name, unit = quoted(column.name), DAY if column.kind == "time" else 1
        found = partial(Finding, column=column.name, chosen_by="data.features")
        if column.role == "label":
            if column.is_text or not rounding.loses_spread(distinct, unit):
                return None
            return found(
                text=f"Column {name} has labels from {self._shown(self.low)} to "
                f"{self._shown(self.high)}, too close together for a 32-bit float. Subtract an "
                "offset or, if they are classes, list the column under data.categorical.",
                chosen_by=None,
            )
        if column.is_text:
            if not identifiers.text_is_id(column.name, distinct):
                return None
            return found(
                text=f"Column {name} looks like an id. Trees can only memorise it, and since "
                f"{name} is text, the model's file would list all its values. List it under "
                "data.id or data.drop.",
                chosen_by="data.categorical or data.features",
            )
        is_whole = column.kind == "number" and self.whole and not self.is_duration
        if is_whole and identifiers.numbers_are_id(column.name, distinct):
            return found(
                text=f"Column {name} looks like an id or a serial number. If the rows were sorted "
                "when they were numbered, it gives the label away. List it under data.id or "
                "data.drop."
            )
        if self.common is None:
            return None
        merges = [rounding.find_merge(distinct, unit, self.whole)]
        if distinct.is_sample:
            merges.append(rounding.find_common_merge(self.common, self.rows, unit, self.whole))
        merge = min(filter(None, merges), key=lambda merge: merge.bins, default=None)
        if merge is None:
            return None
        what, remedy = self._merged()
        examples = " and ".join(dict.fromkeys(map(self._shown, (merge.low, merge.high))))
        return found(
            text=f"Column {name} has {what}, such as {examples}, that a 32-bit float cannot tell "
            "apart, though the bins "
            f"could. {remedy}.",
            bins=merge.bins,
        )

    def _shown(self, value: float) -> str:
        if self.column.kind == "time":
            return str(np.datetime64(int(value), "us")).replace("T", " ").removesuffix(".000000")
        return repr(float(value)).removesuffix(".0") + (" days" if self.is_duration else "")

    def _merged(self) -> tuple[str, str]:
        """Return what the column holds, and how to keep such values apart."""
        if self.column.kind == "time" or self.is_duration:
            remedy = "Replace it by two columns, of its whole days and of the seconds left over"
            return "durations" if self.is_duration else "times", remedy
        if not self.whole:
            return "numbers", "Subtract an offset"
        return "whole numbers", (
            "Subtract an offset, or list it under data.id or data.categorical. Dates such as "
            '20240103 in text take data.date_format: "%Y%m%d"'
        )


def _extents_of_heads(exact: Mapping[int, pa.Array]) -> dict[int, tuple[float, float, bool]]:
    """Return the range of each float's first rows, and whether they are whole.

    That shows most columns to be plain, in a few calls for all of them.
    """
    floats = {at: values for at, values in exact.items() if pa.types.is_floating(values.type)}
    if not floats:
        return {}
    heads = pa.record_batch([*floats.values()], [*map(str, floats)])[:_HEAD]
    rows = heads.to_tensor(null_to_nan=True).to_numpy()
    counted = np.where(np.isin(rows, _PLACEHOLDERS), np.nan, rows)
    low = np.fmin.reduce(counted, initial=np.inf).tolist()
    high = np.fmax.reduce(counted, initial=-np.inf).tolist()
    whole = (~(np.floor(rows) < rows).any(0)).tolist()
    return dict(zip(floats, zip(low, high, whole, strict=True), strict=True))


@dataclass
class Quality:
    """What has been observed of the features and the labels, by their positions in the schema."""

    columns: dict[int, _Observed] = field(default_factory=dict)

    def observe(self, encoder: Encoder, encoded: pa.Table, exact: Mapping[int, pa.Array]) -> None:
        """Take in `encoded` rows, whose numbers and times were `exact` before they were rounded."""
        if not encoded.num_rows:
            return
        extents = _extents_of_heads(exact)
        for at, column in enumerate(encoder.columns):
            if column.role in ("feature", "label"):
                if at not in self.columns:
                    type = encoder.types.get(column.name)
                    self.columns[at] = _Observed(column, bool(type and type.holds == "duration"))
                if at in extents:
                    self.columns[at].widen(*extents[at])
                values = joined(encoded[at]) if column.is_text else exact[at]
                self.columns[at].observe(values)

    def add(self, other: "Quality") -> None:
        for at, found in other.columns.items():
            if at not in self.columns:
                self.columns[at] = _Observed(found.column, found.is_duration)
            self.columns[at].add(found)

    def report(self, max_bin: int = _MAX_BIN) -> Report:
        """Return the warnings for a run with this `max_bin`, and the findings for any run."""
        warnings, findings = [], []
        for observed in self.columns.values():
            observed.settle()
            finding = observed.finding()
            holds = finding and finding.holds(max_bin)
            warnings.append(finding.text if finding and holds else observed.warning())
            findings.append(finding)
        return list(filter(None, warnings)), list(filter(None, findings))


def max_bin_of(params: Mapping[str, Any]) -> int:
    given = {name: value for name, value in params.items() if name == "max_bin"}
    return int(normalise(given, lambda _: None).get("max_bin", _MAX_BIN))


def unchosen(findings: Iterable[Finding], data: Data, schema: Schema, apart: bool) -> list[Finding]:
    """Leave out the findings about features that the user named, or passed `apart` from labels."""
    named = set(expand_list_columns(data.categorical or (), schema))
    chosen = apart or data.features
    return [
        found for found in findings if not (found.chosen_by and (chosen or found.column in named))
    ]


def refuse(findings: Iterable[Finding], params: Mapping[str, Any]) -> None:
    """Raise for the first of the findings that holds under these parameters."""
    held = [found for found in findings if found.holds(max_bin_of(params))]
    if not held:
        return
    first, *others = held
    message = first.text
    if first.chosen_by:
        message += f" To train on it all the same, name it in {first.chosen_by}."
    if others:
        names = listed([quoted(found.column) for found in others], 8)
        message += f" Much the same holds for {names}, as `show` explains."
    raise InputError(message)
