"""Matching features with the positions of a source's list and vector columns."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from orchestrator.errors import InputError, quoted
from orchestrator.records.schema import MAX_COLUMNS, Column, Schema, WideVector
from orchestrator.tables import lists, sparse
from orchestrator.tables.columns import DASK_TEXT, Columns
from orchestrator.tables.readers.parts import check_count


@dataclass(frozen=True)
class ListFeatures:
    """The length that every row of one column must have, and the position of each feature."""

    length: int
    positions: dict[str, int]


def spread_names(names: list[str], columns: Columns, notify: Callable[[str], None]) -> list[str]:
    """Replace each list column by its positions. A wide vector keeps its own name."""
    spread = []
    for name in names:
        if columns.is_printed(name):
            notify(f"Column {quoted(name)} is text that looks like lists of numbers. {DASK_TEXT}")
        if not columns.has_positions(name) or columns.is_wide(name):
            spread.append(name)
            continue
        length, place = columns.length(name)
        if length > MAX_COLUMNS:
            raise InputError(
                f"{place}, column {quoted(name)}: the list has length {length:,}, and the limit "
                f"is {MAX_COLUMNS:,}. Drop the column, or give the data as a sparse matrix."
            )
        positions = [lists.position_name(name, at) for at in range(length)]
        spread += positions
        check_count(len(spread), f"With {quoted(name)} spread into its positions, the table")
        taken = next(filter(columns.has, positions), None)
        if taken:
            raise InputError(
                f"A position of {quoted(name)} would be called {quoted(taken)}, as another column "
                f"is. Rename one of them, or list {quoted(name)} under data.drop."
            )
        legend = columns.spark_legend(name)
        if legend:
            notify(f"Spark's names for the positions of {quoted(name)}: {legend}.")
    return spread


def check_position(name: str, key: str, columns: Columns) -> None:
    """Check that a name which the workflow lists under `key` is a position that exists."""
    column, position = columns.position(name) or (name, 0)
    if columns.is_wide(column):
        raise InputError(f"{key}: {quoted(column)} is a wide vector, which is taken whole.")
    length = columns.length(column)[0]
    if position >= length:
        raise InputError(f"{key} lists {quoted(name)}, but {quoted(column)} has length {length}.")


def list_features(features: Iterable[Column], columns: Columns) -> dict[str, ListFeatures]:
    """Group the features that are positions by their column. The last one gives the length."""
    found: dict[str, dict[str, int]] = {}
    for feature in features:
        where = columns.position(feature.name)
        if where:
            found.setdefault(where[0], {})[feature.name] = where[1]
    return {name: ListFeatures(max(own.values()) + 1, own) for name, own in found.items()}


def lists_to_read(schema: Schema, columns: Columns, training: bool) -> dict[str, ListFeatures]:
    """Return the list columns that hold the schema's features, with the lengths to insist on."""
    found = list_features(schema.scalar_features, columns)
    for name, used in found.items():
        length = (schema.lengths or {}).get(name, used.length)
        first = columns.first_length(name) if training else None
        if first:  # the workflow may list only some of the positions
            length = max(length, first[0])
        found[name] = ListFeatures(length, used.positions)
    return found


def schema_of(stored: list[Column], columns: Columns, notify: Callable[[str], None]) -> Schema:
    """Return the schema of these columns, of which one feature may be a wide vector."""
    features = [column for column in stored if column.role == "feature"]
    used = list_features(features, columns)
    lengths = {name: columns.length(name)[0] for name in used}
    longer = {name: length for name, length in lengths.items() if length > used[name].length}
    wide = next((column.name for column in features if columns.is_wide(column.name)), None)
    if wide is None:
        return Schema(columns=stored, sparse=columns.width, lengths=longer or None)
    beside = [column for column in features if column.name != wide]
    size, place = columns.length(wide)
    sparse.check_width(size + len(beside), f"{place}, column {quoted(wide)},")
    columns.require_vectors(wide)
    if any(column.name == wide and column.is_text for column in features):
        raise InputError(f"data.categorical: {quoted(wide)} is a wide vector, of numbers only.")
    for column in beside:
        if column.is_text or columns.is_wide(column.name):
            raise InputError(
                f"Only numbers can be features beside the wide vector {quoted(wide)}, and "
                f"{quoted(column.name)} is {'a category' if column.is_text else 'another'}. "
                "Assemble it into the vector, or leave it out with data.features or data.drop."
            )
        if re.fullmatch(r"f(0|[1-9][0-9]{0,8})", column.name) and int(column.name[1:]) < size:
            raise InputError(
                f"Column {quoted(column.name)} has the name of one of the features of "
                f"{quoted(wide)}. Rename it or drop it."
            )
    notify(f"Column {quoted(wide)} has size {size:,}, so it stays sparse, and 0 counts as missing.")
    return Schema(
        columns=[column for column in stored if column.role != "feature"],
        sparse=size + len(beside),
        vector=WideVector(name=wide, beside=beside),
        lengths=longer or None,
    )


def expand_list_columns(names: Iterable[str], schema: Schema) -> list[str]:
    """Return `names` with each list column replaced by its positions among the features."""
    features = [feature.name for feature in schema.scalar_features]
    own: dict[str, list[str]] = {}
    for feature in features:
        where = lists.position_of(feature)
        if where:
            own.setdefault(where[0], []).append(feature)
    own |= {feature: [feature] for feature in features}
    return [feature for name in names for feature in own.get(name, [name])]
