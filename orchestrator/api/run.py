"""A trained model with its lineage."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import (
    ReadingOptions,
    RowsOptions,
    SourceOptions,
    Table,
    ValidateOptions,
    split_placement,
)
from orchestrator.api.arguments.sources import source_of
from orchestrator.api.rows import stored_rows
from orchestrator.display import plots
from orchestrator.display.charts import Figure, stacked
from orchestrator.display.notebook_views import run_view
from orchestrator.display.progress import listening
from orchestrator.display.text import printable, run_lines
from orchestrator.events import Listener
from orchestrator.predicting.options import Carry, IterationRange, Output, PredictOptions
from orchestrator.records.base import Metrics
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest
from orchestrator.records.wording import methods_from_python
from orchestrator.records.workflow import Workflow
from orchestrator.released import current_fields
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.data import Evaluation
from orchestrator.results.drift import MAJOR, DriftReport
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.runs.removal import note_copies

if TYPE_CHECKING:  # a run that is taken from the store does not wait for XGBoost and Dask to load
    from xgboost import Booster

    from orchestrator.predicting.predictor import LoadedModel


@methods_from_python()
class Run:
    """A trained model, with its metrics and the manifest from which it replays.

    `train` and `load` return one. `booster` is the model itself, `metrics` and `history` say how
    well it does, and `manifest` records the data, the recipe and the environment.
    """

    def __init__(self, bundle: Bundle, origin: UnverifiedRun | None = None) -> None:
        self._bundle = bundle
        self._origin = replace(origin or UnverifiedRun(bundle.manifest), content=bundle.model)

    def __repr__(self) -> str:
        return "\n".join(map(printable, run_lines(self.manifest)))

    def _repr_html_(self) -> str:
        return run_view(self.manifest)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached boosters: a pickle is sound only for the XGBoost that wrote it."""
        cached = ("booster", "_booster", "_loaded")
        return {key: value for key, value in vars(self).items() if key not in cached}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(current_fields(Run, state))

    @property
    def manifest(self) -> Manifest:
        """The record of the run, which is saved as manifest.json."""
        return self._bundle.manifest

    @cached_property
    def booster(self) -> "Booster":
        """The model as a plain `xgboost.Booster`. A category that is a whole number is its code."""
        from orchestrator.model import stock

        return stock.renumbered(self._booster, {})

    @cached_property
    def _booster(self) -> "Booster":
        from orchestrator.model import model_file

        return model_file.load(self._bundle.model)

    @cached_property
    def _loaded(self) -> "LoadedModel":
        from orchestrator.predicting.predictor import LoadedModel

        return LoadedModel(self._bundle)

    @property
    def digest(self) -> str:
        """The model's digest, which a replay must reproduce."""
        return self.manifest.result.model.digest

    @property
    def metrics(self) -> Metrics:
        """The saved model's metrics by set and name, as in `run.metrics["train"]["rmse"]`."""
        return self.manifest.result.metrics

    @property
    def cached(self) -> bool:
        """Whether the result was taken from the store, with no training."""
        return self._bundle.cached

    @property
    def trained_by(self) -> Manifest | None:
        """The manifest of the training: for a cached run an earlier one, or None if it is lost."""
        return self._bundle.trainer

    @property
    def workflow(self) -> Workflow:
        """The workflow that was run. It names an in-memory table by its dataset in the store."""
        return self.manifest.provenance.workflow

    @property
    def history(self) -> pd.DataFrame:
        """A row for each round: `<set>_<metric>` columns, `largest_leaf` and `digest`."""
        rounds = self.manifest.result.history
        numbers = [
            {f"{name}_{m}": v for name, scores in entry.metrics.items() for m, v in scores.items()}
            | {"largest_leaf": entry.largest_leaf}
            for entry in rounds
        ]
        table = pd.DataFrame(numbers, dtype=float).rename_axis("round")
        return table.assign(digest=[entry.digest for entry in rounds])

    def summary(self) -> dict[str, Any]:
        """Return the fields that `orchestrator train --json` prints."""
        result, provenance = self.manifest.result, self.manifest.provenance
        return {
            "run": result.run,
            "dataset": result.inputs.dataset.id,
            "model": result.model.digest,
            "manifest": self.manifest.digest,
            "guarantee": result.inputs.guarantee,
            "rows": result.inputs.dataset.rows,
            "set_rows": result.rows,
            "ranks": len(provenance.ranks),
            "rounds": result.model.rounds,
            "trained_rounds": len(result.history),
            "metrics": result.metrics,
            "overlap": {name: rows.plain() for name, rows in (provenance.overlap or {}).items()},
            "warnings": provenance.warnings or [],
            "repairs": [repair.plain() for repair in result.repairs],
            "flagged_rounds": result.flagged_rounds,
            "calibration": result.inputs.recipe.calibration,
            "threshold": result.inputs.recipe.threshold,
            "refit": provenance.refit and provenance.refit.plain(),
            "cached": self.cached,
            "resumed_from": provenance.resumed_from,
            "restarts": [restart.plain() for restart in provenance.restarts],
        }

    def save(self, out: Location) -> None:
        """Write manifest.json and model.ubj to the folder `out`."""
        self._bundle.save(out)
        note_copies([self._bundle], [out])

    @property
    def importance(self) -> pd.Series:
        """Each feature's share of the gain of all splits, largest first."""
        from orchestrator.model.boosters import gain_shares

        schema = self.manifest.result.inputs.dataset.table_schema
        return pd.Series(gain_shares(self._booster, schema), name="gain")

    def plot_history(self) -> Figure:
        """Plot each metric and the largest leaf by round, with repairs and restarts marked."""
        return stacked([*plots.learning_curves(self.manifest), plots.leaf_sizes(self.manifest)])

    def plot_importance(self, top: int = 20) -> Figure:
        """Plot the `top` most important features, by their share of the gain."""
        return Figure(str(plots.importance(self.importance.to_dict(), top)))

    def log_to_mlflow(
        self, experiment: str | None = None, *, tracking_uri: str | None = None
    ) -> str:
        """Log the parameters, metrics, dataset id, manifest and model. Return MLflow's run id.

        They go to a new run of `experiment` on the server at `tracking_uri`. With neither argument,
        they go to the active MLflow run, if there is one. The default experiment is MLflow's own:
        that of `mlflow.set_experiment`, MLFLOW_EXPERIMENT_ID or MLFLOW_EXPERIMENT_NAME.
        """
        from orchestrator.api import mlflow_logging

        return mlflow_logging.log(self._bundle, experiment, tracking_uri)

    @documented
    def predict(
        self,
        data: Table,
        *,
        output: Output = "prediction",
        iteration_range: IterationRange | None = None,
        carry: Carry = None,
        reasons: int = 0,
        lazy: bool | None = None,
        progress: bool | Listener = False,
        **reading: Unpack[ReadingOptions],
    ) -> Any:
        """Return a frame with a row for each of `data`'s, in its order and with its index.

        It has the `id` columns and the carried ones, then `prediction` and for classes
        `probability_<class>`, or the margins, the SHAP contributions or each tree's leaf.
        """
        from orchestrator.predicting.predict import predictions

        source, frame = source_of(data, reading, self.manifest)
        options = PredictOptions(output, iteration_range, carry, reasons)
        return predictions(self._loaded, source, frame, options, lazy, progress)

    @documented
    def predict_to(
        self,
        data: Table,
        out: Location,
        *,
        output: Output = "prediction",
        iteration_range: IterationRange | None = None,
        carry: Carry = None,
        reasons: int = 0,
        progress: bool | Listener = False,
        **options: Unpack[SourceOptions],
    ) -> int:
        """Write predictions a batch at a time, and return the number of rows.

        Parameters
        ----------
        out
            The .parquet or .csv file that this process writes, or the folder in which the workers
            write Parquet files. A folder's name has no extension, or ends in a slash.
        """
        from orchestrator.api.writing import predict_to

        asked = PredictOptions(output, iteration_range, carry, reasons)
        return predict_to(self._origin, self._loaded, data, out, asked, progress, options)

    @documented
    def rows(self, out: Location | None = None, **options: Unpack[RowsOptions]) -> Any:
        """Give the rows that the run stored, as `orchestrator.rows` does.

        Parameters
        ----------
        out
            A .parquet or .csv file to write the rows to.
        """
        return stored_rows(self._origin, out, **options)

    @documented
    def evaluate(
        self,
        data: Table,
        *,
        metrics: Sequence[str] | None = None,
        store: Location | None = None,
        progress: bool | Listener = False,
        **options: Unpack[SourceOptions],
    ) -> Evaluation:
        """Measure the model on labelled data.

        Parameters
        ----------
        store
            The store to put the rows in. The default is a temporary folder.
        """
        from orchestrator.reviewing.evaluate import evaluate

        placement, reading = split_placement(options)
        source, frame = source_of(data, reading, self.manifest)
        names = [metrics] if isinstance(metrics, str) else list(metrics or ())
        with listening(progress) as listener:
            return evaluate(self._bundle, source, frame, names, store, placement, listener)

    @documented
    def validate(
        self,
        later: Table = None,
        *,
        by: str | Sequence[str] | None = None,
        data: Table = None,
        store: Location | None = None,
        progress: bool | Listener = False,
        **options: Unpack[ValidateOptions],
    ) -> ModelValidation:
        """Measure how good the model is, and on whom, as `orchestrator.validate` does.

        Parameters
        ----------
        data
            A table to read in place of the stored training rows.
        """
        from orchestrator.api.measuring import validate_run

        return validate_run(self._origin, later, by, data, store, progress, options)

    @documented
    def drift(
        self,
        data: Table,
        *,
        threshold: float = MAJOR,
        out: Location | None = None,
        store: Location | None = None,
        progress: bool | Listener = False,
        **options: Unpack[SourceOptions],
    ) -> DriftReport:
        """Measure how far a table is from the training rows, as `orchestrator.drift` does.

        Parameters
        ----------
        threshold
            The population stability index (PSI) from which a feature or a score has shifted.
        out
            An .html file to write the result to, as one offline page.
        """
        from orchestrator.api.measuring import drift_of

        return drift_of(self._origin, data, threshold, out, store, progress, options)
