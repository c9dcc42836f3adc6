"""The notebook view of each result."""

import re
from collections import Counter

from orchestrator.display import findings, listing, markup, plots, text, verdicts
from orchestrator.display.assessment import metrics, outcomes
from orchestrator.display.markup import (
    Html,
    bullets,
    code,
    facts,
    joined,
    table,
    tag,
    unbroken,
    verdict_box,
)
from orchestrator.display.notebook_frame import file_link, framed
from orchestrator.records.base import Record
from orchestrator.records.cautions import cautions
from orchestrator.records.locations import without_secrets
from orchestrator.records.manifest import Manifest
from orchestrator.records.view import html_of
from orchestrator.records.wording import in_python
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

_MOST_SEGMENTS = 24


@html_of.register
def run_view(manifest: Manifest) -> str:
    rows = [(name.capitalize(), value) for name, value in text.run_facts(manifest)]
    shown = [(name, code(value) if at < 3 else value) for at, (name, value) in enumerate(rows)]
    charts = tag("div.charts", plots.learning_curves(manifest))
    warnings = _warnings(cautions(manifest.provenance.warnings, manifest.provenance.overlap))
    return framed(facts(shown), plots.metrics_table(manifest), warnings, charts)


def _warnings(lines: list[str]) -> Html | None:
    return verdict_box(None, "Warnings", bullets(map(in_python, lines))) if lines else None


@html_of.register
def _record(record: Record) -> str:
    """List what a workflow, or a part of a manifest, sets. A long value is cut short."""

    def line(name: str, value: object) -> Html:
        return tag(
            "div",
            name and f"{name}: ",
            code(text.value(without_secrets(text.value(value, 10_000)), 300)),
        )

    rows = []
    for key, value in record.model_dump(mode="json", exclude_defaults=True).items():
        parts = value.items() if isinstance(value, dict) and value else [("", value)]
        rows.append((key, [line(*part) for part in parts]))
    return framed(facts(rows))


@html_of.register
def _prepared_data(data: PreparedData) -> str:
    size = f"{data.rows:,} rows in {len(data.dataset.chunks):,} chunk(s)"
    known = facts([("Dataset", code(data.id)), ("Size", size), ("Store", data.store)])
    types = data.origin.types if data.origin else None
    return framed(known, plots.columns_table(data.dataset.table_schema, types))


@html_of.register
def _profile(profile: Profile) -> str:
    headline, rows = text.profile_parts(profile)
    head = ["Column", "Role", "Type", "Missing ", "Levels "]
    return framed(tag("strong", headline), table(head, rows), _warnings(cautions(profile.warnings)))


@html_of.register
def _verdict(result: Replay | Verification) -> str:
    good, (headline, *details) = verdicts.verdict(result)
    headline, stop, rest = headline.partition(". ")
    if rest:
        details.insert(0, rest)
    page = result.page and tag("p", tag("strong", "The report: "), file_link(result.page))
    warnings = findings.box(result.findings)
    colour = None if good and warnings else good
    box = verdict_box(colour, headline + stop, bullets(map(str.strip, details)))
    assessment = result.validation
    rows = assessment and text.metrics_by_set(assessment, assessment.main_metrics)
    return framed(warnings, box, page, rows and markup.numbers_table(rows))


@html_of.register
def _diff(diff: Diff) -> str:
    found = bullets(map(in_python, text.diff_findings(diff)))
    tables = [table([title, "A", "B"], rows) for title, rows in text.diff_tables(diff).items()]
    if diff.comparison:
        tables.insert(0, markup.numbers_table(text.comparison_rows(diff.comparison)))
    return framed(verdict_box(diff.same_model or None, text.diff_headline(diff), found), tables)


@html_of.register
def _assessment(assessment: ModelValidation) -> str:
    names = assessment.sets[assessment.deciding_set].metrics
    return framed(
        findings.box(assessment.findings),
        tag("p", "Model ", code(assessment.model[:12]), ", with 95% intervals"),
        markup.numbers_table(text.metrics_by_set(assessment, names)),
        tag("div", _deciding_charts(assessment)),
        [markup.numbers_table(rows, _MOST_SEGMENTS) for rows in text.segment_tables(assessment)],
        findings.notes(assessment.findings, assessment.notes, None),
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
    figures = []
    for section, most in sections.items():
        figures += re.findall(r"<figure\b.*?</figure>", joined([section(assessment)]), re.S)[:most]
    return list(map(Html, figures))


@html_of.register
def _evaluation(evaluation: Evaluation) -> str:
    values = [f"{evaluation.rows:,}", *map(text.number, evaluation.metrics.values())]
    known = facts([("Model", code(evaluation.model)), ("Dataset", code(evaluation.dataset))])
    return framed(table(markup.numeric(["Rows", *evaluation.metrics]), [values]), known)


def _size(count: int) -> str:
    from rich import filesize  # a served model imports this module, and has no rich

    return filesize.decimal(count)


@html_of.register
def _exported(exported: Exported) -> str:
    rows = f"your rows, in {exported.chunks:,} chunk(s)" if exported.chunks else "no rows"
    parents = f" It also holds {exported.parents} earlier run(s)." if exported.parents else ""
    trials = f" It has the runs of {exported.trials:,} trial(s)." if exported.trials else ""
    trials += f" It has the runs of {exported.folds:,} folds." if exported.folds else ""
    holds = tag("p", f"It holds {rows}.{parents}{trials}")
    box = verdict_box(None, f"Exported {_size(exported.bytes)}", holds)
    return framed(box, facts([("Manifest", code(exported.manifest))]))


@html_of.register
def _exported_onnx(exported: ExportedOnnx) -> str:
    checked = (
        f"In onnxruntime, on {exported.stored_rows:,} stored and {exported.made_rows:,} made-up "
        f"rows, the largest difference from predict is {exported.largest_difference:.2g}."
    )
    headline = f"Exported {_size(exported.bytes)} of ONNX"
    digests = [("Model", code(exported.model)), ("Manifest", code(exported.manifest))]
    return framed(verdict_box(None, headline, tag("p", checked)), facts(digests))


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
    titles, *rows = listing.stored_run_rows(runs)
    head = ["Rounds " if title == "rounds" else title[0].upper() + title[1:] for title in titles]
    listed = table(head, [[code(unbroken(run)), *cells] for run, *cells in rows])
    return framed(listed if runs else "The store holds no run.")


@html_of.register
def _collection(collection: Collection) -> str:
    verb = "Would remove" if collection.dry_run else "Removed"
    headline = f"{verb} {len(collection.removed):,} object(s), {_size(collection.bytes)}"
    folders = Counter(name.partition("/")[0] for name in collection.removed)
    details = [f"{count:,} in {folder}" for folder, count in sorted(folders.items())]
    if collection.running_jobs:
        details.append(f"Spared what {collection.running_jobs} running job(s) may need.")
    return framed(verdict_box(None, headline, bullets(details)))
