"""The result of `cv`."""

import math
import statistics
from functools import cached_property
from typing import Any

import pandas as pd

from orchestrator.api.run import Run
from orchestrator.display import text
from orchestrator.display.markup import table
from orchestrator.display.notebook_frame import framed
from orchestrator.errors import InputError
from orchestrator.records.base import Metrics
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.runs.output_folder import MANIFEST, PREDICTIONS
from orchestrator.runs.removal import note_copies
from orchestrator.tuning.cross_validation import Folded, folder_of
from orchestrator.tuning.out_of_fold import ROW


class CrossValidation:
    """The result of a cross-validation: the folds' runs, metrics and out-of-fold predictions.

    Attributes
    ----------
    folds : list of Run
        The run that was trained for each fold.
    """

    def __init__(self, folded: Folded, out: Location | None, index: "pd.Index | None") -> None:
        self._folded = folded
        self._out = out and absolute(out)
        self._index = index
        self.folds = [Run(bundle) for bundle in folded.bundles]

    def __repr__(self) -> str:
        return "\n".join(map(text.printable, self.lines()))

    def _repr_html_(self) -> str:
        head, *rows = self._rows()
        return framed(table([head[0], *(f"{name} " for name in head[1:-1]), head[-1]], rows))

    def _across_folds(self, statistic: Any) -> Metrics:
        def combined(values: list[Any]) -> float | None:
            return None if None in values else statistic(values)

        return {
            name: {m: combined([run.metrics[name][m] for run in self.folds]) for m in metrics}
            for name, metrics in self.folds[0].metrics.items()
        }

    @property
    def metrics(self) -> Metrics:
        """The mean of each metric over the folds, by set and then by name."""
        return self._across_folds(lambda values: math.fsum(values) / len(values))

    @property
    def std(self) -> Metrics:
        """The sample standard deviation of each metric over the folds, arranged as `metrics`."""
        return self._across_folds(statistics.stdev)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The ids, the `fold` and the prediction of each row that a fold held out.

        They are in the input's order, with a pandas frame's index or else with the rows' numbers.
        """
        if self._folded.predictions is None:
            raise InputError("The folds were trained with predictions=False.")
        frame = self._folded.predictions.to_pandas(integer_object_nulls=True)
        if frame.columns[0] != ROW:  # a stored dataset remembers no order
            return frame
        frame = frame.set_index(ROW)
        return frame if self._index is None else frame.set_axis(self._index[frame.index])

    def save(self, out: Location) -> None:
        """Write each fold's run to `fold-N` in the folder `out`, and the predictions beside."""
        self._folded.save(out)
        note_copies(self._folded.bundles, self._folded.folders_in(out))
        self._out = absolute(out)

    def _rows(self) -> list[list[str]]:
        def numbers(metrics: Metrics) -> list[str]:
            return list(map(text.number, metrics["validation"].values()))

        rows = [["fold", "train rows", "held rows", *self.metrics["validation"], "model"]]
        for fold, run in enumerate(self.folds):
            sizes = (f"{run.manifest.result.rows[name]:,}" for name in ("train", "validation"))
            rows.append([str(fold), *sizes, *numbers(run.metrics), run.digest[:12]])
        rows.append(["mean", "", "", *numbers(self.metrics), ""])
        rows.append(["std", "", "", *numbers(self.std), ""])
        return rows

    def lines(self) -> list[str]:
        """Return the table of folds that `orchestrator cv` prints."""
        return text.columns(self._rows())

    def summary(self) -> dict[str, Any]:
        """Return what `orchestrator cv --json` prints. Until `save`, its paths are the store's."""
        folds = []
        for fold, run in enumerate(self.folds):
            manifest, out = run.manifest, self._out
            name = f"runs/{manifest.result.run}/{manifest.digest}.json"
            stored = join(manifest.provenance.store, name)
            path = join(folder_of(out, fold), MANIFEST) if out else stored
            split = manifest.result.inputs.recipe.plain()["split"]
            folds.append({"fold": fold, **run.summary(), "manifest": public(path), "split": split})
        saved = self._out if self._folded.predictions is not None else None
        return {
            "folds": folds,
            "metrics": self.metrics,
            "std": self.std,
            "predictions": saved and public(join(saved, PREDICTIONS)),
        }
