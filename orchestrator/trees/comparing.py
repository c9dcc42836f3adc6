"""Where two models first part, in the words of their features."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

from orchestrator.errors import quoted
from orchestrator.results.differences import Parting
from orchestrator.trees.forest import Forest
from orchestrator.trees.tree import Tree


@dataclass(frozen=True)
class Named:
    """A model, with what its features and codes stand for."""

    forest: Forest
    names: list[str]
    categories: list[list[str]]

    def words(self, tree: Tree, node: int) -> list[str]:
        """The categories that go right."""
        return [self.categories[tree.feature[node]][c] for c in tree.categories.get(node, ())]

    def node(self, tree: Tree, node: int, known: Collection[str] = ()) -> tuple[object, str]:
        """What a node means, and that in words. Categories that are not `known` are named first."""
        if tree.left[node] < 0:
            values = tree.values[node]
            return values.tobytes(), f"a leaf of {', '.join(f'{value:.9g}' for value in values)}"
        at, missing = int(tree.feature[node]), "left" if tree.missing_left[node] else "right"
        words = self.words(tree, node)
        first = sorted(words, key=known.__contains__)[:6]
        shown = ", ".join([quoted(word, 20) for word in first] + ["..."] * (len(words) > 6))
        test = f"not in {{{shown}}}" if words else f"< {tree.threshold[node]:.9g}"
        text = f"{quoted(self.names[at])} {test}, missing goes {missing}"
        return (self.names[at], words, text), text


def first_parting(a: Named, b: Named) -> Parting | None:
    """The first node, level by level, that differs. None if all trees mean the same."""
    for round, (left, right) in enumerate(zip_longest(a.forest.rounds, b.forest.rounds)):
        for at, (ours, theirs) in enumerate(zip_longest(left or (), right or ())):
            if ours is None or theirs is None:
                said = ["no such tree" if tree is None else "a tree" for tree in (ours, theirs)]
                return Parting(round, at, 0, "the root", *said)
            for here, there in zip(ours.nodes.tolist(), theirs.nodes.tolist(), strict=True):
                shared = set(a.words(ours, here)) & set(b.words(theirs, there))
                meant, text = a.node(ours, here, shared)
                other, other_text = b.node(theirs, there, shared)
                if meant != other:
                    path = ours.describe_path(here, a.names, a.categories)
                    return Parting(round, at, here, path, text, other_text)
    return None
