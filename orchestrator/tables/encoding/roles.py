"""Building a schema from a workflow's roles and a table's columns, with lists spread out."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InputError, quoted
from orchestrator.records.schema import (
    MAX_COLUMNS,
    Column,
    Kind,
    Role,
    Schema,
    WideVector,
)
from orchestrator.records.workflow import Data, Split
from orchestrator.tables.encoding.kinds import order_kind, stored_kind
from orchestrator.tables.readers import libsvm
from orchestrator.tables.readers.frames import Joined
from orchestrator.tables.readers.parts import check_column_count
from orchestrator.tables.surveying.columns import DASK_TEXT, Columns
from orchestrator.tables.surveying.indexes import UNNAMED_INDEX, index_columns
from orchestrator.tables.values import lists, sparse


def named_roles(data: Data) -> dict[Role, list[str]]:
    """Return the columns that the workflow gives a role other than feature, in storage order."""
    return {
        "label": data.labels,
        "weight": [data.weight] if data.weight else [],
        "base_margin": data.base_margins,
        "exposure": [data.exposure] if data.exposure else [],
        "group": [data.group] if data.group else [],
        "id": data.id or [],
        "keep": data.keep or [],
        "partition": [data.partition_by] if data.partition_by else [],
    }


def split_column(split: Split | None) -> str | None:
    return (split.by or split.column) if split else None


def is_apart(frame: Any, data: Data) -> bool:
    """Tell whether a table in memory had its labels passed beside it."""
    return isinstance(frame, Joined) and any(label in frame.columns for label in data.labels)


def build_schema(
    data: Data,
    split: Split | None,
    columns: Columns,
    notify: Callable[[str], None],
    objective: str | None = None,
    *,
    apart: bool = False,
    inherited: Mapping[str, Kind] | None = None,
) -> Schema:
    """Return the columns to store. The objective tells two targets from a survival's bounds.

    Features that were passed `apart` from the labels are all meant, whatever they look like.
    A parent's features keep its kinds, which are `inherited`.
    """
    columns.match_case([*data.names, *filter(None, [split_column(split)])])
    several = data.has_targets(objective)
    if columns.width is not None and data.group is None and columns.has(libsvm.QUERY):
        data = data.model_copy(update={"group": libsvm.QUERY})
    named = named_roles(data)
    if columns.width is not None:
        _check_sparse(data, named, columns.width)
    _check_names(data, named, columns, several)
    features = [] if columns.width else _features(data, named, columns, notify, apart)
    roles: list[tuple[str, Role]] = [(name, "feature") for name in features]
    roles += [(name, role) for role, names in named.items() for name in names]

    def column(name: str, role: Role) -> Column:
        kind = (inherited or {}).get(name) if role == "feature" else None
        kind = kind or stored_kind(name, role, data, split, columns, objective)
        return Column(name=name, role=role, kind=kind)

    stored = [column(name, role) for name, role in roles]
    name = split_column(split)
    if name:
        columns.require([name], "validation")
        # A split reads the column's exact values, which a float32 feature does not hold.
        if not any(each.name == name and each.is_text for each in stored):
            stored.append(column(name, "keep"))
    if split and split.column:
        text = next(each for each in stored if each.name == split.column and each.is_text)
        kind = order_kind(text.name, split, data, columns) if text.kind == "category" else None
        if kind:
            stored.append(Column(name=text.name, role="order", kind=kind))
    if data.date_format and not columns.has_text and all(c.kind != "time" for c in stored):
        raise InputError(
            "data.date_format reads dates from text, and this table has no text. Convert its "
            "dates, as pandas.to_datetime does, or remove the setting."
        )
    schema = schema_of(stored, columns, notify)
    return schema.model_copy(update={"several_labels": True}) if several else schema


def _check_sparse(data: Data, named: dict[Role, list[str]], width: int) -> None:
    if not width:
        raise InputError("The sparse data has no entries, so there is no feature.")
    others = {name for names in named.values() for name in names}
    if data.features or {*(data.drop or ()), *(data.categorical or ())} - others:
        raise InputError(
            "Sparse features are taken whole, as numbers. "
            "data.features, data.drop and data.categorical cannot choose among them."
        )


def _check_names(data: Data, named: dict[Role, list[str]], columns: Columns, several: bool) -> None:
    lists = {f"data.{role}".replace("partition", "partition_by"): v for role, v in named.items()}
    lists["data.features"] = data.features or []
    may_repeat = ["data.base_margin"] if several else ["data.base_margin", "data.label"]
    for key, names in lists.items():
        (columns.require_features if key == "data.features" else columns.require)(names, key)
        if len(set(names)) < len(names) and key not in may_repeat:
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"{key} lists {quoted(twice)} twice.")
    choices = {"features": data.features, "drop": data.drop, "categorical": data.categorical}
    for key, listed in choices.items():
        for name in listed or []:
            if columns.position(name):
                check_position(name, f"data.{key}", columns)
            elif not columns.has(name):
                columns.require([name], f"data.{key}")
    lists["data.drop"] = data.drop or []
    exclusive = [("data.label", "data.features"), ("data.keep", "data.features")]
    exclusive += [("data.drop", key) for key in ("data.label", "data.features", "data.keep")]
    for one, other in exclusive:
        both = sorted(set(lists[one]) & set(lists[other]))
        if both:
            raise InputError(f"Column {quoted(both[0])} cannot be in both {one} and {other}.")
    if data.exposure and data.base_margin:
        raise InputError("Set data.exposure or data.base_margin, not both.")
    if several and data.positive is not None:
        raise InputError("data.positive goes with one label. Of several, each is 0 or 1.")


def _features(
    data: Data,
    named: dict[Role, list[str]],
    columns: Columns,
    notify: Callable[[str], None],
    apart: bool,
) -> list[str]:
    features = data.features
    if features is None:
        taken = {name for role, names in named.items() if role != "partition" for name in names}
        taken.update(data.drop or [])
        names = [*columns.names, *columns.later_names]
        indexes = set(filter(UNNAMED_INDEX.fullmatch, names))
        indexes |= set() if apart else index_columns(columns.indexes)
        taken |= indexes - set(data.categorical or ())
        features = [name for name in names if name not in taken]
        why = "a feature, since another file has it, unless it is listed under data.drop"
        columns.require_features(features, why)
        if indexes and not features:
            raise InputError(
                f"No column is left to be a feature: {quoted(min(indexes))} is a saved row index. "
                "To train on it all the same, name it in data.features."
            )
    dropped = set(data.drop or ())
    features = [n for n in spread_names(features, columns, notify) if n not in dropped]
    for name, count in Counter(features).items():
        if columns.is_printed(name) and name not in (data.categorical or ()):
            raise InputError(
                f"Column {quoted(name)} is text that looks like lists of numbers. {DASK_TEXT} "
                "Set that before you make the frame, or list the column under data.categorical."
            )
        column, _ = columns.position(name) or (name, 0)
        if count > 1 or column in dropped:
            raise InputError(
                f"data.features lists {quoted(name)}, but the whole of {quoted(column)} is "
                f"{'listed too' if count > 1 else 'dropped'}."
            )
    if not features:
        raise InputError("No column is left to be a feature.")
    return features


@dataclass(frozen=True)
class ListFeatures:
    """The length that every row of one column must have, and the position of each feature."""

    length: int
    positions: dict[str, int]


def spread_names(names: list[str], columns: Columns, notify: Callable[[str], None]) -> list[str]:
    """Replace each list column by its positions. A wide vector keeps its own name."""
    spread = []
    for name in names:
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
        check_column_count(len(spread), f"With {quoted(name)} spread into its positions, the table")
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
