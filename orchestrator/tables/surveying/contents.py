"""What a source's columns hold, from their Arrow types and the cells of their text together."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.records.column_types import ColumnType, Holds, Types
from orchestrator.tables.surveying.spelling import TEXT, TIMES, Habits, Verdict, decide, habits_of
from orchestrator.tables.surveying.survey import Evidence, Survey, is_typed_text, tally_typed_text
from orchestrator.tables.surveying.tally import Tally
from orchestrator.tables.values import cells

Starmap = Callable[..., Iterable[Any]]
_VALUES: tuple[Holds, ...] = (*TIMES, "duration", "number", "boolean")
"""Of two things that one column holds, the earlier covers the later."""
_TYPES = {holds: ColumnType(holds=holds) for holds in _VALUES}
_ALIKE: dict[Holds, Holds] = {"boolean": "number", "date": "time"}
_NOUNS = {"text": "category", "zoned time": "time with a zone"}


@dataclass(frozen=True)
class Content:
    """What one column holds in all of its parts."""

    held: dict[Holds, str]
    """Each thing that some part holds, and where."""
    verdict: Verdict | None = None
    """The verdict on its text."""

    @property
    def type(self) -> ColumnType:
        if "text" in self.held or len({holds in TIMES for holds in self.held}) > 1:
            return TEXT
        holds: Holds = next((holds for holds in _VALUES if holds in self.held), "number")
        if not self.verdict:
            return _TYPES[holds]
        spelled = self.verdict.type
        return spelled if spelled.holds == holds else spelled.model_copy(update={"holds": holds})

    def doubt(self, name: str) -> InputError | None:
        if self.verdict and self.verdict.problem:
            (place, cell), cause, remedy = self.verdict.problem
            return InputError(
                f"{place}, column {quoted(name)}: {quoted(cell)} {cause}. "
                f"{remedy}, or list the column under data.categorical."
            )
        unlike = {_ALIKE.get(holds, holds): (holds, where) for holds, where in self.held.items()}
        if len(unlike) > 1:
            (one, here), (other, there), *_ = unlike.values()
            return InputError(
                f"Column {quoted(name)} is a {_NOUNS.get(one, one)} in {here} but a "
                f"{_NOUNS.get(other, other)} in {there}. "
                "Give it one type, or list it under data.categorical."
            )
        return None


@dataclass
class Contents:
    """The contents of a source's columns. Typed text is read only when a decision needs it."""

    surveys: Sequence[Survey]
    evidence: Mapping[str, Evidence]
    wanted: Collection[str]
    """The columns in use, whose text is read in one pass."""
    starmap: Starmap
    trained: Types
    """The training table's types, if this is a later one."""
    _tallies: dict[str, Tally] = field(default_factory=dict)

    def of(self, name: str, seen: Evidence, known: ColumnType | None) -> Content:
        held = {_holds(type): at for type, at in seen.types.items() if not is_typed_text(type)}
        typed = next((at for type, at in seen.types.items() if is_typed_text(type)), None)
        if typed and known == TEXT:
            return Content(held | {"text": typed})
        tally = self.tally(name)
        if not tally.counts:  # typed text may have nothing but words such as NA
            return Content(held or ({"text": typed} if typed and not known else {}))
        verdict = Verdict(TEXT) if known == TEXT else decide(tally, known, lambda: self._habits)
        held.setdefault(verdict.type.holds, typed or next(iter(tally.examples.values()))[0])
        return Content(held, verdict)

    def tally(self, name: str) -> Tally:
        seen = self.evidence.get(name) or Evidence()
        if not seen.has_typed_text:
            return seen.text or Tally()
        if name not in self._tallies:
            self._read([name, *self.wanted])
        return self._tallies[name]

    def _read(self, names: Iterable[str]) -> None:
        unread = (name for name in names if name in self.evidence and name not in self._tallies)
        new = {name: Tally() for name in unread if self.evidence[name].has_typed_text}
        calls: list[tuple[Any, ...]] = []
        for found in self.surveys:
            own = [n for n in new if n in found.columns and found.columns[n].has_typed_text]
            if own and found.unread:
                calls += [(piece, found.table, found.unread, own) for piece in found.pieces]
        for tallies in self.starmap(tally_typed_text, calls) if calls else ():
            for name, tally in tallies.items():
                new[name].add(tally)
        for name, tally in new.items():
            tally.add(self.evidence[name].text or Tally())
        self._tallies |= new

    @cached_property
    def _free_tallies(self) -> dict[str, Tally]:
        """The tallies of all columns but those that are said to be categorical."""
        self._read(self.evidence)
        tallies = {name: self.tally(name) for name in self.evidence}
        return {n: tally for n, tally in tallies.items() if n not in _listed(tally, "categorical")}

    @cached_property
    def _habits(self) -> Habits:
        if self.trained:
            held = {n: type for n, type in self.trained.items() if type.holds in _VALUES}
            self._read(held)
            return habits_of((self.tally(name), type) for name, type in held.items())
        tallies = self._free_tallies.items()
        return habits_of((tally, None) for name, tally in tallies if _is_witness(name, tally))

    @cached_property
    def is_untyped(self) -> bool:
        """Whether the table is typed as text throughout, even its amounts, so no type was meant."""
        types = {type for seen in self.evidence.values() for type in seen.types}
        if any(pa.types.is_dictionary(type) or not is_typed_text(type) for type in types):
            return False
        return any(_holds_amounts(name, tally) for name, tally in self._free_tallies.items())


def _is_witness(name: str, tally: Tally) -> bool:
    """Return whether a column tells how others are spelled. An unused 1,2 may be a list."""
    unused = name in (*_listed(tally, "drop"), *_listed(tally, "id"), *_listed(tally, "keep"))
    unused |= name not in [*(_listed(tally, "features") or [name]), *_listed(tally, "labels")]
    return not (unused and tally.are_few_like(r"\d+|[1-9]\d?[.,][1-9]\d?"))


def _holds_amounts(name: str, tally: Tally) -> bool:
    is_class = name in _listed(tally, "labels") and tally.are_whole and tally.has_few
    is_code = is_class or tally.are_padded or tally.have_one_width
    return bool(tally.counts) and not is_code and decide(tally).type.holds == "number"


def _listed(tally: Tally, key: str) -> list[str]:
    """Return the columns that a training table's options list under `key`."""
    return getattr(tally.reading, key, None) or []


def _holds(type: pa.DataType) -> Holds:
    type = type.value_type if pa.types.is_dictionary(type) else type
    if pa.types.is_duration(type):
        return "duration"
    if pa.types.is_date(type):
        return "date"
    if getattr(type, "tz", None):
        return "zoned time"
    kind = cells.kind_of(type)
    return "text" if kind is None or kind == "category" else kind
