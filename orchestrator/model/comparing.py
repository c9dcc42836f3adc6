"""Finding the first node at which two models differ, and describing it by feature names."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from orchestrator.errors import quoted
from orchestrator.model import model_file
from orchestrator.model.forest import Forest, Tree, category_set, cover_tolerance
from orchestrator.records.schema import Schema
from orchestrator.results.differences import Parting


@dataclass(frozen=True)
class NamedForest:
    """A model with the names of its features and categories."""

    forest: Forest
    names: list[str]
    categories: list[list[str]]

    @classmethod
    def of(cls, content: bytes, schema: Schema) -> "NamedForest":
        booster = model_file.load(content)
        names = [feature.name for feature in schema.features]
        return cls(Forest.of_file(content), names, model_file.categories_of(booster))

    def right_categories(self, tree: Tree, node: int) -> list[str]:
        return [self.categories[tree.feature[node]][c] for c in tree.categories.get(node, ())]

    def node(self, tree: Tree, node: int, known: Collection[str] = ()) -> tuple[object, str]:
        """Return a key to compare a node by, and its text, which lists `known` categories last."""
        if tree.left[node] < 0:
            values = tree.values[node]
            return values.tobytes(), f"a leaf of {', '.join(f'{value:.9g}' for value in values)}"
        at = int(tree.feature[node])
        missing = "left" if tree.missing_left[node] else "right"
        words = self.right_categories(tree, node)
        shown = category_set(sorted(words, key=known.__contains__), 6)
        test = f"not in {shown}" if words else f"< {tree.threshold[node]:.9g}"
        text = f"{quoted(self.names[at])} {test}, missing goes {missing}"
        return (self.names[at], words, text), text


def first_difference(a: NamedForest, b: NamedForest) -> Parting | None:
    """Return the first node that differs, level by level, or None if all trees are equivalent."""
    for round, (left, right) in enumerate(zip_longest(a.forest.rounds, b.forest.rounds)):
        for at, (ours, theirs) in enumerate(zip_longest(left or (), right or ())):
            if ours is None or theirs is None:
                texts = ["no such tree" if tree is None else "a tree" for tree in (ours, theirs)]
                return Parting(round, at, 0, "the root", *texts)
            for here, there in zip(ours.nodes.tolist(), theirs.nodes.tolist(), strict=True):
                shared = {*a.right_categories(ours, here)} & {*b.right_categories(theirs, there)}
                key, text = a.node(ours, here, shared)
                other_key, other_text = b.node(theirs, there, shared)
                if key != other_key:
                    path = ours.describe_path(here, a.names, a.categories)
                    return Parting(round, at, here, path, text, other_text)
    return None


def first_other_cover(a: NamedForest, b: Forest) -> Parting | None:
    """Given equal trees, return the first node with another share of its tree's rows.

    Those shares decide the contributions, and no digest has them, since releases round them apart.
    """
    for round, (left, right) in enumerate(zip(a.forest.rounds, b.rounds, strict=False)):
        for at, (ours, theirs) in enumerate(zip(left, right, strict=True)):
            with np.errstate(all="ignore"):
                shares = [t.cover[t.nodes] / np.float64(t.cover[0]) for t in (ours, theirs)]
            tolerance = 2 * cover_tolerance(ours.values.shape[1])
            differs = ~np.isclose(shares[0], shares[1], tolerance, 0, equal_nan=True)
            if differs.any():
                node = int(ours.nodes[differs][0])
                texts = [f"a cover of {share[differs][0]:.7g} of its tree's" for share in shares]
                path = ours.describe_path(node, a.names, a.categories)
                return Parting(round, at, node, path, *texts)
    return None
