"""Taking a run's reference distribution from a keyed sample of its rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from orchestrator.cluster.cluster import Cluster
from orchestrator.exact import hashing
from orchestrator.ingest.batching import Shared, chunk_batches
from orchestrator.ingest.shards import Coding, Rows, RowSet, decoded
from orchestrator.model.forest import Forest
from orchestrator.records.manifest import Result
from orchestrator.records.reference import Distribution, Reference
from orchestrator.records.schema import ChunkRef
from orchestrator.store.chunks import read_chunk
from orchestrator.training import buckets

MOST_FEATURES, MOST_OUTPUTS = 2000, 100
_DESCRIBED, _SCORED = 2**15, 2**11
"""How many rows to take the features' and the scores' distributions from."""
_NARROW = 128
_SETS = "train", "validation"

_Sample = dict[str, list[Rows]]


@dataclass(frozen=True)
class _Request(Shared):
    sets: dict[str, RowSet]
    """Sides of one dataset."""
    chunks: int
    """How many of its chunks the sample is drawn from."""
    coding: Coding


class Sampling:
    """The workers describe the features, and the driver scores a few rows with the finished model.

    The workers start at once, so that they are done by the time that the model is.
    """

    def __init__(self, cluster: Cluster, sets: Mapping[str, RowSet], coding: Coding) -> None:
        self._cluster, self._coding = cluster, coding
        self._sets = {name: sets[name] for name in _SETS if name in sets}
        width = len(sets["train"].dataset.table_schema.features)
        self._all = list(range(width)) if width <= MOST_FEATURES else None
        self._begun = [cluster.retrying(partial(self._submit, self._all))] if self._all else []

    def _submit(self, positions: list[int]) -> Any:
        tables: dict[str, dict[str, RowSet]] = {}
        for name, rows in self._sets.items():
            tables.setdefault(rows.dataset.id, {})[name] = rows
        reads = []
        for sides in tables.values():
            dataset = next(iter(sides.values())).dataset
            chunks = max(_chunks_to_read(name, rows) for name, rows in sides.items())
            first = dataset.model_copy(update={"chunks": dataset.chunks[:chunks]})
            request = _Request(sides, chunks, self._coding)
            reads += [(request, refs) for refs in chunk_batches(first, self._cluster)]
        # The last task reads a batch itself, so that a small table takes just one.
        samples = [self._cluster.submit(_sample, *read) for read in reads[1:]]
        return self._cluster.submit(_describe, positions, *reads[0], samples)

    def reference(self, result: Result, model: bytes) -> Reference:
        """Describe the rows of `train`, and the scores of any in `validation`."""

        def attempt() -> Any:
            begun = self._begun.pop() if self._begun else None
            described = begun or self._submit(self._all or _most_split_on(model))
            return self._cluster.gather([described])[0]

        rows, features, samples = self._cluster.retrying(attempt)
        score = buckets.scorer(result, model, self._coding, 1, few_rows=True)
        scores = {name: score(few.features, few.base_margin).T for name, few in samples.items()}
        held_out = scores.get("validation")
        described = [
            buckets.of_score(at, own, None if held_out is None else held_out[at])
            for at, own in enumerate(scores["train"][:MOST_OUTPUTS])
        ]
        return Reference(rows=rows, features=features, scores=described)


def _sample_rows(name: str, rows: RowSet) -> int:
    return _affordable(_DESCRIBED if name == "train" else _SCORED, rows)


def _affordable(most: int, rows: RowSet) -> int:
    """Return `most`, or for wide rows as few as an eighth of that."""
    schema = rows.dataset.table_schema
    cells = rows.present // rows.rows if schema.sparse else len(schema.columns)
    return max(most * _NARROW // max(cells, _NARROW), most // 8)


def _chunks_to_read(name: str, rows: RowSet) -> int:
    """Return how many chunks, from the first, stand for the set.

    A chunk is a range of the rows' hashes, and so a random sample, unless rows belong together. If
    they are copies, that shows in chunks whose sizes differ by more than chance.
    """
    schema, sizes = rows.dataset.table_schema, np.array([ref.rows for ref in rows.dataset.chunks])
    is_even = len(sizes) > 4 and np.abs(sizes - sizes.mean()).max() < 5 * np.sqrt(sizes.mean())
    if not is_even or schema.positions("partition") or schema.positions("group"):
        return len(sizes)
    return min(
        int(np.searchsorted(np.cumsum(rows.counts), _sample_rows(name, rows))) + 1, len(sizes)
    )


def _sample(request: _Request, refs: list[ChunkRef]) -> _Sample:
    table, coding = next(iter(request.sets.values())), request.coding
    schema = table.dataset.table_schema
    vocabularies = coding.vocabularies(schema)
    sample: _Sample = {name: [] for name in request.sets}
    for chunk in (read_chunk(table.store, ref, schema) for ref in refs):
        block = decoded(chunk, schema, vocabularies, coding.classes)
        draws = hashing.draw(block.identities, hashing.REVIEW)
        for name, rows in request.sets.items():
            share = _sample_rows(name, rows) / sum(rows.counts[: request.chunks])
            drawn = hashing.below(draws, share)
            sample[name].append(block[np.flatnonzero(drawn & rows.mask(chunk))])
    return sample


def _describe(
    positions: list[int], request: _Request, refs: list[ChunkRef], others: list[_Sample]
) -> tuple[int, list[Distribution], dict[str, Rows]]:
    """Return the sample's size, its features' distributions, and each set's rows to score."""
    parts, table = [_sample(request, refs), *others], request.sets["train"]
    blocks = {name: [block for part in parts for block in part.get(name, ())] for name in _SETS}
    samples = {name: Rows.join(own) for name, own in blocks.items() if own}
    rows, columns, features = len(samples["train"]), table.dataset.table_schema.features, []
    present = buckets.present_values(samples["train"].features, positions)
    for at, values in zip(positions, present, strict=True):
        if columns[at].is_text:
            most_new = len(request.coding.categories[at]) / table.rows
            features.append(buckets.of_category(at, values, rows, most_new))
        else:
            features.append(buckets.of_number(at, values, rows))
    train = samples["train"]
    if train.group is not None:
        effects = buckets.design_effects(features, train.features, train.group, rows / table.rows)
        features = [
            each.model_copy(update={"design_effect": effect})
            for each, effect in zip(features, effects, strict=True)
        ]
    for name, sample in samples.items():
        draws = hashing.draw(sample.identities, hashing.REVIEW)
        samples[name] = sample[np.argsort(draws)[: _affordable(_SCORED, table)]]
    return rows, features, samples


def _most_split_on(model: bytes) -> list[int]:
    splits: Counter[int] = Counter()
    for trees in Forest.of_file(model).rounds:
        for tree in trees:
            splits.update(tree.feature[tree.nodes][tree.left[tree.nodes] >= 0].tolist())
    return sorted(sorted(splits, key=lambda at: (-splits[at], at))[:MOST_FEATURES])
