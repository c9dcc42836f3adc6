"""All that a pickle written by an earlier release needs, and that nothing else may use.

A pickle names each class by its module, and each field by its name at the time.
"""

import pkgutil
from typing import Any

_RENAMED_FIELDS = {"Dataset": {"layout": "table_schema"}}
_RENAMED_CLASSES = {
    ("orchestrator.runs.bundle", "Opened"): "orchestrator.runs.bundle.UnverifiedRun"
}


def current_fields(kind: type, pickled: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled fields of an object of this kind, under today's names."""
    renamed = _RENAMED_FIELDS.get(kind.__name__, {})
    return {renamed.get(name, name): value for name, value in pickled.items()}


def renamed_class(module: str, name: str) -> Any:
    """Return the class that `module` had under `name`."""
    if (module, name) not in _RENAMED_CLASSES:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_RENAMED_CLASSES[module, name])
