"""Distributed XGBoost training that replays exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orchestrator.errors import (
    ClusterError,
    DamagedError,
    DivergedError,
    EngineFault,
    InputError,
    OrchestratorError,
    StoreError,
)
from orchestrator.events import Notice, Progress, RoundDone

if TYPE_CHECKING:
    from orchestrator.api.functions import (
        evaluate,
        gc,
        list_runs,
        load,
        predict,
        replay,
        rm,
        verify,
    )
    from orchestrator.api.run import Run
    from orchestrator.api.showing import show
    from orchestrator.api.training import train
    from orchestrator.records.manifest import Manifest
    from orchestrator.records.workflow import Workflow
    from orchestrator.runs.evaluate import Evaluation
    from orchestrator.runs.replay import Replay
    from orchestrator.runs.verify import Verification
    from orchestrator.tables.profile import Profile

__all__ = [
    "ClusterError",
    "DamagedError",
    "DivergedError",
    "EngineFault",
    "Evaluation",
    "InputError",
    "Manifest",
    "Notice",
    "OrchestratorError",
    "Profile",
    "Progress",
    "Replay",
    "RoundDone",
    "Run",
    "StoreError",
    "Verification",
    "Workflow",
    "evaluate",
    "gc",
    "list_runs",
    "load",
    "predict",
    "replay",
    "rm",
    "show",
    "train",
    "verify",
]

_MODULES = {
    "Evaluation": "runs.evaluate",
    "Manifest": "records.manifest",
    "Profile": "tables.profile",
    "Replay": "runs.replay",
    "Run": "api.run",
    "Verification": "runs.verify",
    "Workflow": "records.workflow",
    "show": "api.showing",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    """Dask and XGBoost take seconds to import, so they wait until something needs them."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api.functions')}"), name)


def __dir__() -> list[str]:
    return __all__
