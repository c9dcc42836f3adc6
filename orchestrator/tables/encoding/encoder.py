"""The one encoder that training, scoring and prediction share."""

import re
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import quoted
from orchestrator.exact.arrays import I64
from orchestrator.records.column_types import Holds, Types
from orchestrator.records.schema import Column, Kind, Schema
from orchestrator.records.workflow import Source
from orchestrator.tables.encoding import blocks, checks
from orchestrator.tables.encoding.checks import LabelRule, located
from orchestrator.tables.encoding.filters import RowFilter
from orchestrator.tables.encoding.packed import sparse_names
from orchestrator.tables.encoding.roles import ListFeatures, lists_to_read
from orchestrator.tables.readers.parts import Batch, parsed_name
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.types.recorded import Known, position_order, types_of
from orchestrator.tables.types.rules import TypeRule, rules_for
from orchestrator.tables.values import cells, lists, sparse
from orchestrator.tables.values.cells import BadCell
from orchestrator.tables.values.codes import family_of
from orchestrator.tables.values.texts import HEAD

_NEVER_MISSING = ("label", "weight", "base_margin", "exposure", "group")


@dataclass(frozen=True)
class Encoder:
    """An encoder turns a batch into one float32 or text column for each of the schema's columns.

    A feature's text may be dictionary-encoded. Sparse features follow, in a column of their own.
    """

    schema: Schema
    source: Source
    labels: LabelRule | None
    row_filter: RowFilter
    whole: frozenset[str]
    """Columns of delimited text in which 3.0 is the category or id 3."""
    ordered_by: str | None
    """The column of an out-of-time split, where no value may be missing."""
    respelled: dict[str, Kind]
    """Text columns of delimited text that a typed table would hold as booleans or times."""
    training: bool
    listed: dict[str, ListFeatures]
    """The list and vector columns whose positions are features."""
    types: Types
    """What each stored or filtered column holds, and how this table's text spells it."""
    rules: list[TypeRule]
    """What the cells of each of the `columns` are held to."""
    filtered: dict[str, TypeRule]
    """The same for the columns of the filter, which need not be stored."""
    moved: dict[str, list[int]]
    """For a vector whose names are in another order, where each trained position is."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        source: Source,
        columns: Columns,
        labels: LabelRule | None = None,
        *,
        training: bool = False,
        ordered_by: str | None = None,
        known: Known | None = None,
    ) -> "Encoder":
        known = known or Known()
        columns.follow(known.types)
        if schema.vector:
            columns.require_vectors(schema.vector.name)
        else:
            columns.require_width(schema.sparse)
        features = [feature.name for feature in schema.scalar_features]
        columns.require(filter(columns.has_positions, features), "the model's feature")
        columns.require_features(features, "the model's feature")
        for column in schema.columns:
            if column.role != "feature":
                columns.require([column.name], f"the model's {column.role.replace('_', ' ')}")
        row_filter = RowFilter.of(source, schema, columns, known)
        texts = [column.name for column in schema.columns if column.is_text]
        if not training:
            # Features keep their spelling, and are matched to the training data's when recoded.
            texts = [c.name for c in schema.only("label").columns if _whole_classes(labels)]
        whole = filter(columns.is_whole, texts)
        respelled: dict[str, Kind] = {}
        for column in schema.columns if training else ():
            spelling = columns.spelling(column.name) if column.kind == "category" else None
            if spelling == "boolean" and column.role != "label":
                respelled[column.name] = "boolean"
            elif spelling == "time" and column.role in ("id", "group"):
                respelled[column.name] = "time"
        listed = lists_to_read(schema, columns, training)
        vectors = [*listed, *([schema.vector.name] if schema.vector else [])]
        stored = [*schema.columns, *schema.beside]
        compared = [*row_filter.names, *filter(None, [ordered_by])]
        types = types_of(stored, compared, vectors, columns, known, training)
        if labels and labels.classes and schema.label.is_text:
            known = known.with_categories(schema.label.name, list(map(str, labels.classes)))
        stand_ins = [Column(name=name, role="keep", kind="number") for name in row_filter.names]
        rules = rules_for([*stored, *stand_ins], types, source, columns, known, training)
        orders = {name: position_order(name, columns, known) for name in vectors}
        return cls(
            schema,
            source,
            labels,
            row_filter,
            frozenset(whole),
            ordered_by,
            respelled,
            training,
            listed,
            types,
            rules[: len(stored)],
            dict(zip(row_filter.names, rules[len(stored) :], strict=True)),
            {name: order for name, order in orders.items() if order},
        )

    @cached_property
    def columns(self) -> list[Column]:
        """The encoded columns. Those beside a wide vector are among the sparse features too."""
        return self.schema.columns + self.schema.beside

    @property
    def is_reusable(self) -> bool:
        """Whether it suits other rows with these columns, because their cells told it nothing."""
        return not self.moved and all(rule.is_reusable for rule in self.rules)

    @property
    def _scalars(self) -> list[str]:
        spread = {name for features in self.listed.values() for name in features.positions}
        names = dict.fromkeys([*(column.name for column in self.columns), *self.row_filter.names])
        return [name for name in names if name not in spread]

    @cached_property
    def _stored(self) -> list[str]:
        vector = [self.schema.vector.name] if self.schema.vector else sparse_names(self.schema)
        return [*dict.fromkeys([*self._scalars, *self.listed, *vector])]

    @cached_property
    def names(self) -> list[str]:
        """The columns to read, and the positions of the lists, by which batches are sized."""
        own = (lists.position_name(n, at) for n, f in self.listed.items() for at in range(f.length))
        return [*dict.fromkeys([*self._stored, *own])]

    def _stored_in(self, batch: Batch) -> pa.Table:
        """Select the columns. For a feature's text, take what the survey parsed, if that suits."""
        if not (batch.part.kept and batch.part.is_untyped):
            return batch.table.select(self._stored)
        types = dict(zip(batch.table.column_names, batch.table.schema.types, strict=True))
        parsed = {
            name: parsed_name(name)
            for name, is_text in self._as_surveyed.items()
            if parsed_name(name) in types
            if pa.types.is_dictionary(types[parsed_name(name)]) == is_text
        }
        chosen = batch.table.select([parsed.get(name, name) for name in self._stored])
        return chosen.rename_columns(self._stored)

    @cached_property
    def _as_surveyed(self) -> dict[str, bool]:
        """The features that are only read as the survey reads them, and whether each is text."""
        others = {*self.row_filter.names, *(c.name for c in self.columns if c.role != "feature")}
        return {
            column.name: column.is_text
            for column, rule in zip(self.columns, self.rules, strict=True)
            if column.name not in others and not rule.type.spelling
            if column.is_text or column.kind == rule.type.holds == "number"
        }

    def spread(self, batch: Batch) -> pa.Table:
        """Return the batch's columns, with one for each feature that is a position in a list."""
        if batch.table.num_rows:
            table = self._stored_in(batch)
        else:  # a file without rows need not have the columns
            table = pa.table(dict.fromkeys(self._stored, pa.nulls(0)))
        if not self.listed and not self.schema.vector:
            return table
        rows = np.arange(batch.first_row, batch.first_row + table.num_rows)
        columns = {name: table[name] for name in self._scalars}
        for name, features in self.listed.items():
            with located(batch, rows, name):
                arrays = lists.spread(table[name], features.length)
            if name in self.moved:
                arrays = [arrays[at] for at in lists.reordered(self.moved[name], features.length)]
            columns |= {feature: arrays[at] for feature, at in features.positions.items()}
        vector = self.schema.vector
        if vector:
            with located(batch, rows, vector.name):
                matrix = lists.without_zeros(table[vector.name], self.schema.vector_size)
            if vector.name in self.moved:
                order = lists.reordered(self.moved[vector.name], self.schema.vector_size)
                matrix = matrix[:, order].sorted_indices()
            columns[sparse.COLUMN] = sparse.table_of(matrix)[sparse.COLUMN]
        return pa.table(columns)

    def encode(
        self, batch: Batch, exact: dict[int, pa.Array] | None = None
    ) -> tuple[pa.Table, I64]:
        """Return the encoded rows that pass the filter, and each one's row number in its file.

        `exact` is given each number and time column by its position, before it is rounded.
        """
        table = self.spread(batch)
        rows = np.arange(batch.first_row, batch.first_row + table.num_rows)
        if self.source.filter:
            self._check_filtered(batch, table, rows)
            kept = self.row_filter.passing(batch, table)
            table, rows = cells.without_views(table).filter(kept), rows[kept]
            batch.part.refuse_totals(rows, self.source)
        arrays: list[pa.Array] = []
        together = blocks.encode(table, self._plain_features, self.source, exact)
        for at, (column, rule) in enumerate(zip(self.columns, self.rules, strict=True)):
            if at in together:
                arrays.append(together[at])
                continue
            with located(batch, rows, column.name):
                given = cells.joined(table[column.name])
                if column.is_text:
                    arrays.append(self._coded(batch, column, rule, given))
                    continue
                values = self._clean(batch, column, rule, given)
                parsed = cells.parse(values, column.kind, rule.reading)
                if exact is not None:
                    exact[at] = parsed
                bound = column.role == "label" and self.schema.has_bounds
                upper = bound and at != self.schema.position("label")
                arrays.append(self._numbers(parsed, column, rule, upper))
                if upper:
                    checks.check_bounds(arrays[-2].to_numpy(), arrays[-1].to_numpy())
        columns = {str(at): array for at, array in enumerate(arrays)}
        if self.schema.sparse:
            with located(batch, rows, sparse.COLUMN):
                entries = table[sparse.COLUMN]
                beside = arrays[len(self.schema.columns) :]
                if beside:
                    entries = sparse.followed_by(entries, self.schema.vector_size, beside)
                columns[sparse.COLUMN] = sparse.canonical(entries, self.schema.sparse, self.source)
        return pa.table(columns), rows

    @cached_property
    def _plain_features(self) -> list[tuple[int, str, Holds]]:
        """The position, name and type of each feature that needs no check but for its size."""
        return [
            (at, column.name, rule.type.holds)
            for at, (column, rule) in enumerate(zip(self.columns, self.rules, strict=True))
            if column.role == "feature" and column.kind in ("number", "boolean")
            if column.name != self.ordered_by and not rule.type.spelling
        ]

    def _check_filtered(self, batch: Batch, table: pa.Table, rows: I64) -> None:
        for name, rule in self.filtered.items():
            if rule.type.holds != "text":
                with located(batch, rows, name):
                    rule.checked(cells.clean(table[name], rule.reading), table[name].type)

    def _clean(self, batch: Batch, column: Column, rule: TypeRule, given: pa.Array) -> pa.Array:
        values = cells.clean(given, rule.reading, exact=column.role in ("id", "group"))
        if batch.part.is_untyped and column.name in self.whole:
            values = cells.clean(cells.without_point_zero(values), rule.reading)
        return rule.checked(values, given.type)

    def _coded(self, batch: Batch, column: Column, rule: TypeRule, given: pa.Array) -> pa.Array:
        text = partial(self._text, batch, column, rule)
        if column.role == "id" or len(given) <= HEAD:
            return text(given)
        if column.role == "feature":
            return cells.by_distinct(lambda some: text(some).dictionary_encode(), given)
        return cells.by_distinct(text, given)

    def _text(self, batch: Batch, column: Column, rule: TypeRule, given: pa.Array) -> pa.Array:
        values, untyped = self._clean(batch, column, rule, given), batch.part.is_untyped
        is_typed_text = not untyped and family_of(given.type) == "text"
        kind = self.respelled.get(column.name) if untyped and column.kind == "category" else None
        if kind and (kind == "boolean" or column.role != "feature"):
            # Words such as NA are not of that kind, and stay as they are.
            text = pc.coalesce(cells.as_text(cells.parse(values, kind, self.source)), values)
        elif column.kind == "number" and column.name in self.whole and not is_typed_text:
            text = cells.as_text(cells.without_usually_missing(values))
        else:
            text = cells.as_text(cells.parse(values, column.kind, rule.reading))
        if rule.is_category:
            text = rule.as_category(text, given.type, untyped)
        self._check_present(text, column)
        if column.role == "label" and self.labels:
            self._check_text_label(text, self.labels, untyped)
        return text

    def _numbers(self, parsed: pa.Array, column: Column, rule: TypeRule, upper: bool) -> pa.Array:
        self._check_present(parsed, column)
        numbers = cells.as_float32(parsed, infinite=upper)
        rule.check_numbers(numbers)
        checks.check_role(numbers, column.role)
        if column.role == "label" and self.labels:
            self.labels.check(numbers)
        return pa.array(numbers)

    def _check_present(self, values: pa.Array, column: Column) -> None:
        if column.role in _NEVER_MISSING or column.name == self.ordered_by:
            missing = cells.mask_of(pc.is_null(values, nan_is_null=True))
            if missing.any():
                what = column.role.replace("_", " ") if column.role in _NEVER_MISSING else "value"
                raise BadCell(
                    int(missing.argmax()),
                    f"the {what} is missing. Mend it, or leave such rows out with "
                    f'data.filter set to [[{quoted(column.name)}, "!=", null]]',
                )

    def _check_text_label(self, text: pa.Array, rule: LabelRule, untyped: bool) -> None:
        # A typed column has nulls for what is missing, so there every text is a class.
        if untyped and self.source.missing is None and not rule.classes:
            doubtful = cells.mask_of(pc.is_in(text, cells.USUALLY_MISSING))
            problem = "the label {} looks missing. List it under data.missing, or set that to []"
            cells.refuse(doubtful, text, problem + " if it is a class")
        rule.check(text)


def _whole_classes(labels: LabelRule | None) -> bool:
    """Return whether the training data's classes are whole numbers stored as text."""
    classes = (labels.classes or []) if labels else []
    return bool(classes) and all(isinstance(c, str) and re.fullmatch(r"-?\d+", c) for c in classes)
