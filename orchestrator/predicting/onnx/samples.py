"""Raw rows to check an ONNX model on: some from the store, and some made to meet its splits."""

from collections import defaultdict
from itertools import chain

import numpy as np

from orchestrator.errors import InputError
from orchestrator.exact.arrays import Array
from orchestrator.model.forest import Forest
from orchestrator.predicting.onnx.inputs import NO_TIME, TYPES, Input
from orchestrator.records.schema import Dataset, Schema
from orchestrator.records.workflow import Reading
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.store import MARKER, Store
from orchestrator.tables.encoding.cells import FIRST_DAY, LAST_DAY
from orchestrator.tables.encoding.dates import DAY

Feed = dict[str, Array]
"""An array for each of the model's inputs."""

STORED_ROWS, MADE_ROWS = 10_000, 1_000
_FEWEST_CHUNKS, _MOST_CHUNKS = 4, 200


def stored(store: Store, dataset: Dataset, inputs: dict[str, Input]) -> Feed:
    """Return rows from several of the dataset's chunks, turned back into raw values."""
    if not store.exists(MARKER) or not store.lists_chunks_of(dataset):
        raise InputError(
            f"The ONNX model is checked on the run's rows, which are not in {store}. Say where its "
            "store is, or leave the data out."
        )
    refs, feeds, left = dataset.chunks, [], STORED_ROWS
    share = STORED_ROWS // min(len(refs), _FEWEST_CHUNKS)
    for at in np.random.default_rng(0).permutation(len(refs))[:_MOST_CHUNKS]:
        if count := min(share, refs[at].rows, left):
            chunk, left = read_chunk(store, refs[at], dataset.table_schema), left - count
            feeds.append(_of_chunk(chunk, slice(count), dataset.table_schema, inputs))
    return {name: np.concatenate([feed[name] for feed in feeds]) for name in inputs}


def _of_chunk(chunk: Chunk, rows: slice, schema: Schema, inputs: dict[str, Input]) -> Feed:
    feed = {}
    for at, column in enumerate(schema.columns):
        if column.role == "feature" and column.is_text:
            words = [*chunk.vocabularies[at].to_pylist(), ""]
            feed[column.name] = _of_words(inputs[column.name], words)[chunk.codes(at)[rows]]
        elif column.role == "feature":
            feed[column.name] = _of_numbers(inputs[column.name], chunk.features[rows, at])
        elif column.role in ("base_margin", "exposure"):
            feed[column.name] = _of_numbers(inputs[column.name], chunk.others[at][rows])
    return feed


def made(forest: Forest, schema: Schema, inputs: dict[str, Input], reading: Reading) -> Feed:
    """Return rows of values at and just below the splits, categories, markers and gaps."""
    thresholds = defaultdict(list)
    for tree in chain.from_iterable(forest.rounds):
        for node in tree.nodes[tree.left[tree.nodes] >= 0].tolist():
            thresholds[int(tree.feature[node])].append(tree.threshold[node])
    offsets = {*schema.names("base_margin"), *schema.names("exposure")}
    random, feed = np.random.default_rng(0), {}
    for at, (name, each) in enumerate(inputs.items()):
        markers: Array = np.array(each.markers(reading), TYPES[each.form][0])
        if name in offsets:
            usual = np.ones(1) if each.form == "boolean" else random.uniform(0.5, 2, MADE_ROWS)
            feed[name] = random.choice(usual, MADE_ROWS)
            continue
        if each.form in ("text", "whole"):
            usual = _of_words(each, each.words or [""])
            odd = _of_words(each, ["", "987654321.5"])
        else:
            edges = np.array(thresholds[at] or [1], np.float32)
            below = np.nextafter(edges, np.finfo(np.float32).min)
            near = np.arange(2) if each.form == "boolean" else np.concatenate([edges, below])
            usual = _of_numbers(each, near)
            odd = _of_numbers(each, np.array([np.nan]))
        rare = random.choice(np.concatenate([odd, markers]), MADE_ROWS)
        feed[name] = np.where(random.random(MADE_ROWS) < 0.1, rare, random.choice(usual, MADE_ROWS))
    return feed


def _of_words(each: Input, words: list[str]) -> Array:
    if each.form == "text":
        return np.array(words, object)
    return np.array([word or "nan" for word in words], np.float64)


def _of_numbers(each: Input, values: Array) -> Array:
    wide = values.astype(np.float64)
    if each.form != "time":
        return wide
    times = (np.nan_to_num(wide).clip(FIRST_DAY, LAST_DAY) * DAY).round().astype(np.int64)
    return np.where(np.isnan(wide), NO_TIME, times)
