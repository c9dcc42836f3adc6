"""Seeded tables with what makes sums drift: heavy tails, ties, missing values and copies."""

import numpy as np
import pandas as pd

ROWS = 20_000
FEATURES = ["x", "skewed", "steps", "sparse", "flag", "tree", "shop"]
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8, "max_depth": 4}
LABELS = {
    "reg:squarederror": "value",
    "reg:pseudohubererror": "value",
    "reg:logistic": "share",
    "binary:logistic": "yes",
    "binary:logitraw": "yes",
    "multi:softprob": "kind",
    "multi:softmax": "kind",
    "count:poisson": "count",
    "reg:gamma": "cost",
    "reg:tweedie": "claim",
}
"""The label column for each portable objective."""


def table(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)

    def holed(values, share):
        return pd.Series(values).mask(random.random(rows) < share)

    x, skewed = random.normal(size=rows), random.lognormal(0, 2, rows)
    tree, shop = random.integers(0, 4, rows), random.integers(0, 30, rows)
    signal = 0.8 * x + 0.2 * np.log(skewed) + 0.5 * (tree == 2) + 0.6 * (shop % 3 == 0) - 0.4
    noisy = signal + random.normal(size=rows)
    count = random.poisson(np.exp(signal / 2))
    wait = np.exp(noisy / 2 + 2)
    frame = pd.DataFrame(
        {
            "x": holed(x, 0.1),
            "skewed": skewed,
            "steps": random.integers(0, 7, rows),
            "sparse": holed(random.normal(size=rows), 0.9),
            "flag": random.random(rows) < 0.3,
            "tree": holed(np.array(["ash", "birch", "cèdre", "杉"])[tree], 0.05),
            "shop": [f"shop {number}" for number in shop],
            "weight": random.lognormal(0, 1, rows),
            "value": 5 + signal + random.standard_t(3, rows),
            "share": 1 / (1 + np.exp(-noisy)),
            "yes": (noisy > 0).astype(int),
            "kind": np.array(["low", "middle", "high"])[np.digitize(noisy, [-0.7, 0.7])],
            "count": count,
            "cost": random.gamma(2, np.exp(signal / 2)),
            "claim": count * random.gamma(2, 1, rows),
            "grade": np.digitize(noisy, [-1, 0, 1, 2]),
            "query": random.integers(0, max(rows // 25, 1), rows) + 2**60,
            "lower": wait,
            "upper": np.where(random.random(rows) < 0.3, np.inf, wait),
            "years": random.uniform(0.1, 2, rows),
            "month": random.integers(1, 13, rows),
        }
    )
    copies = frame.iloc[: rows // 50]
    return pd.concat([frame.iloc[: rows - len(copies)], copies], ignore_index=True)


def shuffled(frame, seed=1):
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def write(frame, folder, files=1, format="parquet"):
    """The frame as `files` files of unequal size. Returns the folder."""
    folder.mkdir(parents=True)
    cuts = (len(frame) * np.linspace(0, 1, files + 1) ** 2).astype(int)
    for number in range(files):
        part = frame.iloc[cuts[number] : cuts[number + 1]]
        getattr(part, f"to_{format}")(folder / f"part-{number}.{format}", index=False)
    return folder
