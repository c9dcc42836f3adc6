"""Checking a model file before XGBoost sees it, since XGBoost follows its indices without looking.

A file that passes has one meaning. XGBoost's predictor goes to the left child plus one for single
rows, and to the right child for the top levels of a batch. Our digest follows the right child. It
takes a tree by its id and a category by a sorted index, and its releases look for DART's weights in
different places. All of these must agree.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import fsspec
import numpy as np
from numpy.typing import NDArray

from orchestrator.compat.model_document import (
    LEVEL_SECTIONS,
    Document,
    document_of,
    model_of,
    numbers_in,
)
from orchestrator.errors import DamagedError, StoreError, first_line, is_outage, quoted
from orchestrator.records.locations import public, without_secrets
from orchestrator.records.schema import MAX_COLUMNS, MAX_SPARSE_FEATURES

Column = NDArray[Any]

MAX_DEPTH = 2**13
"""XGBoost walks trees by recursion, so a much deeper one would overflow its stack."""
MAX_CODE = 2**24
_MAX_CATEGORY_BITS = 2**35
"""XGBoost gives each categorical split a bit for every code up to its largest."""
_NONE = 2**31 - 1
"""The parent of a root, and the feature of a node that pruning has deleted."""
_UNSIGNED = {12: np.uint16, 14: np.uint32, 16: np.uint64}
"""By their `type`, the integer categories that a .ubj file stores as signed."""
_NUMBER = r"-?\d{1,17}(\.\d{1,22})?([eE][-+]?\d{1,3})?"
_NUMBERS = re.compile(rf"{_NUMBER}|[\[(]{_NUMBER}(, ?{_NUMBER})*,?[\])]", re.ASCII)
_BY_NODE = {
    **dict.fromkeys(("left_children", "right_children", "parents", "split_indices"), np.int32),
    **dict.fromkeys(("split_conditions", "loss_changes", "sum_hessian"), np.float32),
    **dict.fromkeys(("default_left", "split_type"), np.uint8),
}
_SETS = {
    **dict.fromkeys(("categories", "categories_nodes"), np.int32),
    **dict.fromkeys(("categories_segments", "categories_sizes"), np.int64),
}
_ARRAYS: dict[str, Any] = {
    **_BY_NODE,
    **_SETS,
    "base_weights": np.float32,
    "leaf_weights": np.float32,
}
_START = re.compile(rb'\s*\{(\s*"|[iUIlL]\0*\x07)learner')
"""How a model begins, in JSON or in UBJSON."""


class UnsoundModel(DamagedError):
    """A file is no model, or one that XGBoost must not be given."""


@dataclass(frozen=True)
class SoundModel:
    """A model file that has passed, as XGBoost will understand it."""

    document: Document
    categories: list[list[Any]]
    """The bytes or integers of each feature, or empty if the file has only codes."""
    levels: list[float]
    nodes: "Nodes"


def checked(content: bytes, where: str) -> SoundModel:
    """Return the model in a .ubj or .json file, or raise UnsoundModel."""
    try:
        return _checked(document_of(content))
    except KeyError as error:
        problem = f"it has no {error}"
    except (UnsoundModel, ValueError) as error:
        problem = str(error)
    except (TypeError, AttributeError, IndexError, OverflowError, RecursionError):
        problem = "a field has the wrong type"
    raise UnsoundModel(f"{where} is no sound model: {problem}.")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise UnsoundModel(problem)


def _count(section: Document, name: str, most: int, default: str | None = None) -> int:
    text = section[name] if default is None else section.get(name, default)
    is_count = re.fullmatch("[0-9]{1,10}", text) and int(text) <= most
    _require(is_count, f"{name} is {quoted(text)}, and not a count of at most {most:,}")
    return int(text)


def _list(section: Document, name: str, kind: type) -> list[Any]:
    values = section[name]
    _require(
        type(values) is list and set(map(type, values)) <= {kind}, f"{name} has the wrong type"
    )
    return list(values)


def _numbers(section: Document, name: str) -> list[float]:
    _require(_NUMBERS.fullmatch(section[name]), f"{name} is not a list of plain numbers")
    return numbers_in(section[name])


def _checked(document: Document) -> SoundModel:
    learner, version = document["learner"], tuple(_list(document, "version", int))
    _require(len(version) == 3, "its version is not three numbers")
    texts = [learner["objective"]["name"], *learner["attributes"].values()]
    _require(set(map(type, texts)) == {str}, "its objective or an attribute is not text")
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    _require(booster["name"] in ("gbtree", "dart"), f"{quoted(booster['name'])} has no trees")
    features = _count(shape, "num_feature", MAX_SPARSE_FEATURES + MAX_COLUMNS)
    for name in ("feature_names", "feature_types"):
        values = _list(learner, name, str) if name in learner else []
        _require(len(values) in (0, features), f"{name} is not one for each feature")
    outputs, levels = _outputs(shape, learner["objective"])
    model = model_of(document)
    _check_rounds(model, outputs)
    _check_weights(booster, model, version)
    categories = list(_categories(model["cats"], features)) if "cats" in model else []
    for number, tree in enumerate(model["trees"]):
        try:
            _check_shapes(tree, number, features, outputs)
            _require(not (_width(tree) > 1 and model["tree_info"][number]), "its output is not 0")
        except UnsoundModel as error:
            raise UnsoundModel(f"in tree {number}, {error}") from None
    nodes = Nodes(model["trees"])
    _check_links(nodes, features)
    known = np.array(list(map(len, categories)) or [MAX_CODE] * features)
    if categories and learner.get("feature_types"):  # plain codes beside a frame's categories
        known[(known == 0) & (np.array(learner["feature_types"]) == "c")] = MAX_CODE
    _check_sets(nodes, known)
    return SoundModel(document, categories, levels, nodes)


def _outputs(shape: Document, objective: Document) -> tuple[int, list[float]]:
    """Return the number of outputs, and their levels if they are quantiles or expectiles."""
    classes = _count(shape, "num_class", MAX_CODE >> 4)
    targets = _count(shape, "num_target", MAX_COLUMNS, "1")
    _require(targets == 1 or (targets and classes <= 1), "num_target does not fit num_class")
    outputs = max(classes, targets)
    levels: list[float] = []
    _require(len(_numbers(shape, "base_score")) in (1, outputs), "base_score has another length")
    softmax = objective.get("softmax_multiclass_param")
    if softmax:
        _require(softmax["num_class"] == str(classes), "its objective has another num_class")
    for name, section in LEVEL_SECTIONS.items():
        if section in objective:
            _require(name.removesuffix("_alpha") in objective["name"], f"it has a stray {name}")
            levels = _numbers(objective[section], name)
            _require(len(levels) == outputs, f"{name} is not one for each output")
    return outputs, levels


def _check_rounds(model: Document, outputs: int) -> None:
    trees, settings = len(_list(model, "trees", dict)), model["gbtree_model_param"]
    _require(_count(settings, "num_trees", _NONE) == trees, "num_trees is not the number of trees")
    _require(_count(settings, "num_parallel_tree", MAX_CODE, "1"), "num_parallel_tree is 0")
    values = _list(model, "tree_info", int)
    fits = len(values) == trees and all(0 <= output < outputs for output in values)
    _require(fits, "tree_info does not give each tree one of the outputs")
    if "iteration_indptr" in model:  # before 2.0, XGBoost worked it out
        starts = _list(model, "iteration_indptr", int)
        rises = starts == sorted(set(starts)) and starts[:1] + starts[-1:] == [0, trees]
        _require(rises, "iteration_indptr does not divide the trees into rounds")


def _check_weights(booster: Document, model: Document, version: tuple[int, ...]) -> None:
    is_wrapped = booster["name"] == "dart"
    home = model if version >= (3, 4) else booster if is_wrapped or version >= (3, 3) else None
    for place in (booster, model):
        if "weight_drop" in place:
            _require(place is home, "weight_drop is not where its XGBoost keeps it")
            weights = _list(place, "weight_drop", float)
            _require(len(weights) == len(model["trees"]), "weight_drop is not one for each tree")
    _require(is_wrapped == ("gbtree" in booster) != ("model" in booster), "it has two boosters")
    _require(not is_wrapped or version < (3, 3), "its XGBoost has no booster called dart")


def _categories(stored: Document, features: int) -> Iterator[list[Any]]:
    starts, order = (_array(stored, n, np.int32) for n in ("feature_segments", "sorted_idx"))
    _require(len(stored["enc"]) in (0, features), "the categories are not a list for each feature")
    sizes = [0]
    for feature, column in enumerate(stored["enc"]):
        categories, keys = _words(column) if "offsets" in column else [_integers(column)] * 2
        indices = order[sizes[-1] : sizes[-1] + len(categories)].tolist()
        is_permutation = sorted(indices) == [*range(len(categories))]
        is_sorted = is_permutation and [keys[at] for at in indices] == sorted(keys)
        _require(is_sorted, f"sorted_idx does not sort the categories of feature {feature}")
        sizes.append(sizes[-1] + len(categories))
        yield categories
    fits = starts.tolist() == (sizes if stored["enc"] else []) and order.size == sizes[-1]
    _require(fits, "feature_segments does not count the categories")


def _words(column: Document) -> tuple[list[Any], list[Any]]:
    """Return a feature's categories, and their sort keys. Before 3.5, bytes sort as signed."""
    is_signed = "values" in column
    _require(len(column) == 2, "a feature's categories are stored twice")
    stored = _array(column, *(("values", np.int8) if is_signed else ("utf8_bytes", np.uint8)))
    offsets = _array(column, "offsets", np.int32).tolist()
    ends = [0, *offsets, stored.size]
    _require(ends == sorted(ends) and offsets[:1] in ([], [0]), "a category's offset is wrong")
    text, flipped = stored.tobytes(), (stored.view(np.uint8) ^ (128 * is_signed)).tobytes()
    spans = [slice(*span) for span in pairwise(offsets)]
    return [text[span] for span in spans], [flipped[span] for span in spans]


def _integers(column: Document) -> list[Any]:
    values = _array(column, "values", np.int64)
    return list(values.astype(_UNSIGNED.get(column["type"], np.int64)).tolist())


def _array(section: Document, name: str, dtype: type[np.generic]) -> Column:
    """Return a member as an array of `dtype`, which must hold each of its values."""
    values = np.asarray(section[name])
    kinds = "f" if dtype is np.float32 else "iub"
    _require(
        values.ndim == 1 and (values.dtype.kind in kinds or not values.size), f"{name} is wrong"
    )
    if values.dtype.type is dtype:
        return values
    with np.errstate(over="ignore"):
        converted = values.astype(dtype)
    _require(dtype is np.float32 or (converted == values).all(), f"{name} is out of range")
    return converted


def _width(tree: Document) -> int:
    return int(tree["tree_param"]["size_leaf_vector"]) or 1  # it was 0 before 2.0


def _check_shapes(tree: Document, number: int, features: int, outputs: int) -> None:
    """Check all of a tree but its nodes, and give its arrays the types that XGBoost writes."""
    settings = tree["tree_param"]
    size = _count(settings, "num_nodes", _NONE)
    _count(settings, "size_leaf_vector", outputs)
    _require(type(tree["id"]) is int and tree["id"] == number, "the id is not its place")
    _require(settings["num_feature"] == str(features), "num_feature is not the model's")
    _require(_width(tree) in (1, outputs), "size_leaf_vector is not the number of outputs")
    if "split_type" not in tree and not tree.keys() & _SETS:  # it is from before 1.3
        tree |= {name: [] for name in _SETS} | {"split_type": [0] * len(tree["parents"])}
    names = [name for name in _ARRAYS if name != "leaf_weights" or _width(tree) > 1]
    tree |= {name: _array(tree, name, _ARRAYS[name]) for name in names}
    for name in _BY_NODE:
        _require(tree[name].size == size > 0, f"{name} is not one for each node")
    _require(tree["base_weights"].size == size * _width(tree), "base_weights has another length")
    if _width(tree) > 1:
        places = np.sort(tree["right_children"][tree["left_children"] < 0]).tolist()
        fits = places == [*range(len(places))] and len(places) * outputs == tree[names[-1]].size
        _require(fits, "leaf_weights is not a vector for each leaf")
    sizes = tree["categories_sizes"].tolist()
    if sizes or any(tree[name].size for name in _SETS) or tree["split_type"].any():
        starts = [*tree["categories_segments"].tolist(), tree["categories"].size]
        fits = starts[0] == 0 and sizes == [stop - start for start, stop in pairwise(starts)]
        _require(fits and min(sizes, default=0) > 0, "categories is not a set for each split")
        marked = np.flatnonzero(tree["split_type"]).tolist()
        fits = marked == tree["categories_nodes"].tolist() and len(marked) == len(sizes)
        _require(fits, "split_type and categories_nodes disagree")


class Nodes:
    """The nodes of all trees in a row, so that one array operation checks them all."""

    def __init__(self, trees: list[Document]) -> None:
        self._trees = trees
        sizes = np.array([tree["parents"].size for tree in trees], np.int64)
        self.tree = np.repeat(np.arange(sizes.size), sizes)
        self.root, self.tree_size = (np.cumsum(sizes) - sizes)[self.tree], sizes[self.tree]
        self.number = np.arange(self.tree.size) - self.root
        self.left = self["left_children"]
        self.is_split = self.left != -1
        self.is_deleted = self["split_indices"] == _NONE
        self.is_vector = np.array([_width(tree) > 1 for tree in trees], np.bool_)[self.tree]

    def __getitem__(self, name: str) -> Column:
        dtype = np.float32 if _ARRAYS[name] is np.float32 else np.int64
        return np.concatenate([np.empty(0, dtype), *(t[name] for t in self._trees)], dtype=dtype)

    def child(self, side: int) -> Column:
        """Return the place of each node's left (0) or right (1) child. A leaf has its root's."""
        return np.where(self.is_split, self.root + self.left + side, self.root)

    def first(self, marked: Column) -> str | None:
        """Name the first of the marked nodes."""
        if not marked.any():
            return None
        at = marked.argmax()
        return f"node {self.number[at]} of tree {self.tree[at]}"

    def refuse(self, marked: Column, problem: str) -> None:
        _require(not marked.any(), f"{self.first(marked)} {problem}")


def _check_links(nodes: Nodes, features: int) -> None:
    """Check that each tree is a tree, and that each of its nodes is reached or was pruned."""
    left, right = nodes.left, nodes["right_children"]
    splits, deleted = nodes.is_split, nodes.is_deleted
    feature, parent, is_root = nodes["split_indices"], nodes["parents"], nodes.number == 0
    nodes.refuse(splits & (right != left + 1), "has a right child that does not follow its left")
    outside = (left <= nodes.number) | (right >= nodes.tree_size)
    nodes.refuse(splits & outside, "has children that are not among the later nodes")
    nodes.refuse(~splits & ~nodes.is_vector & (right != -1), "is a leaf with a right child")
    unknown = (feature < 0) | (feature >= features)
    nodes.refuse(unknown & ~deleted, f"names a feature that is not among the {features:,}")
    for name in ("default_left", "split_type"):
        nodes.refuse(nodes[name] > 1, f"has a {name} that is neither 0 nor 1")
    is_earlier = (parent >= 0) & (parent < nodes.number)
    misplaced = np.where(is_root, parent != np.where(nodes.is_vector, -1, _NONE), ~is_earlier)
    nodes.refuse(misplaced, "has a parent that is not among the earlier nodes")
    above = nodes.root + np.where(is_root, 0, parent)
    is_child = ~is_root & splits[above] & np.isin(nodes.number - left[above], (0, 1))
    nodes.refuse(~is_root & ~is_child & ~deleted, "cannot be reached")
    in_use = is_root | is_child | splits | nodes.is_vector
    nodes.refuse(deleted & in_use, "is in use, but marked as deleted")
    for side in (0, 1):
        nodes.refuse(splits & (parent[nodes.child(side)] != nodes.number), "has another's child")
    if nodes.tree_size.max(initial=0) > MAX_DEPTH:
        for _ in range(MAX_DEPTH.bit_length() - 1):  # each step doubles the distance
            above = above[above]
        nodes.refuse(above != nodes.root, f"is over {MAX_DEPTH:,} levels deep")


def _check_sets(nodes: Nodes, known: Column) -> None:
    """Check the codes of each categorical split, given the number of each feature's categories."""
    is_set, codes, sizes = nodes["split_type"] == 1, nodes["categories"], nodes["categories_sizes"]
    ends = sizes.cumsum()
    limit = np.append(known, MAX_CODE)[np.minimum(nodes["split_indices"][is_set], known.size)]
    wrong = (codes[ends - sizes] < 0) | (codes[ends - 1] >= limit)
    falls = np.flatnonzero(codes[1:] <= codes[:-1]) + 1
    wrong[ends.searchsorted(falls[~np.isin(falls, ends)])] = True
    marked = np.zeros_like(is_set)
    marked[is_set] = wrong
    nodes.refuse(marked, "has codes that are not its feature's, in rising order")
    bits = codes[ends - 1].sum()
    _require(bits <= _MAX_CATEGORY_BITS, "its categorical splits would take over 4 GiB")


def read_model_file(location: str) -> bytes | None:
    """Return the file's content if it is an XGBoost model, and None for anything else."""
    try:
        with fsspec.open(location, expand=False) as file:
            start = file.read(64)
            if _START.match(start):
                return bytes(start + file.read())
    except Exception as error:  # every file system has its own errors
        if is_outage(error):
            cause = without_secrets(first_line(error))
            raise StoreError(f"Cannot read {public(location)}: {cause}.") from None
    return None
