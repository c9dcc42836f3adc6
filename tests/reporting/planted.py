"""Healthy tables for each kind of run, and the faults that can be planted in them."""

import numpy as np
import pandas as pd

REGIONS = ["north", "south", "east", "west"]
_QUERY = 10
KINDS = {
    "binary": {},
    "regression": {},
    "classes": {"params": {"objective": "multi:softprob"}},
    "ranking": {"params": {"objective": "rank:ndcg"}, "group": "query"},
    "quantile": {"params": {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}},
    "survival": {"params": {"objective": "survival:cox"}},
    "labels": {"params": {"objective": "binary:logistic"}, "label": ["y", "y2"]},
    "weighted": {"weight": "w"},
    "continued": {},
}


def healthy(kind, rows, seed, blind=()):
    """Draw a table. In the regions that are `blind`, the features say nothing of the label."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["age", "income", "noise"])
    frame["shop"] = random.choice(list("abc"), rows)
    together = _QUERY if kind == "ranking" else 1
    frame["region"] = random.choice(REGIONS, rows // together).repeat(together)
    signal = 2 * frame["age"] + frame["income"]
    signal = signal.where(~frame["region"].isin(blind), random.permutation(signal))
    value, other = (signal + random.normal(size=rows) for _ in range(2))
    time = np.exp(-value / 2)
    frame["y"] = {
        "regression": value,
        "quantile": value,
        "classes": np.digitize(value, [-1, 1]),
        "ranking": np.digitize(value, [0, 1.5, 3]),
        "survival": time.where(random.random(rows) < 0.8, -time),
    }.get(kind, value > 0)
    extras = {
        "ranking": {"query": np.arange(rows) // _QUERY + random.integers(2**40)},
        "labels": {"y2": other < 1},
        "weighted": {"w": random.exponential(size=rows)},
    }
    return frame.assign(**extras.get(kind, {}))


def fitted(train, kind, frame, **options):
    options = {"label": "y", "rounds": 20, "validation": 0.25} | KINDS[kind] | options
    options["params"] = {"max_depth": 3} | options.get("params", {})
    if kind == "continued":
        first = train(frame, **options | {"rounds": 10, "holdouts": None})
        options |= {"parent": first, "rounds": 10}
    return train(frame, **options)


def holdouts(kind, training):
    """Return a holdout for each fault, after one that has none."""
    fresh = [healthy(kind, 2_000, seed) for seed in range(101, 105)]
    return {
        "q1": fresh[0],
        "copied": training[:1_500],
        "moved": fresh[1].assign(noise=fresh[1]["noise"] + 2),
        "emptied": fresh[2].assign(noise=np.nan),
        "renamed": fresh[3].assign(shop="new"),
        "random": healthy(kind, 3_000, 105, blind=REGIONS),
        "patchy": healthy(kind, 4_000, 106, blind=["east"]),
    }
