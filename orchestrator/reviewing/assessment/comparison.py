"""A rank's work in comparing two models on the same rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact.arrays import F32, Matrix, side_by_side
from orchestrator.ingest.shards import Rows, RowSet, decoded
from orchestrator.records.objectives import OBJECTIVES, is_maximised
from orchestrator.records.schema import Role, Schema
from orchestrator.results.assessment import Estimate
from orchestrator.results.differences import Contest
from orchestrator.reviewing.assessment.scored import Scored
from orchestrator.store.chunks import Chunk
from orchestrator.tables.encoding.categories import recode
from orchestrator.training.scoring import Scoring, predictor


@dataclass(frozen=True)
class Contestant:
    scoring: Scoring
    schema: Schema
    """The columns that it was trained on. The rows store those of both models."""


def inputs_for(
    chunk: Chunk, stored: Schema, wanted: Schema, categories: list[list[str]]
) -> tuple[Matrix, F32 | None, F32 | None]:
    """Return a chunk's features, base margin and exposure for a model with the `wanted` schema."""
    if wanted.sparse:
        features = chunk.features.copy()
        features.resize(len(chunk.key), wanted.sparse)
    else:
        places = {(c.name, c.is_text): at for at, c in enumerate(stored.dense_features)}
        sources = [places[column.name, column.is_text] for column in wanted.features]
        features = chunk.features[:, sources]
        for at, source in enumerate(sources):
            if wanted.features[at].is_text:
                words = pa.array(categories[at], pa.large_string())
                codes = np.append(recode(chunk.vocabularies[source], words), np.nan)
                features[:, at] = codes[chunk.codes(source)]

    def offset(role: Role) -> F32 | None:
        own = wanted.only(role).columns
        return side_by_side([chunk.others[stored.columns.index(column)] for column in own])

    return features, offset("base_margin"), offset("exposure")


def compare_rank(task: tuple[list[Contestant], RowSet], comm: Communicator) -> list[Contest]:
    contestants, row_set = task
    schema, classes = row_set.dataset.table_schema, contestants[0].scoring.coding.classes
    predictors = [predictor(each.scoring, comm.threads) for each in contestants]
    blocks: list[Rows] = []
    margins: list[list[F32]] = [[] for _ in contestants]
    for chunk, which in row_set.chunks(comm.rank, comm.size):
        labels = replace(decoded(chunk, schema, {}, classes), base_margin=None, exposure=None)
        blocks.append(labels.without_features()[which])
        for each, margins_of, found in zip(contestants, predictors, margins, strict=True):
            categories = each.scoring.coding.categories
            features, base_margin, exposure = inputs_for(chunk, schema, each.schema, categories)
            own = replace(labels, features=features, base_margin=base_margin, exposure=exposure)
            found.append(margins_of(own[which]))
    rows, contests = Rows.join(blocks), []
    if OBJECTIVES[contestants[0].scoring.params["objective"]].task == "ranking":
        row_set.check_query_weights(rows)
    with comm.connected(), ThreadPoolExecutor(comm.threads) as pool, np.errstate(all="ignore"):
        a, b = (
            Scored.of(rows, np.concatenate(found), each.scoring.params, comm, pool).measure(
                each.scoring.metrics
            )
            for each, found in zip(contestants, margins, strict=True)
        )
        for name in a:
            first, second = (m[name].of_metric(name, comm.allreduce) for m in (a, b))
            difference = (b[name] - a[name]).estimate(comm.allreduce)
            contests.append(Contest(name, first, second, difference, _better(name, difference)))
    return contests


def _better(metric: str, difference: Estimate) -> str | None:
    if difference.low is None or difference.high is None or difference.low <= 0 <= difference.high:
        return None
    return "B" if (difference.low > 0) == is_maximised(metric) else "A"
