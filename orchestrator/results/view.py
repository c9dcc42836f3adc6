"""The hook that gives a result its notebook view without importing the layer that draws it."""

from functools import singledispatch


@singledispatch
def html_of(result: object) -> str | None:
    """Return a result's HTML. `display.views` registers a function for each type."""
    return None


class HasNotebookView:
    def _repr_html_(self) -> str | None:
        return html_of(self)
