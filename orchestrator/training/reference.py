"""Taking a run's reference distribution from a keyed sample of its rows, on the workers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.in_process import task_threads
from orchestrator.exact import hashing
from orchestrator.ingest.batching import Shared, chunk_batches
from orchestrator.ingest.shards import Coding, Rows, RowSet, decoded
from orchestrator.model.forest import Forest
from orchestrator.records.manifest import Result
from orchestrator.records.reference import Reference
from orchestrator.records.schema import ChunkRef
from orchestrator.store.chunks import read_chunk
from orchestrator.training import buckets

MOST_FEATURES, MOST_OUTPUTS = 2000, 100
_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2**15, 2**12, 2**22
_VALIDATION_ROWS = 2**13

_Sample = dict[str, list[Rows]]


@dataclass(frozen=True)
class _Request(Shared):
    sets: dict[str, RowSet]
    """Sides of one dataset."""
    chunks: int
    """How many of its chunks the sample is drawn from."""
    coding: Coding


def take_reference(
    cluster: Cluster, result: Result, model: bytes, coding: Coding, sets: Mapping[str, RowSet]
) -> Reference:
    """Describe the rows of `train`, and the scores of any in `validation`."""
    tables: dict[str, dict[str, RowSet]] = {}
    for name in ("train", "validation"):
        if name in sets:
            tables.setdefault(sets[name].dataset.id, {})[name] = sets[name]
    reads = []
    for sides in tables.values():
        dataset = next(iter(sides.values())).dataset
        chunks = max(_chunks_to_read(name, rows) for name, rows in sides.items())
        first = dataset.model_copy(update={"chunks": dataset.chunks[:chunks]})
        request = _Request(sides, chunks, coding)
        reads += [(request, refs) for refs in chunk_batches(first, cluster)]

    def attempt() -> Reference:
        # The last task reads a batch itself, so that a small table takes just one.
        samples = [cluster.submit(_sample, *read) for read in reads[1:]]
        described = cluster.submit(_describe, result, model, *reads[0], samples)
        reference: Reference = cluster.gather([described])[0]
        return reference

    return cluster.retrying(attempt)


def _sample_rows(name: str, rows: RowSet) -> int:
    schema = rows.dataset.table_schema
    cells = rows.present // rows.rows if schema.sparse else len(schema.columns)
    most = _MOST_ROWS if name == "train" else _VALIDATION_ROWS
    return min(max(_MOST_CELLS // max(cells, 1), _LEAST_ROWS), most)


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
    result: Result, model: bytes, request: _Request, refs: list[ChunkRef], others: list[_Sample]
) -> Reference:
    parts, coding = [_sample(request, refs), *others], request.coding
    blocks = {
        name: [block for part in parts for block in part.get(name, ())]
        for name in ("train", "validation")
    }
    samples = {name: Rows.join(own) for name, own in blocks.items() if own}
    score = buckets.scorer(result, model, coding, task_threads())
    scores = {name: score(rows.features, rows.base_margin).T for name, rows in samples.items()}
    held_out = scores.get("validation")

    training, features = samples["train"], []
    kinds = result.inputs.dataset.table_schema.features
    positions = watched_features(model, len(kinds))
    for at, values in zip(
        positions, buckets.present_values(training.features, positions), strict=True
    ):
        if kinds[at].is_text:
            most_new = len(coding.categories[at]) / result.rows["train"]
            features.append(buckets.of_category(at, values, len(training), most_new))
        else:
            features.append(buckets.of_number(at, values, len(training)))
    return Reference(
        rows=len(training),
        features=features,
        scores=[
            buckets.of_score(at, own, None if held_out is None else held_out[at])
            for at, own in enumerate(scores["train"][:MOST_OUTPUTS])
        ],
    )


def watched_features(model: bytes, features: int) -> list[int]:
    """Return all features' positions, or of very many, those that the model splits on most."""
    if features <= MOST_FEATURES:
        return list(range(features))
    splits: Counter[int] = Counter()
    for trees in Forest.of_file(model).rounds:
        for tree in trees:
            splits.update(tree.feature[tree.nodes][tree.left[tree.nodes] >= 0].tolist())
    return sorted(sorted(splits, key=lambda at: (-splits[at], at))[:MOST_FEATURES])
