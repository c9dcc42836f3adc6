"""A model that is loaded once, and then answers requests."""

import inspect
import logging
import os
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from orchestrator.api.arguments import arrays
from orchestrator.api.arguments.docstrings import with_parameters
from orchestrator.errors import InputError
from orchestrator.events import Event, Notice
from orchestrator.predicting.options import IterationRange, Output, PredictOptions
from orchestrator.predicting.predictor import BatchPredictor, RawColumns, ReadingPlan, as_pandas
from orchestrator.records.locations import Location, is_id
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.tables.readers import formats, frames, requests
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey
from orchestrator.tables.values import sparse
from orchestrator.tables.values.cells import kind_of

if TYPE_CHECKING:
    from orchestrator.api.recorded import Recorded

_MOST_PLANS = 64
_USUAL = {type.id for type in (pa.null(), pa.float64(), pa.int64(), pa.string())}


class Predictor:
    """A saved model that turns raw rows into what `Run.predict` gives, with little delay.

    It needs no cluster, and no store if model.ubj is beside the manifest. Threads can share one.
    Notices, such as of a category that training did not see, go to the logger `orchestrator`.
    """

    def __init__(
        self,
        manifest: "Recorded",
        *,
        output: Output = "prediction",
        iteration_range: IterationRange | None = None,
        store: Location | None = None,
    ) -> None:
        self._prepare(_bundle_of(manifest, store), PredictOptions(output, iteration_range))

    def _prepare(self, bundle: Bundle, options: PredictOptions) -> None:
        self._model = BatchPredictor(bundle, _log, options)
        self._schema = bundle.manifest.result.inputs.dataset.table_schema
        self._reading = self._model.source_to_read(Source())
        self._raw = RawColumns.of(self._schema)
        self._names = dict.fromkeys(self._raw.names)
        self._folded = set(map(str.casefold, self._names))
        self._plain = set(self._raw.scalars) - set(self._raw.ids)
        self._plans: dict[Hashable, ReadingPlan] = {}

    def _asked(self, output: Output, iteration_range: IterationRange) -> "Predictor":
        """Return a predictor of the same model, for another output or other rounds.

        Logged MLflow models call this, by this name.
        """
        other = object.__new__(Predictor)
        other._prepare(self._model.bundle, PredictOptions(output, iteration_range))
        return other

    def __getstate__(self) -> tuple[Bundle, PredictOptions]:
        """Leave out the booster: its pickle is sound only for the XGBoost that wrote it."""
        return self._model.bundle, self._model.options

    def __setstate__(self, state: tuple[Bundle, PredictOptions]) -> None:
        self._prepare(*state)

    def __repr__(self) -> str:
        return f"<Predictor of model {self.digest[:12]}>"

    @property
    def manifest(self) -> Manifest:
        """The record of the run that trained the model."""
        return self._model.bundle.manifest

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
        tables, name = self._tables(rows)
        predicted, done = [], 0
        for table in tables:
            predicted.append(self._predicted(table, name, done))
            done += table.num_rows
        features = rows[0] if arrays.is_paired(rows) else rows
        if all(table.schema == predicted[0].schema for table in predicted[1:]):
            return as_pandas(pa.concat_tables(predicted), features, self._raw.ids)
        ids = self._raw.ids  # they differ in type, and each keeps its own
        pieces = [as_pandas(table, None, ids) for table in predicted]
        boxed = dict.fromkeys(pieces[0].columns.intersection(ids), object)
        return pd.concat([piece.astype(boxed) for piece in pieces], ignore_index=True)

    def _predicted(self, table: pa.Table, name: str, first_row: int) -> pa.Table:
        """Predict a table. How to read it is worked out once for each shape of request."""
        if table.num_rows == 1:  # measuring it would take a twentieth of the time
            parts = [(Part(name, "memory", first_row), table)]
        else:
            parts = frames.slices(table, name)
            parts = [(replace(p, first_row=first_row + p.first_row), rows) for p, rows in parts]
        shape = self._shape(table)
        if shape in self._plans:
            with suppress(InputError):  # these cells may tell of another spelling
                return self._by_plan(self._plans[shape], parts)
        columns = Columns([survey(*part, self._reading) for part in parts])
        plan = self._model.plan(self._reading, columns)
        if plan.encoder.is_reusable and len(self._plans) < _MOST_PLANS:
            self._plans[shape] = plan
        return self._by_plan(plan, parts)

    def _by_plan(self, plan: ReadingPlan, parts: list[tuple[Part, pa.Table]]) -> pa.Table:
        names = plan.names
        read = (batch for part in parts for batch in formats.read(*part, self._reading, names))
        tables = list(self._model.predict_batches(plan, read)) or [self._model.empty_result(plan)]
        return pa.concat_tables(tables)

    def _tables(self, rows: Any) -> tuple[list[pa.Table], str]:
        """Return the rows in Arrow, and what messages call them."""
        rows = requests.from_json(rows) if isinstance(rows, str | bytes) else rows
        rows = rows.to_dict() if isinstance(rows, pd.Series) else rows
        rows = arrays.joined(rows, self.manifest.provenance.workflow.data)
        if isinstance(rows, Mapping | list | tuple):
            if self._schema.sparse and not self._schema.vector:
                matrix = requests.to_sparse(rows, self._schema.sparse)
                return [frames.to_arrow(matrix, requests.NAME)], requests.NAME
            return requests.to_arrow(rows, self._names, self._raw.nested), requests.NAME
        if frames.is_dask(rows):
            raise InputError("A Predictor takes rows in memory. For Dask data, use run.predict.")
        try:
            name = frames.frame_name(rows)
        except InputError:
            raise InputError(
                "Rows should be a dict, a list of dicts, JSON text, a table or a two-dimensional "
                f"array, not a {type(rows).__name__}."
            ) from None
        return [frames.to_arrow(rows, name)], name

    def _shape(self, table: pa.Table) -> Hashable:
        key: list[Hashable] = [sparse.width_of(table.schema), table.num_rows > 0]
        for name, type in zip(table.schema.names, table.schema.types, strict=True):
            if name in self._plain and (type.id in _USUAL or kind_of(type)):
                key.append(name)  # the model decides its kind, and each cell is checked later
            elif name.casefold() in self._folded:
                key.append((name, type, table[name].null_count == table.num_rows))
        return tuple(key)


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
        logging.getLogger("orchestrator").warning(event.text)
