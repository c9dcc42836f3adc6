"""Faults for XGBoost to commit inside the workers. Each wraps a method of `Booster`."""

import json
from contextlib import contextmanager
from functools import partialmethod

import numpy as np
from xgboost import Booster, collective

ROUND = 2
"""The round in which the faults strike."""
_originals = {}


def _install(method, fault, options):
    _originals[method] = getattr(Booster, method)
    setattr(Booster, method, partialmethod(fault, _originals[method], **options))


def _remove():
    while _originals:
        setattr(Booster, *_originals.popitem())


@contextmanager
def injected(client, method, fault, **options):
    try:
        client.run(_install, method, fault, options)
        yield
    finally:
        client.run(_remove)


def _is_last_rank():
    return collective.get_rank() == collective.get_world_size() - 1


def _edited(text, edit):
    model = json.loads(text)
    edit(model["learner"]["gradient_booster"]["model"]["trees"][-1])
    return bytearray(json.dumps(model).encode())


def wrong_pairs(booster, boost, matrix, round, *, grad, hess, edit):
    """The last rank's copy of the gradient pairs is damaged on its way to the engine."""
    grad, hess = grad.copy(), hess.copy()
    if round == ROUND and _is_last_rank():
        edit(grad, hess)
    boost(booster, matrix, round, grad=grad, hess=hess)


def lose_a_row(gradient, hessian):
    gradient[0, -1] = hessian[0, -1] = 0


def reverse_gradients(gradient, hessian):
    gradient *= -1


def wrong_tree(booster, grow, *arguments, edit, everywhere=True, **options):
    """The round's last tree is damaged after it has grown."""
    grow(booster, *arguments, **options)
    if booster.num_boosted_rounds() == ROUND + 1:
        applied = edit if everywhere or _is_last_rank() else lambda tree: None
        booster.load_model(_edited(booster.save_raw("json"), applied))


def _leaves_by_size(tree):
    leaves = [node for node, child in enumerate(tree["left_children"]) if child < 0]
    return sorted(leaves, key=lambda node: abs(tree["split_conditions"][node]))


def set_minus_845(tree):
    tree["split_conditions"][_leaves_by_size(tree)[0]] = -845.0


def nudge_a_leaf(tree):
    values, leaf = tree["split_conditions"], _leaves_by_size(tree)[-1]
    values[leaf] = float(np.nextafter(np.float32(values[leaf]), np.float32(0)))


def halve_the_smallest_leaf(tree):
    tree["split_conditions"][_leaves_by_size(tree)[0]] /= 2


def halve_a_cover(tree):
    tree["sum_hessian"][_leaves_by_size(tree)[-1]] /= 2


def negate_the_leaves(tree):
    for leaf in _leaves_by_size(tree):
        tree["split_conditions"][leaf] *= -1


def add_an_unreachable_nan(tree):
    """A leaf becomes a split that sends every row right, to the same value."""
    leaf, size = _leaves_by_size(tree)[0], len(tree["left_children"])
    for values in tree.values():
        if isinstance(values, list) and len(values) == size:
            values += [values[leaf]] * 2
    tree["tree_param"]["num_nodes"] = str(size + 2)
    tree["parents"][size:] = leaf, leaf
    tree["split_conditions"][size], tree["sum_hessian"][size] = float("nan"), 0.0
    split = {"left_children": size, "right_children": size + 1, "split_conditions": -1e30}
    for name, value in (split | {"split_indices": 0, "default_left": 0}).items():
        tree[name][leaf] = value


def wrong_file(booster, save_raw, raw_format="ubj"):
    """The model in memory is sound, but what is saved of it is not."""
    if booster.num_boosted_rounds() > 1:  # several ranks read their trees a round at a time
        return _edited(save_raw(booster, "json"), negate_the_leaves)
    return save_raw(booster, raw_format)


def wrong_margin(booster, predict, *arguments, **options):
    """Once, the last rank's cache of margins gives a wrong one."""
    margin = predict(booster, *arguments, **options)
    if booster.num_boosted_rounds() == ROUND + 1 and _is_last_rank():
        margin[0] += 1_000
        _remove()
    return margin


def wrong_rewind(booster, getitem, rounds):
    """Going back to before the round loses one round more."""
    return getitem(booster, slice(ROUND - 1) if rounds == slice(ROUND) else rounds)


def leap(booster, boost, matrix, round, *, grad, hess):
    """One round's leaves are too large by a part in a thousand."""
    boost(booster, matrix, round, grad=grad * np.float32(1 + 1e-3 * (round == ROUND)), hess=hess)
