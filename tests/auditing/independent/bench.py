"""Stock XGBoost and the judge on the same bins and gradients, in this process."""

import numpy as np
import xgboost

from orchestrator.auditing.independent.bin_codes import Cuts, Router
from orchestrator.auditing.independent.column_sampling import Draws
from orchestrator.auditing.independent.gains import Rules
from orchestrator.auditing.independent.judge import Case
from orchestrator.auditing.independent.shard import CodedShard, Loaded, Start
from orchestrator.auditing.independent.vector_leaves import judge_of
from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.compat.xgboost_booster import with_no_trees
from orchestrator.exact import grid
from orchestrator.ingest.bins import edges_of
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters, matrices
from orchestrator.model.forest import Forest
from orchestrator.records.parameters import GENERAL
from orchestrator.records.recipe import Recipe
from orchestrator.records.schema import Bins
from tests.exact.ranks import identity_allreduce

DEFAULTS = {name: each.default for name, each in GENERAL.items() if each.default is not None}


class Bench:
    """`kinds` gives the number of categories of each feature, or 0 for a number.

    Pairs that are rows by outputs grow a tree with vector leaves.
    """

    def __init__(self, features, kinds, gradient, hessian, max_bin=32):
        self.features, self.max_bin = features.astype(np.float32), max_bin
        self.pair = tuple(
            grid.on_grid(np.float32(side), identity_allreduce) for side in (gradient, hessian)
        )
        edges = [
            np.empty(0, np.float32)
            if count
            else edges_of(values, np.nanmin(values), np.nanmax(values), max_bin)
            for values, count in zip(self.features.T, kinds, strict=True)
        ]
        self.bins = Bins(edges=edges, categories=[[f"{k:03}" for k in range(n)] for n in kinds])
        self.cuts = Cuts.of_bins(self.bins, max_bin)

    def grow(self, feature_weights=None, **params):
        matrix = matrices.binned([self.features], self.bins, self.max_bin, 1)
        matrix.set_info(feature_weights=feature_weights)
        params = DEFAULTS | params | {"max_bin": self.max_bin, "base_score": 0.0}
        if self.pair[0].ndim > 1:
            params |= {"multi_strategy": "multi_output_tree", "num_target": self.pair[0].shape[1]}
        booster = with_no_trees(boosters.engine_params(params, 1, "cpu"), matrix)
        booster.boost(matrix, 0, grad=self.pair[0], hess=self.pair[1])
        return Forest.of(booster).rounds[0][0]

    def judge(self, tree, version=xgboost.__version__, device="cpu", keyed=None, **params):
        """Return the judge of `tree`, for a run that claims these parameters."""
        recipe = Recipe(params=DEFAULTS | params, rounds=1, guard="off", column_sampling=keyed)
        rows, width = self.features.shape
        cuts = self.cuts
        block = Rows(self.features, np.zeros((rows, 0), np.uint64), np.zeros(rows, np.float32))
        loaded = [Loaded.of(block, cuts, Start([0.0], cuts, []), 0)]
        shard = CodedShard(loaded, cuts, Communicator(0, 1, 1, ""), None)
        rules = Rules.of(recipe.params, Growth.of(version, device))
        directions = np.array(params.get("monotone_constraints") or [0] * width)
        names, router = [f"f{at}" for at in range(width)], Router(tree, cuts)
        draws = Draws(recipe, width, 0)
        case = Case(recipe, rules, shard, directions, names, draws, recipe.params["eta"])
        pair = (side.reshape(rows, -1) for side in self.pair)
        return judge_of(case, router, shard.leaves(router), *pair)


def random_bench(random, rows=None, outputs=1, categories=True):
    rows, kinds = rows or random.choice([30, 200, 2000]), random.choice([0, 0, 0, 2, 3, 7, 30], 6)
    kinds *= categories
    features = random.normal(size=(rows, 6)).round(random.integers(3))
    features = np.where(kinds > 0, random.zipf(1.3, (rows, 6)) % np.maximum(kinds, 1), features)
    hessian = random.lognormal(0, random.choice([0, 1, 3]), rows) * random.choice([1, 1, 1e-3])
    signal = np.sin(features * 2) @ random.normal(size=6) + random.normal(size=rows)
    features[1:][random.random((rows - 1, 6)) < random.choice([0, 0.1, 0.7], 6)] = np.nan
    if random.random() < 0.5:  # so that features tie, also with the children the other way round
        one, other = random.permutation(6)[:2]
        kinds[other] = kinds[one]
        features[:, other] = features[:, one] * (1 if kinds[one] else random.choice([-1, 1]))
    gradient = (signal + random.choice([0, 0, 30])) * hessian * random.choice([1, 1, 1e-4, 1e5])
    if outputs > 1:
        mixed = np.sin(np.nan_to_num(features) * 2) @ random.normal(size=(6, outputs))
        gradient = gradient[:, None] * (mixed + random.normal(size=outputs))
        hessian = hessian[:, None] * random.lognormal(0, 1, (rows, outputs))
    return Bench(features, kinds, gradient, hessian, int(random.choice([2, 16, 256])))
