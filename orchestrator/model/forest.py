"""A model's trees as arrays, and their digests. Nothing here needs XGBoost to be loaded."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.compat.model_document import (
    Document,
    from_ubjson,
    model_of,
    numbers_in,
    weights_of,
)
from orchestrator.errors import quoted
from orchestrator.exact.arrays import F32, I32, Mask, Matrix
from orchestrator.records.base import digest_of, sha256
from orchestrator.records.schema import ClassValue, Schema

if TYPE_CHECKING:  # a saved run is checked without waiting for XGBoost to load
    from xgboost import Booster

_INTEGER, _FLOAT = np.dtype("<i4"), np.dtype("<f4")
_ZERO = np.zeros((), np.float32)
"""Adding it turns -0 into 0."""


def cover_tolerance(outputs: int) -> float:
    """Return how far rounding can set two honest covers of the same rows apart, as a share."""
    return (outputs + 4) * 2.0**-21


@dataclass(frozen=True)
class Tree:
    output: int
    """The class or quantile that the tree adds to."""
    left: I32
    """Each node's left child, or -1 at a leaf."""
    right: I32
    feature: I32
    threshold: F32
    missing_left: Mask
    categories: dict[int, I32]
    """At a categorical split, the codes that go right, ascending."""
    values: F32
    """The leaf values, as nodes by outputs. The rows of splits mean nothing."""
    cover: F32
    """The sum of the hessians, over all of the tree's outputs."""
    gain: F32
    """What each split gained, by XGBoost's account."""
    weight: F32
    """Each split's value as a leaf, before `eta`, as nodes by outputs. XGBoost prunes by it."""

    @classmethod
    def from_json(cls, tree: Mapping[str, Any], output: int) -> "Tree":
        left, right = (np.array(tree[f"{side}_children"], np.int32) for side in ("left", "right"))
        threshold = np.array(tree["split_conditions"], np.float32)
        values = threshold[:, None]
        width = int(tree["tree_param"]["size_leaf_vector"])
        if width > 1:
            vectors = np.array(tree["leaf_weights"], np.float32).reshape(-1, width)
            values = vectors[np.where(left < 0, right, 0)]
        names = "nodes", "segments", "sizes"
        spans = (np.asarray(tree[f"categories_{name}"]).tolist() for name in names)
        codes = np.array(tree["categories"], np.int32)
        return cls(
            output,
            left,
            right,
            np.array(tree["split_indices"], np.int32),
            threshold,
            np.array(tree["default_left"], np.bool_),
            {
                node: np.sort(codes[start : start + size], kind="stable")
                for node, start, size in zip(*spans, strict=True)
            },
            values,
            np.array(tree["sum_hessian"], np.float32),
            np.array(tree["loss_changes"], np.float32),
            np.array(tree.get("base_weights", ()), np.float32).reshape(-1, values.shape[1]),
        )

    @property
    def outputs(self) -> slice:
        """The outputs that the tree adds to: one, or all of them if its leaves are vectors."""
        return slice(self.output, self.output + self.values.shape[1])

    @property
    def cover_rounding(self) -> float:
        """A cover's relative error. XGBoost may add a vector leaf's hessians up in float32."""
        width = int(self.values.shape[1])
        return (width + 1) * 2.0**-23 if width > 1 else 0.0

    @cached_property
    def nodes(self) -> I32:
        """The nodes level by level and from left to right, however XGBoost numbered them."""
        left, right = self.left.tolist(), self.right.tolist()
        reached = [0]
        for node in reached:  # it grows meanwhile
            if left[node] >= 0:
                reached += left[node], right[node]
                if len(reached) > len(left):
                    raise ValueError("a tree has a cycle")
        return np.array(reached, np.int32)

    @cached_property
    def _is_split(self) -> Mask:
        return self.left.take(self.nodes) >= 0

    @cached_property
    def leaves(self) -> I32:
        """Every leaf, whether or not a row reaches it."""
        return self.nodes[~self._is_split]

    @cached_property
    def worst_leaf(self) -> tuple[int, float]:
        """The leaf with the largest absolute value, and that value. NaN counts as the largest."""
        sizes = np.abs(self.values.take(self.leaves, 0))
        at = int(sizes.argmax())
        return self.leaves.item(at // sizes.shape[1]), sizes.item(at)

    def scaled(self, factor: float) -> "Tree":
        """Return the tree with its leaves multiplied by `factor`, in float32."""
        with np.errstate(over="ignore"):
            return self if factor == 1 else replace(self, values=self.values * np.float32(factor))

    def meaning(self) -> bytes:
        """Serialise all that decides a prediction, and nothing else, for the digest."""
        splits = numeric = self.nodes[self._is_split]
        categorical, sets = bytes(splits.size), list[bytes]()
        if self.categories:
            mask = np.array([node in self.categories for node in splits.tolist()], np.bool_)
            categorical, numeric = mask.tobytes(), splits[~mask]
            for node in splits[mask].tolist():
                codes = np.asarray(self.categories[node], _INTEGER)
                sets += struct.pack("<i", codes.size), codes.tobytes()
        leaves = self.values.take(self.leaves, 0) + _ZERO
        if math.isnan(self.worst_leaf[1]):  # all NaNs count as one
            leaves[np.isnan(leaves)] = np.nan
        parts = (
            struct.pack("<3i", self.output, self.nodes.size, self.values.shape[1]),
            self._is_split.tobytes(),
            self.feature[splits].astype(_INTEGER).tobytes(),
            self.missing_left[splits].tobytes(),
            categorical,
            (self.threshold[numeric] + _ZERO).astype(_FLOAT).tobytes(),
            *sets,
            leaves.astype(_FLOAT).tobytes(),
        )
        return b"".join(parts)

    def path(self, leaf: int) -> list[tuple[int, bool]]:
        """Return each split from the root to `leaf`, and whether the path goes left there."""
        splits = self.nodes[self._is_split].tolist()
        parents = {int(self.left[node]): (node, True) for node in splits}
        parents |= {int(self.right[node]): (node, False) for node in splits}
        steps = []
        while leaf in parents:
            steps.append(parents[leaf])
            leaf = steps[-1][0]
        return steps[::-1]

    def route(self, features: Matrix) -> I32:
        """Return the leaf that each row ends in, without using XGBoost."""
        leaves = np.empty(features.shape[0], np.int32)
        pending = [(0, np.arange(features.shape[0]))]
        columns = features if isinstance(features, np.ndarray) else features.tocsc()
        while pending:
            node, rows = pending.pop()
            if self.left[node] < 0:
                leaves[rows] = node
                continue
            values = _column(columns, self.feature[node])[rows]
            if node in self.categories:
                left = ~np.isin(values, self.categories[node])
            else:
                left = values < self.threshold[node]
            left[np.isnan(values)] = self.missing_left[node]
            pending += [(int(self.left[node]), rows[left]), (int(self.right[node]), rows[~left])]
        return leaves

    def describe_path(
        self, leaf: int, names: Sequence[str], vocabularies: Sequence[Sequence[str]]
    ) -> str:
        steps = []
        for node, left in self.path(leaf):
            at = self.feature[node]
            words = [vocabularies[at][code] for code in self.categories.get(node, ())[:5]]
            if words:
                test = f"{'not in' if left else 'in'} {category_set(words, 4)}"
            else:
                test = f"{'<' if left else '>='} {self.threshold[node]:.7g}"
            missing = " or missing" if self.missing_left[node] == left else ""
            steps.append(f"{quoted(names[at])} {test}{missing}")
        return ", ".join(steps) or "the root"


def category_set(words: Sequence[str], most: int) -> str:
    """Return the first categories in braces, for a message."""
    shown = [quoted(word, 20) for word in words[:most]]
    if len(words) > most:
        shown.append("...")
    return f"{{{', '.join(shown)}}}"


def _column(features: Matrix, at: int) -> F32:
    """Return a column of an array or a CSC matrix, with NaN for an absent entry."""
    if isinstance(features, np.ndarray):
        return features[:, at]
    values = np.full(features.shape[0], np.nan, np.float32)
    entries = slice(*features.indptr[at : at + 2])
    values[features.indices[entries]] = features.data[entries]
    return values


@dataclass(frozen=True)
class Forest:
    objective: str
    base_score: list[float]
    rounds: list[list[Tree]]
    weights: list[float]
    """DART's weight for each tree. Empty for other boosters."""

    @classmethod
    def of(cls, booster: "Booster") -> "Forest":
        return cls.of_file(bytes(booster.save_raw("ubj")))

    @classmethod
    def of_file(cls, content: bytes) -> "Forest":
        """Read a .ubj file that XGBoost has just written, or that has passed the checks."""
        return cls.from_document(from_ubjson(content))

    @classmethod
    def from_document(cls, document: Document) -> "Forest":
        learner, model = document["learner"], model_of(document)
        trees = list(map(Tree.from_json, model["trees"], model["tree_info"]))
        return cls(
            learner["objective"]["name"],
            numbers_in(learner["learner_model_param"]["base_score"]),
            [trees[start:stop] for start, stop in pairwise(model["iteration_indptr"])],
            weights_of(document),
        )

    @classmethod
    def of_round(cls, booster: "Booster", round: int) -> "Forest":
        """Read one round, at a cost that does not grow with the model."""
        from orchestrator.model.model_file import sliced

        return cls.of(sliced(booster, round, round + 1))

    def origin(
        self, schema: Schema, categories: list[list[str]], classes: list[ClassValue] | None
    ) -> str:
        """Return the digest before the first round, of what features, codes and outputs mean."""
        return digest_of(
            {
                "features": [[feature.name, feature.kind] for feature in schema.features],
                "categories": categories,
                "classes": classes,
                "objective": self.objective,
                "base_score": np.array(self.base_score, "<f4").tobytes().hex(),
            }
        )

    def digests(self, previous: str) -> list[str]:
        """Return the digest after each round, chained from `previous`."""
        chain = [previous]
        for trees in self.rounds:
            chain.append(sha256(bytes.fromhex(chain[-1]) + b"".join(map(Tree.meaning, trees))))
        return chain[1:]

    def model_digest(self, last: str) -> str:
        """Extend the `last` round's digest by DART's weights, since later rounds change them."""
        if all(weight == 1 for weight in self.weights):
            return last
        return sha256(bytes.fromhex(last) + np.array(self.weights, "<f4").tobytes())
