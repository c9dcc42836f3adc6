"""A trained model with its lineage."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd
import pyarrow as pa

from orchestrator.api.arguments import (
    ReadingOptions,
    SourceOptions,
    Table,
    source_of,
    split_placement,
)
from orchestrator.display.progress import listening
from orchestrator.display.text import printable, run_lines
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.records.base import Metrics
from orchestrator.records.locations import Location, absolute
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Source, Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.prediction_files import write_predictions
from orchestrator.tables.frames import Joined, is_dask, partitions

if TYPE_CHECKING:  # a run that is taken from the store does not wait for XGBoost and Dask to load
    from xgboost import Booster

    from orchestrator.runs.evaluate import Evaluation


class Run:
    """What `train` and `load` return."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    def __repr__(self) -> str:
        return "\n".join(map(printable, run_lines(self.manifest)))

    @property
    def manifest(self) -> Manifest:
        return self._bundle.manifest

    @cached_property
    def booster(self) -> "Booster":
        """model.ubj, loaded by stock XGBoost."""
        from orchestrator.trees import model_file

        return model_file.load(self._bundle.model)

    @property
    def digest(self) -> str:
        """The model digest."""
        return self.manifest.result.model.digest

    @property
    def metrics(self) -> Metrics:
        """Of the saved model, by set and then by name."""
        return self.manifest.result.metrics

    @property
    def cached(self) -> bool:
        """Whether the result was taken from the store."""
        return self.manifest.provenance.computed_by is not None

    @property
    def workflow(self) -> Workflow:
        """What was run. A table that was in memory is named by its dataset in the store."""
        return self.manifest.provenance.workflow

    @property
    def history(self) -> pd.DataFrame:
        """A row for each round: `<set>_<metric>` columns, `largest_leaf` and `digest`."""
        rounds = self.manifest.result.history
        numbers = [
            {
                f"{name}_{metric}": v
                for name, found in entry.metrics.items()
                for metric, v in found.items()
            }
            | {"largest_leaf": entry.largest_leaf}
            for entry in rounds
        ]
        table = pd.DataFrame(numbers, dtype=float).rename_axis("round")
        return table.assign(digest=[entry.digest for entry in rounds])

    def summary(self) -> dict[str, Any]:
        """What `orchestrator train --json` prints."""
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
            "repairs": [repair.plain() for repair in result.repairs],
            "flagged_rounds": result.flagged_rounds,
            "cached": self.cached,
            "resumed_from": provenance.resumed_from,
            "restarts": [restart.plain() for restart in provenance.restarts],
        }

    def save(self, out: Location) -> None:
        """Write manifest.json and model.ubj to the folder `out`."""
        self._bundle.save(out)

    def predict(
        self, data: Table, *, progress: bool | Listener = False, **reading: Unpack[ReadingOptions]
    ) -> Any:
        """A pandas frame with a row for each of `data`'s, in its order and with its index.

        It has the `id` columns, `prediction`, and for classes `probability_<class>`.
        A Dask frame or array gives a lazy Dask frame.
        """
        source, frame = source_of(data, reading, self.manifest)
        if is_dask(frame):
            return _predict_lazily(frame, self._bundle, source)
        return _predict(frame, self._bundle, source, progress)

    def predict_to(
        self,
        data: Table,
        out: Location,
        *,
        progress: bool | Listener = False,
        **reading: Unpack[ReadingOptions],
    ) -> int:
        """Stream the predictions to a .parquet or .csv file. Returns the row count."""
        from orchestrator.runs.predict import Predictor

        source, frame = source_of(data, reading, self.manifest)
        if is_dask(frame):
            raise InputError("For Dask data, use predict(data).to_parquet(...).")
        if absolute(out) in (source.path or ()):
            raise InputError("The output would replace the input. Give it another name.")
        with listening(progress) as listener:
            return write_predictions(Predictor(self._bundle, listener).tables(source, frame), out)

    def evaluate(
        self,
        data: Table,
        *,
        metrics: Sequence[str] | None = None,
        store: Location | None = None,
        progress: bool | Listener = False,
        **options: Unpack[SourceOptions],
    ) -> "Evaluation":
        """The model's metrics on labelled `data`: the run's own, or else `metrics`.

        The rows pass through `store`, which is by default a temporary folder.
        """
        from orchestrator.runs.evaluate import evaluate

        placement, reading = split_placement(options)
        source, frame = source_of(data, reading, self.manifest)
        names = [metrics] if isinstance(metrics, str) else list(metrics or ())
        with listening(progress) as listener:
            return evaluate(self._bundle, source, frame, names, store, placement, listener)


def _predict_lazily(frame: Any, bundle: Bundle, source: Source) -> Any:
    import dask.dataframe

    if hasattr(frame, "map_partitions"):
        meta = _predict(frame._meta, bundle, source, False)
        return frame.map_partitions(_predict, bundle, source, False, meta=meta)
    task: Any = dask.delayed  # type: ignore[attr-defined]
    shared = [task(value, traverse=False) for value in (bundle, source)]
    blocks = [task(_predict)(block, *shared, False) for block in partitions(frame)]
    return dask.dataframe.from_delayed(blocks)


def _predict(frame: Any, bundle: Bundle, source: Source, progress: bool | Listener) -> pd.DataFrame:
    from orchestrator.runs.predict import Predictor

    with listening(progress) as listener:
        table = pa.concat_tables(Predictor(bundle, listener).tables(source, frame))
    frame = frame.features if isinstance(frame, Joined) else frame
    if not isinstance(frame, pd.DataFrame):
        return table.to_pandas(integer_object_nulls=True)
    predicted = table.to_pandas().set_axis(frame.index)
    ids = bundle.manifest.result.inputs.dataset.layout.only("id").columns
    originals = {
        str(name): frame[name].array for name in frame if str(name) in {c.name for c in ids}
    }
    return predicted.assign(**originals)
