"""The notebook view of each result."""

import re
from collections import Counter

from orchestrator.display import plots, text, verdicts
from orchestrator.display.assessment_text import with_interval
from orchestrator.display.markup import Html, bullets, facts, joined, table, tag
from orchestrator.display.notebook.frame import framed
from orchestrator.display.notebook.links import file_link
from orchestrator.display.report.assessment import metrics, outcomes
from orchestrator.display.views import code, columns_table, metrics_table, verdict
from orchestrator.records.lineage import cautions
from orchestrator.records.manifest import Manifest
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.data import (
    Collection,
    Evaluation,
    PreparedData,
    Profile,
    StoredRun,
    StoredRuns,
)
from orchestrator.results.differences import Diff
from orchestrator.results.exports import Exported, ExportedOnnx
from orchestrator.results.verdicts import Replay
from orchestrator.results.verification import Signature, Verification
from orchestrator.results.view import html_of

_MOST_SEGMENTS = 24


def run_view(manifest: Manifest) -> str:
    rows = [(name.capitalize(), value) for name, value in text.run_facts(manifest)]
    shown = [(name, code(value) if at < 3 else value) for at, (name, value) in enumerate(rows)]
    charts = tag("div.charts", plots.learning_curves(manifest))
    noticed = bullets(cautions(manifest.provenance.warnings, manifest.provenance.overlap))
    warnings = noticed and verdict(None, "Warnings", noticed)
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
    warnings = verdict(None, "Warnings", bullets(profile.warnings)) if profile.warnings else None
    return framed(tag("strong", headline), table(head, rows), warnings)


@html_of.register
def _verdict(found: Replay | Verification) -> str:
    good, (headline, *details) = verdicts.verdict(found)
    headline, stop, rest = headline.partition(". ")
    details = [rest] * bool(rest) + details
    page = found.page and tag("p", tag("strong", "The report: "), file_link(found.page))
    figures = found.validation and _deciding_figures(found.validation)
    return framed(verdict(good, headline + stop, bullets(map(str.strip, details))), page, figures)


@html_of.register
def _diff(diff: Diff) -> str:
    findings = bullets(text.diff_findings(diff))
    tables = [table([title, "A", "B"], rows) for title, rows in text.diff_tables(diff).items()]
    if diff.comparison:
        head, *rows = text.contest_rows(diff.comparison)
        tables.insert(0, table([head[0], *(f"{title} " for title in head[1:])], rows))
    return framed(verdict(diff.same_model or None, text.diff_headline(diff), findings), tables)


@html_of.register
def _validation(found: ModelValidation) -> str:
    problems = bullets(found.contradictions)
    return framed(
        problems and verdict(False, "The recorded metrics did not come out again", problems),
        tag("p", "Model ", code(found.model[:12]), ", with 95% intervals"),
        _metrics_by_set(found, list(found.sets[found.deciding_set].metrics)),
        tag("div", _deciding_charts(found)),
        _segment_tables(found),
        bullets(found.notes),
    )


def _deciding_figures(found: ModelValidation) -> Html:
    return _metrics_by_set(found, found.main_metrics)


def _deciding_charts(found: ModelValidation) -> list[Html]:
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
        for figure in re.findall(r"<figure\b.*?</figure>", joined([section(found)]), re.S)[:most]
    ]


def _metrics_by_set(found: ModelValidation, names: list[str]) -> Html:
    sets = found.sets.values()
    rows = [["rows", *(f"{each.rows:,}" for each in sets)]]
    rows += [[name, *(with_interval(each.metrics[name]) for each in sets)] for name in names]
    return table(["", *(f"{name} " for name in found.sets)], rows)


def _segment_tables(found: ModelValidation) -> list[Html]:
    titles = ["rows ", *(f"{name} " for name in found.main_metrics)]
    return [
        table(
            [f"{found.deciding_set} by {column}".rstrip(), *titles],
            [[s.name, f"{s.rows:,}", *map(with_interval, s.metrics.values())] for s in segments],
            _MOST_SEGMENTS,
        )
        for column, segments in found.sets[found.deciding_set].segments.items()
    ]


@html_of.register
def _evaluation(found: Evaluation) -> str:
    values = [f"{found.rows:,}", *map(text.number, found.metrics.values())]
    known = facts([("Model", code(found.model)), ("Dataset", code(found.dataset))])
    return framed(table(["Rows ", *(f"{name} " for name in found.metrics)], [values]), known)


def _size(count: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:,.1f} {unit}"
    return f"{count} bytes"


@html_of.register
def _exported(done: Exported) -> str:
    rows = f"your rows, in {done.chunks:,} chunk(s)" if done.chunks else "no rows"
    parents = f" It also holds {done.parents} earlier run(s)." * bool(done.parents)
    trials = f" It has the runs of {done.trials:,} trial(s)." * bool(done.trials)
    holds = tag("p", f"It holds {rows}.{parents}{trials}")
    said = verdict(None, f"Exported {_size(done.bytes)}", holds)
    return framed(said, facts([("Manifest", code(done.manifest))]))


@html_of.register
def _exported_onnx(done: ExportedOnnx) -> str:
    checked = (
        f"In onnxruntime, on {done.stored_rows:,} stored and {done.made_rows:,} made-up rows, "
        f"the largest difference from predict is {done.largest_difference:.2g}."
    )
    said = verdict(None, f"Exported {_size(done.bytes)} of ONNX", tag("p", checked))
    return framed(said, facts([("Model", code(done.model)), ("Manifest", code(done.manifest))]))


@html_of.register
def _signature(made: Signature) -> str:
    state = "Checked against its key" if made.verified else "Not checked against its key"
    signer = ("Signed by", f"{made.signer}, at {made.signed}")
    return framed(facts([signer, ("Key", code(made.key)), ("File", made.file), ("State", state)]))


@html_of.register
def _stored_run(run: StoredRun) -> str:
    return _stored_runs(StoredRuns([run]))


@html_of.register
def _stored_runs(runs: StoredRuns) -> str:
    def cells(run: StoredRun) -> list[object]:
        when = run.finished[:16].replace("T", " ") if run.finished else "unfinished"
        name = "validation" if "validation" in (run.metrics or {}) else "train"
        scores = run.metrics and f"{name} {text.metrics_text(run.metrics.get(name, {}))}"
        tags = ", ".join(f"{key}={value}" for key, value in run.tags.items())
        what = [run.label, run.user, run.objective, run.rounds]
        return [code(run.run[:12]), when, *what, scores or None, tags]

    head = ["Run", "Finished", "Label", "User", "Objective", "Rounds ", "Metrics", "Tags"]
    return framed(table(head, list(map(cells, runs))) if runs else "The store holds no run.")


@html_of.register
def _collection(found: Collection) -> str:
    verb = "Would remove" if found.dry_run else "Removed"
    headline = f"{verb} {len(found.removed):,} object(s), {_size(found.bytes)}"
    folders = Counter(name.partition("/")[0] for name in found.removed)
    details = [f"{count:,} in {folder}" for folder, count in sorted(folders.items())]
    if found.running_jobs:
        details.append(f"Spared what {found.running_jobs} running job(s) may need.")
    return framed(verdict(None, headline, bullets(details)))
