"""Deciding how a column is stored, from its role and from what its cells hold."""

from weakref import WeakKeyDictionary

import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.schema import TEXT_ROLES, Kind, Role
from orchestrator.records.workflow import Data, Split
from orchestrator.tables.columns import Columns
from orchestrator.tables.encoding.order import kept_kind
from orchestrator.tables.spelling import TEXT, decide
from orchestrator.tables.survey import is_typed_text
from orchestrator.tables.tally import Tally
from orchestrator.tables.values import cells

_untyped: WeakKeyDictionary[Columns, bool] = WeakKeyDictionary()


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
        return kept_kind(name, split, columns)
    seen = columns.seen(name)
    typed_as_text = {cells.kind_of(type) for type in seen.types} == {"category"}
    if typed_as_text and not (seen.text and seen.text.counts):
        if any(map(pa.types.is_dictionary, seen.types)):
            return "category"
        if role == "label":
            return _text_label_kind(name, data, columns, objective)
        if _are_codes(columns.tally(name), data, columns):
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


def _are_whole(tally: Tally) -> bool:
    """Return whether the cells that are not words are all plain whole numbers."""
    return tally.counts.keys() - {"category"} == {"number"} and "fraction" not in tally.traits


def _have_a_codes_form(tally: Tally) -> bool:
    """Return whether the numbers are padded with zeros, or all of one length, as postcodes are."""
    if not _are_whole(tally):
        return False
    width = max(tally.lengths) if len(tally.lengths) == 1 else 0
    return "padded" in tally.traits or width > 4 or (width == 4 and "not a year" in tally.traits)


def _are_codes(tally: Tally, data: Data, columns: Columns) -> bool:
    """Return whether typed text that could be read as numbers or booleans is meant as text."""
    if _are_whole(tally) and "padded" in tally.traits:
        return True
    are_flags = tally.counts.keys() - {"category"} == {"boolean"}
    may_be = are_flags or _have_a_codes_form(tally) or (_are_whole(tally) and tally.has_few)
    return may_be and not _is_untyped(data, columns)


def _is_untyped(data: Data, columns: Columns) -> bool:
    """Return whether the table is text throughout, even its numbers, so that no type was meant."""

    def holds_amounts(name: str, tally: Tally) -> bool:
        is_class = name in data.labels and _are_whole(tally) and tally.has_few
        if not tally.counts or is_class or _have_a_codes_form(tally):
            return False
        return name not in (data.categorical or ()) and decide(tally).type.holds == "number"

    if columns not in _untyped:
        types = {type for name in columns.names for type in columns.seen(name).types}
        is_text = all(is_typed_text(type) and not pa.types.is_dictionary(type) for type in types)
        _untyped[columns] = is_text and any(holds_amounts(*t) for t in columns.tallies().items())
    return _untyped[columns]


def _text_label_kind(name: str, data: Data, columns: Columns, objective: str | None) -> Kind:
    """Return the kind of a label that is typed as text: classes, unless it holds amounts."""
    tally = columns.tally(name)
    if _classifies(data, objective):
        is_binary = objective in OBJECTIVES and OBJECTIVES[objective].task == "binary"
        are_shares = is_binary and "fraction" in tally.traits and len(tally.values) > 2
        return "number" if are_shares and columns.type(name) != TEXT else "category"
    if objective or len(data.labels) > 1 or not _are_codes(tally, data, columns):
        return columns.kind(name)
    are_numbers = set(tally.counts) == {"number"} and "padded" not in tally.traits
    if are_numbers and len(tally.values) > 2:
        place, cell = tally.examples["number"]
        raise InputError(
            f"{place}, column {quoted(name)}: the label {quoted(cell)} is a whole number typed as "
            "text, so it may be a class or an amount. Set params.objective to multi:softprob for "
            "classes, or to reg:squarederror for amounts."
        )
    return "category"
