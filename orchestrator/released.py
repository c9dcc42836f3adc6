"""What users stored with an earlier release needs this, and nothing else does.

Most of it is for pickles and logged MLflow models, which name each class by its module and each
field by its name at the time. When a class that users can hold moves, or a field of it changes,
say so here. The old names are no public interface.
"""

import dataclasses
import json
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

MOVED = {
    "api.estimators:Classifier": "api.estimators.classifiers",
    "api.estimators:Regressor": "api.estimators.regressors",
    "api.estimators:_Invalid": "api.estimators.inputs:Invalid",
    "api.folds:CrossValidation": "api.cross_validation",
    "api.integrations.mlflow_model:Pyfunc": "api.mlflow_pyfunc",
    "display.charts:Figure": "display.charts.svg",
    "display.figure:Figure": "display.charts.svg",
    "records.manifest:SourceFile": "records.lineage",
    "results.audits:Audit": "results.verdicts",
    "results.audits:Flaw": "results.verdicts",
    "results.exports:Exported": "results.data",
    "results.exports:ExportedOnnx": "results.data",
    "results.validation:Band": "results.assessment",
    "results.validation:Contribution": "results.assessment",
    "results.validation:Coverage": "results.assessment",
    "results.validation:Curve": "results.assessment",
    "results.validation:Cutoff": "results.assessment",
    "results.validation:Dependence": "results.assessment",
    "results.validation:Drift": "results.assessment",
    "results.validation:Estimate": "results.assessment",
    "results.validation:Explanation": "results.assessment",
    "results.validation:ModelValidation": "results.assessment",
    "results.validation:Outcome": "results.assessment",
    "results.validation:Residuals": "results.assessment",
    "results.validation:Segment": "results.assessment",
    "results.validation:SetFigures": "results.assessment",
    "results.verification:Signature": "results.verdicts",
    "results.verification:Verification": "results.verdicts",
    "runs.audit:Audit": "results.verdicts",
    "runs.bundle:Opened": "runs.bundle:UnverifiedRun",
    "runs.changes:Change": "results.verdicts",
    "runs.cleanup:Collection": "results.data",
    "runs.cleanup:StoredRun": "results.data",
    "runs.cross_validation:Folded": "tuning.cross_validation",
    "runs.diff:Diff": "results.differences",
    "runs.diff:Difference": "results.differences",
    "runs.diff:Effect": "results.differences",
    "runs.evaluate:Evaluation": "results.data",
    "runs.export:Exported": "results.data",
    "runs.lineage.external_models:Encoding": "model.external",
    "runs.predict.request:Wanted": "predicting.options:PredictOptions",
    "runs.prepared_data:PreparedData": "results.data",
    "runs.row_changes:RowChanges": "results.differences",
    "runs.search:Searched": "tuning.search",
    "runs.tuning.cross_validation:Folded": "tuning.cross_validation",
    "runs.tuning.search:Searched": "tuning.search",
    "runs.user_code.per_query:PerQuery": "training.user_functions",
    "runs.user_code.per_query:per_query": "training.user_functions",
    "runs.verdicts:Replay": "results.verdicts",
    "runs.verdicts:SearchReplay": "results.verdicts",
    "runs.verify:Verification": "results.verdicts",
    "tables.profile:ColumnProfile": "results.data",
    "tables.profile:Profile": "results.data",
    "trees.comparing:Parting": "results.differences",
}
"""For a released class that has moved: its module today, and its name if that has changed."""
_RENAMED_FIELDS = {"Dataset": {"layout": "table_schema"}}
_DROPPED_FIELDS = {"Run": {"booster"}}

FIRST_LOSSES = ("squared", "logistic", "softmax", "poisson", "gamma", "tweedie", "huber")
"""The losses that the first release computed. It pinned the others, with XGBoost's own metrics."""
SPILL_FOLDER = "[0-9a-f]" * 32
"""The pattern of the folders that an interrupted sort left in a store's tmp/."""


def first_chunk_metadata(metadata: dict[str, Any]) -> bytes:
    """Return a chunk's zarr.json as the first release spelled it."""
    fields = list(metadata.items())
    if metadata["node_type"] == "array":
        fields = [*fields[:-2], ("attributes", {}), *fields[-2:], ("storage_transformers", [])]
    return json.dumps(dict(fields), indent=2).encode()


def current_fields(kind: type, pickled: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a pickled object under today's names, with those added since."""
    fields: dict[str, Any] = dict.fromkeys(getattr(kind, "model_fields", ()))
    if dataclasses.is_dataclass(kind):  # a plain default is the class's attribute already
        for field in dataclasses.fields(kind):
            if field.default_factory is not dataclasses.MISSING:
                fields[field.name] = field.default_factory()
    renamed = _RENAMED_FIELDS.get(kind.__name__, {})
    dropped = _DROPPED_FIELDS.get(kind.__name__, ())
    return fields | {renamed.get(n, n): value for n, value in pickled.items() if n not in dropped}


def install() -> None:
    """Let `pickle` find the classes of `MOVED` by their old names. This imports none of them."""
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    """Finds the modules that have lost a class, and makes up those that are gone."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        prefixes = (f"{module}:", f"{module}.")
        if package != "orchestrator" or not any(old.startswith(prefixes) for old in MOVED):
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(spec.loader)
        return spec


class _Loader(Loader):
    """Gives a module a `__getattr__` for its old classes, and leaves the rest to its own loader."""

    def __init__(self, loader: Loader | None) -> None:
        self._loader = loader

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_class, module.__name__)
        if self._loader and module.__spec__:
            module.__loader__ = module.__spec__.loader = self._loader
            self._loader.exec_module(module)


def _moved_class(module: str, name: str) -> Any:
    today = MOVED.get(f"{module.removeprefix('orchestrator.')}:{name}")
    if today is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    new_module, _, new_name = today.partition(":")
    return getattr(import_module(f"orchestrator.{new_module}"), new_name or name)
