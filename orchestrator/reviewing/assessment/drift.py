"""The population stability index (PSI): how far a set's values have moved from training's."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from orchestrator.exact import order
from orchestrator.exact.arrays import F32, I32, I64, Array, flat
from orchestrator.exact.functions import log
from orchestrator.exact.kernels import inlined, kernel
from orchestrator.records.schema import Bins, Column, Schema
from orchestrator.results.assessment import Drift
from orchestrator.reviewing.assessment.scored import Scored
from orchestrator.reviewing.assessment.segments import MISSING, OTHER, range_names, spelled
from orchestrator.store.chunks import Chunk
from orchestrator.tables.values.categories import recode

BUCKETS = 10
LEAST_SHARE = 1e-4
"""A smaller share counts as this, or one empty bucket would make the index infinite."""
UNSEEN = "(not in training)"
_MOST_CATEGORIES = 20
_MOST_IN_DETAIL = 200
"""Of more features, only those that moved most keep their buckets in the result."""


@inlined
def _bucket(value: float, cuts: F32, first: int, stop: int) -> int:
    passed = 0
    for at in range(first, stop):
        passed += value >= cuts[at]
    return passed


@kernel
def _count_rows(rows: F32, cuts: F32, starts: I64, places: I64, counts: I64) -> None:
    for row in range(rows.shape[0]):
        for at in range(rows.shape[1]):
            value = rows[row, at]
            counts[places[at] + _bucket(value, cuts, starts[at], starts[at + 1])] += value == value


@kernel
def _count_entries(
    indices: I32, values: F32, cuts: F32, starts: I64, places: I64, counts: I64
) -> None:
    for entry in range(values.size):
        at = indices[entry]
        counts[places[at] + _bucket(values[entry], cuts, starts[at], starts[at + 1])] += 1


def cuts_of(edges: F32) -> F32:
    """Return where each bucket but the first starts. A constant gets a bucket on either side."""
    if len(edges) == 1:
        with np.errstate(over="ignore"):
            return np.append(edges, np.nextafter(edges[0], np.float32("inf")))
    return edges[1:-1] if len(edges) > BUCKETS else edges[1:]


class FeatureBuckets:
    """The buckets of all features, side by side. Each feature's missing rows are what is left."""

    def __init__(self, schema: Schema, bins: Bins) -> None:
        """`bins` are those of the training rows, with `BUCKETS` as their `max_bin`."""
        self._features, self._is_sparse, self._bins = schema.features, bool(schema.sparse), bins
        self._each = [cuts_of(np.array(edges, np.float32)) for edges in bins.edges]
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
        tables = self._cuts, self._starts, self._places, counts
        if not isinstance(features, np.ndarray):
            _count_entries(
                flat(features.indices, np.int32), flat(features.data, np.float32), *tables
            )
            return counts
        _count_rows(np.require(features, np.float32, ["C", "W"]), *tables)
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
                names, merged = self._named(at, feature, by_bucket)
                with_missing = np.c_[merged, totals - merged.sum(axis=1)]
                by_set = dict(zip(counts, with_missing, strict=True))
                missing = {name: int(each[-1]) / rows[name] for name, each in by_set.items()}
                cuts = self._each[at].tolist()
                drifts.append(_drift(feature.name, [*names, MISSING], cuts, by_set, missing))
        moved = sorted(range(len(drifts)), key=lambda at: -max(drifts[at].psi.values(), default=0))
        for at in moved[_MOST_IN_DETAIL:]:
            drifts[at] = replace(drifts[at], buckets=[], cuts=[], shares={})
        return drifts

    def _named(self, at: int, feature: Column, counts: I64) -> tuple[list[str], I64]:
        """Name a feature's buckets. The rarer of many categories become one."""
        if not feature.is_text:
            edges, cuts = self._bins.edges[at], self._each[at].tolist()
            if len(edges) == 1:
                only = spelled(edges[0], feature.kind)
                return [f"< {only}", only, f"> {only}"], counts
            if feature.kind == "boolean" and list(edges) == [0, 1]:
                return ["false", "true"], counts
            return range_names(cuts, feature.kind), counts
        words = self._bins.categories[at]
        ranked = np.argsort(-counts[0, :-1], kind="stable")[:_MOST_CATEGORIES]
        names, merged = [words[code] for code in ranked], counts[:, ranked]
        if len(ranked) < len(words):
            names.append(OTHER)
            merged = np.c_[merged, counts[:, :-1].sum(axis=1) - merged.sum(axis=1)]
        return [*names, UNSEEN], np.c_[merged, counts[:, -1]]


def score_cuts(training: Scored, output: int) -> list[float]:
    """Return the deciles of the training rows' scores, each as where a bucket starts."""
    score, comm = training.scores[:, output], training.comm
    shares = [0, *(at / BUCKETS for at in range(1, BUCKETS))]
    lowest, *deciles = order.weighted_quantiles(score, np.ones_like(score), shares, comm.allreduce)
    cuts = np.array(sorted({cut for cut in deciles if lowest < cut < math.inf}), np.float32)
    return list((cuts if cuts.size else cuts_of(np.array([lowest], np.float32))).tolist())


def count_scores(scored: Scored, output: int, cuts: list[float]) -> I64:
    bucket = np.searchsorted(np.array(cuts, np.float32), scored.scores[:, output], "right")
    return scored.comm.allreduce(np.bincount(bucket, minlength=len(cuts) + 1))


def score_drift(name: str, cuts: list[float], counts: Mapping[str, I64]) -> Drift:
    return _drift(name, range_names(cuts, "number"), cuts, counts, dict.fromkeys(counts, 0.0))


def _drift(
    name: str,
    buckets: list[str],
    cuts: list[float],
    counts: Mapping[str, I64],
    missing: dict[str, float],
) -> Drift:
    shares = {set_name: each / each.sum() for set_name, each in counts.items()}
    floored = {set_name: np.maximum(each, LEAST_SHARE) for set_name, each in shares.items()}
    before = floored.pop("train")
    psi = {s: math.fsum((now - before) * log(now / before)) for s, now in floored.items()}
    return Drift(
        name, psi, missing, buckets, cuts, {s: each.tolist() for s, each in shares.items()}
    )
