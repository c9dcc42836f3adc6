"""Markup and links to files that work in any notebook, trusted or not, and in any theme.

From a notebook that it does not trust, Jupyter removes style sheets and inline SVG. It
keeps `style` attributes and images, so a view is made of those. Text takes the theme's colour.
"""

import os
import re
import sys
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from orchestrator.display.markup import Html, joined, tag
from orchestrator.records.locations import is_url

_RULE = "1px solid rgba(133,144,158,0.4)"
_CELL = f"text-align:left;vertical-align:top;padding:3px 18px 3px 0;border-bottom:{_RULE}"
_AS_TABLE = {
    "<dl>": "<table>",
    "<dt>": '<tr><th class="term">',
    "</dt>": "</th>",
    "<dd>": '<td class="fact long">',
    "</dd>": "</td></tr>",
    "</dl>": "</table>",
}
"""A list of facts becomes a table, since JupyterLab 4.2 drops the styles of a grid."""
_STYLES = {
    "code": "background:transparent;padding:0;white-space:normal",
    "figure": "display:inline-block;vertical-align:top;width:432px;max-width:100%;margin:0 8px 0 0",
    "figcaption": "font-size:90%;margin:2px 0 6px 0",
    "p": "margin:6px 0",
    "ul": "margin:4px 0",
    "h4": "margin:14px 0 0 0",
    "table": "margin:8px 0;border-collapse:collapse;table-layout:auto;font-size:100%",
    "tr": "background:transparent",
    "th": _CELL,
    "td": _CELL,
    "progress": "width:14em;vertical-align:middle;margin-right:8px",
    ".term": "border:0;padding:1px 20px 1px 0;white-space:nowrap",
    ".fact": "border:0;padding:1px 0",
    ".number": "text-align:right",
    ".fits": "overflow-x:auto",
    ".long": "word-break:break-word",
    ".verdict": "margin:6px 0;padding:8px 14px;border-left:4px solid #85909e;"
    "background-color:rgba(133,144,158,0.1)",
    ".good": "border-left-color:#1a9850;background-color:rgba(26,152,80,0.1)",
    ".bad": "border-left-color:#d7263d;background-color:rgba(215,38,61,0.1)",
    ".warnings": "border-left-color:#b7791f;background-color:rgba(232,163,61,0.14)",
}
"""By element and by class. Jupyter drops any declaration that it does not know to be harmless."""
_IMAGE = "max-width:100%;height:auto;margin:6px 8px 0 0;vertical-align:top"


def framed(*content: object) -> str:
    """Return the HTML of a view. `tag` has escaped all text, so each `<` starts an element."""
    markup = re.sub(r"<svg\b.*?</svg>", lambda svg: picture(svg[0]), joined(content), flags=re.S)
    markup = re.sub("</?d[ldt]>", lambda mark: _AS_TABLE[mark[0]], markup)
    return str(as_text(Html(re.sub("<([a-z][a-z0-9]*)([^>]*)>", _styled, markup))))


def as_text(markup: Html) -> Html:
    """Keep MathJax from typesetting `$0-$500`. nbconvert has its version 2, and Jupyter a later."""
    return tag("div.tex2jax_ignore.mathjax_ignore", markup)


def picture(svg: str) -> Html:
    """Return an image that holds a chart. Its size is given, so that a redraw moves nothing."""
    root = ElementTree.fromstring(svg).attrib
    sides = {
        side: re.fullmatch(r"(\d+)(\.\d*)?", root.get(side, "")) for side in ("width", "height")
    }
    size = {side: pixels[1] for side, pixels in sides.items() if pixels}
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    image = tag("img", src=source, alt=root.get("aria-label", "Chart"), style=_IMAGE, **size)
    return Html(image.removesuffix("</img>"))


def _styled(start: re.Match[str]) -> str:
    name, attributes = start.groups()
    classes = re.search(r' class="([^"]*)"', attributes)
    keys = [name, *(f".{each}" for each in (classes[1].split() if classes else ()))]
    style = ";".join(_STYLES[key] for key in keys if key in _STYLES)
    others = re.sub(r' style="[^"]*"', "", attributes)  # those are for the report's style sheet
    return f'<{name}{others} style="{style}">' if style else start[0]


def file_link(location: str) -> Html:
    """Return a link if Jupyter can serve the file, and otherwise just say where it is.

    Jupyter resolves a relative link from the notebook's folder, under any prefix of its own.
    """
    path = None if is_url(location) else _from_notebook(Path(location))
    return tag("code", location) if path is None else tag("a", path, href=quote(path))


def _from_notebook(file: Path) -> str | None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    folder = Path(getattr(shell, "starting_dir", os.curdir)).resolve()  # the user may have moved
    for path in (file, file.resolve()):
        root = folder if path.is_relative_to(folder) else _server_root()
        if root and folder.is_relative_to(root) and path.is_relative_to(root):
            is_hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
            return None if is_hidden else Path(os.path.relpath(path, folder)).as_posix()
    return None


def _server_root() -> Path | None:
    """Return the top folder of the Jupyter server that started this kernel, if it can be found."""
    parent = os.environ.get("JPY_PARENT_PID")
    if parent:
        with suppress(ImportError, OSError):
            from jupyter_server.serverapp import list_running_servers

            for server in list_running_servers():
                if str(server.get("pid")) == parent:
                    return Path(server["root_dir"]).resolve()
    return None
