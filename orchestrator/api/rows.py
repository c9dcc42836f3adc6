"""`rows` from its arguments on, for the function and for a `Run`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.predicting.options import Output
from orchestrator.predicting.writing import write_predictions
from orchestrator.records.locations import Location, absolute, public
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.saving import files_of, refuse_inputs

if TYPE_CHECKING:
    from orchestrator.reviewing.stored_rows import Piece, StoredRows


def stored_rows(
    run: UnverifiedRun,
    out: Location | None,
    *,
    sets: Sequence[str] | None = None,
    predictions: bool | Output = False,
    lazy: bool = False,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> Any:
    from orchestrator.reviewing.stored_rows import StoredRows

    output = "prediction" if predictions is True else predictions or None
    stored = StoredRows.of(run, store, [sets] if isinstance(sets, str) else sets, output)
    result = run.manifest.result
    with listening(progress) as listener:
        if out is not None:
            path = absolute(out)
            if lazy:
                raise InputError("Give out or lazy, not both.")
            if result.inputs.dataset.table_schema.sparse and path.lower().endswith(".csv"):
                raise InputError(f"{public(path)}: sparse features need a .parquet file.")
            refuse_inputs(path, files_of(run))
            return write_predictions(stored.tables(listener), out, result.model.digest)
        if not lazy:
            return pa.concat_tables(stored.tables(listener)).to_pandas()
        import dask.dataframe

        task: Any = dask.delayed  # type: ignore[attr-defined]
        shared = task(stored, traverse=False)
        blocks = [task(_frame)(shared, task(p, traverse=False)) for p in stored.pieces(listener)]
        return dask.dataframe.from_delayed(blocks, stored.schema.empty_table().to_pandas())


def _frame(stored: "StoredRows", piece: "Piece") -> pd.DataFrame:
    return stored.table(piece).to_pandas()
