"""Dense twins: a matrix without holes, from which XGBoost grows the trees that holes would give.

XGBoost holds a cell in one or two bytes only if no cell is missing, and is slower otherwise. So it
is given bin numbers, and a feature with k bins and holes becomes two columns:

- The first has k for missing. Its splits are those of XGBoost's forward scan (`EnumerateSplit` in
  tree/hist/evaluate_splits.h), which sends missing values right.
- Its twin has k - 1 - bin, and again k for missing. Its splits are those of the backward scan,
  which sends them left, in the same order but with the children exchanged.

Sums are exact and a gain is the same with its children exchanged. Of equal gains, the lower column
wins, and within a column the first. That is the order of the two scans, so each node gets the same
split. At a node without holes XGBoost skips the backward scan, and there the twin can only tie.

A category with holes has no twin. XGBoost sorts its levels without the missing rows, and tries
those on either side of each cut. No level of a dense column is treated so.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.compat.model_document import Document, exchange_children, model_of
from orchestrator.compat.xgboost_versions import INSTALLED, NEWEST
from orchestrator.engines.job import Job
from orchestrator.errors import EngineFault
from orchestrator.exact.arrays import F32, I64, Array, Mask
from orchestrator.exact.kernels import kernel
from orchestrator.model import boosters, matrices
from orchestrator.records.recipe import has_vector_leaves
from orchestrator.records.schema import Bins

_ROWS_PER_LEAF = 2**10
"""With fewer rows on a rank, scanning the twins' bins costs more than their rows save."""
_MOST_CELLS = 4 / 3
"""With more cells than this for each value that is present, twins take more memory."""
_MOST_COLUMNS = 96
"""With more, a node's histogram outgrows a core's cache, and the twins' bins cost the most."""
_BATCHED_DEPTH = 10
"""XGBoost splits at most 256 nodes at a time. Up to this depth, only the last level has more."""
_TILE = 256

_Splits = Callable[[Array, F32, Array], tuple[I64, Array, Mask, Mask]]
"""From features, thresholds and default directions to the new ones, and what is mirrored."""


def twinned(job: Job, ranks: int) -> tuple[int, ...]:
    """Return the features to give twins, or none for the plain layout. All ranks agree on this."""
    rows, params, bins = job.sets["train"], job.inputs.recipe.params, job.bins
    if not rows.holed or job.on_disk:
        return ()
    columns = len(bins.edges) + len(rows.holed)
    repaid = (
        rows.rows >= ranks * _ROWS_PER_LEAF * min(boosters.most_leaves(params), 2**_BATCHED_DEPTH)
        and rows.rows * columns <= _MOST_CELLS * rows.present
        and columns <= _MOST_COLUMNS
        and max(params["max_bin"], *map(len, bins.categories)) < 2**16
    )
    possible = (
        (job.inputs.guarantee, job.inputs.device) == ("portable", "cpu")
        and not any(bins.categories[at] for at in rows.holed)
        and grows_alike(params, rows.holed)
    )
    return rows.holed if repaid and possible else ()


def grows_alike(params: Mapping[str, Any], holed: Sequence[int]) -> bool:
    """Tell whether trees with these parameters are the same if `holed` features have twins."""
    directions = params.get("monotone_constraints")
    return bool(
        INSTALLED <= NEWEST
        # Draws are by the number of columns.
        and all(params[f"colsample_by{what}"] == 1 for what in ("tree", "level", "node"))
        # These go by the numbers of the nodes, which exchanged children change.
        and (params["grow_policy"], params["max_leaves"]) == ("depthwise", 0)
        # So does a batch of nodes. One in which `gamma` refuses every split ends the tree.
        and (not params["gamma"] or 0 < params["max_depth"] <= _BATCHED_DEPTH)
        # XGBoost 3.2 would also try an empty child, and twins offer more of those.
        and np.float32(params["min_child_weight"]) > 0
        # Their gain is added up from left to right, and rounds differently in a mirror.
        and not has_vector_leaves(params)
        # So does the midpoint that bounds the children of a monotone split.
        and not (directions and any(directions[at] for at in holed))
    )


@kernel
def _write_codes(rows: F32, cuts: F32, sizes: I64, firsts: I64, codes: Array) -> bool:
    """Fill in `codes`. Return False if a feature that has no twin has a hole."""
    values, bins = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32)
    for start in range(0, len(rows), _TILE):  # a feature at a time, so that the search vectorises
        tile, coded = rows[start : start + _TILE], codes[start : start + _TILE]
        for feature, size in enumerate(sizes):
            for row in range(len(tile)):
                values[row], bins[row] = tile[row, feature], 0
            own, step = cuts[feature], np.uint32(cuts.shape[1] // 2)
            while step:
                for row in range(len(tile) if step < size else 0):
                    higher = np.uint32(bins[row] + step)
                    bins[row] = higher if own[higher] <= values[row] else bins[row]
                step = np.uint32(step // 2)
            column = firsts[feature]
            has_twin = firsts[feature + 1] > column + 1
            for row in range(len(tile)):
                found, missing = min(bins[row], size - 1), np.isnan(values[row])
                coded[row, column] = size if missing else found
                if has_twin:
                    coded[row, column + 1] = size if missing else size - 1 - found
                elif missing:
                    return False
    return True


class Twins:
    """Translates between a table's features and the columns that XGBoost is given."""

    def __init__(self, bins: Bins, max_bin: int, holed: tuple[int, ...]) -> None:
        bounds = matrices.bounds_of(bins, max_bin)
        self._sizes = np.array([len(own) - 1 for own in bounds])
        self._cuts = np.full((len(bounds), 2 ** int(self._sizes.max()).bit_length()), np.nan, "f4")
        """Where each bin of each feature starts, and where its last one ends."""
        for cuts, own in zip(self._cuts, bounds, strict=True):
            cuts[: len(own)] = own
        counts = np.where(np.isin(np.arange(len(bounds)), holed), 2, 1)
        self._firsts = np.r_[0, counts.cumsum()]
        self._features = np.repeat(np.arange(len(bounds)), counts)
        """The feature that each column stands for."""
        self._is_twin = np.diff(self._features, prepend=-1) == 0
        sizes = (self._sizes + counts - 1)[self._features].tolist()
        words = [bins.categories[feature] for feature in self._features]
        edges = [() if own else range(size) for own, size in zip(words, sizes, strict=True)]
        self.bins = Bins(edges=edges, categories=words)
        self.max_bin = max(*sizes, 2)

    def codes(self, features: F32) -> Array:
        """Return training rows as XGBoost is given them."""
        shape = len(features), len(self._features)
        codes = np.empty(shape, np.uint8 if self.max_bin <= 256 else np.uint16)
        rows = np.require(features, np.float32, ["C", "W"])
        if not _write_codes(rows, self._cuts, self._sizes, self._firsts, codes):
            raise EngineFault("Engine fault: a feature that was counted as complete has a hole.")
        return codes

    def params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters that say of the columns what `params` say of the features."""
        changed: dict[str, Any] = {"max_bin": self.max_bin}
        if params.get("monotone_constraints"):
            directions = np.take(params["monotone_constraints"], self._features)
            changed["monotone_constraints"] = directions.tolist()
        if params.get("interaction_constraints"):
            # A feature may always follow itself, so a column and its twin form a set too.
            sets = [*params["interaction_constraints"], *self._features[self._is_twin]]
            columns = (np.flatnonzero(np.isin(self._features, members)) for members in sets)
            changed["interaction_constraints"] = [members.tolist() for members in columns]
        return {**params, **changed}

    def on_features(self, document: Document) -> Document:
        """Turn a model of the columns, as `from_ubjson` reads it, into one of the features."""

        def splits(columns: Array, thresholds: F32, _: Array) -> tuple[I64, Array, Mask, Mask]:
            features, mirrored = self._features[columns], self._is_twin[columns]
            places = self._mirror(features, thresholds.astype(np.int64), mirrored)
            return features, self._cuts[features, places], mirrored, mirrored

        return _translated(document, self._firsts[:-1], self._features, splits)

    def on_columns(self, document: Document) -> Document:
        """Undo `on_features`."""

        def splits(features: Array, thresholds: F32, left: Array) -> tuple[I64, Array, Mask, Mask]:
            pairs, mirrored = zip(features, thresholds, strict=True), left != 0
            places = np.array([self._cuts[at].searchsorted(value) for at, value in pairs], np.int64)
            columns = self._firsts[features] + np.where(mirrored, 1, 0)
            return columns, self._mirror(features, places, mirrored), np.zeros_like(left), mirrored

        return _translated(document, self._features, self._firsts, splits)

    def _mirror(self, features: Array, places: I64, mirrored: Mask) -> I64:
        return np.where(mirrored, self._sizes[features] - places, places)


def _translated(document: Document, sources: I64, targets: I64, splits: _Splits) -> Document:
    """Rewrite a model. `sources` has an old feature for each new one, and `targets` the reverse."""
    learner, width = document["learner"], str(len(sources))
    learner["learner_model_param"]["num_feature"] = width
    if learner["feature_types"]:
        learner["feature_types"] = [learner["feature_types"][at] for at in sources]
    for tree in model_of(document)["trees"]:
        tree["tree_param"]["num_feature"] = width
        numeric = (tree["left_children"] >= 0) & (tree["split_type"] == 0)
        names = "split_indices", "split_conditions", "default_left"
        *translated, mirrored = splits(*(tree[name][numeric] for name in names))
        tree["split_indices"] = targets[tree["split_indices"]].astype(tree["split_indices"].dtype)
        for name, values in zip(names, translated, strict=True):
            tree[name] = tree[name].copy()
            tree[name][numeric] = values
        exchange_children(tree, np.flatnonzero(numeric)[mirrored].tolist())
    return document
