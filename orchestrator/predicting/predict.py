"""Where `predict` starts: it predicts here into a pandas frame, or lazily on Dask's workers."""

from collections.abc import Callable
from typing import Any

import dask
import fsspec
import pandas as pd
import pyarrow as pa

from orchestrator.compat.dask_graphs import empty_like
from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice, ignore
from orchestrator.predicting.options import PredictOptions
from orchestrator.predicting.predictor import BatchPredictor, ReadingPlan, as_pandas
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Bundle
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.frames import is_dask
from orchestrator.tables.readers.lazy import partitions
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Part, explaining_failure
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey

LAZY_BYTES = 2**30
_task: Any = dask.delayed  # type: ignore[attr-defined]


def predictions(
    bundle: Bundle,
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
        result = _predict_partitions(frame, bundle, source, options)
        return result.compute() if lazy is False else result
    if frame is not None and lazy:
        raise InputError("lazy needs files or Dask data.")
    if source.query and lazy:
        raise InputError("lazy needs files or Dask data. predict_to streams a query into a file.")
    with listening(progress) as listener:
        if frame is None and lazy is not False and not source.query:
            predictor = BatchPredictor(bundle, listener, options)
            reading = predictor.source_to_read(source)
            parts = list_files(reading.path or [], reading)
            if lazy or sum(map(_size, parts)) > LAZY_BYTES:
                if not lazy:
                    listener(Notice("The files are large, so the result is a lazy Dask frame."))
                return _predict_files(parts, reading, predictor)
        return _predict_table(frame, bundle, source, options, listener)


def _size(part: Part) -> int:
    with explaining_failure(f"{part.name} cannot be read"):
        system, path = fsspec.url_to_fs(part.location)
        return int(system.size(path) or 0)


def _predict_table(
    frame: Any,
    bundle: Bundle,
    source: Source,
    options: PredictOptions,
    progress: bool | Listener = False,
) -> pd.DataFrame:
    with listening(progress) as listener:
        table = pa.concat_tables(
            BatchPredictor(bundle, listener, options).predict_source(source, frame)
        )
    return as_pandas(table, frame, bundle.manifest.result.inputs.dataset.table_schema.names("id"))


def _predict_partitions(frame: Any, bundle: Bundle, source: Source, options: PredictOptions) -> Any:
    import dask.dataframe

    if hasattr(frame, "map_partitions"):
        meta = _predict_table(empty_like(frame), bundle, source, options)
        return frame.map_partitions(_predict_table, bundle, source, options, meta=meta)
    model, reading = _task(bundle, traverse=False), _task(source, traverse=False)
    blocks = [_task(_predict_table)(block, model, reading, options) for block in partitions(frame)]
    # With ids, their types are only known from a first block.
    meta = None
    if not bundle.manifest.result.inputs.dataset.table_schema.positions("id"):
        meta = pa.table(BatchPredictor(bundle, ignore, options).empty_columns()).to_pandas()
    return dask.dataframe.from_delayed(blocks, meta)


def _as_frame(table: pa.Table, first_row: int) -> pd.DataFrame:
    """Convert one partition. Its ids are nullable, so that all partitions have the same types."""
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame = table.to_pandas(types_mapper=nullable.get)
    return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))


def _predict_piece(
    piece: Part, first_row: int, plan: ReadingPlan, bundle: Bundle, options: PredictOptions
) -> pd.DataFrame:
    with listening(False) as listener:
        predictor = BatchPredictor(bundle, listener, options)
        batches = read(piece, None, plan.encoder.source, plan.names)
        tables = [predictor.empty_result(plan), *predictor.predict_batches(plan, batches)]
    return _as_frame(pa.concat_tables(tables), first_row)


def _starmap(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> Any:
    tasks = [_task(function)(*(_task(value, traverse=False) for value in call)) for call in calls]
    return dask.compute(*tasks)  # type: ignore[attr-defined, no-untyped-call]


def _predict_files(parts: list[Part], reading: Source, predictor: BatchPredictor) -> Any:
    import dask.dataframe

    surveys = _starmap(survey, [(part, None, reading) for part in parts])
    plan = predictor.plan(reading, Columns(surveys, _starmap))
    shared = [_task(value, traverse=False) for value in (plan, predictor.bundle)]
    blocks, first = [], 0
    for surveyed in surveys:
        if not surveyed.rows:
            continue
        for piece in surveyed.pieces:
            part = _task(piece, traverse=False)
            row = first + piece.first_row
            blocks.append(_task(_predict_piece)(part, row, *shared, predictor.options))
        first += surveyed.rows
    meta = _as_frame(predictor.empty_result(plan), 0)
    return dask.dataframe.from_delayed(blocks, meta) if blocks else dask.dataframe.from_pandas(meta)
