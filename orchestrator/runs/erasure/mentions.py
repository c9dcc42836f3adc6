"""Finding and blanking an id in what a store records of how its rows were chosen.

Only a manifest's provenance is rewritten, so the run's id and its result stay as they are.
"""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from orchestrator.records.base import Record
from orchestrator.records.manifest import Manifest
from orchestrator.runs.erasure.sought import Sought
from orchestrator.store.erased import BLANK
from orchestrator.tables.values.dates import DAY

R = TypeVar("R", bound=Record)

_TEXTS = {
    *("query", "path", "location", "upstream", "saved_in"),
    *("warnings", "text", "purpose", "limitations"),
}
"""The keys under which a record has free text."""
_EXAMPLES = re.compile(r", such as ([^,]+),(?= that a 32-bit float)")
"""The cells that a finding about a column quotes."""
_SELECTING = ("=", "==", "!=", "in", "not in")


@dataclass
class Redactor:
    sought: Sought
    columns: Collection[str] | None
    """The columns whose filters count, in lower case. By default, all."""
    id_columns: Collection[str]
    """The columns in whose filters a bound counts too, and after whose names a number is the id."""
    numbers: Callable[[], Iterable[np.float32]] = tuple
    """Gives the values in the id's rows."""
    filtered: set[str] = field(default_factory=set)
    """The columns of the filters in which it has been found."""
    seen: set[str] = field(default_factory=set)
    """The columns of all filters."""

    def record(self, record: R) -> R:
        plain = record.plain()
        blanked = self._within(plain, "")
        return record if blanked == plain else record.parse(blanked, "A record without the id")

    def manifests(self, manifests: list[Manifest]) -> dict[str, Manifest]:
        """Seal anew those of a run's manifests that have to change. Return them by old digest.

        One that is taken from the store names the one that trained the run, and comes after it.
        """
        new: dict[str, Manifest] = {}
        for manifest in sorted(manifests, key=lambda m: bool(m.provenance.computed_by)):
            provenance = self.record(manifest.provenance)
            if provenance.computed_by in new:
                trainer = new[provenance.computed_by].digest
                provenance = provenance.model_copy(update={"computed_by": trainer})
            if provenance is not manifest.provenance:
                new[manifest.digest] = Manifest.seal(manifest.result, provenance)
        return new

    @cached_property
    def _numbers(self) -> set[np.float32]:
        return set(self.numbers())

    def _unless_own(self, examples: re.Match[str]) -> str:
        quoted = map(_as_stored, examples[1].split(" and "))
        return examples[0] if self._numbers.isdisjoint(quoted) else ""

    def text(self, text: str) -> str:
        token, text = self.sought.token, _EXAMPLES.sub(self._unless_own, text)
        if self.sought.is_distinctive:
            return BLANK.join(token.sub(BLANK, part) for part in text.split(BLANK))
        if not self.id_columns:
            return text
        names = "|".join(map(re.escape, self.id_columns))
        after_a_name = rf"(?i)(\b(?:{names})\b)((?:\bnot\b|\bin\b|[^a-z/])*)"
        return re.sub(after_a_name, lambda found: found[1] + token.sub(BLANK, found[2]), text)

    def _within(self, value: Any, key: str) -> Any:
        if key == "filter":
            return [[self._condition(*each) for each in conditions] for conditions in value]
        if key == "tags":
            return dict(self.text(f"{k}\0{v}").split("\0", 1) for k, v in value.items())
        if isinstance(value, dict):
            # Under these, the keys are names that the user chose.
            are_names = key in ("holdouts", "prepared", "with_ids", "types", "overlap", "params")
            return {k: self._within(v, "" if are_names else k) for k, v in value.items()}
        if isinstance(value, list):
            return [self._within(item, key) for item in value]
        return self.text(value) if key in _TEXTS and isinstance(value, str) else value

    def _condition(self, column: str, operator: str, operand: Any) -> list[Any]:
        self.seen.add(column)
        name = column.casefold()
        counts = operator in _SELECTING or name in self.id_columns or self.sought.is_distinctive
        if operand is None or not (counts and (self.columns is None or name in self.columns)):
            return [column, operator, operand]
        values = operand if isinstance(operand, list) else [operand]
        is_id = self.sought.are_values(values)
        if is_id.any():
            self.filtered.add(column)
        values = [BLANK if found else value for value, found in zip(values, is_id, strict=True)]
        return [column, operator, values if isinstance(operand, list) else values[0]]


def _as_stored(example: str) -> np.float32 | None:
    """Return the stored form of a number, a duration or a time that a finding quotes."""
    with suppress(ValueError):
        if ":" in example:
            return np.float32(np.datetime64(example, "us").astype(np.int64) / DAY)
        return np.float32(example.removesuffix(" days"))
    return None
