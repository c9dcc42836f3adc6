"""Editing whole models: making a finished one trainable again, and joining two."""

from collections.abc import Sequence

import numpy as np
from xgboost import Booster

from orchestrator.compat import ubjson
from orchestrator.compat.model_checks import Document, model_of
from orchestrator.model import model_file


def _document(booster: Booster) -> tuple[Document, Document]:
    document = ubjson.loads(model_file.to_bytes(booster))
    return document, model_of(document)


def _booster(document: Document) -> Booster:
    return model_file.load(ubjson.dumps(document))


def bare(finished: Booster, categories: list[list[str]]) -> Booster:
    """Return the model without names, on codes into `categories`, which include all of its own."""
    own = model_file.categories_of(finished)
    document, model = _document(finished)
    document["learner"] |= {"feature_names": [], "feature_types": []}
    model["cats"] = {"enc": [], "feature_segments": [], "sorted_idx": []}
    changes = {}
    for at, (old, new) in enumerate(zip(own, categories, strict=True)):
        if old != new:
            codes = {word: code for code, word in enumerate(new)}
            changes[at] = [codes.pop(word) for word in old], list(codes.values())
    for tree in model["trees"] if changes else ():
        _recode(tree, changes)
    return _booster(document)


def _recode(tree: Document, changes: dict[int, tuple[list[int], list[int]]]) -> None:
    """Renumber a tree's categories. One that it has never seen still goes where missing ones go."""
    spans = (tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes"))
    everything: list[int] = []
    starts, sizes = [], []
    for node, start, size in zip(*spans, strict=True):
        right = tree["categories"][start : start + size].tolist()
        if change := changes.get(tree["split_indices"][node]):
            moved, unseen = change
            right = [moved[code] for code in right if code < len(moved)]
            right = sorted(right if tree["default_left"][node] else right + unseen)
        starts.append(len(everything))
        sizes.append(len(right))
        everything += right
    tree["categories"] = np.array(everything, np.int32)
    tree["categories_segments"], tree["categories_sizes"] = np.array([starts, sizes], np.int64)


def joined(parts: Sequence[Booster], *, like: Booster) -> Booster:
    """Return the rounds of the bare `parts` in turn, with the intercept and objective of `like`."""
    trees, outputs, starts = list[Document](), list[int](), [0]
    for part in parts:
        _, model = _document(part)
        starts += [len(trees) + start for start in model["iteration_indptr"][1:]]
        trees += model["trees"]
        outputs += model["tree_info"]
    document, model = _document(like)
    model["trees"] = [tree | {"id": number} for number, tree in enumerate(trees)]
    model |= {"tree_info": outputs, "iteration_indptr": starts}
    model["gbtree_model_param"]["num_trees"] = str(len(trees))
    return _booster(document)
