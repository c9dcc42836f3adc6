"""The random tables and recipes."""

import numpy as np
import pandas as pd
import scipy.sparse

OBJECTIVES = (
    *("reg:squarederror", "reg:pseudohubererror", "reg:logistic", "binary:logistic"),
    *("binary:logitraw", "multi:softprob", "multi:softmax", "count:poisson", "reg:gamma"),
    "reg:tweedie",
)
CHOICES = {
    "eta": (0.05, 0.1, 0.7, 1, 1.3, 2.7, 3e-5),
    "lambda": (0, 0, 1e-5, 1.1, 37.3),
    "alpha": (1e-5, 0.3, 2.3),
    "gamma": (1e-3, 0.2, 3.3),
    "min_child_weight": (0, 0, 1e-3, 0.3, 7),
    "max_delta_step": (0.05, 0.7, 3.1),
    "max_depth": (1, 2, 3, 4, 9),
    "max_bin": (2, 3, 16, 300),
    "max_cat_to_onehot": (1, 3, 8, 100),
    "max_cat_threshold": (1, 2, 5),
    "max_leaves": (1, 2, 5, 12, 31),
    "grow_policy": ("lossguide",),
    "colsample_bytree": (0.3, 0.6, 0.9),
    "colsample_bylevel": (0.5, 0.8),
    "colsample_bynode": (0.5, 0.8),
    "subsample": (0.3, 0.8),
    "num_parallel_tree": (2, 3),
}
"""Each of these parameters is set in a third of the cases."""


def pick(random, options):
    return options[random.integers(len(options))]


def column(random, rows):
    """Return a feature, and its effect on the label."""
    kind, values = random.integers(8), random.normal(size=rows)
    if kind < 2:
        codes = random.zipf(1.3, rows) % pick(random, (1, 2, 3, 4, 9, 40))
        return pd.Series([f"kind {code}" for code in codes]), random.normal(size=40)[codes]
    shapes = values, np.exp(4 * values), values.round(), values > 1, values * 1e-20, values * 0 - 3
    return pd.Series(shapes[kind - 2], dtype=float), np.sin(2 * values) + values


def labels(random, objective, signal):
    noisy = signal + random.standard_t(3, len(signal)) * pick(random, (0, 0.3, 1))
    mean = np.exp(np.clip(noisy, -8, 8))
    if objective.startswith("multi"):
        return pd.Series(noisy).rank(method="first") * pick(random, (3, 5)) // (len(noisy) + 1)
    if objective.startswith("binary"):
        return (pd.Series(noisy).rank(method="first", pct=True) > pick(random, (0.5, 0.9))) * 1
    return {
        "reg:logistic": mean / (1 + mean),
        "count:poisson": random.poisson(mean),
        "reg:gamma": mean,
        "reg:tweedie": mean * random.poisson(1, len(mean)),
    }.get(objective, noisy * pick(random, (1, 1, 1e-4, 1e6)) + pick(random, (0, 0, 1000)))


def table(random, objective):
    """Return the features, the labels, and the arguments of `train` that describe them."""
    rows, width = pick(random, (60, 300, 1500)), random.integers(1, 9)
    if random.random() < 0.15:
        features = scipy.sparse.random(rows, 3 * width, 0.3, "csr", np.float32, random)
        features.data = (features.data * 8 - 2).round(pick(random, (0, 3)))
        return features, labels(random, objective, features @ random.normal(size=3 * width) / 4), {}
    frame, signal, roles = pd.DataFrame(), np.zeros(rows), {}
    for at in range(width):
        values, effect = column(random, rows)
        holes = random.random(rows) < pick(random, (0, 0, 0.1, 0.8))
        frame[f"f{at}"] = values.mask(holes)
        signal += np.where(holes, random.normal(), effect) * random.normal() / 2
    if random.random() < 0.3:
        frame["copy"] = frame["f0"]
    roles["features"] = list(frame)
    if random.random() < 0.4:
        frame["weight"] = random.lognormal(0, 2, rows) * (random.random(rows) < 0.9)
        roles["weight"] = "weight"
    if not objective.startswith("multi") and random.random() < 0.3:
        logged = objective in ("count:poisson", "reg:gamma", "reg:tweedie")
        role = "exposure" if logged and random.random() < 0.6 else "base_margin"
        frame[role], roles[role] = random.uniform(0.1, 2, rows), role
    frame["label"] = labels(random, objective, signal)
    return frame, "label", roles


def recipe(random, objective, data, roles):
    params = {
        name: pick(random, values) for name, values in CHOICES.items() if random.random() < 1 / 3
    }
    params |= {"objective": objective, "seed": int(random.integers(1000))}
    names = roles.get("features") or range(data.shape[1])
    if "max_leaves" in params and random.random() < 0.4:
        params["max_depth"] = 0
    if "subsample" in params:  # together they would pin the run
        params.pop("num_parallel_tree", None)
    if random.random() < 0.3:
        numbers = [not roles or data[name].dtype == float for name in names]
        params["monotone_constraints"] = (random.integers(-1, 2, len(names)) * numbers).tolist()
    if random.random() < 0.25:
        sets = [random.permutation(len(names))[: random.integers(1, 4)].tolist() for _ in range(3)]
        params["interaction_constraints"] = sets
    settings = {"guard": pick(random, ("repair", "repair", "repair", "off"))}
    if random.random() < 0.4:
        settings |= {"validation": 0.25, "early_stopping": pick(random, (None, 1, 2))}
        settings["min_delta"] = settings["early_stopping"] and pick(random, (None, 0.01))
    if random.random() < 0.2:
        settings["eta_schedule"] = random.uniform(0, 2, 3).tolist()
    if "colsample_bytree" in params and random.random() < 0.5:
        settings["column_sampling"] = "keyed"
        settings["feature_weights"] = pick(random, (None, random.uniform(0.1, 3, len(names))))
    return {"params": params, "rounds": int(random.integers(2, 7)), **settings}


def case(number):
    """Return a table as `table` does, and the recipes of a run on it and perhaps of a child."""
    random = np.random.default_rng(number)
    objective = pick(random, OBJECTIVES)
    data, label, roles = table(random, objective)
    recipes = [recipe(random, objective, data, roles)]
    if random.random() < 0.1:
        recipes.append(recipe(random, objective, data, roles))
        for name in ("subsample", "num_parallel_tree"):
            recipes[1]["params"].pop(name, None)
    return data, label, roles, recipes
