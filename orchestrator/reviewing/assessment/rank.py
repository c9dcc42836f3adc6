"""A rank's work in an assessment: it reads its share of each set in turn, and measures it."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.events import Progress
from orchestrator.exact import hashing
from orchestrator.exact.arrays import F32, I64, Array
from orchestrator.ingest.keys import text_words
from orchestrator.ingest.shards import Rows, RowSet, decoded
from orchestrator.model.boosters import offsets
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import output_levels
from orchestrator.records.schema import Bins, column_named
from orchestrator.results.assessment import Drift, Explanation, Segment, SetFigures, Uncalibrated
from orchestrator.reviewing.assessment import drift, outcomes, skill
from orchestrator.reviewing.assessment.explanations import Sample
from orchestrator.reviewing.assessment.local_model import LocalModel, local_model
from orchestrator.reviewing.assessment.means import Means
from orchestrator.reviewing.assessment.scored import Scored, clusters_of
from orchestrator.reviewing.assessment.segments import Segmentation, values_in
from orchestrator.store.chunks import Chunk
from orchestrator.training.scoring import Scoring

MOST_CONFUSED = 100
"""With more classes there is no confusion matrix."""


@dataclass(frozen=True)
class Task:
    scoring: Scoring
    sets: dict[str, RowSet]
    """`train` comes first, if it is there."""
    bins: Bins | None
    """Those of `train`. Without them there is no PSI."""
    main_metrics: list[str]
    judges: list[str]
    """Those of them that tell a useless model. The first tells a weak segment, too."""
    classes: list[str] | None
    outputs: dict[int, str]
    """The outputs that get figures of their own, by position."""
    segments: dict[str, Segmentation]
    searched: list[str]
    """Those of `segments` that are only searched for a weak one."""
    dates: dict[str, dict[str, tuple[str, str]]]
    explained: str
    sample_rows: int

    def is_judged(self, name: str) -> bool:
        """Tell whether a set is searched for weak segments. Training rows flatter some more."""
        return name != "train" or len(self.sets) == 1


@dataclass(frozen=True)
class Figures:
    sets: dict[str, SetFigures]
    features: list[Drift]
    scores: list[Drift]
    explanation: Explanation | None


@dataclass(frozen=True)
class _Share:
    """What a rank keeps of its rows of one set."""

    scored: Scored
    segments: dict[str, Array]
    """For each column that the set stores, each row's segment."""
    feature_counts: I64
    sample: Sample | None
    tree_margins: F32


def assess_rank(task: Task, comm: Communicator) -> Figures | None:
    """Return the figures, which every rank has, from the first rank alone."""
    schema = next(iter(task.sets.values())).dataset.table_schema
    buckets = drift.FeatureBuckets(schema, task.bins) if task.bins else None
    sets, feature_counts = {}, {}
    explanation = None
    steps = len(task.sets)
    cuts: dict[int, list[float]] = {}
    score_counts: dict[int, dict[str, I64]] = {output: {} for output in task.outputs}
    with (
        local_model(task.scoring, comm.threads) as model,
        comm.connected(),
        ThreadPoolExecutor(comm.threads) as pool,
        np.errstate(all="ignore"),
    ):
        for done, name in enumerate(task.sets):
            comm.send(Progress("Validating", done, steps))
            share = _read(task, name, model, buckets, comm, pool)
            sets[name] = _figures(task, name, share)
            feature_counts[name] = comm.allreduce(share.feature_counts)
            cuts = cuts or {at: drift.score_cuts(share.scored, at) for at in task.outputs}
            for at, counts in score_counts.items():
                counts[name] = drift.count_scores(share.scored, at, cuts[at])
            if share.sample:
                explanation = share.sample.explain(name, task.outputs)
    comm.send(Progress("Validating", steps, steps))
    if comm.rank:
        return None
    if not buckets:
        return Figures(sets, [], [], explanation)
    features = buckets.drifts(
        feature_counts, {name: figures.rows for name, figures in sets.items()}
    )
    scores = [drift.score_drift(n, cuts[at], score_counts[at]) for at, n in task.outputs.items()]
    return Figures(sets, features, scores, explanation)


def _read(
    task: Task,
    name: str,
    model: LocalModel,
    buckets: drift.FeatureBuckets | None,
    comm: Communicator,
    pool: Executor,
) -> _Share:
    row_set, scoring = task.sets[name], task.scoring
    schema = row_set.dataset.table_schema
    vocabularies = scoring.coding.vocabularies(schema)
    wanted = [by for by in task.segments if task.is_judged(name) or by not in task.searched]
    stored = {by: column for by in wanted if (column := column_named(schema, by))}
    share = task.sample_rows / row_set.rows if name == task.explained else 0.0
    blocks, margins, rates, clusters, sampled = [], [], [], [], []
    counts = None
    related = _related_by(row_set)
    segments: dict[str, list[Array]] = {by: [] for by in stored}

    def prepared(chunk: Chunk, which: slice | Array) -> tuple[Chunk, slice | Array, Rows, I64]:
        block = decoded(chunk, schema, vocabularies, scoring.coding.classes)[which]
        in_chunk = buckets.count(chunk, which) if buckets else np.zeros(1, np.int64)
        return chunk, which, block, in_chunk

    chunks = row_set.map_chunks(prepared, comm.rank, comm.size, comm.threads)
    for chunk, which, block, in_chunk in chunks:
        margins.append(model.tree_margins(block))
        if block.exposure is not None:
            rates.append(model.margins(replace(block, exposure=None)))
        if related is not None:
            clusters.append(clusters_of(text_words(chunk, related)[which]))
        blocks.append(block.without_features())
        drawn = hashing.below(hashing.draw(block.identities, hashing.REVIEW), share)
        sampled.append(block[np.flatnonzero(drawn)])
        counts = in_chunk if counts is None else counts + in_chunk
        for by, column in stored.items():
            segments[by].append(task.segments[by].of(values_in(chunk, schema, column)[which]))
    assert counts is not None

    def scored(rows: Rows, margin: F32) -> Scored:
        return Scored.of(rows.without_features(), margin, scoring.params, comm, pool)

    sample, by_trees = Rows.join(sampled), np.concatenate(margins)
    whole = scored(Rows.join(blocks), scoring.calibrated(by_trees))
    return _Share(
        replace(whole, rates=_joined(rates), clusters=_joined(clusters)),
        {by: np.concatenate(parts) for by, parts in segments.items()},
        counts,
        Sample(sample, scored(sample, model.margins(sample)), model, schema.features)
        if share
        else None,
        by_trees,
    )


def _related_by(row_set: RowSet) -> int | None:
    """Return the position of a column whose equal values mark related rows that lie apart."""
    schema, split = row_set.dataset.table_schema, row_set.split
    if split and split.by and split.by not in schema.names("group"):
        return schema.text_position(split.by)
    return schema.position("group") if schema.positions("partition") else None


def _joined(parts: list[Array]) -> Array | None:
    return np.concatenate(parts) if parts else None


def _figures(task: Task, name: str, share: _Share) -> SetFigures:
    scored, params = share.scored, task.scoring.params
    objective, untrained = OBJECTIVES[params["objective"]], _without_trees(scored, task.scoring)
    predicts_labels = objective.task not in ("ranking", "survival") and not output_levels(params)
    compared = task.outputs if predicts_labels else {}
    has_matrix = 0 < len(task.classes or ()) <= MOST_CONFUSED
    is_partitioned = task.sets[name].dataset.table_schema.positions("partition")
    whole_groups = objective.task == "ranking" or not is_partitioned
    units = scored.units if whole_groups else None
    measured = scored.measure(task.scoring.metrics)
    base = untrained.measure(task.judges)
    others = untrained.values([metric for metric in measured if metric not in base])
    segments = {}
    for by, codes in share.segments.items():
        divide = partial(_segments, task, name, by, codes, scored, untrained)
        if by not in task.searched or any(each.weakness for each in divide(task.judges[:1], False)):
            segments[by] = divide(task.main_metrics, len(compared) == 1)
    return SetFigures(
        rows=task.sets[name].rows,
        groups=None if units is None else scored.count(len(np.unique(units))),
        metrics={m: each.of_metric(m, scored.comm.allreduce) for m, each in measured.items()},
        baseline={m: base[m].value if m in base else others[m] for m in measured},
        balance=outcomes.balance(scored, task.classes),
        dates=task.dates[name],
        outcomes=[outcomes.outcome(scored, at, output) for at, output in compared.items()],
        confusion=outcomes.confusion(scored) if has_matrix else None,
        coverage=outcomes.coverage(scored) if objective.loss == "quantile" else [],
        cutoffs=outcomes.cutoffs(scored) if objective.task == "ranking" else [],
        segments=segments,
        uncalibrated=_uncalibrated(task, share) if task.scoring.calibration else None,
        skill=skill.of_set(scored, measured, base),
    )


def _uncalibrated(task: Task, share: _Share) -> Uncalibrated:
    scored = replace(share.scored, margin=share.tree_margins)
    bands = [outcomes.bands(scored, output) for output in task.outputs]
    return Uncalibrated(scored.estimates(task.scoring.metrics), bands)


def _without_trees(scored: Scored, scoring: Scoring) -> Scored:
    rows, start = scored.rows, np.array(scoring.start_margin, np.float32)
    offset = offsets(rows.base_margin, rows.exposure, scoring.start_margin)
    margin = np.empty_like(scored.margin)
    margin[:] = start if offset is None else offset.reshape(margin.shape)
    return replace(scored, margin=margin)


def _segments(
    task: Task,
    set_name: str,
    by: str,
    codes: Array,
    scored: Scored,
    untrained: Scored,
    metrics: list[str],
    with_means: bool,
) -> list[Segment]:
    names, judge, allreduce = task.segments[by].names, task.judges[0], scored.comm.allreduce
    local_counts = np.bincount(codes, minlength=len(names))
    members = np.split(np.argsort(codes, kind="stable"), local_counts.cumsum()[:-1])
    segments = []
    for name, count, which in zip(names, allreduce(local_counts).tolist(), members, strict=True):
        if not count:
            continue
        part = scored[which]
        measured = part.measure(metrics)
        estimates = {metric: each.of_metric(metric, allreduce) for metric, each in measured.items()}
        means = outcomes.actual_and_expected(part, 0) if with_means else Means()
        base = skill.baseline_of(judge, measured[judge], part, untrained[which])
        share = skill.share_of_room(judge, measured[judge], base).estimate(allreduce)
        segments.append(Segment(name, count, estimates, *means, base.value, share))
    return skill.with_weaknesses(segments, judge) if task.is_judged(set_name) else segments
