"""Writing an ONNX model, once onnxruntime has shown that it predicts as the run does."""

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa

from orchestrator.errors import InternalError, quoted
from orchestrator.events import Listener, Progress, ignore
from orchestrator.exact.arrays import Mask
from orchestrator.model.forest import Forest
from orchestrator.predicting.onnx import model, samples
from orchestrator.predicting.onnx.inputs import NO_TIME, Input
from orchestrator.predicting.options import PredictOptions
from orchestrator.predicting.predictor import Predictor
from orchestrator.records.locations import Location, absolute, parent
from orchestrator.records.workflow import Source
from orchestrator.results.exports import ExportedOnnx
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.store.folder import Folder

TOLERANCE = 1e-4
"""The difference that is allowed in a column, as a share of the column's largest value."""
_MOST_BYTES = 2**31 - 1


def export(
    opened: UnverifiedRun,
    store_at: Location | None,
    out: Location,
    with_data: bool,
    listener: Listener,
) -> ExportedOnnx:
    bundle = Bundle.of(opened, store_at)
    manifest, predictor = bundle.manifest, Predictor(bundle, ignore)
    dataset, outputs = manifest.result.inputs.dataset, predictor.empty()
    inputs = model.inputs_of(dataset.table_schema, predictor.categories)
    forest = Forest.of_file(bundle.model)
    converted = model.convert(manifest, forest, inputs, outputs)
    if converted.ByteSize() > _MOST_BYTES:
        raise model.refuse("a model of over 2 GiB")
    onnx.checker.check_model(content := converted.SerializeToString())
    feeds = [samples.stored(opened.store(store_at), dataset, inputs)] if with_data else []
    rows = sum(len(next(iter(feed.values()))) for feed in feeds)
    feeds.append(
        samples.made(forest, dataset.table_schema, inputs, manifest.provenance.workflow.data)
    )
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for done, feed in enumerate(feeds, 1):
        found = dict(zip(outputs, session.run(list(outputs), feed), strict=True))
        differences.append(_compare(bundle, _as_table(feed, inputs), found))
        listener(Progress("Checking", done, len(feeds)))
    path = absolute(out)
    Folder(parent(path)).write(path.rpartition("/")[2], content)
    return ExportedOnnx(
        manifest=manifest.digest,
        model=manifest.result.model.digest,
        bytes=len(content),
        stored_rows=rows,
        made_rows=samples.MADE_ROWS,
        largest_difference=max(differences),
    )


def _as_table(feed: samples.Feed, inputs: dict[str, Input]) -> pa.Table:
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


def _compare(bundle: Bundle, rows: pa.Table, found: samples.Feed) -> float:
    """Return the largest difference from `predict`, or raise if it is more than rounding."""
    expected, largest = _predicted(bundle, rows, PredictOptions()), 0.0
    classifies = bundle.manifest.result.inputs.recipe.objective.classifies
    for name, values in found.items():
        wanted = expected[name].to_numpy()
        if name.startswith("prediction") and classifies:
            margin = name.replace("prediction", "margin", 1)
            wrong = (values != wanted) & ~_near_a_tie(bundle, rows, margin)
        else:
            with np.errstate(invalid="ignore"):
                apart = np.where(values == wanted, 0, np.abs(values - wanted.astype(np.float64)))
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            wrong, largest = ~(apart <= TOLERANCE * scale), max(largest, float(apart.max()))
        if wrong.any():
            at = int(wrong.argmax())
            raise InternalError(
                f"In onnxruntime {onnxruntime.__version__}, {quoted(name)} differs from predict's "
                f"in {wrong.sum():,} of {len(wrong):,} rows, such as {quoted(values[at])} for "
                f"{quoted(wanted[at])}. No file was written."
            )
    return largest


def _predicted(bundle: Bundle, rows: pa.Table, wanted: PredictOptions) -> pa.Table:
    predictor = Predictor(bundle, ignore, wanted)
    return pa.concat_tables(predictor.tables(Source(), rows)).select(list(predictor.empty()))


def _near_a_tie(bundle: Bundle, rows: pa.Table, margin: str) -> Mask:
    """Return the rows whose class rounding may decide. A yes or no has one column, `margin`."""
    found = _predicted(bundle, rows, PredictOptions("margin"))
    binary = margin in found.column_names
    margins = np.column_stack([found[margin], np.zeros(len(found))] if binary else found.columns)
    second, best = np.sort(margins)[:, -2:].T
    near: Mask = best - second <= TOLERANCE * np.abs(margins).max()
    return near
