"""The random tables and recipes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse

from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.records.objectives import OBJECTIVES
from tests import own_code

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
OWN_CHOICES = {
    "scale_pos_weight": (1, 1, 0.3, 5),
    "tweedie_variance_power": (1.1, 1.5, 1.9),
    "huber_slope": (0.1, 1, 30),
    "quantile_alpha": ([0.5], [0.95], [0.1, 0.5, 0.9], [0.5, 0.55]),
    "expectile_alpha": ([0.5], [0.9], [0.1, 0.5, 0.8], [0.5, 0.55]),
    "aft_loss_distribution": ("normal", "logistic", "extreme"),
    "aft_loss_distribution_scale": (0.4, 1, 2.5),
    "lambdarank_pair_method": ("topk", "mean"),
    "lambdarank_num_pair_per_sample": (None, 1, 4),
    "lambdarank_normalization": (True, False),
    "lambdarank_score_normalization": (True, False),
    "ndcg_exp_gain": (True, False),
}
"""The parameters that only some objectives read."""
OWN_CODE = {
    "reg:squarederror": {"objective": own_code.lopsided, "metric": own_code.close},
    "reg:gamma": {"objective": own_code.gamma},
    "multi:softprob": {"objective": own_code.softmax},
    "rank:ndcg": {"objective": own_code.softmax_of_query, "metric": own_code.reciprocal_rank},
}
"""A user's functions, which half the cases of these objectives train with."""


@dataclass(frozen=True)
class Case:
    features: pd.DataFrame | scipy.sparse.csr_matrix
    label: np.ndarray
    """One column, or several labels, or the two bounds of a survival time."""
    roles: dict[str, np.ndarray]
    """Weights, offsets and queries, by the names under which `train` takes them."""
    code: dict
    recipes: list[dict]
    """The settings of a run, and perhaps of a child that continues it."""

    @property
    def objective(self):
        return self.recipes[0]["params"]["objective"]

    @property
    def has_several_labels(self):
        return self.label.ndim == 2 and self.objective != "survival:aft"

    @property
    def traits(self):
        """The names of what the run that is checked has, besides its objective."""
        last = self.recipes[-1]
        found = {
            "several labels": self.has_several_labels,
            "vector leaves": "multi_strategy" in last["params"],
            "own objective": self.code,
            "early stopping": last.get("early_stopping"),
            "XGBoost's column draws": "column_sampling" not in last
            and any(name.startswith("colsample") for name in last["params"]),
            "keyed column draws": "column_sampling" in last,
            "feature weights": "feature_weights" in last,
            "sparse rows": scipy.sparse.issparse(self.features),
            "a parent": len(self.recipes) > 1,
        }
        return [name for name, present in found.items() if present]


def pick(random, options):
    return options[random.integers(len(options))]


def column(random, rows, categories):
    """Return a feature, and its effect on the label."""
    kind, values = random.integers(0 if categories else 2, 8), random.normal(size=rows)
    if kind < 2:
        codes = random.zipf(1.3, rows) % pick(random, (1, 2, 3, 4, 9, 40))
        return pd.Series([f"kind {code}" for code in codes]), random.normal(size=40)[codes]
    shapes = values, np.exp(4 * values), values.round(), values > 1, values * 1e-20, values * 0 - 3
    return pd.Series(shapes[kind - 2], dtype=float), np.sin(2 * values) + values


def table(random, categories):
    """Return the features, and the effect of each on the label."""
    rows, width = pick(random, (60, 300, 1500)), random.integers(1, 9)
    if random.random() < 0.15:
        features = scipy.sparse.random(rows, 3 * width, 0.3, "csr", np.float32, random)
        features.data = (features.data * 8 - 2).round(pick(random, (0, 3)))
        return features, features.toarray() / 4
    frame, effects = pd.DataFrame(), []
    for at in range(width):
        values, effect = column(random, rows, categories)
        holes = random.random(rows) < pick(random, (0, 0, 0.1, 0.8))
        frame[f"f{at}"] = values.mask(holes)
        effects.append(np.where(holes, random.normal(), effect) / 2)
    if random.random() < 0.3:
        frame["copy"] = frame["f0"]
    return frame, np.stack(effects, axis=1)


def labels(random, objective, effects):
    facts, rows = OBJECTIVES[objective], len(effects)
    signal = effects @ random.normal(size=effects.shape[1])
    noisy = signal + random.standard_t(3, rows) * pick(random, (0, 0.3, 1))
    mean, places = np.exp(np.clip(noisy, -8, 8)), noisy.argsort().argsort() / rows
    if facts.task == "binary" or facts.labels == "0 or 1":
        return (places > pick(random, (0.5, 0.9))) * 1
    if facts.task in ("multiclass", "ranking"):
        return (places * pick(random, (3, 5))).astype(int)
    if facts.task == "survival":
        return survival_times(random, objective, mean)
    if facts.labels == "any":
        return noisy * pick(random, (1, 1, 1e-4, 1e6)) + pick(random, (0, 0, 1000))
    return {
        "logistic": mean / (1 + mean),
        "poisson": random.poisson(mean),
        "gamma": mean,
        "tweedie": mean * random.poisson(1, rows),
        **dict.fromkeys(("squaredlog", "squaredlog1p"), mean - pick(random, (0, 0.9))),
    }[facts.loss]


def survival_times(random, objective, times):
    """Return times of which some are censored, and perhaps many are tied."""
    times = pick(random, (times, np.ceil(times)))
    censored = random.random(len(times)) < pick(random, (0, 0.3, 0.7))
    if objective == "survival:cox":
        return np.where(censored, -times, times)
    spans = np.array([[1, np.inf], [0, 1], [0.5, 2]])[random.integers(3, size=len(times))]
    return np.where(censored[:, None], spans, 1) * times[:, None]


def other_columns(random, objective, rows, outputs):
    facts, roles, units = OBJECTIVES[objective], {}, np.arange(rows)
    if facts.task == "ranking":  # the weights are then those of whole queries
        roles["group"] = units = np.sort(random.integers(rows // pick(random, (3, 6)), size=rows))
    if random.random() < 0.4:
        roles["weight"] = (random.lognormal(0, 2, rows) * (random.random(rows) < 0.9))[units]
    if random.random() < 0.3:
        if facts.is_tweedie and random.random() < 0.6:
            roles["exposure"] = random.uniform(0.1, 2, rows)
        else:
            roles["base_margin"] = random.uniform(0.1, 2, (rows, outputs)).squeeze()
    return roles


def constraints(random, features):
    width, params = features.shape[1], {}
    if random.random() < 0.3:
        numbers = scipy.sparse.issparse(features) or (features.dtypes == "float64").to_numpy()
        params["monotone_constraints"] = (random.integers(-1, 2, width) * numbers).tolist()
    if random.random() < 0.25:
        sets = [random.permutation(width)[: random.integers(1, 4)].tolist() for _ in range(3)]
        params["interaction_constraints"] = sets
    return params


def recipe(random, shared, features):
    """Return the settings of a run. A child has the same `shared` parameters as its parent."""
    params = {
        name: pick(random, values) for name, values in CHOICES.items() if random.random() < 1 / 3
    }
    params |= shared | {"seed": int(random.integers(1000))}
    if "max_leaves" in params and random.random() < 0.4:
        params["max_depth"] = 0
    if params.get("num_parallel_tree", 1) > 1:  # together they would pin the run
        params.pop("subsample", None)
    if "multi_strategy" not in params or INSTALLED >= (3, 4):
        params |= constraints(random, features)
    settings = {"guard": pick(random, ("repair", "repair", "repair", "off"))}
    if random.random() < 0.4:
        settings |= {"validation": 0.25, "early_stopping": pick(random, (None, 1, 2))}
        settings["min_delta"] = settings["early_stopping"] and pick(random, (None, 0.01))
    if random.random() < 0.2:
        settings["eta_schedule"] = random.uniform(0, 2, 3).tolist()
    if "colsample_bytree" in params and random.random() < 0.5:
        settings["column_sampling"] = "keyed"
        if random.random() < 0.5:
            settings["feature_weights"] = random.uniform(0.1, 3, features.shape[1]).tolist()
    return {"params": params, "rounds": int(random.integers(2, 7)), **settings}


def case(number):
    """Return a case. The objectives take turns, so that even a short campaign has them all."""
    random, objective = np.random.default_rng(number), list(OBJECTIVES)[number % len(OBJECTIVES)]
    facts = OBJECTIVES[objective]
    shared = {"objective": objective} | {key: pick(random, OWN_CHOICES[key]) for key in facts.own}
    levels = shared.get("quantile_alpha") or shared.get("expectile_alpha")
    several = facts.task in ("regression", "binary") and not levels and random.random() < 0.3
    has_outputs = several or facts.task == "multiclass" or len(levels or ()) > 1
    if has_outputs and random.random() < 0.4:
        shared["multi_strategy"] = "multi_output_tree"
    # Vector leaves take categories from XGBoost 3.3, and constraints from 3.4.
    features, effects = table(random, "multi_strategy" not in shared or INSTALLED >= (3, 3))
    columns = [labels(random, objective, effects) for _ in range(random.integers(2, 4))]
    label = np.stack(columns, axis=1) if several else columns[0]
    outputs = len(columns) if several else len(levels or [None])
    outputs = label.max() + 1 if facts.task == "multiclass" else outputs
    roles = other_columns(random, objective, len(label), outputs)
    code = pick(random, ({}, OWN_CODE.get(objective, {})))
    recipes = [recipe(random, shared, features)]
    if random.random() < 0.1:
        shared["num_parallel_tree"] = recipes[0]["params"].get("num_parallel_tree", 1)
        recipes.append(recipe(random, shared, features))
    return Case(features, label, roles, code, recipes)
