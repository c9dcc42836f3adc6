"""The sets of a run: which table each is in, and which of them a stored row belongs to."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from orchestrator.ingest.splits import StoppingSplit, Strata, sides
from orchestrator.records.manifest import Inputs
from orchestrator.records.recipe import STOPPING, sets_aside
from orchestrator.records.schema import Dataset, Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import Chunk

UNUSED = "unused"


def tables_of(inputs: Inputs, holdouts: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Return a run's tables by name. A split divides the one called train into several sets."""
    validation = {"validation": inputs.validation} if inputs.validation else {}
    return {"train": inputs.dataset, **validation, **(inputs.watched or {}), **holdouts}


def set_of_each_row(
    table: str, chunk: Chunk, schema: Schema, split: Split | None, strata: Strata | None
) -> pa.Array:
    side = np.select(sides(chunk, schema, split, strata), [0, 1], 2)
    if split and sets_aside(split):
        side[sides(chunk, schema, StoppingSplit(**split.plain()), strata)[1]] = 3
    return pa.array([table, "validation", UNUSED, STOPPING], pa.large_string()).take(side)


def set_prefix(generation: int) -> str:
    """Return what the sets' names start with, for the run so many steps up a line of parents."""
    return {0: "", 1: "parent/"}.get(generation, f"parent-{generation}/")
