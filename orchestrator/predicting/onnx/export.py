"""Writing an ONNX model, once onnxruntime has shown that it predicts as the run does.

It is checked on raw rows: some from the store, and some made to meet its splits.
"""

from collections import defaultdict
from itertools import chain

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa

from orchestrator.errors import InputError, InternalError, quoted
from orchestrator.events import Listener, Progress, ignore
from orchestrator.exact.arrays import F64, Array, Mask
from orchestrator.exact.calibration import calibrate
from orchestrator.exact.links import predict_from
from orchestrator.model.forest import Forest
from orchestrator.predicting.onnx import model
from orchestrator.predicting.onnx.graph import MOST_BYTES, refuse
from orchestrator.predicting.onnx.inputs import NO_TIME, NUMBERED, TYPES, Input
from orchestrator.predicting.onnx.spellings import misspelled
from orchestrator.predicting.options import PredictOptions
from orchestrator.predicting.predictor import BatchPredictor
from orchestrator.records.locations import Location, absolute, parent
from orchestrator.records.schema import Dataset, Schema
from orchestrator.records.workflow import Reading, Source
from orchestrator.results.data import ExportedOnnx
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.erased import refuse_erased
from orchestrator.store.folder import Folder
from orchestrator.store.store import MARKER, Store
from orchestrator.tables.values.cells import FIRST_DAY, LAST_DAY
from orchestrator.tables.values.dates import DAY

TOLERANCE = 1e-4
"""The difference that is allowed in a column, as a share of the column's largest value."""
_MARGIN_ROUNDING = 1e-5
STORED_ROWS, MADE_ROWS = 10_000, 1_000
_FEWEST_CHUNKS, _MOST_CHUNKS = 4, 200

Feed = dict[str, Array]
"""An array for each of the model's inputs."""


def export(
    opened: UnverifiedRun,
    store_at: Location | None,
    out: Location,
    with_data: bool,
    listener: Listener,
) -> ExportedOnnx:
    bundle = Bundle.of(opened, store_at)
    manifest = bundle.manifest
    dataset = manifest.result.inputs.dataset
    predictor = BatchPredictor(bundle, ignore)
    outputs = predictor.empty_columns()
    types = manifest.provenance.types or {}
    inputs = model.inputs_of(dataset.table_schema, predictor.categories, types)
    forest = Forest.of_file(bundle.model)
    converted = model.convert(manifest, forest, inputs, outputs)
    if converted.ByteSize() > MOST_BYTES:
        raise refuse("a model of over 2 GiB")
    content = converted.SerializeToString()
    onnx.checker.check_model(content)
    feeds = [_stored_rows(opened.store(store_at), dataset, inputs)] if with_data else []
    rows = sum(len(next(iter(feed.values()))) for feed in feeds)
    feeds.append(
        _made_rows(forest, dataset.table_schema, inputs, manifest.provenance.workflow.data)
    )
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences, reference = [], _in_stored_units(bundle, inputs)
    for done, feed in enumerate(feeds, 1):
        computed = dict(zip(outputs, session.run(list(outputs), feed), strict=True))
        differences.append(_compare(reference, _as_table(feed, inputs), computed))
        listener(Progress("Checking", done, len(feeds)))
    path = absolute(out)
    Folder(parent(path)).write(path.rpartition("/")[2], content)
    return ExportedOnnx(
        manifest=manifest.digest,
        model=manifest.result.model.digest,
        bytes=len(content),
        stored_rows=rows,
        made_rows=MADE_ROWS,
        largest_difference=max(differences),
    )


def _is_plain(column: Input, reading: Reading) -> bool:
    """Return whether `predict` reads the input's values as they stand, by their recorded type."""
    type = column.type
    if type is None or type.holds == "text":
        return type is not None
    return type.holds in NUMBERED and type.reading(reading).decimal != ","


def _in_stored_units(bundle: Bundle, inputs: dict[str, Input]) -> Bundle:
    """Return the run without the types for which `predict` wants a unit or a zone spelled out."""
    provenance = bundle.manifest.provenance
    if provenance.types is None:
        return bundle
    types = {n: c.type for n, c in inputs.items() if _is_plain(c, provenance.workflow.data)}
    provenance = provenance.model_copy(update={"types": types})
    return Bundle(bundle.manifest.model_copy(update={"provenance": provenance}), bundle.model)


def _as_table(feed: Feed, inputs: dict[str, Input]) -> pa.Table:
    """Return the same rows, in the types that a user's table has."""
    columns = {}
    for name, values in feed.items():
        if inputs[name].form == "time":
            columns[name] = pa.array(values, pa.timestamp("us"), mask=values == NO_TIME)
        elif inputs[name].form == "boolean":
            columns[name] = pa.array(values, from_pandas=True).cast(pa.bool_())
        else:
            columns[name] = pa.array(values)
    return pa.table(columns)


def _compare(bundle: Bundle, rows: pa.Table, computed: Feed) -> float:
    """Return the largest difference from `predict`, or raise if it is more than rounding."""
    predicted = _predicted(bundle, rows, PredictOptions())
    largest = 0.0
    classifies = bundle.manifest.result.inputs.recipe.objective.classifies
    slack = _rounding_of_chances(bundle, rows)
    for name, values in computed.items():
        expected = predicted[name].to_numpy()
        if name.startswith("prediction") and classifies:
            wrong = (values != expected) & ~_near_a_tie(bundle, rows, predicted, name, slack)
        else:
            with np.errstate(invalid="ignore"):
                apart = np.where(
                    values == expected, 0, np.abs(values - expected.astype(np.float64))
                )
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            wrong = ~(apart <= TOLERANCE * scale + slack)
            largest = max(largest, float(apart.max()))
        if wrong.any():
            at = int(wrong.argmax())
            raise InternalError(
                f"In onnxruntime {onnxruntime.__version__}, {quoted(name)} differs from predict's "
                f"in {wrong.sum():,} of {len(wrong):,} rows, such as {quoted(values[at])} for "
                f"{quoted(expected[at])}. No file was written."
            )
    return largest


def _predicted(bundle: Bundle, rows: pa.Table, options: PredictOptions) -> pa.Table:
    predictor = BatchPredictor(bundle, ignore, options)
    return pa.concat_tables(predictor.predict_source(Source(), rows)).select(
        list(predictor.empty_columns())
    )


def _margins(bundle: Bundle, rows: pa.Table) -> pa.Table:
    return _predicted(bundle, rows, PredictOptions("margin"))


def _near_a_tie(bundle: Bundle, rows: pa.Table, predicted: pa.Table, name: str, slack: F64) -> Mask:
    """Return the rows whose class, in the column `name`, rounding may decide."""
    recipe = bundle.manifest.result.inputs.recipe
    if recipe.calibration or recipe.threshold:
        prefix, edge = "probability", recipe.threshold or 0.5
        table = predicted.select([n for n in predicted.column_names if n.startswith(prefix)])
    else:
        prefix, edge, table = "margin", 0.0, _margins(bundle, rows)
    scores = np.column_stack(table.columns)
    if not recipe.params.get("num_class"):  # a yes or no goes by its own column, or the last
        own = name.replace("prediction", prefix, 1)
        at = table.column_names.index(own) if own in table.column_names else -1
        scores = np.column_stack([scores[:, at], np.full(len(table), edge)])
    second, best = np.sort(scores)[:, -2:].T
    near: Mask = best - second <= TOLERANCE * np.abs(scores).max() + 2 * slack
    return near


def _rounding_of_chances(bundle: Bundle, rows: pa.Table) -> F64:
    """Return how far rounding in the margins may move each row's calibrated probabilities.

    Between two of its steps an isotonic curve is steep, and magnifies the last bits.
    """
    result = bundle.manifest.result
    calibration = result.model.calibration
    if calibration is None:
        return np.zeros(len(rows))
    objective = result.inputs.recipe.params["objective"]
    margins = np.column_stack(_margins(bundle, rows).columns)
    chances, slack = predict_from(objective, margins), np.zeros(len(margins))
    usual = calibrate(objective, calibration, chances)
    for step in np.eye(margins.shape[1]) * _MARGIN_ROUNDING * max(np.abs(margins).max(), 1):
        for moved in (chances * (1 - step), chances * (1 + step)):
            slack += np.abs(calibrate(objective, calibration, moved) - usual).max(axis=1)
    return slack


def _stored_rows(store: Store, dataset: Dataset, inputs: dict[str, Input]) -> Feed:
    """Return rows from several of the dataset's chunks, turned back into raw values."""
    if not store.exists(MARKER) or not store.lists_chunks_of(dataset):
        refuse_erased(store, [dataset.id])
        raise InputError(
            f"The ONNX model is checked on the run's rows, which are not in {store}. Say where its "
            "store is, or leave the data out."
        )
    refs = dataset.chunks
    feeds = []
    left = STORED_ROWS
    share = STORED_ROWS // min(len(refs), _FEWEST_CHUNKS)
    for at in np.random.default_rng(0).permutation(len(refs))[:_MOST_CHUNKS]:
        count = min(share, refs[at].rows, left)
        if count:
            left -= count
            chunk = read_chunk(store, refs[at], dataset.table_schema)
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


def _made_rows(forest: Forest, schema: Schema, inputs: dict[str, Input], reading: Reading) -> Feed:
    """Return rows of values at and just below the splits, categories, markers and gaps."""
    thresholds = defaultdict(list)
    for tree in chain.from_iterable(forest.rounds):
        for node in tree.nodes[tree.left[tree.nodes] >= 0].tolist():
            thresholds[int(tree.feature[node])].append(tree.threshold[node])
    offsets = {*schema.names("base_margin"), *schema.names("exposure")}
    random = np.random.default_rng(0)
    feed = {}
    for at, (name, column) in enumerate(inputs.items()):
        markers: Array = np.array(column.markers(reading), TYPES[column.form][0])
        if name in offsets:
            usual = np.ones(1) if column.form == "boolean" else random.uniform(0.5, 2, MADE_ROWS)
            feed[name] = random.choice(usual, MADE_ROWS)
            continue
        if column.form in ("text", "whole"):
            usual = _of_words(column, _made_words(column, reading, random))
            odd = _of_words(column, ["", "987654321.5"])
        else:
            edges = np.array(thresholds[at] or [1], np.float32)
            below = np.nextafter(edges, np.finfo(np.float32).min)
            near = np.arange(2) if column.form == "boolean" else np.concatenate([edges, below])
            usual = _of_numbers(column, near)
            odd = _of_numbers(column, np.array([np.nan]))
        rare = random.choice(np.concatenate([odd, markers]), MADE_ROWS)
        feed[name] = np.where(random.random(MADE_ROWS) < 0.1, rare, random.choice(usual, MADE_ROWS))
    return feed


def _made_words(column: Input, reading: Reading, random: np.random.Generator) -> list[str]:
    """Return some of the categories, and other spellings of theirs."""

    def some(words: list[str]) -> list[str]:
        return [words[at] for at in random.integers(len(words), size=MADE_ROWS)] if words else []

    made = some(column.words or [""])
    if column.form == "text":
        accented = some([word for word in column.words if not word.isascii()])
        made += [misspelled(word, random) for word in accented]
        made += some(list(column.aliases(reading)) if _is_plain(column, reading) else [])
    return made


def _of_words(column: Input, words: list[str]) -> Array:
    if column.form == "text":
        return np.array(words, object)
    return np.array([word or "nan" for word in words], np.float64)


def _of_numbers(column: Input, values: Array) -> Array:
    wide = values.astype(np.float64)
    if column.form != "time":
        return wide
    times = (np.nan_to_num(wide).clip(FIRST_DAY, LAST_DAY) * DAY).round().astype(np.int64)
    return np.where(np.isnan(wide), NO_TIME, times)
