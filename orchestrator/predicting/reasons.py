"""A row's leading reasons: the features whose contributions move its margin most, either way."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from orchestrator.exact.arrays import F32, I64


def leading(contributions: F32, count: int) -> tuple[I64, F32]:
    """Return the places and the values of the largest along the last axis. Ties go to the first."""
    matters = contributions.any(axis=(0, 1))  # of wide data's features, most add nothing
    matters[:count] = True
    ranked = np.argsort(-np.abs(contributions[..., matters]), axis=-1, kind="stable")
    places = np.flatnonzero(matters)[ranked[..., :count]]
    return places, np.take_along_axis(contributions, places, axis=-1)


def as_columns(
    places: I64, values: F32, features: pa.Array, suffixes: Sequence[str]
) -> dict[str, pa.Array]:
    """Name what `leading` gave, as rows by outputs by reasons. What adds nothing is no reason."""
    columns = {}
    for output, suffix in enumerate(suffixes):
        for rank in range(places.shape[2]):
            name, value = f"reason{suffix}_{rank + 1}", values[:, output, rank]
            columns[name] = features.take(pa.array(places[:, output, rank], mask=value == 0))
            columns[f"{name}_contribution"] = pa.array(value)
    return columns
