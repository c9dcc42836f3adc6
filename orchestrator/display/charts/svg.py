"""SVG: making matplotlib's small and fit to stand in a page, and the `Figure` that users get."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from orchestrator.display.markup import Html, tag
from orchestrator.display.notebook_frame import picture
from orchestrator.display.text import printable
from orchestrator.errors import InputError, suggesting_keywords
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.store.folder import Folder

_NAMESPACE = "http://www.w3.org/2000/svg"
_SCALE = 1.2
"""Pixels to a chart's unit, where there is room. On a phone and on paper it is about 1."""
_GAP = 8
_EXCESS_DIGITS = re.compile(r"(\.\d\d)\d+")
_REFERENCE = re.compile(r"(?<=url\(#)\w+|(?<=^#)\w+")


@dataclass(frozen=True, repr=False)
class Figure:
    """An SVG picture that a notebook shows, and that can be saved."""

    svg: str

    def __repr__(self) -> str:
        return f"<Figure: {len(self.svg):,} characters of SVG>"

    def _repr_html_(self) -> str:
        """Give an image, which Jupyter shows also in a notebook that it does not trust."""
        return str(picture(self.svg))

    def _repr_svg_(self) -> str:
        return self.svg

    @suggesting_keywords
    def save(self, file: Location) -> None:
        """Write the picture to an .svg file. Any other name is refused."""
        path = absolute(file)
        if not path.lower().endswith(".svg"):
            raise InputError(
                f"{public(path)}: a chart is saved as SVG, so the name should end in .svg. "
                "A converter such as rsvg-convert makes a PNG or a PDF of that."
            )
        Folder(parent(path)).write(path.rpartition("/")[2], self.svg.encode())


def tooltip(text: str) -> str:
    """Return a text as an artist's URL. matplotlib has no tooltips, so `cleaned` makes them."""
    return f"tip:{quote(printable(text), safe='')}"


def cleaned(document: str, label: str) -> Html:
    """Rewrite a document of matplotlib's as one element, with ids that only this picture has."""
    root = ElementTree.fromstring(document)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
    targets = (
        target
        for element in root.iter()
        for key in ("href", "clip-path")
        for target in _REFERENCE.findall(element.get(key, ""))
    )
    prefix = hashlib.sha256(f"{label}{document}".encode(errors="replace")).hexdigest()[:8]
    ids = {old: f"c{prefix}-{at}" for at, old in enumerate(dict.fromkeys(targets))}
    _, _, width, height = map(float, root.attrib["viewBox"].split())
    return _picture(width, height, label, [_rewritten(child, ids) for child in root])


def _rewritten(element: Element, ids: dict[str, str]) -> object:
    if element.tag in ("style", "metadata"):  # inline, a style sheet would apply to the whole page
        return None
    content = element.text if element.tag == "text" else [_rewritten(c, ids) for c in element]
    if element.tag == "a":
        return tag("g", tag("title", unquote(element.attrib["href"].removeprefix("tip:"))), content)
    kept: dict[str, str] = {}
    for key, value in element.items():
        if key == "id":
            kept |= {key: ids[value]} if value in ids else {}
        elif key in ("href", "clip-path"):
            kept[key] = _REFERENCE.sub(lambda match: ids[match[0]], value)
        elif key == "style":
            rules = (rule.replace(": ", ":").strip() for rule in value.split(";"))
            kept[key] = ";".join(rule for rule in rules if not rule.startswith("font-family"))
        elif not value.startswith("rotate(-0 "):
            kept[key] = " ".join(_EXCESS_DIGITS.sub(r"\1", value).split())
    return content if element.tag == "g" and not kept else tag(element.tag, content, **kept)


def _picture(width: float, height: float, label: str, content: object) -> Html:
    return tag(
        "svg",
        content,
        xmlns=_NAMESPACE,
        role="img",
        aria_label=printable(label),
        viewBox=f"0 0 {width:g} {height:g}",
        width=f"{width * _SCALE:g}",
        height=f"{height * _SCALE:g}",
        font_family="system-ui, sans-serif",
        stroke_linejoin="round",
    )


def stacked(charts: Sequence[Html], label: str = "Charts") -> Figure:
    """Arrange charts in one figure, two to a row."""
    placed, top, right = [], 0.0, 0.0
    for start in range(0, len(charts), 2):
        left, tallest = 0.0, 0.0
        for chart in charts[start : start + 2]:
            size = ElementTree.fromstring(chart).attrib
            place = f"scale({1 / _SCALE:.6f}) translate({left:g} {top:g})"
            placed.append(tag("g", chart, transform=place))
            left += float(size["width"]) + _GAP
            tallest = max(tallest, float(size["height"]))
        top, right = top + tallest + _GAP, max(right, left)
    paper = tag("rect", width="100%", height="100%", fill="#ffffff")
    return Figure(str(_picture(right / _SCALE, top / _SCALE, label, [paper, placed])))
