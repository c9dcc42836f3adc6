"""Rehashing all that a manifest refers to, with no training."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from xgboost.core import XGBoostError

from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener, Progress
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Result
from orchestrator.results.verification import Verification
from orchestrator.runs.bundle import Opened
from orchestrator.runs.lineage.parents import ancestors
from orchestrator.runs.replay import changes
from orchestrator.store.chunks import read_chunk
from orchestrator.store.store import MARKER
from orchestrator.training.engines import ENGINES
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest


def verify(
    opened: Opened, expect: str | None, store_at: Location | None, listener: Listener
) -> Verification:
    manifest, result = opened.manifest, opened.manifest.result
    unexpected = digest_problems(manifest.digest, expect)
    warn_if_untested(listener)
    store = opened.store(store_at)
    problems = [f"{change}." for change in changes.edits(manifest, store.inputs(result.run))]
    problems += unexpected
    problems += _problems_of(
        lambda: problems.extend(model_problems(result, opened.model(store_at)))
    )
    chunks = {ref: dataset.layout for dataset in result.datasets for ref in dataset.chunks}
    if not store.exists(MARKER):
        problems.append(f"There is no store at {store}, so the rows cannot be checked.")
        return Verification(False, manifest.digest, result.model.digest, 0, problems)
    if store_at is None and opened.lacks_rows(store):
        problems.append("The bundle was exported without its rows, so they cannot be checked.")
        return Verification(False, manifest.digest, result.model.digest, 0, problems)
    problems += _problems_of(lambda: list(ancestors(store, manifest)))
    problems += _problems_of(partial(store.bins, result.bins))
    with ThreadPoolExecutor(4) as pool:
        reads = [partial(read_chunk, store, ref, schema) for ref, schema in chunks.items()]
        for done, found in enumerate(pool.map(_problems_of, reads), 1):
            problems += found
            listener(Progress("Verifying", done, len(reads)))
    if any(problem.startswith("Chunk") for problem in problems):
        problems[-1] += " To mend the store, rm the run and train it again."
    return Verification(not problems, manifest.digest, result.model.digest, len(chunks), problems)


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


def model_problems(result: Result, content: bytes) -> Iterator[str]:
    try:
        booster = model_file.load(content)
        forest, categories = Forest.of(booster), model_file.categories_of(booster)
        origin = forest.origin(result.inputs.dataset.layout, categories, result.model.classes)
        digests = forest.digests(origin)[result.inputs.inherited_rounds :]
    except (XGBoostError, ValueError, KeyError, IndexError):
        yield "model: this XGBoost cannot read the file."
        return
    last = result.history[: result.model.rounds][-1].metrics
    agrees = all(result.metrics.get(name) == last[name] for name in last)
    if ENGINES[result.inputs.guarantee].exact and not agrees:
        yield "model: its metrics are not those of its last round."
    recorded = [entry.digest for entry in result.history]
    differing = [at for at, digest in enumerate(digests) if [digest] != recorded[at : at + 1]]
    if len(digests) != result.model.rounds:
        yield f"model: the file has {len(digests)} rounds, not {result.model.rounds}."
    elif differing:
        yield f"model: round {differing[0]} of the file does not give the recorded digest."
    elif forest.model_digest(digests[-1]) != result.model.digest:
        yield "model: the file does not give the recorded model digest."
