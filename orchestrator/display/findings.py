"""Ranked findings as lines of text and as a box, for the terminal, a notebook and the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import wrap

from orchestrator.display.markup import Html, bullets, tag
from orchestrator.display.text import count, printable
from orchestrator.results.findings import Finding, warnings_among

_LINES, _LETTERS = 19, 42
"""The lines that a phone's first screen has for headlines, and about how long each is."""
_IN_FULL = 3
"""So few warnings fit there with their details."""
_ON_A_DESK, _MOST = 20, 200


def leading(findings: Sequence[Finding], most: int) -> list[Finding]:
    """Choose `most`, in their order. Many of one kind do not crowd out the worst of another."""
    seen: Counter[str] = Counter()
    turns = []
    for each in findings:
        turns.append(seen[each.kind])
        seen[each.kind] += 1
    chosen = sorted(range(len(findings)), key=turns.__getitem__)[:most]
    return [findings[at] for at in sorted(chosen)]


def _title(warnings: Sequence[Finding], most: int) -> str:
    order = f", of which {most} are shown" if warnings[most:] else ", worst first"
    return count(len(warnings), "warning") + (order if warnings[1:] else "")


def lines(findings: Sequence[Finding]) -> Iterator[str]:
    warnings = warnings_among(findings)
    if warnings:
        yield f"{_title(warnings, _ON_A_DESK)}:"
    for each in leading(warnings, _ON_A_DESK):
        yield printable(f"  {each.headline} {each.detail}".rstrip())
    for each in [each for each in findings if each.kind == "note"][:_ON_A_DESK]:
        yield printable(f"Note: {each.headline} {each.detail}".rstrip())


def box(findings: Sequence[Finding]) -> Html | None:
    """Build a notebook's box of warnings."""
    warnings = warnings_among(findings)
    return _box(warnings, _ON_A_DESK, _list(leading(warnings, _ON_A_DESK), None))


def first_screen(findings: Sequence[Finding], claimed: Html) -> Html | None:
    """Build the report's box of warnings, with `claimed` after those that only a manifest says."""
    warnings = warnings_among(findings)
    if _fit_in_full(warnings):
        return _box(warnings, _IN_FULL, _list(warnings, claimed))
    most = min(len(warnings), _LINES)
    while most > 1 and _height(leading(warnings, most), False) > _LINES:
        most -= 1
    headlines = [tag("li", each.headline, _mark(each, claimed)) for each in leading(warnings, most)]
    link = tag("p", tag("a", "All warnings, in full", href="#warnings"))
    return _box(warnings, most, tag("ol", headlines), link)


def section(findings: Sequence[Finding], claimed: Html) -> list[Html | None] | None:
    """List the warnings in full, unless the first screen has room for that."""
    warnings = warnings_among(findings)
    if _fit_in_full(warnings):
        return None
    more = tag("p.muted", f"and {len(warnings) - _MOST:,} more") if warnings[_MOST:] else None
    return [_list(leading(warnings, _MOST), claimed), more]


def _fit_in_full(warnings: Sequence[Finding]) -> bool:
    return len(warnings) <= _IN_FULL and _height(warnings, True) <= _LINES


def _height(warnings: Sequence[Finding], in_full: bool) -> int:
    def text(each: Finding) -> str:
        detail, mark = each.detail if in_full else "", "(claimed)" if each.claimed else ""
        return f"{each.headline} {detail} {mark}"

    return sum(len(wrap(text(each), _LETTERS)) for each in warnings)


def notes(findings: Sequence[Finding], others: Sequence[str], claimed: Html | None) -> Html | None:
    slight = [each for each in findings if each.kind == "note"][:_ON_A_DESK]
    return bullets([*([f"{n.headline} {n.detail}", _mark(n, claimed)] for n in slight), *others])


def _box(warnings: Sequence[Finding], most: int, *content: Html) -> Html | None:
    if not warnings:
        return None
    colour = ".bad" if warnings[0].kind == "check" else ""
    return tag(f"div.verdict.warnings{colour}", tag("strong", _title(warnings, most)), *content)


def _list(findings: Sequence[Finding], claimed: Html | None) -> Html:
    items = (
        tag("li", tag("b", each.headline), f" {each.detail}", _mark(each, claimed))
        for each in findings
    )
    return tag("ol", list(items))


def _mark(finding: Finding, claimed: Html | None) -> list[object] | None:
    return [" ", claimed] if claimed and finding.claimed else None
