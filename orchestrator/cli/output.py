"""What a command prints when it ends."""

import json
from collections.abc import Iterable
from typing import Any

from typer import Exit

from orchestrator.display.text import printable


def report_on(as_json: bool, fields: dict[str, Any], lines: Iterable[str], ok: bool = True) -> None:
    print(json.dumps(fields) if as_json else "\n".join(map(printable, lines)))
    if not ok:
        raise Exit(1)
