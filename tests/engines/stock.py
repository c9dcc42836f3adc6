"""Stock XGBoost as the oracle for portable runs, whose arithmetic is that of XGBoost 3.2 to 3.4.

XGBoost 3.5 has other hessians. There, it is given the earlier ones from the formulas below, which
test_losses.py holds to the earlier releases themselves.
"""

import json

import numpy as np
import scipy.special
import xgboost

from orchestrator.compat.xgboost_versions import INSTALLED

NEW_HESSIANS = INSTALLED >= (3, 5)


def formulas(params, margin, label):
    """The gradient, the hessian until 3.4 and that of 3.5. None if 3.5 changed nothing."""
    name, margin = params["objective"], margin.astype(np.float64)
    if name.startswith("multi"):
        chance = scipy.special.softmax(margin, axis=1)
        gradient = chance - np.eye(margin.shape[1])[label.astype(int)]
        return gradient, 2 * chance * (1 - chance), np.abs(gradient)
    label, mean = label.reshape(margin.shape), np.exp(margin.clip(max=700))
    if name == "count:poisson":
        damping = np.exp(params.get("max_delta_step", 0.7))
        return mean - label, mean * damping, (2 * mean + label) / 3
    if name == "reg:gamma":
        return 1 - label / mean, label / mean, (2 * label / mean + 1) / 3
    if name == "reg:tweedie":
        power = params.get("tweedie_variance_power", 1.5)
        a, b = label * mean ** (1 - power), mean ** (2 - power)
        return b - a, (power - 1) * a + (2 - power) * b, (power * a + (3 - power) * b) / 3
    if name == "reg:pseudohubererror":
        shrink = 1 / np.hypot(1, (margin - label) / params.get("huber_slope", 1))
        return (margin - label) * shrink, shrink**3, shrink
    return None


def intercept(params, matrix):
    """The `base_score` that XGBoost fits until 3.4."""
    name, scale = params["objective"], params.get("scale_pos_weight", 1)
    label, weight = matrix.get_label(), matrix.get_weight()
    if NEW_HESSIANS and (scale != 1 or name == "binary:logitraw"):
        weight = np.where(label == 1, scale, 1) * (weight if weight.size else 1)
        mean = np.average(label, weights=weight)
        if "logi" not in name or scale == 1:
            return [mean]
        return [4 * mean - 2 if name == "binary:logitraw" else scipy.special.expit(4 * mean - 2)]
    with xgboost.config_context(verbosity=0):
        config = json.loads(xgboost.train(params, matrix, 1).save_config())
    return json.loads(config["learner"]["learner_model_param"]["base_score"])


def train(params, matrix, rounds):
    """`xgboost.train`, with the defaults and the hessians that it has until 3.4."""
    params = params | {"nthread": 1}
    if not NEW_HESSIANS:
        return xgboost.train(params, matrix, rounds)
    earlier = {
        "max_cat_to_onehot": 4,
        "base_score": str(list(map(float, intercept(params, matrix)))),
    }
    earlier |= {"max_delta_step": 0.7} if params["objective"] == "count:poisson" else {}
    label, weight = matrix.get_label(), matrix.get_weight()

    def pairs(margin, _):
        gradient, hessian, _ = formulas(params, margin.reshape(len(label), -1), label)
        scale = weight[:, None] if weight.size else 1
        return gradient * scale, np.maximum(hessian, 1e-16) * scale

    changed = formulas(params, np.zeros((1, 2)), np.zeros(1 if "num_class" in params else 2))
    with xgboost.config_context(verbosity=0), np.errstate(all="ignore"):
        return xgboost.train(earlier | params, matrix, rounds, obj=pairs if changed else None)
