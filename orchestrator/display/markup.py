"""Builders of HTML, which escape everything that they did not build themselves."""

import math
import re
from collections.abc import Iterable, Sequence
from html import escape, unescape
from importlib.resources import files

from orchestrator.display.labels import width
from orchestrator.display.text import printable

# In ems. The first three are also in report.css.
_PADDING, _WRAPPED, _SMALL = 1.1, 9, 0.85
_LONGEST_WORD = 14
"""A longer word, such as a path, may be broken anywhere. No number is that long."""
_WIDE_FONT = 1.06
_MOST_UNFOLDED = 25
_MOST_LISTED = 100


class Html(str):
    """Trusted markup, which is not escaped again. `tag` and `joined` make it."""

    __slots__ = ()


def joined(parts: Iterable[object]) -> Html:
    """Concatenate parts as markup. Text is escaped, lists are flattened and None is left out."""
    return Html("".join(map(_markup, parts)))


def _markup(part: object) -> str:
    if isinstance(part, list):
        return joined(part)
    return part if isinstance(part, Html) else "" if part is None else escape(printable(str(part)))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Build an element. `name.a.b` has the classes a and b. In attribute names, _ stands for -."""
    name, *classes = name.split(".")
    spelled = {key.replace("_", "-"): value for key, value in attributes.items()}
    spelled |= {"class": " ".join(classes)} if classes else {}
    inside = "".join(f' {key}="{escape(str(value))}"' for key, value in spelled.items())
    return Html(f"<{name}{inside}>{joined(children)}</{name}>")


def document(title: str, body: object) -> str:
    """Build a whole page, which loads nothing and runs nothing."""
    meta = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    )
    style = Html(files(__package__).joinpath("report.css").read_text())
    head = tag("head", meta, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def unbroken(text: str) -> Html:
    """Keep the words of a short text on one line."""
    return Html(_markup(text).replace(" ", "&#160;"))


def table(head: Sequence[str], rows: Sequence[Sequence[object]], most: int = 200) -> Html:
    """Build a table of up to `most` rows. A heading that ends in a space marks a numeric column.

    The table states how many ems it needs. With less room, report.css turns each row into a block
    of labelled values, so that no column is cut off on a phone or on paper.
    """
    is_number, titles = [title.endswith(" ") for title in head], [title.strip() for title in head]
    grid = [[joined([cell]) for cell in row] for row in (titles, *rows[:most])]
    widths = [[_least_width(c, n) for c, n in zip(row, is_number, strict=True)] for row in grid]
    needs = sum(
        max(_WRAPPED if ems > _LONGEST_WORD else ems for ems in column) + _PADDING
        for column in zip(*widths, strict=True)
    )

    def line(name: str, row: int) -> Html:
        cells = []
        for at, content in enumerate(grid[row]):
            kinds = ".number" if is_number[at] else ""
            if widths[row][at] > _LONGEST_WORD:
                kinds += ".long"
            label = {"data_label": printable(titles[at])} if row and titles[at] else {}
            cells.append(tag(name + kinds, content, **label))
        return tag("tr", cells)

    body = [line("td", row) for row in range(1, len(grid))]
    if len(rows) > most:
        body.append(tag("tr", tag("td.muted", f"and {len(rows) - most:,} more", colspan=len(head))))
    whole = tag("table", tag("thead", line("th", 0)), tag("tbody", body))
    return tag("div.fits", whole, style=f"--needs:{min(math.ceil(needs), 200)}")


def numeric(titles: Iterable[str]) -> list[str]:
    """Mark headings as those of numeric columns."""
    return [f"{title} " for title in titles]


def numbers_table(rows: Sequence[Sequence[str]], most: int = 200) -> Html:
    """Build a table from rows as `text` gives them: headings first, and numbers after a name."""
    (name, *titles), *body = rows
    return table([name.rstrip(), *numeric(titles)], body, most)


def _least_width(cell: Html, is_number: bool) -> float:
    """Estimate the ems that a cell needs: its longest word, and for prose a few words a line."""
    words = [
        width(word) * (_SMALL if part.startswith("<small") else 1)
        for part in re.split(r"(<small.*?</small>)", cell)
        for word in unescape(re.sub("<[^>]*>", " ", part)).split(" ")
    ]
    return max(*words, 0 if is_number else min(sum(words), _WRAPPED)) * _WIDE_FONT


def facts(rows: Iterable[tuple[str, object]]) -> Html:
    return tag("dl", [[tag("dt", name), tag("dd", value)] for name, value in rows if value])


def bullets(lines: Iterable[object]) -> Html | None:
    items = [tag("li", line) for line in lines]
    return tag("ul", items) if items else None


def verdict_box(good: bool | None, headline: str, *details: object) -> Html:
    """Build a green or a red box, or for None a grey one."""
    kind = {True: ".good", False: ".bad", None: ""}[good]
    return tag(f"div.verdict{kind}", tag("strong", headline), *details)


def code(content: object) -> Html:
    return tag("code", content)


def figure(chart: Html, caption: str | None) -> Html:
    return tag("figure", chart, caption and tag("figcaption", caption))


def charts_of(*figures: object) -> Html:
    return tag("div.charts", *figures)


def folded(summary: str, *content: object) -> Html:
    """Hide content on screen until it is asked for. Outside the `details`, it always prints."""
    return joined(
        [
            tag("details", tag("summary", summary)),
            tag("div.folded", *content, data_summary=printable(summary)),
        ]
    )


def listing(summary: str, head: Sequence[str], rows: Sequence[Sequence[object]]) -> Html:
    """Build a table, and fold it under `summary` if it is long."""
    whole = table(head, rows, _MOST_LISTED)
    return whole if len(rows) <= _MOST_UNFOLDED else folded(summary, whole)


def aside(text: str) -> Html:
    return tag("small", unbroken(text))
