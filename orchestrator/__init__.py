"""Distributed XGBoost training that replays exactly."""

from importlib import metadata

import lazy_loader

from orchestrator import released

released.install()

# Dask and XGBoost take seconds to import, so each name in __init__.pyi is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = metadata.version(__name__)
