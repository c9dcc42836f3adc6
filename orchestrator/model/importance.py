"""Feature importance."""

from xgboost import Booster

from orchestrator.model.features import stock_names
from orchestrator.records.schema import Schema


def gain_shares(booster: Booster, schema: Schema) -> dict[str, float]:
    """Return each feature's share of the total gain, largest first, by the column's own name."""
    gains = booster.get_score(importance_type="total_gain")
    found = {
        feature.name: float(gains.get(name, 0))  # type: ignore[arg-type]
        for feature, name in zip(schema.features, stock_names(schema), strict=True)
    }
    total = sum(found.values())
    usable = 0 < total < float("inf")
    return {n: found[n] / total if usable else 0.0 for n in sorted(found, key=lambda n: -found[n])}
