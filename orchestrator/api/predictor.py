"""A model that is loaded once, and then answers requests."""

import inspect
import logging
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from orchestrator.api.arguments import arrays
from orchestrator.api.arguments.docstrings import with_parameters
from orchestrator.errors import InputError
from orchestrator.events import Event, Notice
from orchestrator.predicting.features import Encoded
from orchestrator.predicting.options import IterationRange, Output, PredictOptions
from orchestrator.predicting.predictor import BatchPredictor, LoadedModel, as_pandas
from orchestrator.records.locations import Location, is_id
from orchestrator.records.manifest import Manifest
from orchestrator.records.wording import from_python, in_python, methods_from_python
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.tables.readers import frames, requests

if TYPE_CHECKING:
    from orchestrator.api.recorded import Recorded


@methods_from_python()
class Predictor:
    """A saved model that turns raw rows into what `Run.predict` gives, with little delay.

    It needs no cluster, and no store if model.ubj is beside the manifest. Threads can share one.
    Notices, such as of a category that training did not see, go to the logger `orchestrator`.

    Parameters
    ----------
    unseen
        Whether to add the column `unseen`, which lists the columns in which a row has a category
        that training did not see.
    """

    @from_python
    def __init__(
        self,
        manifest: "Recorded",
        *,
        output: Output = "prediction",
        iteration_range: IterationRange | None = None,
        reasons: int = 0,
        unseen: bool = False,
        store: Location | None = None,
    ) -> None:
        model = LoadedModel(_bundle_of(manifest, store))
        options = PredictOptions(output, iteration_range, reasons=reasons, unseen=unseen)
        self._prepare(model, options)

    def _prepare(self, model: LoadedModel, options: PredictOptions) -> None:
        self._predictor = BatchPredictor(model, _log, options)
        self._raw = self._predictor.reader.raw
        self._names = dict.fromkeys(self._raw.names)

    def _asked(self, output: Output, iteration_range: IterationRange, **more: Any) -> "Predictor":
        """Return a predictor of the same model, with other options.

        Logged MLflow models call this, by this name.
        """
        other = object.__new__(Predictor)
        other._prepare(self._predictor.model, PredictOptions(output, iteration_range, **more))
        return other

    def __getstate__(self) -> tuple[Bundle, PredictOptions]:
        """Leave out the booster: its pickle is sound only for the XGBoost that wrote it."""
        return self._predictor.model.bundle, self._predictor.options

    def __setstate__(self, state: tuple[Bundle, PredictOptions]) -> None:
        bundle, options = state
        self._prepare(LoadedModel(bundle), options)

    def __repr__(self) -> str:
        return f"<Predictor of model {self.digest[:12]}>"

    @property
    def manifest(self) -> Manifest:
        """The record of the run that trained the model."""
        return self._predictor.model.bundle.manifest

    @property
    def digest(self) -> str:
        """The model's digest."""
        return self.manifest.result.model.digest

    def predict(self, rows: Any) -> pd.DataFrame:
        """Return a frame with a row for each of `rows`, as `Run.predict` does.

        Parameters
        ----------
        rows
            A dict that is one row, a list of such dicts, a dict of columns, or the JSON text of any
            of these; a pandas, Polars or Arrow table; or a NumPy or SciPy array.
        """
        predicted = list(self._predictor.tables(self._encoded(rows)))
        features = rows[0] if arrays.is_paired(rows) else rows
        if all(table.schema == predicted[0].schema for table in predicted[1:]):
            return as_pandas(pa.concat_tables(predicted), features, self._raw.ids)
        ids = self._raw.ids  # they differ in type, and each keeps its own
        pieces = [as_pandas(table, None, ids) for table in predicted]
        boxed = dict.fromkeys(pieces[0].columns.intersection(ids), object)
        return pd.concat([piece.astype(boxed) for piece in pieces], ignore_index=True)

    def _encoded(self, rows: Any) -> Iterable[Encoded]:
        rows = requests.from_json(rows) if isinstance(rows, str | bytes) else rows
        rows = rows.to_dict() if isinstance(rows, pd.Series) else rows
        rows = arrays.joined(rows, self.manifest.provenance.workflow.data)
        if isinstance(rows, Mapping | list | tuple):
            return self._of_records(rows)
        if frames.is_dask(rows):
            raise InputError("A Predictor takes rows in memory. For Dask data, use run.predict.")
        try:
            frames.frame_name(rows)
        except InputError:
            raise InputError(
                "Rows should be a dict, a list of dicts, JSON text, a table or a two-dimensional "
                f"array, not a {type(rows).__name__}."
            ) from None
        return self._predictor.reader.of_frame(rows, _log)

    def _of_records(self, rows: requests.Records) -> Iterable[Encoded]:
        schema, done = self._predictor.model.schema, 0
        if schema.sparse and not schema.vector:
            tables = [frames.to_arrow(requests.to_sparse(rows, schema.sparse), requests.NAME)]
        else:
            tables = requests.to_arrow(rows, self._names, self._raw.nested)
        for table in tables:
            yield from self._predictor.reader.of_table(table, requests.NAME, done, _log)
            done += table.num_rows


Predictor.__doc__ = with_parameters(
    inspect.getdoc(Predictor) or "", inspect.signature(Predictor).parameters, {}
)


def _bundle_of(manifest: "Recorded", store: Location | None) -> Bundle:
    if isinstance(manifest, str | os.PathLike) and not is_id(manifest):
        return Bundle.of(UnverifiedRun.at(manifest), store)
    from orchestrator.api.recorded import open_recorded  # it imports far more

    return Bundle.of(open_recorded(manifest, store), store)


def _log(event: Event) -> None:
    if isinstance(event, Notice):
        logging.getLogger("orchestrator").warning(in_python(event.text))
