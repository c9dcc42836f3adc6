"""Distributed XGBoost training that replays exactly."""

import lazy_loader

from orchestrator import interrupts, released
from orchestrator.compat import imports as _imports

released.install()

# Dask and XGBoost take seconds to import, so each name in __init__.pyi is loaded at its first use.
_lazily, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib import metadata

        return metadata.version(__name__)
    if name in __all__:  # a process that uses no public name, such as a worker, is left alone
        _imports.around_imports(interrupts.whole_import)
    try:
        return _lazily(name)
    except KeyboardInterrupt:
        from orchestrator.errors import interrupted_in_brief

        with interrupted_in_brief():
            raise
