"""The columns that a model reads from raw rows."""

from dataclasses import dataclass

from orchestrator.records.schema import Schema
from orchestrator.tables import lists


@dataclass(frozen=True)
class RawColumns:
    """A manifest does not say whether the feature `emb_7` was a column, or a position of `emb`."""

    scalars: list[str]
    """The features and the offsets."""
    positions: list[str]
    """Those of them that may come from a list."""
    nested: list[str]
    """The list and vector columns that may stand in for features."""
    ids: list[str]

    @classmethod
    def of(cls, schema: Schema) -> "RawColumns":
        features = [feature.name for feature in schema.scalar_features]
        offsets = schema.names("base_margin") + schema.names("exposure")
        scalars = dict.fromkeys(features + offsets)
        found = {name: where[0] for name in features if (where := lists.position_of(name))}
        owners = {name: owner for name, owner in found.items() if owner not in scalars}
        nested = [*dict.fromkeys(owners.values()), *([schema.vector.name] if schema.vector else [])]
        return cls(list(scalars), list(owners), nested, schema.names("id"))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.scalars, *self.nested, *self.ids]))
