"""Logging a run to MLflow: its parameters and metrics, and its model in two flavours.

One is XGBoost's. The other is a pyfunc, which `mlflow_pyfunc.py` loads.
"""

import re
import shutil
import time
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from orchestrator.compat.mlflow_insides import chosen_experiment
from orchestrator.errors import InputError, StoreError, first_line
from orchestrator.events import ignore
from orchestrator.model import model_file
from orchestrator.predicting.features import RawColumns
from orchestrator.predicting.predictor import BatchPredictor
from orchestrator.records.column_types import plain_types
from orchestrator.records.locations import without_secrets
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import XGBOOST_BUILDS, installed
from orchestrator.records.schema import Schema, sparse_name
from orchestrator.runs.bundle import Bundle

NEEDED = ("fsspec", "numpy", "pandas", "pyarrow", "pydantic", "ruamel.yaml", "scipy")
"""The packages that a `Predictor` imports, besides XGBoost."""
_METRICS_PER_CALL = 900
_DATA, _CODE, _LOADER = "data", "code", "orchestrator_pyfunc"
_TYPES = {pa.float32(): "float", pa.float64(): "double", pa.int64(): "long", pa.bool_(): "boolean"}


def require_mlflow() -> Any:
    try:
        import mlflow
    except ImportError:
        raise InputError("Logging to MLflow needs orchestrator's mlflow extra.") from None
    return mlflow


def log(bundle: Bundle, experiment: str | None, tracking_uri: str | None) -> str:
    mlflow = require_mlflow()
    try:
        client = mlflow.MlflowClient(tracking_uri)
        active = None if experiment or tracking_uri else mlflow.active_run()
        if active:
            _log_into(client, active.info.run_id, bundle)
            return str(active.info.run_id)
        home = _experiment_id(mlflow, client, experiment)
        run = client.create_run(home, run_name=bundle.manifest.result.run[:12]).info.run_id
        status = "FAILED"
        try:
            _log_into(client, run, bundle)
            status = "FINISHED"
        finally:
            client.set_terminated(run, status)
        return str(run)
    except Exception as error:  # every kind of MLflow store has its own errors
        raise StoreError(f"Cannot log to MLflow: {without_secrets(first_line(error))}.") from None


def _experiment_id(mlflow: Any, client: Any, name: str | None) -> Any:
    """Return the experiment of this name, or else the one that `mlflow.start_run` would take."""
    variables, chosen = mlflow.environment_variables, chosen_experiment()
    if not name and chosen and client.tracking_uri != mlflow.get_tracking_uri():
        name = mlflow.get_experiment(chosen).name  # on another server its id is another's
    id = chosen or variables.MLFLOW_EXPERIMENT_ID.get()
    if id and not name:
        return id
    name = name or variables.MLFLOW_EXPERIMENT_NAME.get() or "Default"
    known = client.get_experiment_by_name(name)
    return known.experiment_id if known else client.create_experiment(name)


def _metrics(manifest: Manifest) -> list[tuple[str, float, int]]:
    """Return (name, value, step) for each round's metrics, and as `final_...` for the model's."""
    result = manifest.result
    steps = [("", at, entry.metrics) for at, entry in enumerate(result.history)]
    return [
        (re.sub(r"[^\w. -]", "_", f"{prefix}{name}_{metric}".replace("@", "_at_")), value, step)
        for prefix, step, by_set in [*steps, ("final_", result.model.rounds - 1, result.metrics)]
        for name, scores in by_set.items()
        for metric, value in scores.items()
        if value is not None
    ]


def _log_into(client: Any, run: str, bundle: Bundle) -> None:
    from mlflow import entities

    manifest, result = bundle.manifest, bundle.manifest.result
    dataset, recipe = result.inputs.dataset, result.inputs.recipe.plain()
    params = recipe.pop("params") | recipe | {"guarantee": result.inputs.guarantee}
    ids = {
        "run": result.run,
        "dataset": dataset.id,
        "model": result.model.digest,
        "manifest": manifest.digest,
    }
    client.log_batch(
        run,
        params=[entities.Param(name, str(value)[:6000]) for name, value in params.items()],
        tags=[entities.RunTag(f"orchestrator.{name}", value) for name, value in ids.items()],
    )
    now = int(1000 * time.time())
    metrics = [entities.Metric(name, value, now, step) for name, value, step in _metrics(manifest)]
    for start in range(0, len(metrics), _METRICS_PER_CALL):
        client.log_batch(run, metrics=metrics[start : start + _METRICS_PER_CALL])
    source = entities.Dataset(
        dataset.id, dataset.id[:32], "orchestrator", manifest.provenance.store
    )
    client.log_inputs(run, [entities.DatasetInput(source, [])])
    with TemporaryDirectory(prefix="orchestrator-") as folder:
        bundle.save(Path(folder, "orchestrator"))
        save_model(bundle, Path(folder, "model"))
        client.log_artifacts(run, folder)


def save_model(bundle: Bundle, folder: Path) -> None:
    from mlflow import models, pyfunc, xgboost

    # The XGBoost flavour's file is written anew here, in the format of the installed XGBoost.
    xgboost.save_model(
        model_file.load(bundle.model),
        str(folder),
        signature=_signature(bundle),
        pip_requirements=_requirements(),
        metadata={
            "orchestrator.model": bundle.manifest.result.model.digest,
            "orchestrator.types": plain_types(bundle.manifest.provenance.types),
        },
        model_format="ubj",
    )
    bundle.save(folder / _DATA)
    _pack_code(folder / _DATA / "orchestrator.zip")
    (folder / _CODE).mkdir()
    shutil.copyfile(Path(__file__).with_name("mlflow_pyfunc.py"), folder / _CODE / f"{_LOADER}.py")
    model = models.Model.load(str(folder))
    environments = {"conda_env": "conda.yaml", "python_env": "python_env.yaml"}
    pyfunc.add_to_model(model, _LOADER, data=_DATA, code=_CODE, **environments)
    model.model_size_bytes = sum(f.stat().st_size for f in folder.rglob("*") if f.is_file())
    model.save(str(folder / "MLmodel"))


def _requirements() -> list[str]:
    """Pin what is installed. On an index, the name `orchestrator` is another project's."""
    # mlflow-skinny can serve, and does not hold pandas and pyarrow back as the whole of MLflow can.
    versions = installed("mlflow-skinny", *XGBOOST_BUILDS, *NEEDED)
    return [f"{name}=={version}" for name, version in versions.items()]


def _pack_code(file: Path) -> None:
    package = Path(__file__).parents[1]
    with zipfile.ZipFile(file, "w") as archive:
        for source in sorted(package.rglob("*.py")):
            name = source.relative_to(package.parent).as_posix()
            # The package's own __init__.py works only where it is installed.
            content = b"" if source == package / "__init__.py" else source.read_bytes()
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _signature(bundle: Bundle) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

    table_schema = bundle.manifest.result.inputs.dataset.table_schema
    raw = RawColumns.of(table_schema)
    required = set(raw.scalars) - set(raw.positions)
    # With a narrower type MLflow would refuse, or cast, columns that the encoder reads: int64 is
    # not a double to it, nor a pandas categorical a string, and its datetime has no zone.
    inputs = [ColSpec(AnyType(), name, required=name in required) for name in raw.names]
    outputs = [ColSpec(AnyType(), name, required=False) for name in raw.ids]
    for name, column in BatchPredictor(bundle, ignore).empty_columns().items():
        outputs.append(ColSpec(_TYPES.get(column.type, "string"), name))
    params = [
        ParamSpec("output", "string", "prediction"),
        ParamSpec("iteration_range", "long", [0, 0], (-1,)),
        ParamSpec("reasons", "long", 0),
        ParamSpec("unseen", "boolean", False),
    ]
    named = None if _takes_arrays(table_schema) else Schema(inputs)
    return ModelSignature(named, Schema(outputs), ParamSchema(params))


def _takes_arrays(schema: Schema) -> bool:
    """Return whether the model's rows are a matrix of numbers, with no need for named columns."""
    if schema.sparse:
        return not schema.vector
    unnamed = all(
        f.name == sparse_name(at) and not f.is_text for at, f in enumerate(schema.features)
    )
    return unnamed and not schema.only("base_margin", "exposure", "id").columns
