"""Rehashing all that a manifest refers to, with no training."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import xgboost

from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import DamagedError, InputError, quoted
from orchestrator.events import Listener, Progress
from orchestrator.model import model_file
from orchestrator.model.model_checks import SoundModel, UnsoundModel, checked
from orchestrator.model.recorded import mismatch_in
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest, Result
from orchestrator.records.schema import ChunkRef, Schema
from orchestrator.replaying import changes
from orchestrator.results.verdicts import PROVENANCE, Verification
from orchestrator.runs.bundle import TRAINED_BY, UnverifiedRun
from orchestrator.runs.parents import ancestors
from orchestrator.store.chunks import read_chunk
from orchestrator.store.erased import refuse_erased
from orchestrator.store.store import MARKER, Store

_UNTRAINED = "whether the rows give these trees and metrics, which a replay shows"
_GIVE_ROWS = "A replay or a report can read them from the training table, with --data."
_CALIBRATION = "whether the rows give this calibration"


def verify(
    opened: UnverifiedRun,
    expect: str | None,
    store_at: Location | None,
    listener: Listener,
    rows: bool = True,
) -> Verification:
    """Verify a run. Without `rows`, only the manifest and the model are read."""
    manifest, result = opened.manifest, opened.manifest.result
    unexpected = digest_problems(manifest.digest, expect)
    warn_if_untested(listener)
    store = opened.store(store_at) if rows else None
    begun = store.inputs(result.run) if store else None
    problems = [f"{change}." for change in changes.edits(manifest, begun)] + unexpected
    try:
        content, name = opened.hashed_model(store_at)
        problems += model_problems(result, content, checked(content, name))
    except InputError as error:
        problems.append(str(error))
    problems += _trainer_problems(opened)
    gaps = [_UNTRAINED, PROVENANCE]
    chunks: dict[ChunkRef, Schema] = {}
    lack = _lack_of_rows(opened, store, store_at) if store else None
    if lack:
        problems.append(f"{lack} To check the rest, use verify with --no-data.")
    if store and not lack:
        chunks = {ref: table.table_schema for table in manifest.datasets for ref in table.chunks}
        problems += _problems_of(partial(_read_parents, store, manifest, gaps))
        problems += _problems_of(partial(store.bins, result.bins))
        problems += _chunk_problems(store, chunks, listener)
        if not problems:
            problems += _calibration_problems(result, content, store, listener, gaps)
    else:
        earlier = ", and the model that it continues" if result.inputs.parent else ""
        gaps.insert(0, f"the stored rows and bins{earlier}")
        if result.model.calibration:
            gaps.insert(1, _CALIBRATION)
    model = result.model.digest
    return Verification(not problems, manifest.digest, model, len(chunks), problems, gaps)


def _calibration_problems(
    result: Result, model: bytes, store: Store, listener: Listener, gaps: list[str]
) -> Iterator[str]:
    """Fit any calibration again, or add to `gaps` why that cannot tell."""
    recorded = result.model.calibration
    if recorded is None:
        return
    if result.inputs.recipe.calibration_splits:
        gaps.insert(1, f"{_CALIBRATION}, for which a replay trains a model on each split")
        return
    from orchestrator.replaying.verify_calibration import fitted_again  # it loads Dask

    if fitted_again(recorded.method, result, model, store, listener) == recorded:
        return
    if result.inputs.xgboost == xgboost.__version__:
        yield "model: its calibration is not the one that its held-out rows give."
    else:
        gaps.insert(1, f"{_CALIBRATION}: under this other XGBoost, they do not")


def _lack_of_rows(opened: UnverifiedRun, store: Store, store_at: Location | None) -> str | None:
    if not store.exists(MARKER):
        return f"There is no store at {store}, so the rows cannot be checked. {_GIVE_ROWS}"
    if store_at is None and opened.lacks_rows(store):
        return f"The bundle was exported without its rows, so they cannot be checked. {_GIVE_ROWS}"
    ids = [dataset.id for dataset in opened.manifest.datasets]
    return next(iter(_problems_of(partial(refuse_erased, store, ids))), None)


def _trainer_problems(opened: UnverifiedRun) -> Iterator[str]:
    cached = opened.manifest.provenance.computed_by is not None
    beside = cached and opened.text and opened.folder and opened.folder.exists(TRAINED_BY)
    if beside and opened.trainer() is None:
        yield f"manifest: {TRAINED_BY} is not the manifest that this one names."


def _read_parents(store: Store, manifest: Manifest, gaps: list[str]) -> None:
    """Check the manifests and models that the run continues, and add what is left to `gaps`."""
    line = [manifest]
    for parent in ancestors(store, manifest):
        line.append(parent.manifest)
        result = parent.manifest.result
        problems = [f"{change}." for change in changes.edits(parent.manifest, None)]
        problems += model_problems(result, parent.model)
        if problems:
            raise DamagedError(f"In run {result.run[:12]}, which it continues, {problems[0]}")
    if line[1:]:
        gaps.append(f"the rows of the {len(line) - 1} run(s) that it continues")
    first = line[-1].result.inputs.parent
    if first and first.external:
        gaps.append("how the external model that it continues was trained")
        if store.exists(f"models/{first.model}.ubj"):
            store.model(first.model)
        else:  # its trees are in the run's own file, so the run can do without it
            gaps.append("that model's file, which is not in the store")


def _chunk_problems(store: Store, chunks: dict[ChunkRef, Schema], listener: Listener) -> list[str]:
    problems = []
    with ThreadPoolExecutor(4) as pool:
        reads = [partial(read_chunk, store, ref, schema) for ref, schema in chunks.items()]
        for done, of_chunk in enumerate(pool.map(_problems_of, reads), 1):
            problems += of_chunk
            listener(Progress("Verifying", done, len(reads)))
    if any(problem.startswith("Chunk") for problem in problems):
        problems[-1] += " To mend the store, rm the run by its id and train it again."
    return problems


def digest_problems(digest: str, expect: str | None) -> list[str]:
    if expect is None or expect.lower() == digest:
        return []
    if not re.fullmatch("[0-9a-fA-F]{64}", expect):
        raise InputError(f"The expected digest {quoted(expect)} should be 64 hexadecimal digits.")
    return [f"manifest: its digest is {digest}, not the expected {expect}."]


def _problems_of(read: Callable[[], object]) -> list[str]:
    try:
        read()
    except InputError as error:
        return [str(error)]
    return []


def model_problems(
    result: Result, content: bytes, model: SoundModel | None = None
) -> Iterator[str]:
    """Yield how a model file differs from `result`. `model` is the file, if it has been parsed."""
    try:
        problem = mismatch_in(result, content, model or checked(content, "the file"))
        model_file.load(content)
    except UnsoundModel as error:
        yield f"model: {error}"
        return
    except InputError:
        yield "model: this XGBoost cannot read the file."
        return
    last = result.history[: result.model.rounds][-1].metrics
    agrees = all(result.metrics.get(name) == last[name] for name in last)
    is_rescored = result.inputs.recipe.calibration or result.inputs.recipe.threshold
    if result.inputs.guarantee == "portable" and not (agrees or is_rescored):
        yield "model: its metrics are not those of its last round."
    if problem:
        yield f"model: {problem}."
