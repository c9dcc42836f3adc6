"""Where `predict` starts: it predicts here into a pandas frame, or lazily on Dask's workers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import fsspec
import pandas as pd
import pyarrow as pa

from orchestrator.compat.dask_graphs import empty_like
from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice, ignore
from orchestrator.predicting.features import Encoded, ReadingPlan
from orchestrator.predicting.options import PredictOptions
from orchestrator.predicting.predictor import BatchPredictor, LoadedModel, as_pandas
from orchestrator.predicting.routed import TablePredictor
from orchestrator.records.wording import Caller, called_by
from orchestrator.records.workflow import Source
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.frames import Joined, columns_of, is_dask
from orchestrator.tables.readers.lazy import partitions
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Part, explaining_failure
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey

LAZY_BYTES = 2**30
_LAZILY = Caller(Source.model_fields)
"""Only Python asks for a lazy result, which is computed after the call has returned."""
_task: Any = dask.delayed  # type: ignore[attr-defined]


def predictions(
    model: LoadedModel,
    source: Source,
    frame: Any,
    options: PredictOptions,
    lazy: bool | None,
    progress: bool | Listener,
) -> Any:
    """Predict `frame`, or else the files or the query of `source`.

    The result is a pandas frame, or a Dask frame if `lazy`. If that is None, Dask data and large
    files give a Dask frame.
    """
    if is_dask(frame):
        meta = pa.table(BatchPredictor(model, ignore, options).empty_columns()).to_pandas()
        has_ids = model.schema.positions("id") or options.carry  # only a block tells their types
        predict = partial(_predict_partition, source, options)
        result = on_partitions(predict, frame, model, None if has_ids else meta)
        return result.compute() if lazy is False else result
    if frame is not None and lazy:
        raise InputError("lazy needs files or Dask data.")
    if source.query and lazy:
        raise InputError("lazy needs files or Dask data. predict_to streams a query into a file.")
    with listening(progress) as listener:
        predictor = TablePredictor(model, listener, options)
        if frame is None and lazy is not False and not source.query:
            reading = predictor.reader.source_to_read(source, options)
            parts = list_files(reading.path or [], reading)
            if lazy or sum(map(_size, parts)) > LAZY_BYTES:
                if not lazy:
                    listener(Notice("The files are large, so the result is a lazy Dask frame."))
                return _predict_files(parts, reading, predictor)
        return _predict_table(predictor, source, frame)


def _size(part: Part) -> int:
    with explaining_failure(f"{part.name} cannot be read"):
        system, path = fsspec.url_to_fs(part.location)
        return int(system.size(path) or 0)


def _predict_table(predictor: BatchPredictor, source: Source, frame: Any) -> pd.DataFrame:
    table = pa.concat_tables(predictor.predict_source(source, frame))
    rows = frame.features if isinstance(frame, Joined) else frame
    carried = predictor.options.carried(columns_of(rows))
    return as_pandas(table, frame, {*predictor.reader.raw.ids, *carried})


def _predict_partition(
    source: Source, options: PredictOptions, frame: Any, model: LoadedModel
) -> pd.DataFrame:
    with called_by(_LAZILY), listening(False) as listener:
        return _predict_table(TablePredictor(model, listener, options), source, frame)


def on_partitions(
    predict: Callable[[Any, LoadedModel], pd.DataFrame],
    frame: Any,
    model: LoadedModel,
    meta: pd.DataFrame | None,
) -> Any:
    """Return the Dask frame of what `predict` gives for each block.

    `meta` is the result for no rows. It is needed only for a table that is no plain Dask frame.
    """
    import dask.dataframe

    if hasattr(frame, "map_partitions"):  # Dask may fail to fuse a delayed argument of this
        return frame.map_partitions(predict, model, meta=predict(empty_like(frame), model))
    shared = _task(model, pure=True, traverse=False)
    blocks = [_task(predict)(block, shared) for block in partitions(frame)]
    return dask.dataframe.from_delayed(blocks, meta)


def _as_frame(table: pa.Table, first_row: int, plan: ReadingPlan) -> pd.DataFrame:
    """Convert one partition, to types that do not depend on whether it has missing values."""
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame = table.drop_columns(list(plan.carried)).to_pandas(types_mapper=nullable.get)
    for at, name in enumerate(plan.carried, len(plan.ids)):
        frame.insert(at, name, pd.arrays.ArrowExtensionArray(table[name]))
    return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))


def _predict_piece(
    piece: Part,
    first_row: int,
    rows: int,
    plan: ReadingPlan,
    model: LoadedModel,
    options: PredictOptions,
) -> pd.DataFrame:
    with called_by(_LAZILY), listening(False) as listener:
        predictor = TablePredictor(model, listener, options)
        batches = read(piece, None, plan.encoder.source, plan.names)
        tables = list(predictor.tables(predictor.reader.of_batches(plan, batches, rows, listener)))
    return _as_frame(pa.concat_tables(tables), first_row, plan)


def _starmap(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> Any:
    tasks = [_task(function)(*(_task(value, traverse=False) for value in call)) for call in calls]
    return dask.compute(*tasks)  # type: ignore[attr-defined, no-untyped-call]


def _predict_files(parts: list[Part], reading: Source, predictor: BatchPredictor) -> Any:
    import dask.dataframe

    surveys = _starmap(survey, [(part, None, reading) for part in parts])
    columns = Columns(surveys, _starmap)
    plan = predictor.reader.plan(reading, columns, predictor.listener, predictor.options)
    shared = [_task(value, traverse=False) for value in (plan, predictor.model)]
    blocks, first, rows = [], 0, sum(surveyed.rows for surveyed in surveys)
    for surveyed in surveys:
        if not surveyed.rows:
            continue
        for piece in surveyed.pieces:
            part = _task(piece, traverse=False)
            row = first + piece.first_row
            blocks.append(_task(_predict_piece)(part, row, rows, *shared, predictor.options))
        first += surveyed.rows
    meta = _as_frame(next(predictor.tables([Encoded.empty(plan)])), 0, plan)
    return dask.dataframe.from_delayed(blocks, meta) if blocks else dask.dataframe.from_pandas(meta)
