"""Finding the first node at which two models differ, and describing it by feature names."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

from orchestrator.errors import quoted
from orchestrator.results.differences import Parting
from orchestrator.trees.forest import Forest
from orchestrator.trees.tree import Tree


@dataclass(frozen=True)
class NamedForest:
    """A model with the names of its features and categories."""

    forest: Forest
    names: list[str]
    categories: list[list[str]]

    def right_categories(self, tree: Tree, node: int) -> list[str]:
        return [self.categories[tree.feature[node]][c] for c in tree.categories.get(node, ())]

    def node(self, tree: Tree, node: int, known: Collection[str] = ()) -> tuple[object, str]:
        """Return a key to compare a node by, and its text, which lists `known` categories last."""
        if tree.left[node] < 0:
            values = tree.values[node]
            return values.tobytes(), f"a leaf of {', '.join(f'{value:.9g}' for value in values)}"
        at, missing = int(tree.feature[node]), "left" if tree.missing_left[node] else "right"
        words = self.right_categories(tree, node)
        first = sorted(words, key=known.__contains__)[:6]
        shown = ", ".join([quoted(word, 20) for word in first] + ["..."] * (len(words) > 6))
        test = f"not in {{{shown}}}" if words else f"< {tree.threshold[node]:.9g}"
        text = f"{quoted(self.names[at])} {test}, missing goes {missing}"
        return (self.names[at], words, text), text


def first_difference(a: NamedForest, b: NamedForest) -> Parting | None:
    """Return the first node that differs, level by level, or None if all trees are equivalent."""
    for round, (left, right) in enumerate(zip_longest(a.forest.rounds, b.forest.rounds)):
        for at, (ours, theirs) in enumerate(zip_longest(left or (), right or ())):
            if ours is None or theirs is None:
                said = ["no such tree" if tree is None else "a tree" for tree in (ours, theirs)]
                return Parting(round, at, 0, "the root", *said)
            for here, there in zip(ours.nodes.tolist(), theirs.nodes.tolist(), strict=True):
                shared = set(a.right_categories(ours, here)) & set(
                    b.right_categories(theirs, there)
                )
                meant, text = a.node(ours, here, shared)
                other, other_text = b.node(theirs, there, shared)
                if meant != other:
                    path = ours.describe_path(here, a.names, a.categories)
                    return Parting(round, at, here, path, text, other_text)
    return None
