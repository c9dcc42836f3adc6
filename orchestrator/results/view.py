"""How a result gets its view in a notebook, without importing the layer that draws it."""

from functools import singledispatch


@singledispatch
def html_of(result: object) -> str | None:
    """Return a result's HTML. `display.views` registers the function that makes it."""
    return None


class HasNotebookView:
    def _repr_html_(self) -> str | None:
        return html_of(self)
