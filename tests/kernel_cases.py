"""Rows, parameters and margins on which to compare every kernel with the CPU's code."""

from contextlib import suppress

import numpy as np

from orchestrator.errors import InputError
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.gpu_evaluator import kernel_metrics
from orchestrator.records.objectives import EXACT_METRICS, OBJECTIVES, check_metric
from orchestrator.records.recipe import output_count

_AFT = {"objective": "survival:aft", "aft_loss_distribution_scale": 0.7}
CASES = {
    "squared": {"objective": "reg:squarederror"},
    "share": {"objective": "reg:logistic"},
    "logistic": {"objective": "binary:logistic", "scale_pos_weight": 3.3},
    "raw logit": {"objective": "binary:logitraw"},
    "hinge": {"objective": "binary:hinge"},
    "softprob": {"objective": "multi:softprob", "num_class": 3},
    "softmax": {"objective": "multi:softmax", "num_class": 11},
    "poisson": {"objective": "count:poisson", "max_delta_step": 0.7},
    "gamma": {"objective": "reg:gamma"},
    "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": 1.3},
    "tweedie 1": {"objective": "reg:tweedie", "tweedie_variance_power": 1.0},
    "huber": {"objective": "reg:pseudohubererror", "huber_slope": 0.3},
    "squared log": {"objective": "reg:squaredlogerror"},
    "squared log1p": {"objective": "reg:squaredlog1perror"},
    "absolute": {"objective": "reg:absoluteerror"},
    "quantile": {"objective": "reg:quantileerror", "quantile_alpha": [0.3]},
    "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]},
    "expectile": {"objective": "reg:expectileerror", "expectile_alpha": [0.3]},
    "expectiles": {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.9]},
    "aft normal": _AFT | {"aft_loss_distribution": "normal"},
    "aft logistic": _AFT | {"aft_loss_distribution": "logistic"},
    "aft extreme": _AFT | {"aft_loss_distribution": "extreme"},
    "logistic labels": {"objective": "binary:logistic", "num_target": 2, "scale_pos_weight": 2},
    "absolute labels": {"objective": "reg:absoluteerror", "num_target": 2},
    "many labels": {"objective": "reg:squarederror", "num_target": 16},
}
"""The last has tables that do not fit a block's shared memory."""


def mean_metrics(params):
    """Return every mean over the rows that the objective takes."""
    names = []
    for name in [*sorted(EXACT_METRICS - {"tweedie-nloglik"}), "tweedie-nloglik@1.4", "error@0.7"]:
        with suppress(InputError):
            check_metric(name, params["objective"])
            names.append(name)
    return kernel_metrics(names, params)


def rows_for(params, count, *, weighted):
    random, facts = np.random.default_rng(1), OBJECTIVES[params["objective"]]
    shape = (count, params["num_target"]) if "num_target" in params else count
    label, upper = random.lognormal(0, 2, shape), None
    if facts.classifies:
        label = random.integers(0, params.get("num_class", 2), shape)
    elif facts.labels == "unit":
        label = (1.2 * random.random(shape) - 0.1).clip(0, 1)
    elif facts.task == "survival":
        upper = np.float32(label * random.choice([1, 1 + 1e-6, 1.1, 30, np.inf], count))
        label[(upper > 2 * label) & (random.random(count) < 0.3)] = 0
    elif facts.labels == "nonnegative":
        label = label.round()
    if facts.loss in ("absolute", "quantile") and weighted:
        label[1] = 1e20  # which caps the scale
    weight = random.lognormal(0, 3, count) * random.choice([0, 1e-42, 1, 1, 1], count)
    weight[:2] = 1
    return Rows(
        np.empty((count, 0), np.float32),
        random.integers(0, 2**64, count, np.uint64),
        np.float32(label),
        upper,
        np.float32(weight) if weighted else None,
    )


def margins_for(params, count):
    """Return margins for five rounds: ordinary, far, extreme, not finite, and ordinary again."""
    random, shape = np.random.default_rng(2), (count, output_count(params))
    ends = [0, -0.0, 1e-42, -1e-42, 1, -1, 88, -95, 104, 708.5, -710, 1e30, -3e38]
    near = random.normal(0, 1, shape)
    margins = [
        near,
        random.normal(0, 1, shape) * random.choice([1e-7, 3, 40], shape),
        random.choice(ends, shape),
        random.choice([np.inf, -np.inf, np.nan, 0.5, 2, -1], shape),
        near.round(1),
    ]
    return [np.float32(margin) for margin in margins]
