"""The commands for a model review, from replay, audit and verify to validate, drift and report."""

import re
from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Argument, Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command
from orchestrator.display import text
from orchestrator.display.verdicts import verdict
from orchestrator.errors import InputError, quoted
from orchestrator.predicting.options import Output as PredictOutput
from orchestrator.results.drift import MAJOR

_Parents = Annotated[bool, Option(help="First replay the runs that it continues.")]


def _verdict_output(result: "orchestrator.Replay | orchestrator.Verification") -> Output:
    ok, lines = verdict(result)
    return Output(result.summary(), lines, ok)


@command(o.recorded_rows, o.placement(), o.reading, o.progress)
def replay(
    manifest: o.ManifestPath,
    parents: _Parents = True,
    out: Annotated[
        str | None, Option(metavar="DIR|URL", help="Save the retrained run, even if it differs.")
    ] = None,
    recorded_packages: Annotated[
        bool,
        Option(
            "--recorded-packages",
            help="Install the recorded Python and packages, and replay there.",
        ),
    ] = False,
    **options: Any,
) -> Output:
    """Train a recorded run or search again, and compare it round by round."""
    options |= {"parents": parents, "out": out, "recorded_packages": recorded_packages}
    return _verdict_output(orchestrator.replay(manifest, **options))


@command(o.recorded_rows, o.placement(), o.reading, o.progress)
def audit(
    manifest: o.ManifestPath,
    rounds: Annotated[
        str | None, Option(metavar="3,57|all", help="The rounds to check, counted from 0.")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="Check N random rounds instead.", show_default="3")
    ] = None,
    independent: Annotated[
        bool,
        Option(
            "--independent",
            help="Prove the trees from the rows, for a run of any XGBoost version or device.",
        ),
    ] = False,
    **options: Any,
) -> Output:
    """Check rounds of a portable run, each from the rows and the trees before it."""
    chosen = None if rounds is None else _rounds(rounds)
    options |= {"rounds": chosen, "sample": sample, "independent": independent}
    return _verdict_output(orchestrator.audit(manifest, **options))


def _rounds(text: str) -> list[int] | Literal["all"]:
    if text.strip().lower() == "all":
        return "all"
    if not re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *)*", text):
        raise InputError(
            f"--rounds takes numbers with commas between them, or all, not {quoted(text)}."
        )
    return list(map(int, text.split(",")))


_Keys = Annotated[
    list[str] | None,
    Option(
        "--key", metavar="PUBLIC.pem", help="A key that must have signed it. It can be repeated."
    ),
]


@command(o.progress)
def verify(
    manifest: o.ManifestPath,
    expect: Annotated[
        str | None, Option(metavar="DIGEST", help="The digest that the manifest should have.")
    ] = None,
    key: _Keys = None,
    no_data: Annotated[bool, Option("--no-data", help="Leave the stored rows unchecked.")] = False,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Rehash the manifest, the model, the bins and every chunk, and check signatures."""
    options |= {"key": key or None, "data": not no_data, "store": store}
    return _verdict_output(orchestrator.verify(manifest, expect=expect, **options))


@command()
def sign(
    manifest: Annotated[
        str,
        Argument(metavar="MANIFEST", help="A manifest.json, its folder, a search.json or a .zip."),
    ],
    key: Annotated[str, Option(metavar="PRIVATE.pem", help="An Ed25519, P-256 or RSA key.")],
    signer: Annotated[
        str | None, Option(metavar="NAME", help="The name to sign with.", show_default="your user")
    ] = None,
    store: o.RecordedStore = None,
) -> Output:
    """Add your signature to a saved run or search, beside any others."""
    signature = orchestrator.sign(manifest, key, signer=signer, store=store)
    return Output(asdict(signature), [f"Signed with key {signature.key}, in {signature.file}."])


@command(o.progress)
def rows(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE", help="The .parquet or .csv file to write.")],
    only: Annotated[
        list[str] | None,
        Option(metavar="SET", help="Write only this set: train, validation or a holdout."),
    ] = None,
    predictions: Annotated[
        bool, Option("--predictions", help="Add the model's predictions.")
    ] = False,
    output: Annotated[
        PredictOutput | None, Option(help="Add this instead. Contributions are SHAP values.")
    ] = None,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Write a run's stored rows, with a column that says which set each was in."""
    options |= {"sets": only, "predictions": output or predictions, "store": store}
    written = orchestrator.rows(manifest, out, **options)
    return Output({"rows": written}, [f"Wrote {written:,} row(s)."])


_TIMEOUTS_AND_TRACKER = ("worker_timeout", "tracker_host", "tracker_port", "tracker_timeout")
_WHERE = o.placement(*_TIMEOUTS_AND_TRACKER, warm=False)
_ON_CPUS = o.placement("device", *_TIMEOUTS_AND_TRACKER, warm=False)
_By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A stored column to give the metrics by. It can be repeated."),
]


@command(_ON_CPUS, o.reading, o.progress)
def diff(
    a: Annotated[str, Argument(metavar="A", help="A manifest, its folder, a .zip, or a run id.")],
    b: Annotated[str, Argument(metavar="B", help="The run to compare it with.")],
    data: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Labelled rows to score both models on. It can be repeated."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A metric to score them by. It can be repeated."),
    ] = None,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Explain why two runs differ. Exits 0 for the same model, and otherwise 1."""
    result = orchestrator.diff(a, b, data=data or None, metrics=metric, store=store, **options)
    return Output(result.summary(), text.diff_lines(result), result.same_model)


@command(o.recorded_rows, _ON_CPUS, o.reading, o.progress)
def validate(
    manifest: o.ManifestPath,
    later: Annotated[
        list[str] | None,
        Argument(metavar="[LATER...]", help="A labelled table to measure it on as well."),
    ] = None,
    by: _By = None,
    **options: Any,
) -> Output:
    """Measure a model on its stored rows. Exits 1 if the manifest records other metrics."""
    from orchestrator.display import findings

    result = orchestrator.validate(manifest, later or None, by=by or None, **options)
    lines = [*findings.lines(result.findings), *text.assessment_lines(result)]
    return Output(result.summary(), lines, not result.contradictions)


@command(_ON_CPUS, o.reading, o.progress)
def drift(
    manifest: o.ManifestPath,
    data: o.DataPaths,
    threshold: Annotated[
        float, Option(metavar="PSI", help="The index from which a feature or a score has shifted.")
    ] = MAJOR,
    out: Annotated[str | None, Option(metavar="FILE.html", help="Also write a page.")] = None,
    store: o.RecordedStore = None,
    **options: Any,
) -> Output:
    """Compare a table's features and scores with those of training. Exits 1 if one has shifted."""
    from orchestrator.display.drift import lines

    options |= {"threshold": threshold, "out": out, "store": store}
    result = orchestrator.drift(manifest, data, **options)
    return Output(result.summary(), lines(result), result.ok)


@command(o.recorded_rows, _WHERE, o.reading, o.progress)
def report(
    manifest: o.ManifestPath,
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    replay: Annotated[
        bool, Option("--replay", help="Replay the run for the verdict. --data implies it.")
    ] = False,
    independent: Annotated[
        bool, Option("--independent", help="Give the independent check's verdict, on all rounds.")
    ] = False,
    validate: Annotated[bool, Option(help="Measure the model on its rows.")] = True,
    by: _By = None,
    parents: _Parents = True,
    key: _Keys = None,
    **options: Any,
) -> Output:
    """Write one offline page for a reviewer. Exits 1 if the run fails one of its checks."""
    from orchestrator.display import findings

    if replay or independent:
        o.warm_up_for(options)
    options |= {"independent": independent, "parents": parents, "key": key or None}
    options |= {"validate": validate, "by": by or None}
    result = orchestrator.report(manifest, out, replay=replay, **options)
    ok, lines = verdict(result)
    found = findings.lines([each for each in result.findings if each.kind != "check"])
    lines = [*found, *lines] if ok else [*lines, *found]
    return Output(
        result.summary() | {"ok": ok}, [*lines, f"Wrote the report to {result.page}."], ok
    )
