"""Distributed XGBoost training that replays exactly."""

import lazy_loader

from orchestrator import released

released.install()

# Dask and XGBoost take seconds to import, so each name in __init__.pyi is loaded at its first use.
_lazily, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name != "__version__":
        return _lazily(name)
    from importlib import metadata

    return metadata.version(__name__)
