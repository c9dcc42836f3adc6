"""The population stability index (PSI): how far a set's values have moved from training's."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from orchestrator.exact import order
from orchestrator.exact.arrays import F32, F64, I32, I64, Array, flat
from orchestrator.exact.functions import log
from orchestrator.exact.kernels import kernel
from orchestrator.records.schema import Bins, Column, Schema
from orchestrator.results.assessment import Drift
from orchestrator.reviewing.assessment.scored import Scored
from orchestrator.reviewing.assessment.segments import MISSING, OTHER, range_names, spelled
from orchestrator.store.chunks import Chunk
from orchestrator.tables.values.categories import recode
from orchestrator.training import buckets

LEAST_SHARE = 1e-4
"""A smaller share counts as this, or one empty bucket would make the index infinite."""
UNSEEN = "(not in training)"
MOST_IN_DETAIL = 200
"""Of more features, only those that moved most keep their buckets in the result."""


@kernel
def _count_entries(
    indices: I32, values: F32, cuts: F32, starts: I64, places: I64, counts: I64
) -> None:
    for entry in range(values.size):
        at, value = indices[entry], values[entry]
        bucket = places[at]
        for cut in range(starts[at], starts[at + 1]):
            bucket += value >= cuts[cut]
        counts[bucket] += value == value


class FeatureBuckets:
    """The buckets of all features, side by side. Each feature's missing rows are what is left."""

    def __init__(self, schema: Schema, bins: Bins) -> None:
        """`bins` are those of the training rows, with `buckets.BUCKETS` as their `max_bin`."""
        self._features, self._is_sparse, self._bins = schema.features, bool(schema.sparse), bins
        self._each = [buckets.cuts_of(np.array(edges, np.float32)) for edges in bins.edges]
        self._cuts = np.concatenate(self._each)
        self._starts = np.cumsum([0, *map(len, self._each)])
        sizes = (
            len(c) + len(words) + 1 for c, words in zip(self._each, bins.categories, strict=True)
        )
        self._places = np.cumsum([0, *sizes])
        self._words = {
            at: pa.array(bins.categories[at], pa.large_string())
            for at, feature in enumerate(schema.dense_features)
            if feature.is_text
        }

    def count(self, chunk: Chunk, which: slice | Array) -> I64:
        features, counts = chunk.features[which], np.zeros(self._places[-1], np.int64)
        if isinstance(features, np.ndarray):
            indices = np.tile(np.arange(features.shape[1], dtype=np.int32), len(features))
        else:
            indices, features = features.indices, features.data
        entries = flat(indices, np.int32), flat(features, np.float32)
        _count_entries(*entries, self._cuts, self._starts, self._places, counts)
        for at, known in self._words.items():
            places = np.nan_to_num(recode(chunk.vocabularies[at], known), nan=len(known))
            codes = chunk.codes(at)[which]
            by_word = np.bincount(
                places.astype(np.int64)[codes[codes >= 0]], minlength=len(known) + 1
            )
            counts[self._places[at] : self._places[at + 1]] = by_word
        return counts

    def drifts(self, counts: Mapping[str, I64], rows: Mapping[str, int]) -> list[Drift]:
        """Describe the features from each set's counts, but not a sparse one that never occurs."""
        table, totals = np.array(list(counts.values())), np.array([rows[name] for name in counts])
        drifts = []
        for at, feature in enumerate(self._features):
            by_bucket = table[:, self._places[at] : self._places[at + 1]]
            if by_bucket.any() or not self._is_sparse:
                words, ranked = self._bins.categories[at], []
                if feature.is_text:
                    ranked = buckets.most_frequent(by_bucket[0, :-1]).tolist()
                    own, unseen = by_bucket[:, ranked], by_bucket[:, -1]
                    by_bucket = np.c_[own, by_bucket[:, :-1].sum(axis=1) - own.sum(axis=1), unseen]
                with_missing = np.c_[by_bucket, totals - by_bucket.sum(axis=1)]
                by_set = dict(zip(counts, with_missing, strict=True))
                cuts = self._each[at].tolist()
                drifts.append(feature_drift(feature, cuts, words, ranked, by_set))
        moved = sorted(range(len(drifts)), key=lambda at: -max(drifts[at].psi.values(), default=0))
        for at in moved[MOST_IN_DETAIL:]:
            drifts[at] = replace(drifts[at], buckets=[], cuts=[], shares={})
        return drifts


def feature_drift(
    feature: Column,
    cuts: list[float],
    words: list[str],
    codes: list[int],
    counts: Mapping[str, I64],
) -> Drift:
    """Describe a feature from each set's counts, which are laid out as a `Distribution`'s."""
    missing = {name: int(each[-1]) / int(each.sum()) for name, each in counts.items()}
    if not feature.is_text:
        return _drift(feature.name, [*_number_names(feature, cuts), MISSING], cuts, counts, missing)
    names = [*(words[code] for code in codes), OTHER, UNSEEN, MISSING]
    if len(codes) == len(words):
        del names[-3]
        counts = {name: np.delete(each, -3) for name, each in counts.items()}
    return _drift(feature.name, names, cuts, counts, missing)


def _number_names(feature: Column, cuts: list[float]) -> list[str]:
    if cuts and cuts == buckets.cuts_of(np.array(cuts[:1], np.float32)).tolist():
        only = spelled(cuts[0], feature.kind)
        return [f"< {only}", only, f"> {only}"]
    if feature.kind == "boolean" and cuts == [1]:
        return ["false", "true"]
    return range_names(cuts, feature.kind)


def score_cuts(training: Scored, output: int) -> list[float]:
    """Return the deciles of the training rows' scores, each as where a bucket starts."""
    score, allreduce = training.scores[:, output], training.comm.allreduce
    deciles = order.weighted_quantiles(score, np.ones_like(score), buckets.DECILES, allreduce)
    return buckets.score_cuts(deciles)


def count_scores(scored: Scored, output: int, cuts: list[float]) -> I64:
    return scored.comm.allreduce(buckets.count_between(scored.scores[:, output], cuts))


def score_drift(name: str, cuts: list[float], counts: Mapping[str, I64]) -> Drift:
    return _drift(name, range_names(cuts, "number"), cuts, counts, dict.fromkeys(counts, 0.0))


def psi(before: F64, now: F64) -> float:
    """Return the index of two lists of shares."""
    before, now = np.maximum(before, LEAST_SHARE), np.maximum(now, LEAST_SHARE)
    return math.fsum((now - before) * log(now / before))


def _drift(
    name: str,
    names: list[str],
    cuts: list[float],
    counts: Mapping[str, I64],
    missing: dict[str, float],
) -> Drift:
    shares = {set_name: each / each.sum() for set_name, each in counts.items()}
    moved = {s: psi(shares["train"], each) for s, each in shares.items() if s != "train"}
    return Drift(
        name, moved, missing, names, cuts, {s: each.tolist() for s, each in shares.items()}
    )
