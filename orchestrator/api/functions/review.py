"""The functions for a model review: verify, diff, validate and report."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Unpack

import xgboost

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import ReplayOptions, SourceOptions, Table, split_placement
from orchestrator.api.arguments.recorded import Recorded, open_recorded, open_search
from orchestrator.api.arguments.replays import replay_request
from orchestrator.api.arguments.sources import source_of
from orchestrator.auditing.audit import audit
from orchestrator.display.progress import listening
from orchestrator.display.report.evidence import Evidence
from orchestrator.display.report.page import page
from orchestrator.errors import InputError, OrchestratorError, quoted
from orchestrator.events import Listener
from orchestrator.model import model_file
from orchestrator.model.importance import gain_shares
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import ChunkRef, Dataset
from orchestrator.records.workflow import Review
from orchestrator.replaying.replay import replay as replay_run
from orchestrator.replaying.setup import ReplayRequest
from orchestrator.replaying.verify import verify as verify_run
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.differences import Diff
from orchestrator.results.verdicts import Replay
from orchestrator.results.verification import Verification
from orchestrator.reviewing import diff as comparing
from orchestrator.reviewing.compare_models import ComparisonRequest
from orchestrator.reviewing.validate import asked_columns
from orchestrator.reviewing.validate import validate as validate_run
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.own_inputs import files_of, refuse_inputs
from orchestrator.runs.parents import ancestors, home_of
from orchestrator.runs.searches import UnverifiedSearch
from orchestrator.signing.keys import PublicKey
from orchestrator.signing.signatures import with_signatures
from orchestrator.store.folder import Folder
from orchestrator.store.store import MARKER, Store
from orchestrator.tuning.search_replay import replay_search, verify_search

Keys = Location | Sequence[Location] | None


@documented
def verify(
    manifest: Recorded,
    *,
    expect: str | None = None,
    key: Keys = None,
    data: bool = True,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> Verification:
    """Rehash a manifest and its model, bins and chunks, and check signatures, with no training.

    Parameters
    ----------
    expect
        The digest that the manifest should have, from a source that you trust.
    key
        A public key's PEM file, or several. Each must have signed the manifest.
    data
        Whether to check the stored rows. If so, a bundle without them does not verify.
    """
    if not isinstance(data, bool):
        raise InputError("data is True or False here. To check a table, give it to replay.")
    keys, recorded = _keys(key), open_search(manifest, store) or open_recorded(manifest, store)
    with listening(progress) as listener:
        found = _verifier(recorded)(expect, store, listener, data)
    return with_signatures(found, recorded, keys, expect is not None, _read(recorded, store, data))


def _read(
    recorded: "UnverifiedRun | UnverifiedSearch", store: Location | None, rows: bool
) -> set[ChunkRef] | None:
    """Return the chunks of a zip that verifying it reads, or None if the rows are left out."""
    run = recorded if isinstance(recorded, UnverifiedRun) else recorded.winner
    datasets = run.manifest.result.datasets if store is None else []
    return {ref for dataset in datasets for ref in dataset.chunks} if rows else None


def _keys(key: Keys) -> list[PublicKey]:
    if key is None:
        return []
    if not (paths := [key] if isinstance(key, str | bytes | os.PathLike) else list(key)):
        raise InputError("key is an empty list, so no signature would be checked.")
    return [PublicKey.at(path) for path in paths]


def _verifier(recorded: "UnverifiedRun | UnverifiedSearch") -> Callable[..., Verification]:
    return (
        partial(verify_run, recorded)
        if isinstance(recorded, UnverifiedRun)
        else partial(verify_search, recorded)
    )


@documented
def diff(
    a: Recorded,
    b: Recorded,
    *,
    data: Table = None,
    metrics: Sequence[str] | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[SourceOptions],
) -> Diff:
    """Explain why two runs differ: in recipe, environment, columns, rows, trees and predictions.

    Parameters
    ----------
    a, b
        The runs. Each is a Run, a manifest.json or its folder, a .zip, or the start of a run id.
    data
        A labelled table on which to score both models, with a paired interval for each metric.
    metrics
        The metrics to score them by. The default is the usual ones that fit both.
    """
    first, second = open_recorded(a, store), open_recorded(b, store)
    placement, reading = split_placement(options)
    if data is None:
        for name in (name for name, given in {"metrics": metrics, **reading}.items() if given):
            raise InputError(f"The option {quoted(name)} is of no use without data.")
        return comparing.diff(first, second, store)
    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    with listening(progress) as listener:
        table = ComparisonRequest(
            *source_of(data, reading, first.manifest), names, placement, listener
        )
        return comparing.diff(first, second, store, table)


@documented
def validate(
    manifest: Recorded,
    *,
    by: str | Sequence[str] | None = None,
    data: Table = None,
    validation: Table = None,
    holdouts: Mapping[str, Table] | None = None,
    allow_code: bool = False,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[SourceOptions],
) -> ModelValidation:
    """Measure how good a model is, and on whom, on each set of rows that its run stored.

    Parameters
    ----------
    data, validation
        Tables to read in place of the stored training rows and validation table.
    holdouts
        Tables, by name, to read in place of the stored holdouts.
    allow_code
        Whether to run the recorded query, on a database that is given in place of a table.
    """
    search = open_search(manifest, store)
    opened = search.winner if search else open_recorded(manifest, store)
    tables, given = {"train": data, "validation": validation}, {**options, "allow_code": allow_code}
    with replay_request(opened, tables, store, progress, given, holdouts) as request:
        return validate_run(opened, request, _columns(by))


def _columns(by: str | Sequence[str] | None) -> list[str] | None:
    return None if by is None else Review.parse({"by": by}, "The columns to give metrics by").by


@documented
def report(
    manifest: Recorded,
    out: Location,
    *,
    replay: bool = False,
    independent: bool = False,
    validate: bool = True,
    by: str | Sequence[str] | None = None,
    data: Table = None,
    validation: Table = None,
    holdouts: Mapping[str, Table] | None = None,
    parents: bool = True,
    key: Keys = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[ReplayOptions],
) -> Verification | Replay:
    """Verify a run or a search, and write one offline HTML page about it for a reviewer.

    Parameters
    ----------
    out
        The .html file to write.
    replay
        Whether to train the run again for the verdict. A table implies it, unless `independent`.
    independent
        Whether to give the verdict of the independent check, on all rounds.
    validate
        Whether to measure the model on its rows, as the function `validate` does.
    data, validation
        Tables to read in place of the stored training rows and validation table.
    holdouts
        Tables, by name, to read in place of the stored holdouts.
    parents
        Whether a replay starts with the earlier runs that this one continues.
    key
        A public key's PEM file, or several. Each must have signed the manifest.

    Returns
    -------
    Verification, Replay or Audit
        The verdict that failed. If none did: the replay, the independent check or the
        verification, whichever is the first of them that was made. Its `page` is the file's
        location, and its `validation` has the page's figures.
    """
    search, path = open_search(manifest, store), absolute(out)
    opened = search.winner if search else open_recorded(manifest, store)
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"{public(path)}: the report's name should end in .html.")
    if by and not validate:
        raise InputError('The option "by" is of no use without the validation.')
    keys, recorded = _keys(key), search or opened
    tables, replayed, audited = {"train": data, "validation": validation}, None, None
    columns = asked_columns(opened.manifest, _columns(by)) if validate else None
    figures = None
    no_figures: str | None = "It was not asked for."
    with replay_request(opened, tables, store, progress, options, holdouts) as request:
        given = [source for source, _ in request.sources.values()]
        refuse_inputs(path, [*files_of(opened), *(each.path for each in keys)], given)
        hashed = _verifier(recorded)(None, store, request.listener, data is None)
        read = _read(recorded, store, data is None)
        verified = with_signatures(hashed, recorded, keys, False, read)
        if verified.ok and independent:
            audited = audit(opened, request, "all", None, True)
        if verified.ok and (replay or (request.sources and not independent)):
            again = partial(replay_search, search) if search else partial(replay_run, opened)
            replayed = again(request, None, parents)
        if validate:
            figures, no_figures = _figures(opened, request, columns, verified)
    if figures and figures.contradictions:
        verified = replace(
            verified, ok=False, problems=[*verified.problems, *figures.contradictions]
        )
    # Of what rehashing leaves open, a fuller check says what it leaves open too.
    unsigned = [gap for gap in verified.not_checked if gap not in hashed.not_checked]
    checks = [_leaving_open(replayed, unsigned)] if replayed else []
    if audited:
        checks.append(
            _leaving_open(audited, ["the search's other trials"] * bool(search) + unsigned)
        )
    # A check that passed speaks for what one that failed did not reach.
    gaps = max(checks, key=lambda check: check.identical, default=verified).not_checked
    evidence = Evidence(
        manifest=opened.manifest,
        trainer=opened.trainer()
        or opened.trainer(opened.store(store) if verified.chunks else None),
        search=search.manifest if search else None,
        tables_to_supply=_tables_to_supply(opened, request),
        ancestors=_stored_ancestors(opened, request) if parents else None,
        verified=verified,
        replayed=replayed,
        audited=audited,
        not_checked=gaps,
        scored=_scored(opened, request, replayed, audited),
        importance=_importance(opened, store),
        validation=figures,
        not_validated=no_figures,
    )
    Folder(parent(path)).write(path.rpartition("/")[2], page(evidence).encode())
    found = min(checks, key=lambda check: check.identical, default=verified)
    if not verified.ok and all(check.identical for check in checks):
        found = verified
    return replace(found, page=public(path), validation=figures)


def _figures(
    opened: UnverifiedRun, request: ReplayRequest, by: list[str] | None, verified: Verification
) -> tuple[ModelValidation | None, str | None]:
    """Return the validation, or else why there is none. The page is still written then."""
    if not verified.ok:
        return None, "The run's files or rows are not the recorded ones."
    try:
        return validate_run(opened, request, by), None
    except InputError as error:
        return None, str(error)


def _leaving_open(check: Replay, gaps: list[str]) -> Replay:
    return replace(check, not_checked=[*check.not_checked, *gaps])


def _scored(
    opened: UnverifiedRun, request: ReplayRequest, replayed: Replay | None, audited: Replay | None
) -> frozenset[str]:
    """Return the sets whose metrics a check has computed again, and found as recorded."""
    result, inputs = opened.manifest.result, opened.manifest.result.inputs
    engine = (xgboost.__version__, request.placement.device or inputs.device)
    comparable = not inputs.pinned or engine == (inputs.xgboost, inputs.device)
    if not (comparable and any(check and check.identical for check in (replayed, audited))):
        return frozenset()
    store, held = opened.store(request.store), result.holdouts.items()
    absent = {name for name, d in held if not store.exists(f"datasets/{d.id}.json")}
    return frozenset(result.metrics.keys() - (absent - request.sources.keys()))


def _importance(opened: UnverifiedRun, store: Location | None) -> dict[str, float]:
    try:
        schema = opened.manifest.result.inputs.dataset.table_schema
        return gain_shares(model_file.load(opened.model(store)), schema)
    except (InputError, ValueError):  # the verdict says what is wrong with the model
        return {}


def _is_stored(dataset: Dataset, store: Store) -> bool:
    return store.exists(f"datasets/{dataset.id}.json")


def _tables_to_supply(opened: UnverifiedRun, request: ReplayRequest) -> list[str]:
    """Return the sets that a reader has to give. Damaged rows stay, so that a check finds that."""
    result, store = opened.manifest.result, opened.store(request.store)
    tables = {"train": result.inputs.dataset, "validation": result.inputs.validation}
    datasets = {name: dataset for name, dataset in (tables | result.holdouts).items() if dataset}
    with suppress(OrchestratorError):
        if store.exists(MARKER) and not opened.lacks_rows(store):
            read = (name for name in request.sources if name in datasets)
            return [name for name in read if not store.lists_chunks_of(datasets[name])]
    return list(request.sources if "train" in request.sources else datasets)


def _stored_ancestors(opened: UnverifiedRun, request: ReplayRequest) -> list[Manifest] | None:
    """Return the runs that this one continues, or None unless all their rows are stored."""
    store = opened.store(request.store)
    with suppress(OrchestratorError):
        manifests = [ancestor.manifest for ancestor in ancestors(store, opened.manifest)]
        if all(_is_stored(m.result.inputs.dataset, home_of(m, store)) for m in manifests):
            return manifests
    return None
