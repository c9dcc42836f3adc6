"""To be deleted once nothing imports it."""

from types import SimpleNamespace

ENGINES = {"portable": SimpleNamespace(exact=True), "pinned": SimpleNamespace(exact=False)}
