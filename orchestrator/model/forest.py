"""A model's trees by round, and their digests."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from pydantic_core import from_json

from orchestrator.compat import model_checks, ubjson
from orchestrator.model.tree import Tree
from orchestrator.records.base import digest_of, sha256
from orchestrator.records.schema import ClassValue, Schema

if TYPE_CHECKING:  # a saved run is checked without waiting for XGBoost to load
    from xgboost import Booster


@dataclass(frozen=True)
class Forest:
    objective: str
    base_score: list[float]
    rounds: list[list[Tree]]
    weights: list[float]
    """DART's weight for each tree. Empty for other boosters."""

    @classmethod
    def of(cls, booster: "Booster") -> "Forest":
        if booster.feature_names:  # XGBoost's JSON is invalid for a name such as C:\users
            return cls.of_file(bytes(booster.save_raw("ubj")))
        return cls.from_document(from_json(booster.save_raw("json")))  # quickest for a small tree

    @classmethod
    def of_file(cls, content: bytes) -> "Forest":
        """Read a .ubj file that XGBoost has just written, or that has passed the checks."""
        return cls.from_document(ubjson.loads(content))

    @classmethod
    def from_document(cls, document: model_checks.Document) -> "Forest":
        learner, model = document["learner"], model_checks.model_of(document)
        trees = list(map(Tree.from_json, model["trees"], model["tree_info"]))
        return cls(
            learner["objective"]["name"],
            model_checks.numbers_in(learner["learner_model_param"]["base_score"]),
            [trees[start:stop] for start, stop in pairwise(model["iteration_indptr"])],
            model_checks.weights_of(document),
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
