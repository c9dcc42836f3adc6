"""Deciding how a column is stored, from its role and from what its cells hold."""

import re

import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.records.column_types import ColumnType
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.schema import TEXT_ROLES, Kind, Role
from orchestrator.records.workflow import Data, Reading, Split
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.spelling import TEXT, kind_of_values
from orchestrator.tables.surveying.tally import Tally
from orchestrator.tables.types.literals import form_of
from orchestrator.tables.values import cells

_AMOUNT = re.compile(
    r"(?i)^(?!.*(code|id|no|key)$).*(amount|price|cost|salary|wage|income|revenue|sales|balance"
    r"|value|total|weight|mileage|distance|population)"
)
"""Names under which numbers of one length are no codes."""
_THREE_PARTS = re.compile(r"(?=.*\b\d\b)\d+([.,]\d+){2,}")
"""One part has a single digit, unlike those of most dates."""


def stored_kind(
    name: str,
    role: Role,
    data: Data,
    split: Split | None,
    columns: Columns,
    objective: str | None = None,
) -> Kind:
    if role in ("weight", "base_margin", "exposure"):
        return _amount_kind(name, columns)
    if role == "label" and _is_survival_time(data, objective):
        if columns.type(name).holds == "boolean":
            raise InputError(
                f"The label {quoted(name)} is true or false, so it is no survival time. "
                "Pass an event and its time apart from the features, as in "
                'train(X, frame[["event", "time"]]).'
            )
        if len(data.labels) == 2:
            return _amount_kind(name, columns)
    column, _ = columns.position(name) or (name, 0)
    if role in ("id", "group") or any(n in (data.categorical or []) for n in (name, column)):
        return "category"
    if role in TEXT_ROLES:
        return _kept_kind(name, split, columns)
    seen = columns.seen(name)
    typed_as_text = {cells.kind_of(type) for type in seen.types} == {"category"}
    if typed_as_text and not (seen.text and seen.text.counts):
        if any(map(pa.types.is_dictionary, seen.types)):
            return "category"
        if role == "label":
            return _text_label_kind(name, data, columns, objective)
        if _are_codes(name, columns):
            return "category"
    elif role == "label" and _classifies(data, objective):
        tally = columns.tally(name)
        if tally.counts.keys() & {"month", "duration", "span"}:
            return "category"
    return columns.kind(name)


def _amount_kind(name: str, columns: Columns) -> Kind:
    """Return the kind of a column that can only be numbers. The encoder refuses any word."""
    doubt = columns.doubt(name)
    if doubt and set(columns.tally(name).counts) <= {"number", "numeral"}:
        raise doubt
    return "number"


def _is_survival_time(data: Data, objective: str | None) -> bool:
    are_bounds = len(data.labels) == 2 and not data.has_targets(objective)
    return are_bounds or objective == "survival:cox"


def _classifies(data: Data, objective: str | None) -> bool:
    facts = OBJECTIVES.get(objective or "")
    return facts.classifies if facts else data.positive is not None


def _are_codes(name: str, columns: Columns) -> bool:
    """Return whether typed text that resembles numbers or booleans is meant as text."""
    tally = columns.tally(name)
    spellings = tally.counts.keys() - {"category"}
    if tally.is_wordy or not spellings or tally.are_padded:
        return True
    are_levels = (tally.has_few and tally.are_whole) or _are_versions(tally) or _are_tiers(tally)
    are_postcodes = tally.have_one_width and not _AMOUNT.search(name)
    may_be = are_levels or are_postcodes or spellings == {"boolean"}
    return may_be and not columns.contents.is_untyped


def _are_versions(tally: Tally) -> bool:
    """Return whether a few cells are versions or lists, as 1.2.10, 1,2,3, or 1.1 and 1.10 are."""
    if tally.are_few_like(r"\d+\.\d+") and len(set(map(float, tally.values))) < len(tally.values):
        return True
    has_three_parts = any(map(_THREE_PARTS.fullmatch, tally.values | tally.words))
    return has_three_parts and tally.are_few_like(r"[1-9]?\d([.,][1-9]?\d)*")


def _are_tiers(tally: Tally) -> bool:
    """Return whether a few cells, such as 10% and 20%, have symbols that no option takes away."""
    has_options = tally.reading and (tally.reading.symbols or tally.reading.decimal)
    return "numeral" in tally.counts and not has_options and tally.are_few_like(r"[$€£]?\d+%?")


def _text_label_kind(name: str, data: Data, columns: Columns, objective: str | None) -> Kind:
    """Return the kind of a label that is typed as text: classes, unless it holds amounts."""
    tally = columns.tally(name)
    if _classifies(data, objective):
        is_binary = objective in OBJECTIVES and OBJECTIVES[objective].task == "binary"
        are_shares = is_binary and "fraction" in tally.traits and len(tally.values) > 2
        return "number" if are_shares and columns.type(name) != TEXT else "category"
    if objective or len(data.labels) > 1 or not _are_codes(name, columns):
        return columns.kind(name)
    are_numbers = tally.are_whole and not tally.are_padded and not tally.counts["category"]
    if are_numbers and len(tally.values) > 2:
        place, cell = tally.examples["number"]
        raise InputError(
            f"{place}, column {quoted(name)}: the label {quoted(cell)} is a whole number typed as "
            "text, so it may be a class or an amount. Set params.objective to multi:softprob for "
            "classes, or to reg:squarederror for amounts."
        )
    return "category"


def _kept_kind(name: str, split: Split | None, columns: Columns) -> Kind:
    """Return the kind of a column that is kept, or that rows are partitioned or split by."""
    # Released dataset ids hold such dates as text, unless a split needed their order.
    ordered = split is not None and split.column == name
    if ordered and split and columns.spelling(name) == "slashed":
        ordered = isinstance(split.start, str) and not re.match(r"\d{4}(/\d\d|$)", split.start)
    return columns.kind(name, strict=False, dates=("slashed", "written") if ordered else ())


def order_kind(name: str, split: Split, data: Data, columns: Columns) -> Kind | None:
    """Return the kind to store a split's column in besides its text, if that does not sort."""
    doubt = columns.doubt(name)
    if doubt and name not in (*(data.id or ()), *(data.categorical or ())):
        raise doubt
    type, tally = columns.type(name), columns.tally(name)
    if kind_of_values(type) == "time":
        points = [point for point in (split.start, split.until) if isinstance(point, str)]
        return None if _sorts_as_text(tally, type, points) else "time"
    reading = type.reading(tally.reading or Reading())
    is_spelled = type.holds == "number" and (reading.decimal or reading.symbols)
    return "number" if is_spelled or type.holds == "duration" else None


def _sorts_as_text(tally: Tally, type: ColumnType, points: list[str]) -> bool:
    """Return whether the alphabet orders these dates rightly, and the `points` among them."""
    if len(tally.counts) != 1:
        return False
    (spelling,), ((_, cell),) = tally.counts, tally.examples.values()
    if spelling not in ("time", "slashed") and len(tally.lengths) > 1:
        return False
    if not re.match(r"\d{4}\W\d\d($|\W\d\d)", cell) or (type.date_format or "%Y")[1] != "Y":
        return False
    example = pa.array([cell[: min(tally.lengths)]], pa.large_string())
    if "offset" in tally.traits and any(re.search(r":\d\d[-+Z]", point) for point in points):
        return False
    return all(cells.matching(example, form_of(point) or "^$").all() for point in points)
