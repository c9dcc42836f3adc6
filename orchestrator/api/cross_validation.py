"""The result of `cv`."""

from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from orchestrator.api.run import Run
from orchestrator.display import text
from orchestrator.display.markup import table
from orchestrator.display.notebook_frame import framed
from orchestrator.errors import InputError
from orchestrator.records.base import Metrics
from orchestrator.records.cv_manifest import CV_FILE, CvManifest
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.parts import Part
from orchestrator.records.wording import methods_from_python
from orchestrator.runs.output_folder import MANIFEST, PREDICTIONS, ROW
from orchestrator.runs.removal import note_copies

if TYPE_CHECKING:  # a run that is taken from the store does not wait for XGBoost and Dask to load
    from orchestrator.tuning.cross_validation import Folded


@methods_from_python()
class CrossValidation:
    """The result of a cross-validation: the folds' runs, metrics and out-of-fold predictions.

    Attributes
    ----------
    folds : list of Run
        The run that was trained for each fold.
    """

    def __init__(self, folded: "Folded", out: Location | None, index: "pd.Index | None") -> None:
        self._folded = folded
        self._out = absolute(out) if out else None
        self._index = index
        self.folds = [Run(bundle) for bundle in folded.bundles]

    def __repr__(self) -> str:
        return "\n".join(map(text.printable, self.lines()))

    def _repr_html_(self) -> str:
        head, *rows = self._rows()
        return framed(table([head[0], *(f"{name} " for name in head[1:-1]), head[-1]], rows))

    @cached_property
    def manifest(self) -> CvManifest:
        """The record of the cross-validation, which is saved as cv.json."""
        return self._folded.manifest

    @property
    def _parts(self) -> dict[Part, Run]:
        return dict(zip(self.manifest.result.runs, self.folds, strict=True))

    @property
    def metrics(self) -> Metrics:
        """The mean of each metric over the folds, by set and then by name."""
        return deepcopy(self.manifest.result.metrics)

    @property
    def std(self) -> Metrics:
        """The sample standard deviation of each metric over the folds, arranged as `metrics`."""
        return deepcopy(self.manifest.result.std)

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
        """Write cv.json, the predictions and each fold's run, as `fold-N`, to the folder `out`."""
        self._folded.save(out)
        note_copies(self._folded.bundles, self._folded.folders_in(out))
        self._out = absolute(out)

    def _rows(self) -> list[list[str]]:
        return text.fold_rows(self.manifest.result, [run.manifest.result for run in self.folds])

    def lines(self) -> list[str]:
        """Return the table of folds that `orchestrator cv` prints."""
        facts = [("cv id", self.manifest.id), ("manifest", self.manifest.digest)]
        return text.columns(self._rows()) + text.aligned(facts)

    def summary(self) -> dict[str, Any]:
        """Return what `orchestrator cv --json` prints. Until `save`, its paths are the store's."""
        folds = []
        for fold, run in enumerate(self.folds):
            manifest, out = run.manifest, self._out
            name = f"runs/{manifest.result.run}/{manifest.digest}.json"
            stored = join(manifest.provenance.store, name)
            path = join(out, f"{Part(fold=fold).folder}/{MANIFEST}") if out else stored
            split = manifest.result.inputs.recipe.plain()["split"]
            folds.append({"fold": fold, **run.summary(), "manifest": public(path), "split": split})
        saved = self._out if self._folded.predictions is not None else None
        return {
            "cv": self.manifest.digest,
            "id": self.manifest.id,
            "manifest": self._out and public(join(self._out, CV_FILE)),
            "folds": folds,
            "metrics": self.metrics,
            "std": self.std,
            "predictions": saved and public(join(saved, PREDICTIONS)),
        }
