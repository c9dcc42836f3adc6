"""The hook by which a record or a result gets its notebook view from a higher layer."""

from functools import singledispatch


@singledispatch
def html_of(result: object) -> str | None:
    """Return a value's HTML. `display.notebook_views` registers a function for each type."""
    return None
