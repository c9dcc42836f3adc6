"""A forger who recomputes every hash."""

import json

import numpy as np

from orchestrator.model import model_file
from orchestrator.model.forest import Forest
from orchestrator.records.base import sha256
from orchestrator.records.manifest import Manifest
from orchestrator.runs.bundle import Bundle


def resealed(manifest, **changes):
    result = manifest.result.model_copy(update=changes)
    result = result.model_copy(update={"run": result.inputs.run_id})
    return Manifest.seal(result, manifest.provenance)


def claiming(run, recipe=None, **params):
    """Return the run under a recipe that it was not trained with. Its metrics are all true."""
    inputs = run.manifest.result.inputs
    changes = {"params": inputs.recipe.params | params, **(recipe or {})}
    claimed = inputs.model_copy(update={"recipe": inputs.recipe.model_copy(update=changes)})
    return resealed(run.manifest, inputs=claimed)


def tree_of(document, round):
    """Return the first tree of a round in a model's JSON. A parent's rounds count."""
    model = document["learner"]["gradient_booster"]["model"]
    return model["trees"][model["iteration_indptr"][round]]


def with_an_altered_leaf(run, round):
    def alter(document):
        tree = tree_of(document, round)
        tree["split_conditions"][tree["left_children"].index(-1)] *= 1.0001

    return edited(run, alter)


def edited(run, edit):
    """Return the run after `edit` has changed its model's JSON."""
    document = json.loads(run.booster.save_raw("json"))
    edit(document)
    booster, result = model_file.load(json.dumps(document).encode()), run.manifest.result
    content, forest = bytes(booster.save_raw("ubj")), Forest.of(booster)
    schema, categories = result.inputs.dataset.table_schema, model_file.categories_of(booster)
    digests = forest.digests(forest.origin(schema, categories, result.model.classes))
    history = [
        entry.model_copy(update={"digest": digest})
        for entry, digest in zip(
            result.history, digests[result.inputs.inherited_rounds :], strict=True
        )
    ]
    facts = result.model.model_copy(update={"digest": digests[-1], "sha256": sha256(content)})
    return Bundle(resealed(run.manifest, history=history, model=facts), content)


def prune(tree, node):
    """Make `node` a leaf, in the JSON of a tree without categories."""
    left, right = tree["left_children"], tree["right_children"]
    left[node] = right[node] = -1
    kept = [0]
    for at in kept:
        kept += [left[at], right[at]] if left[at] >= 0 else []
    numbers = {old: new for new, old in enumerate(kept)}
    for name in [name for name, value in tree.items() if np.shape(value) == (len(left),)]:
        links = name in ("left_children", "right_children", "parents")
        values = [tree[name][at] for at in kept]
        tree[name] = [numbers.get(value, value) for value in values] if links else values
    tree["tree_param"]["num_nodes"] = str(len(kept))


def refit(tree, features, gradient, eta):
    """Give a tree the leaves, covers and gains of these rows, for squared error and lambda=1."""

    def score(node, rows):
        total, left = gradient[rows].sum(dtype=np.float64), tree["left_children"][node]
        own, tree["sum_hessian"][node] = total**2 / (rows.size + 1), float(rows.size)
        if left < 0:
            weight = np.float32(-total / (rows.size + 1))
            tree["split_conditions"][node] = float(weight * np.float32(eta))
            return own
        values = features[rows, tree["split_indices"][node]]
        below = values < np.float32(tree["split_conditions"][node])
        goes_left = np.where(np.isnan(values), tree["default_left"][node], below).astype(bool)
        sides = score(left, rows[goes_left]) + score(tree["right_children"][node], rows[~goes_left])
        tree["loss_changes"][node] = float(sides - own)
        return own

    score(0, np.arange(len(gradient)))
