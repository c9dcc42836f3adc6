"""The warnings about a run's rows, in words and worst first, from what its manifest records."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from orchestrator.errors import listed, quoted
from orchestrator.records.lineage import Overlap

Kind = Literal["leak", "groups", "chosen", "label", "column", "unchecked", "idle"]
"""From the worst to the least:

- leak, groups: a scored set has training rows, or rows of their groups.
- chosen: a holdout has validation rows, or rows of their groups.
- label: the label is constant.
- column: a feature looks like an id, or loses digits.
- unchecked: some rows could not be compared.
- idle: a feature is constant or always missing, which does no harm.
"""

_ABOUT_A_COLUMN = re.compile(
    r'Column (".*?") (is constant|is always missing|looks like an id.|has \w+(?=.*32-bit))'
)
_MOST_NAMED = 8


@dataclass(frozen=True)
class Caution:
    kind: Kind
    headline: str
    """One short sentence."""
    detail: str
    """The counts, the meaning and the remedy."""
    set: str | None = None
    share: float = 0
    """The share of that set's rows that it is about."""

    @property
    def text(self) -> str:
        opening = self.headline if self.set is None else f"{_title(self.set)}:"
        return f"{opening} {self.detail}".rstrip()


def cautions_of(
    warnings: Sequence[str] | None, overlap: Mapping[str, Overlap] | None = None
) -> list[Caution]:
    """Return what a reader of the metrics should know. Matches that chance explains are not."""
    found = [*_about_columns(warnings or ()), *_about_ancestors(overlap or {})]
    for name, counts in (overlap or {}).items():
        found += _about_set(name, counts)
    return sorted(found, key=lambda each: (get_args(Kind).index(each.kind), -each.share))


def cautions(
    warnings: Sequence[str] | None, overlap: Mapping[str, Overlap] | None = None
) -> list[str]:
    return [caution.text for caution in cautions_of(warnings, overlap)]


def _about_columns(warnings: Sequence[str]) -> Iterator[Caution]:
    """Make one caution of all the columns that have the same thing wrong with them."""
    alike: dict[tuple[Kind, str], list[tuple[str, str]]] = {}
    for text in warnings:
        kind: Kind = "column"
        name, fault = "", text
        if match := _ABOUT_A_COLUMN.match(text):
            name, fault = match.groups()
            if fault == "has labels" or text.endswith(("data.filter.", "filter=.")):
                kind = "label"
            elif fault.startswith("is "):
                kind = "idle"
        alike.setdefault((kind, fault), []).append((name, text))
    for (kind, fault), columns in alike.items():
        names, text = [name for name, _ in columns], columns[0][1]
        end = text.find(". ", len(f"Column {names[0]}")) + 1 or len(text)
        headline, detail = text[:end], text[end + 1 :]
        if len(names) > 1 and kind == "idle":
            headline = f"{len(names):,} columns are {fault.removeprefix('is ')}."
            detail = f"List them under data.drop: {listed(names, _MOST_NAMED)}"
        elif len(names) > 1 and names[0]:
            others = listed(names[1:], _MOST_NAMED)
            detail += f" Much the same holds for {len(names) - 1:,} more ({others})."
        yield Caution(kind, headline, detail)


def _about_ancestors(overlap: Mapping[str, Overlap]) -> Iterator[Caution]:
    runs = dict.fromkeys(run[:12] for found in overlap.values() for run in found.unchecked or ())
    if runs:
        yield Caution(
            "unchecked",
            "The scored rows were not compared with those of every run that this continues.",
            f"The rows of {len(runs):,} run(s) cannot be read ({listed([*runs], _MOST_NAMED)}).",
        )


def _about_set(name: str, found: Overlap) -> Iterator[Caution]:
    def caution(kind: Kind, rows: int, gist: str, rest: str) -> Caution:
        share = _percent(rows / found.of)
        headline = f"{_title(name)}: {share} of its rows {gist}."
        detail = f"{rows:,} of {found.of:,} rows ({share}) {rest}"
        return Caution(kind, headline, detail, name, rows / found.of)

    if found.is_leak:
        rest = f"{_matches(found, 'training')} That is a leak, which flatters its metrics. "
        rest += _why_and_remedy(found)
        yield caution("leak", found.rows, "were trained on, which is a leak", rest)
    if found.group_rows:
        rest = (
            "are in a group that also has training rows. Its metrics do not show how the model "
            "does on new groups."
        )
        yield caution("groups", found.group_rows, "are in groups that were trained on", rest)
    shared = found.in_validation
    flatters = "Any round, winner or calibration that validation chose flatters its metrics."
    if shared and shared.is_leak:
        rest = f"{_matches(shared, 'validation')} {flatters} Remove them from one set."
        yield caution("chosen", shared.rows, "are validation rows too", rest)
    if shared and shared.group_rows and not (shared.is_leak and shared.group_rows <= shared.rows):
        rest = f"are in a group that also has validation rows. {flatters}"
        yield caution("chosen", shared.group_rows, "are in groups of the validation rows", rest)
    if found.without_id:
        gist = "have no id, and were not compared"
        yield caution("unchecked", found.without_id, gist, f"{gist}.")


def _matches(found: Overlap, side: str) -> str:
    same = "the id" if found.by == "id" else "the features and the label"
    earlier = found.parent_rows and f" ({found.parent_rows:,} only in a run that this continues)"
    return f"have {same} of a {side} row{earlier or ''}."


def _why_and_remedy(found: Overlap) -> str:
    if found.by == "id":
        return "Remove them from one set."
    if found.exceeds_chance:
        return f"Chance would explain {found.repeated or 0:.1%}. Remove them from one set."
    return (
        f"At least {found.copies:,} have values too rare to meet by chance. Remove them from one "
        "set, or drop the duplicates before the rows are split."
    )


def _title(name: str) -> str:
    return "Validation" if name == "validation" else f"Holdout {quoted(name)}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else "under 0.1%"
