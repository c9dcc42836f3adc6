"""The buckets of a population stability index: choosing them from rows, and counting rows in them.

Nothing here depends on the order of the rows.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from orchestrator.exact.arrays import F32, I64, U64, Matrix
from orchestrator.exact.links import predict_from
from orchestrator.ingest.bins import edges_of
from orchestrator.ingest.shards import Coding, Rows
from orchestrator.model import boosters, matrices, model_file
from orchestrator.records.manifest import Result
from orchestrator.records.recipe import output_count
from orchestrator.records.reference import Distribution
from orchestrator.training.scoring import Scoring, predictor, scoring_of

BUCKETS = 10
DECILES = [at / BUCKETS for at in range(BUCKETS)]
_MOST_CATEGORIES = 20
_FEWEST_ROWS = 5
"""A manifest is handed on, and outlasts an erasure, so it has no value that marks fewer rows."""
Scorer = Callable[[Matrix, F32 | None], F32]


def cuts_of(edges: F32) -> F32:
    """Return where each bucket but the first starts. A constant gets a bucket on either side."""
    if len(edges) == 1:
        with np.errstate(over="ignore"):
            return np.append(edges, np.nextafter(edges[0], np.float32("inf")))
    return edges[1:-1] if len(edges) > BUCKETS else edges[1:]


def score_cuts(deciles: Sequence[float]) -> list[float]:
    """Return where each bucket of a score starts, given its quantiles at `DECILES`."""
    lowest, *others = deciles
    cuts = np.array(sorted({cut for cut in others if lowest < cut < math.inf}), np.float32)
    return list((cuts if cuts.size else cuts_of(np.array([lowest], np.float32))).tolist())


def most_frequent(counts: I64) -> I64:
    """Return the codes of the categories that get a bucket of their own."""
    return np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]


def present_values(features: Matrix, positions: Sequence[int]) -> Iterator[F32]:
    """Yield the values of some features, without those that are missing."""
    if isinstance(features, np.ndarray):
        columns: Iterable[F32] = (np.ascontiguousarray(features[:, at]) for at in positions)
    else:
        chosen = features[:, list(positions)].tocsc()
        columns = np.split(chosen.data, chosen.indptr[1:])[:-1]
    for column in columns:
        missing = np.isnan(column)
        yield column[~missing] if missing.any() else column


def count_between(values: F32, cuts: Sequence[float]) -> I64:
    with np.errstate(over="ignore"):
        reaching = [np.count_nonzero(values >= cut) for cut in np.array(cuts, np.float32)]
    return -np.diff([len(values), *reaching, 0])


def count_feature(buckets: Distribution, values: F32, rows: int, unseen: int = 0) -> I64:
    """Count `rows` rows. They have these `values`, or else an unseen category or nothing."""
    missing = rows - len(values) - unseen
    if buckets.codes is None:
        return np.append(count_between(values, buckets.cuts or []), missing)
    own = [np.count_nonzero(values == code) for code in buckets.codes]
    return np.array([*own, len(values) - sum(own), unseen, missing], np.int64)


def of_number(position: int, values: F32, rows: int) -> Distribution:
    ordered = np.sort(values)
    cuts = _number_cuts(ordered)
    ends = [0, *ordered.searchsorted(np.array(cuts, np.float32)), len(ordered), rows]
    return Distribution(position=position, cuts=cuts, counts=np.diff(ends).tolist())


def _number_cuts(ordered: F32) -> list[float]:
    """Return the cuts of ascending values. Those among the few most extreme ones move inwards."""
    if len(ordered) < 2 * _FEWEST_ROWS:
        return []
    cuts = cuts_of(edges_of(ordered, float(ordered[0]), float(ordered[-1]), BUCKETS))
    low, high = ordered[_FEWEST_ROWS - 1], ordered[-_FEWEST_ROWS]
    above = high + 1 if float(high).is_integer() else cuts_of(np.array([high]))[1]
    return _finite(np.unique(cuts.clip(low, above)).tolist())


def of_category(position: int, values: F32, rows: int, most_new: float) -> Distribution:
    """About as many new rows have a new category as rows here are alone in theirs.

    That is the Good-Turing estimate. It is too high for a sample, so `most_new` limits the share.
    """
    by_code = np.bincount(values.astype(np.int64))
    codes = [code for code in most_frequent(by_code).tolist() if by_code[code] >= _FEWEST_ROWS]
    buckets = Distribution(position=position, codes=codes, counts=[])
    *own, other, _, missing = counts = count_feature(buckets, values, rows).tolist()
    new = min(int(np.count_nonzero(by_code == 1)), other, math.ceil(most_new * rows))
    held_out = [*own, other - new, new, missing] if new else None
    return buckets.model_copy(update={"counts": counts, "held_out": held_out})


def design_effects(
    described: list[Distribution], features: Matrix, groups: U64, share: float
) -> Iterator[int]:
    """Yield Kish's design effect of each feature, from a `share` of the rows, sorted by group.

    The likeness within groups is Cohen's kappa of the buckets of neighbouring rows.
    """
    pairs = np.flatnonzero(groups[1:] == groups[:-1])
    sizes = np.unique(groups, return_counts=True)[1]
    fellows = int(sizes @ (sizes - 1)) / len(groups) / share
    for each in described:
        column = features[:, each.position]
        if not isinstance(column, np.ndarray):
            column = column.toarray().ravel()
            column[column == 0] = np.nan
        places = column if each.cuts is None else np.searchsorted(each.cuts, column, "right")
        places = np.where(np.isnan(column), 0, places + 1).astype(np.int64)
        counts = np.bincount(places)
        by_chance = len(pairs) * (int(counts @ counts) / len(places) ** 2)
        agreeing = np.count_nonzero(places[pairs] == places[pairs + 1])
        kappa = (agreeing - by_chance) / (len(pairs) - by_chance) if agreeing > by_chance else 0
        yield round(1 + fellows * kappa)


def of_score(position: int, scores: F32, held_out: F32 | None) -> Distribution:
    with np.errstate(invalid="ignore"):
        cuts = _finite(score_cuts(np.quantile(scores, DECILES, method="inverted_cdf").tolist()))
    return Distribution(
        position=position,
        cuts=cuts,
        counts=count_between(scores, cuts).tolist(),
        held_out=None if held_out is None else count_between(held_out, cuts).tolist(),
    )


def _finite(cuts: list[float]) -> list[float]:
    return [cut + 0.0 for cut in cuts if math.isfinite(cut)]


def scorer(
    result: Result, model: bytes, coding: Coding, threads: int, *, few_rows: bool = False
) -> Scorer:
    """Return a function from features and base margins to scores, for a unit of exposure.

    Many rows may share the score at a cut, so one bit would move them all. Hence the margins
    start from the recorded one and pass through our own link, alike on every platform.
    """
    scoring = scoring_of(result, model, coding)
    predict = _by_xgboost(scoring, model, threads) if few_rows else predictor(scoring, threads)
    outputs = output_count(scoring.params)

    def scores(features: Matrix, base_margin: F32 | None) -> F32:
        rows = features.shape[0]
        if base_margin is None:
            shape = (rows, outputs) if outputs > 1 else (rows,)
            base_margin = np.full(shape, scoring.start_margin, np.float32)
        labels = np.empty(rows, np.float32)
        block = Rows(features, np.empty(0, np.uint64), labels, base_margin=base_margin)
        with np.errstate(all="ignore"):
            return predict_from(scoring.params["objective"], predict(block))

    return scores


def _by_xgboost(scoring: Scoring, model: bytes, threads: int) -> Callable[[Rows], F32]:
    """Return what `predictor` does, but without reading the trees first."""
    booster = model_file.load_with_threads(model, threads)

    def predict(rows: Rows) -> F32:
        matrix = matrices.plain(rows.features, scoring.coding.categories, threads, rows.base_margin)
        return scoring.calibrated(boosters.margins(booster, matrix))

    return predict
