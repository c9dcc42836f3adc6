"""The notebook view of each result."""

import re
from collections import Counter

from orchestrator.display import plots, text, verdicts
from orchestrator.display.assessment import metrics, outcomes
from orchestrator.display.markup import Html, bullets, code, facts, joined, table, tag, verdict_box
from orchestrator.display.notebook_frame import file_link, framed
from orchestrator.display.plots import columns_table, metrics_table
from orchestrator.display.text import with_interval
from orchestrator.records.lineage import cautions
from orchestrator.records.manifest import Manifest
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.data import (
    Collection,
    Evaluation,
    Exported,
    ExportedOnnx,
    PreparedData,
    Profile,
    StoredRun,
    StoredRuns,
)
from orchestrator.results.differences import Diff
from orchestrator.results.verdicts import Replay, Signature, Verification
from orchestrator.results.view import html_of

_MOST_SEGMENTS = 24


def run_view(manifest: Manifest) -> str:
    rows = [(name.capitalize(), value) for name, value in text.run_facts(manifest)]
    shown = [(name, code(value) if at < 3 else value) for at, (name, value) in enumerate(rows)]
    charts = tag("div.charts", plots.learning_curves(manifest))
    noticed = bullets(cautions(manifest.provenance.warnings, manifest.provenance.overlap))
    warnings = noticed and verdict_box(None, "Warnings", noticed)
    return framed(facts(shown), metrics_table(manifest), warnings, charts)


@html_of.register
def _prepared_data(data: PreparedData) -> str:
    size = f"{data.rows:,} rows in {len(data.dataset.chunks):,} chunk(s)"
    known = facts([("Dataset", code(data.id)), ("Size", size), ("Store", data.store)])
    return framed(known, columns_table(data.dataset.table_schema))


@html_of.register
def _profile(profile: Profile) -> str:
    headline, rows = text.profile_parts(profile)
    head = ["Column", "Role", "Type", "Missing ", "Levels "]
    warnings = (
        verdict_box(None, "Warnings", bullets(profile.warnings)) if profile.warnings else None
    )
    return framed(tag("strong", headline), table(head, rows), warnings)


@html_of.register
def _verdict(result: Replay | Verification) -> str:
    good, (headline, *details) = verdicts.verdict(result)
    headline, stop, rest = headline.partition(". ")
    if rest:
        details.insert(0, rest)
    page = result.page and tag("p", tag("strong", "The report: "), file_link(result.page))
    figures = result.validation and _metrics_by_set(
        result.validation, result.validation.main_metrics
    )
    return framed(
        verdict_box(good, headline + stop, bullets(map(str.strip, details))), page, figures
    )


@html_of.register
def _diff(diff: Diff) -> str:
    findings = bullets(text.diff_findings(diff))
    tables = [table([title, "A", "B"], rows) for title, rows in text.diff_tables(diff).items()]
    if diff.comparison:
        head, *rows = text.comparison_rows(diff.comparison)
        tables.insert(0, table([head[0], *(f"{title} " for title in head[1:])], rows))
    return framed(verdict_box(diff.same_model or None, text.diff_headline(diff), findings), tables)


@html_of.register
def _assessment(assessment: ModelValidation) -> str:
    problems = bullets(assessment.contradictions)
    return framed(
        problems and verdict_box(False, "The recorded metrics did not come out again", problems),
        tag("p", "Model ", code(assessment.model[:12]), ", with 95% intervals"),
        _metrics_by_set(assessment, list(assessment.sets[assessment.deciding_set].metrics)),
        tag("div", _deciding_charts(assessment)),
        _segment_tables(assessment),
        bullets(assessment.notes),
    )


def _deciding_charts(assessment: ModelValidation) -> list[Html]:
    """Take the leading figures of those sections of the report that fit the model's task."""
    sections = {
        outcomes.calibration: 2,
        outcomes.separation: 1,
        outcomes.residuals: 1,
        metrics.coverage: 1,
        metrics.cutoffs: 1,
    }
    return [
        Html(figure)
        for section, most in sections.items()
        for figure in re.findall(r"<figure\b.*?</figure>", joined([section(assessment)]), re.S)[
            :most
        ]
    ]


def _metrics_by_set(assessment: ModelValidation, names: list[str]) -> Html:
    sets = assessment.sets.values()
    rows = [["rows", *(f"{each.rows:,}" for each in sets)]]
    rows += [[name, *(with_interval(each.metrics[name]) for each in sets)] for name in names]
    return table(["", *(f"{name} " for name in assessment.sets)], rows)


def _segment_tables(assessment: ModelValidation) -> list[Html]:
    titles = ["rows ", *(f"{name} " for name in assessment.main_metrics)]
    return [
        table(
            [f"{assessment.deciding_set} by {column}".rstrip(), *titles],
            [[s.name, f"{s.rows:,}", *map(with_interval, s.metrics.values())] for s in segments],
            _MOST_SEGMENTS,
        )
        for column, segments in assessment.sets[assessment.deciding_set].segments.items()
    ]


@html_of.register
def _evaluation(evaluation: Evaluation) -> str:
    values = [f"{evaluation.rows:,}", *map(text.number, evaluation.metrics.values())]
    known = facts([("Model", code(evaluation.model)), ("Dataset", code(evaluation.dataset))])
    return framed(table(["Rows ", *(f"{name} " for name in evaluation.metrics)], [values]), known)


def _size(count: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:,.1f} {unit}"
    return f"{count} bytes"


@html_of.register
def _exported(exported: Exported) -> str:
    rows = f"your rows, in {exported.chunks:,} chunk(s)" if exported.chunks else "no rows"
    parents = f" It also holds {exported.parents} earlier run(s)." if exported.parents else ""
    trials = f" It has the runs of {exported.trials:,} trial(s)." if exported.trials else ""
    holds = tag("p", f"It holds {rows}.{parents}{trials}")
    said = verdict_box(None, f"Exported {_size(exported.bytes)}", holds)
    return framed(said, facts([("Manifest", code(exported.manifest))]))


@html_of.register
def _exported_onnx(exported: ExportedOnnx) -> str:
    checked = (
        f"In onnxruntime, on {exported.stored_rows:,} stored and {exported.made_rows:,} made-up "
        f"rows, the largest difference from predict is {exported.largest_difference:.2g}."
    )
    said = verdict_box(None, f"Exported {_size(exported.bytes)} of ONNX", tag("p", checked))
    return framed(
        said, facts([("Model", code(exported.model)), ("Manifest", code(exported.manifest))])
    )


@html_of.register
def _signature(signature: Signature) -> str:
    state = "Checked against its key" if signature.verified else "Not checked against its key"
    signer = ("Signed by", f"{signature.signer}, at {signature.signed}")
    return framed(
        facts([signer, ("Key", code(signature.key)), ("File", signature.file), ("State", state)])
    )


@html_of.register
def _stored_run(run: StoredRun) -> str:
    return _stored_runs(StoredRuns([run]))


@html_of.register
def _stored_runs(runs: StoredRuns) -> str:
    def cells(run: StoredRun) -> list[object]:
        when, scores = text.when_and_scores(run)
        tags = ", ".join(f"{key}={value}" for key, value in run.tags.items())
        what = [run.label, run.user, run.objective, run.rounds]
        return [code(run.run[:12]), when, *what, scores, tags]

    head = ["Run", "Finished", "Label", "User", "Objective", "Rounds ", "Metrics", "Tags"]
    return framed(table(head, list(map(cells, runs))) if runs else "The store holds no run.")


@html_of.register
def _collection(collection: Collection) -> str:
    verb = "Would remove" if collection.dry_run else "Removed"
    headline = f"{verb} {len(collection.removed):,} object(s), {_size(collection.bytes)}"
    folders = Counter(name.partition("/")[0] for name in collection.removed)
    details = [f"{count:,} in {folder}" for folder, count in sorted(folders.items())]
    if collection.running_jobs:
        details.append(f"Spared what {collection.running_jobs} running job(s) may need.")
    return framed(verdict_box(None, headline, bullets(details)))
