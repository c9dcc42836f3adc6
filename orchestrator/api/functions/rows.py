"""The function that gives a run's stored rows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.recorded import Recorded, open_recorded
from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.predicting.files import write_predictions
from orchestrator.predicting.options import Output
from orchestrator.records.locations import Location, absolute, public
from orchestrator.reviewing.stored_rows import Piece, StoredRows
from orchestrator.runs.own_inputs import files_of, refuse_inputs


@documented
def rows(
    manifest: Recorded,
    out: Location | None = None,
    *,
    sets: Sequence[str] | None = None,
    predictions: bool | Output = False,
    lazy: bool = False,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> Any:
    """Give the rows that a run stored, with a column `set` that says what each was used for.

    They are in the store's order and as the model saw them: numbers and booleans are float32, and
    categories, ids and groups are text. Each chunk is checked against its hash.

    Parameters
    ----------
    out
        A .parquet or .csv file to write the rows to, a chunk at a time.
    sets
        The sets to give, such as "train", "validation" or a holdout's name. The default is all.
    predictions
        Whether to add the model's predictions, or else "margin", "contributions" or "leaves".
    lazy
        Whether to return a Dask frame, with a partition for each chunk.

    Returns
    -------
    pandas.DataFrame, dask.dataframe.DataFrame or int
        The rows, or with `out` their number.
    """
    output = "prediction" if predictions is True else predictions or None
    names = [sets] if isinstance(sets, str) else sets
    opened = open_recorded(manifest, store)
    stored = StoredRows.of(opened, store, names, output)
    with listening(progress) as listener:
        if out is not None:
            _check_out(absolute(out), stored, lazy)
            refuse_inputs(absolute(out), files_of(opened))
            return write_predictions(
                stored.tables(listener), out, opened.manifest.result.model.digest
            )
        if not lazy:
            return pa.concat_tables(stored.tables(listener)).to_pandas()
        import dask.dataframe

        task: Any = dask.delayed  # type: ignore[attr-defined]
        shared = task(stored, traverse=False)
        blocks = [task(_frame)(shared, task(p, traverse=False)) for p in stored.pieces(listener)]
        return dask.dataframe.from_delayed(blocks, stored.schema.empty_table().to_pandas())


def _check_out(path: str, stored: StoredRows, lazy: bool) -> None:
    if lazy:
        raise InputError("Give out or lazy, not both.")
    manifest = stored.bundle.manifest
    if manifest.result.inputs.dataset.table_schema.sparse and path.lower().endswith(".csv"):
        raise InputError(f"{public(path)}: sparse features need a .parquet file.")


def _frame(stored: StoredRows, piece: Piece) -> pd.DataFrame:
    return stored.table(piece).to_pandas()
