"""The functions for a model review: verify, diff, validate, drift and report.

Each imports what only it needs, so that `verify` and `diff` load no cluster.
"""

import os
from collections.abc import Sequence
from typing import Unpack

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import (
    ReplayOptions,
    SourceOptions,
    Table,
    ValidateOptions,
    segment_columns,
    split_placement,
)
from orchestrator.api.arguments.sources import source_of
from orchestrator.api.recorded import Recorded, open_model, open_recorded, open_run_or_experiment
from orchestrator.display.progress import listening
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.schema import ChunkRef
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.differences import Diff
from orchestrator.results.drift import MAJOR, DriftReport
from orchestrator.results.verdicts import Replay, Verification
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.experiments import UnverifiedExperiment, run_of
from orchestrator.runs.saving import files_of, refuse_inputs
from orchestrator.signing.checking import with_signatures
from orchestrator.signing.erasures import ErasureFile
from orchestrator.signing.keys import PublicKey
from orchestrator.tuning.checking import verify_run_or_experiment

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

    It also takes the record of an erasure, and checks that its store still lacks those rows.

    Parameters
    ----------
    expect
        The digest that the manifest should have, from a source that you trust.
    data
        Whether to check the stored rows. If so, a bundle without them does not verify.
    """
    if not isinstance(data, bool):
        raise InputError("data is True or False here. To check a table, give it to replay.")
    keys = _keys(key)
    erasure = ErasureFile.at(manifest)
    if erasure:
        return erasure.verify(expect, keys, store, data)
    recorded = open_run_or_experiment(manifest, store)
    with listening(progress) as listener:
        hashed = verify_run_or_experiment(recorded, expect, store, listener, data)
    chunks = _chunks_read(recorded, store, data)
    return with_signatures(hashed, recorded, keys, expect is not None, chunks)


def _chunks_read(
    recorded: UnverifiedRun | UnverifiedExperiment, store: Location | None, rows: bool
) -> set[ChunkRef] | None:
    """Return the chunks of a zip that verifying it reads, or None if the rows are left out."""
    run = run_of(recorded)
    datasets = run.manifest.result.datasets if store is None else []
    return {ref for dataset in datasets for ref in dataset.chunks} if rows else None


def _keys(key: Keys) -> list[PublicKey]:
    if key is None:
        return []
    paths = [key] if isinstance(key, str | bytes | os.PathLike) else list(key)
    if not paths:
        raise InputError("key is an empty list, so no signature would be checked.")
    return [PublicKey.at(path) for path in paths]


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
    from orchestrator.reviewing.diff import diff as diff_runs

    first, second = open_recorded(a, store), open_recorded(b, store)
    placement, reading = split_placement(options)
    if data is None:
        unused = [name for name, value in {"metrics": metrics, **reading}.items() if value]
        if unused:
            raise InputError(f"The option {quoted(unused[0])} is of no use without data.")
        return diff_runs(first, second, store)
    from orchestrator.reviewing.compare_models import ComparisonRequest

    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    with listening(progress) as listener:
        table = ComparisonRequest(
            *source_of(data, reading, first.manifest), names, placement, listener
        )
        return diff_runs(first, second, store, table)


@documented
def validate(
    manifest: Recorded,
    later: Table = None,
    *,
    by: str | Sequence[str] | None = None,
    data: Table = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[ValidateOptions],
) -> ModelValidation:
    """Measure how good a model is, and on whom, on each set of rows that its run stored.

    Parameters
    ----------
    data
        A table to read in place of the stored training rows.
    """
    from orchestrator.api.measuring import validate_run

    opened = open_model(manifest, store)
    return validate_run(opened, later, by, data, store, progress, options)


@documented
def drift(
    manifest: Recorded,
    data: Table,
    *,
    threshold: float = MAJOR,
    out: Location | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[SourceOptions],
) -> DriftReport:
    """Measure how far a table's features and scores are from those of training, with no labels.

    Parameters
    ----------
    threshold
        The population stability index (PSI) from which a feature or a score has shifted.
    out
        An .html file to write the result to, as one offline page.
    """
    from orchestrator.api.measuring import drift_of

    opened = open_recorded(manifest, store)
    return drift_of(opened, data, threshold, out, store, progress, options)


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
    parents: bool = True,
    key: Keys = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[ReplayOptions],
) -> Verification | Replay:
    """Verify a run, a search or a `cv`, and write one offline HTML page on it for a reviewer.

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
    data
        A table to read in place of the stored training rows.
    parents
        Whether a replay starts with the earlier runs that this one continues.

    Returns
    -------
    Verification, Replay or Audit
        The verdict that failed. If none did: the replay, the independent check or the
        verification, whichever is the first of them that was made. Its `page` is the file's
        location, and its `validation` has the page's figures.
    """
    from orchestrator.api.arguments.replays import recorded_run_request
    from orchestrator.api.measuring import page_path
    from orchestrator.reporting.report import ReportOptions, check_and_write_report
    from orchestrator.reviewing.assess import asked_columns

    recorded = open_run_or_experiment(manifest, store)
    opened = run_of(recorded)
    path = page_path(out)
    if by and not validate:
        raise InputError('The option "by" is of no use with validate off.')
    keys = _keys(key)
    columns = asked_columns(opened.manifest, segment_columns(by)) if validate else None
    contents = ReportOptions(replay, independent, validate, columns, parents)
    with recorded_run_request(opened, data, store, progress, options) as request:
        sources = [source for source, _ in request.sources.values()]
        refuse_inputs(path, [*files_of(opened), *(key.path for key in keys)], sources)
        hashed = verify_run_or_experiment(recorded, None, store, request.listener, data is None)
        chunks = _chunks_read(recorded, store, data is None)
        verified = with_signatures(hashed, recorded, keys, False, chunks)
        return check_and_write_report(recorded, path, request, contents, hashed, verified)
