"""How a result shows itself: a short repr, and a notebook view that a higher layer draws."""

import re
import reprlib
from dataclasses import fields
from typing import Any

from orchestrator.records.view import html_of
from orchestrator.released import current_fields

_LONGEST = 400
_BRIEF = reprlib.Repr()
_BRIEF.maxlist, _BRIEF.maxstring, _BRIEF.maxother = 3, 120, 80


class HasNotebookView:
    """The base of all results. Inside a tuple or a log, one takes a few lines at most."""

    def __init_subclass__(cls) -> None:
        # `dataclass` would write a repr of unbounded length, unless the class itself has one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        record: Any = self
        shown: list[str] = []
        for name in (field.name for field in fields(record) if field.repr):
            value = re.sub("([0-9a-f]{12})[0-9a-f]{52}", r"\1...", _BRIEF.repr(getattr(self, name)))
            if len(", ".join([*shown, f"{name}={value}"])) > _LONGEST:
                shown.append("...")
                break
            shown.append(f"{name}={value}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a result that an earlier release pickled the fields that have been added since."""
        vars(self).update(current_fields(type(self), state))

    def _repr_html_(self) -> str | None:
        return html_of(self)
