"""The names and types that a model file gives to a table's features."""

from collections.abc import Sequence

from orchestrator.records.schema import Schema

_FORBIDDEN = {"[": "(", "]": ")", "<": "_lt_"}


def feature_types(categories: Sequence[Sequence[str]]) -> list[str]:
    """Return XGBoost's feature types. A text column that is always missing counts as a number."""
    return ["c" if words else "float" for words in categories]


def stock_names(schema: Schema) -> list[str]:
    """Return the feature names without the characters that XGBoost forbids, and still distinct."""
    names = [feature.name for feature in schema.features]
    taken = set(names)
    for at, name in enumerate(names):
        allowed = name.translate(str.maketrans(_FORBIDDEN))
        if allowed != name:
            while allowed in taken:
                allowed += "_"
            names[at] = allowed
            taken.add(allowed)
    return names
