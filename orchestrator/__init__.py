"""Distributed XGBoost training that replays exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orchestrator.errors import (
    ClusterError,
    DamagedError,
    DivergedError,
    EngineFault,
    InputError,
    InternalError,
    OrchestratorError,
    StoreError,
)
from orchestrator.events import Dashboard, Notice, Progress, RoundDone

if TYPE_CHECKING:
    from orchestrator.api.arguments.recorded import load
    from orchestrator.api.cross_validation import CrossValidation
    from orchestrator.api.estimators import Classifier, Regressor
    from orchestrator.api.functions.clusters import start_cluster, stop_cluster
    from orchestrator.api.functions.review import audit, diff, export, report
    from orchestrator.api.functions.runs import evaluate, gc, list_runs, predict, replay, rm, verify
    from orchestrator.api.functions.showing import show
    from orchestrator.api.functions.training import prepare, train
    from orchestrator.api.functions.tuning import cv, search
    from orchestrator.api.run import Run
    from orchestrator.api.search_run import SearchRun
    from orchestrator.exact.functions import exp, log, sigmoid
    from orchestrator.records.manifest import Manifest
    from orchestrator.records.workflow import Workflow
    from orchestrator.results.verdicts import Replay, SearchReplay
    from orchestrator.runs.lineage.diff import Diff
    from orchestrator.runs.predict.evaluate import Evaluation
    from orchestrator.runs.replay.audit import Audit
    from orchestrator.runs.replay.verify import Verification
    from orchestrator.runs.train.prepare import PreparedData
    from orchestrator.tables.profile import Profile

__all__ = [
    "Audit",
    "Classifier",
    "ClusterError",
    "CrossValidation",
    "DamagedError",
    "Dashboard",
    "Diff",
    "DivergedError",
    "EngineFault",
    "Evaluation",
    "InputError",
    "InternalError",
    "Manifest",
    "Notice",
    "OrchestratorError",
    "PreparedData",
    "Profile",
    "Progress",
    "Regressor",
    "Replay",
    "RoundDone",
    "Run",
    "SearchReplay",
    "SearchRun",
    "StoreError",
    "Verification",
    "Workflow",
    "audit",
    "cv",
    "diff",
    "evaluate",
    "exp",
    "export",
    "gc",
    "list_runs",
    "load",
    "log",
    "predict",
    "prepare",
    "replay",
    "report",
    "rm",
    "search",
    "show",
    "sigmoid",
    "start_cluster",
    "stop_cluster",
    "train",
    "verify",
]

_MODULES = {
    **dict.fromkeys(("audit", "diff", "export", "report"), "api.evidence"),
    **dict.fromkeys(("start_cluster", "stop_cluster"), "api.clusters"),
    **dict.fromkeys(("prepare", "train"), "api.training"),
    **dict.fromkeys(("cv", "search"), "api.tuning"),
    **dict.fromkeys(("Classifier", "Regressor"), "api.estimators"),
    **dict.fromkeys(("exp", "log", "sigmoid"), "exact.functions"),
    "CrossValidation": "api.folds",
    "SearchReplay": "runs.verdicts",
    "SearchRun": "api.search_run",
    "Audit": "runs.audit",
    "Diff": "runs.diff",
    "Evaluation": "runs.evaluate",
    "Manifest": "records.manifest",
    "PreparedData": "runs.prepared_data",
    "Profile": "tables.profile",
    "Replay": "runs.verdicts",
    "Run": "api.run",
    "Verification": "runs.verify",
    "Workflow": "records.workflow",
    "load": "api.recorded",
    "show": "api.showing",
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
