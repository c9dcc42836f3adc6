"""Builders of HTML, which escape everything that they did not build themselves."""

from collections.abc import Iterable, Sequence
from html import escape

from orchestrator.display.text import printable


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


def table(head: Sequence[str], rows: Sequence[Sequence[object]], most: int = 200) -> Html:
    """Build a table of up to `most` rows. A heading that ends in a space marks a numeric column."""
    kinds = [".number" if title.endswith(" ") else "" for title in head]
    body = [
        tag("tr", [tag(f"td{kind}", cell) for kind, cell in zip(kinds, row, strict=True)])
        for row in rows[:most]
    ]
    if len(rows) > most:
        body.append(tag("tr", tag("td.muted", f"and {len(rows) - most:,} more", colspan=len(head))))
    titles = [tag(f"th{kind}", title.strip()) for kind, title in zip(kinds, head, strict=True)]
    return tag("div.scrolls", tag("table", tag("thead", tag("tr", titles)), tag("tbody", body)))


def facts(rows: Iterable[tuple[str, object]]) -> Html:
    return tag("dl", [[tag("dt", name), tag("dd", value)] for name, value in rows if value])


def bullets(lines: Iterable[object]) -> Html | None:
    items = [tag("li", line) for line in lines]
    return tag("ul", items) if items else None
