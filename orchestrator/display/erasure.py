"""What `find` and `erase` say, as lines and in a notebook."""

from collections.abc import Iterator

from orchestrator.display.markup import bullets, tag, verdict_box
from orchestrator.display.notebook_frame import framed
from orchestrator.errors import listed, quoted
from orchestrator.records.view import html_of
from orchestrator.records.wording import in_python
from orchestrator.results.erasure import Erasure, Holdings


def holdings_lines(found: Holdings) -> Iterator[str]:
    yield _headline(found)
    for title, lines in _sections(found):
        yield f"{title}:"
        yield from (f"  {line}" for line in lines)


@html_of.register
def _view(found: Holdings) -> str:
    sections = [[tag("p", tag("strong", title)), bullets(each)] for title, each in _sections(found)]
    return framed(verdict_box(None, in_python(_headline(found))), *sections)


def _headline(found: Holdings) -> str:
    what = f"{found.rows:,} row(s) in {len(found.datasets):,} dataset(s)"
    records = f"{len(found.records):,} record(s)"
    is_held = found.datasets or found.records
    if not isinstance(found, Erasure):
        return f"Found {what}, and the id in {records}." if is_held else "The id was not found."
    if found.record is None:
        plan = f"Would erase {what}, blank the id in {records}, and clear the caches and leftovers."
        return f"{plan} Nothing was changed. To do it, add --yes."
    done = f"Erased {what}, and blanked the id in {records}."
    return f"{done if is_held else 'The id was not found.'} The record is in {found.record}."


def _sections(found: Holdings) -> list[tuple[str, list[str]]]:
    datasets = [
        f"{each.dataset[:12]}  {each.rows:,} row(s), "
        + (f"by {', '.join(map(quoted, each.columns))}" if each.columns else "without their ids")
        for each in found.datasets
    ]
    runs = [
        f"{each.run[:12]}  {', '.join(f'{name}: {rows:,}' for name, rows in each.sets.items())}"
        for each in found.runs
    ]
    is_erasure = isinstance(found, Erasure)
    similar = [listed(list(map(quoted, found.similar)), 8)] if found.similar else []
    sections = [
        ("Finished an erasure that had been interrupted", getattr(found, "finished", [])),
        ("Datasets", datasets),
        ("Runs, which refit trains without the rows" if is_erasure else "Runs", runs),
        ("Records", found.records),
        ("Spelled otherwise, and so not taken for the id", similar),
        ("Not reached", found.not_reached),
    ]
    return [(title, lines) for title, lines in sections if lines]
