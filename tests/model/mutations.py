"""Changing any field of a model file at random, and asking stock XGBoost what the file means."""

import copy

import numpy as np
import pyarrow as pa
import xgboost

from orchestrator.compat.model_document import from_ubjson, to_ubjson
from orchestrator.model import model_checks

TEXTS = ["", "0", "1", "2", "3", "7", "-1", "01", " 1", "1x", "4294967297", "c", "float", "dart"]
TEXTS += ["[1E0]", "[5E-1,5E-1]", "reg:squarederror", "reg:logistic", "multi:softmax", "gblinear"]
INTEGERS = [0, 1, 2, 3, -1, -2, 255, 2**24, 2**31 - 1, -(2**31)]
ADDED = {
    "best_iteration": "0",
    "weight_drop": [2.0, 1.0, 0.5],
    "size_leaf_vector": "2",
    "softmax_multiclass_param": {"num_class": "2"},
    "quantile_loss_param": {"quantile_alpha": "[5E-1]"},
    "zzz": [3, 2, 0],
}


def fields(value, kind=()):
    """Yield each member and list item as its kind (its path without numbers), holder and key."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        own = (*kind, key if isinstance(key, str) else "*")
        yield own, value, key
        yield from fields(value[key], own)


def mutations(content, random, each):
    """Yield a description and the bytes of `each` changed files for every kind of field."""
    original = {"file": from_ubjson(content)}
    for kind in dict.fromkeys(kind for kind, _, _ in fields(original)):
        for _ in range(each):
            document = copy.deepcopy(original)
            places = [place for own, *place in fields(document) if own == kind]
            holder, key = places[random.integers(len(places))]
            if kind[1:] and random.random() < 0.1:
                del holder[key]
            else:
                holder[key] = changed(holder[key], random)
            if (forged := to_ubjson(document["file"])) != content:
                yield "/".join(kind), forged


def changed(value, random):
    def pick(options):
        return options[random.integers(len(options))]

    if random.random() < 0.05:
        return pick([None, True, 1, 1.0, "1", [], {}, [1], np.ones(2, np.int32)])
    if isinstance(value, dict):
        name = pick(list(ADDED))
        return value | {name: ADDED[name]}
    if isinstance(value, str):
        return pick(TEXTS)
    if isinstance(value, int | np.integer):
        return pick([*INTEGERS, int(value) + 1, int(value) - 1, int(value) + 2])
    if isinstance(value, float | np.floating):
        return float(pick([0, -value, 2 * value, value + 1, value * 1.001, np.nan, np.inf]))
    is_array, items = isinstance(value, np.ndarray), list(value)
    way = pick(["one"] * 5 + ["swap", "drop", "repeat"]) if items else "add"
    at, other = random.integers(max(len(items), 1), size=2)
    if way == "one":
        items[at] = changed(items[at], random)
    elif way == "swap":
        items[at], items[other] = items[other], items[at]
    elif way == "drop":
        del items[at]
    else:
        items.append(items[at] if items else 1)
    if is_array and all(isinstance(item, int | float | np.number) for item in items):
        return np.array(items).astype(value.dtype)
    return [item.item() if isinstance(item, np.number) else item for item in items]


def probing_rows(content, random, count=48):
    """Return rows on both sides of a model's thresholds, with its categories in another order."""
    model = model_checks.checked(content, "The model")
    nodes, columns = model.nodes, {}
    for at, name in enumerate(model.document["learner"]["feature_names"]):
        missing = random.random(count) < 0.15
        if words := model.categories and model.categories[at]:
            codes = pa.array(random.integers(len(words), size=count), pa.int32(), mask=missing)
            columns[name] = pa.DictionaryArray.from_arrays(codes, [w.decode() for w in words[::-1]])
        else:
            edges = nodes["split_conditions"][nodes.is_split & (nodes["split_indices"] == at)]
            values = [0, 50, -50, *edges, *np.nextafter(edges, np.float32(-np.inf))]
            values = np.where(missing, np.nan, random.choice(values, count))
            columns[name] = pa.array(values, pa.float32())
    return pa.table(columns)


def stock_outputs(content, rows):
    """Return all that stock XGBoost says of the rows. It walks trees differently for a batch."""
    with xgboost.config_context(verbosity=0):
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        best = int(booster.attr("best_iteration") or -1)  # its estimators stop there
        batch = xgboost.DMatrix(rows, enable_categorical=True, nthread=1)
        found = {
            "values": booster.predict(batch, iteration_range=(0, best + 1)),
            "first round": booster.predict(batch, output_margin=True, iteration_range=(0, 1)),
            "leaves": booster.predict(batch, pred_leaf=True),
            "alone": [booster.inplace_predict(rows.take([at])) for at in range(0, len(rows), 6)],
        }
        if b"leaf_weights" not in content:
            found["contributions"] = booster.predict(batch, pred_contribs=True)
    return found


def differences(found, expected):
    """Name the outputs that differ. Covers may be rounded apart, and so may contributions."""

    def agrees(name):
        if name == "contributions":
            return np.allclose(found[name], expected[name], rtol=1e-4, atol=1e-5)
        return np.array_equal(found[name], expected[name])

    return [name for name in expected if not agrees(name)]
