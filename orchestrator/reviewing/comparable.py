"""Telling when two runs' recorded metrics are of different rows, and so cannot be compared."""

from collections.abc import Iterator, Mapping

from orchestrator.errors import quoted
from orchestrator.records.manifest import Inputs, Result
from orchestrator.results.differences import RowChanges


def other_rows(a: Result, b: Result, changes: Mapping[str, RowChanges]) -> dict[str, str]:
    """Return the reason for each scored set that both runs have, but with other rows.

    `changes` has each table that differs, unless its rows could not be read.
    """
    found = dict(_reasons(a, b, changes))
    return {name: found[name] for name in a.metrics if name in found and name in b.metrics}


def _reasons(a: Result, b: Result, changes: Mapping[str, RowChanges]) -> Iterator[tuple[str, str]]:
    def differs(name: str) -> bool:
        found = changes.get(name)
        return found is None or bool(found.added or found.removed or found.changed)

    for name in (name for name in a.holdouts if name in b.holdouts):
        if a.holdouts[name].id != b.holdouts[name].id and differs(name):
            yield name, f"the table of holdout {quoted(name)} is not the same"
    first, second = a.inputs, b.inputs
    if first.validation and second.validation:
        if first.validation.id != second.validation.id and differs("validation"):
            yield "validation", "the validation table is not the same"
    elif first.recipe.split != second.recipe.split:
        yield "validation", "the runs set validation rows aside in different ways"
    elif _drawn_from(first) != _drawn_from(second):
        yield (
            "validation",
            "a row's side of the split follows from a hash of its id, its group or else all its "
            "stored columns, and those differ, so the split was drawn anew",
        )
    elif first.dataset.id != second.dataset.id and differs("train"):
        yield "validation", "the table that they were set aside from is not the same"


def _drawn_from(inputs: Inputs) -> object:
    """Return the columns that decide a row's side of the split, as `ingest` uses them."""
    schema, split = inputs.dataset.table_schema, inputs.recipe.split
    if split is None or split.column or split.by:
        return None
    if groups := schema.names("group"):
        return "group", groups
    if ids := schema.names("id"):
        return "id", ids
    first = {column.name: at for at, column in reversed(list(enumerate(schema.columns)))}
    hashed = (schema.columns[at] for at in sorted(first.values()))
    return [(column.name, column.is_text) for column in hashed], schema.beside
