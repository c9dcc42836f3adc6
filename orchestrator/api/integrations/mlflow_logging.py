"""The export of a run's parameters, metrics and model to MLflow."""

import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from orchestrator.errors import InputError, StoreError, first_line
from orchestrator.records.locations import without_secrets
from orchestrator.records.manifest import Manifest
from orchestrator.runs.bundle import Bundle

_METRICS_PER_CALL = 900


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
        name = experiment or mlflow.environment_variables.MLFLOW_EXPERIMENT_NAME.get() or "Default"
        known = client.get_experiment_by_name(name)
        home = known.experiment_id if known else client.create_experiment(name)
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


def _metrics(manifest: Manifest) -> list[tuple[str, float, int]]:
    """Return (name, value, step) for each round's metrics, and as `final_...` for the model's."""
    result = manifest.result
    steps = [("", at, entry.metrics) for at, entry in enumerate(result.history)]
    return [
        (re.sub(r"[^\w. -]", "_", f"{prefix}{name}_{metric}".replace("@", "_at_")), value, step)
        for prefix, step, by_set in [*steps, ("final_", result.model.rounds - 1, result.metrics)]
        for name, found in by_set.items()
        for metric, value in found.items()
        if value is not None
    ]


def _log_into(client: Any, run: str, bundle: Bundle) -> None:
    from mlflow import entities

    from orchestrator.api.integrations import mlflow_model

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
        mlflow_model.save(bundle, Path(folder, "model"))
        client.log_artifacts(run, folder)
