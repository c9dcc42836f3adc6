"""Results as HTML, for a notebook and for the report."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from orchestrator.display import plots, text, verdicts
from orchestrator.display.markup import Html, bullets, facts, joined, table, tag
from orchestrator.records.lineage import cautions
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Schema
from orchestrator.results.data import PreparedData, Profile
from orchestrator.results.differences import Diff
from orchestrator.results.verdicts import Replay
from orchestrator.results.verification import Verification
from orchestrator.results.view import HasNotebookView, html_of


@cache
def style(name: str) -> Html:
    return tag("style", Html(files(__package__).joinpath(name).read_text()))


def framed(*content: object) -> str:
    return str(joined([style("views.css"), tag("div.orchestrator", *content)]))


def verdict(good: bool | None, headline: str, *details: object) -> Html:
    kind = {True: ".good", False: ".bad", None: ""}[good]
    return tag(f"div.verdict{kind}", tag("strong", headline), *details)


def code(content: object) -> Html:
    return tag("code", content)


def metrics_table(manifest: Manifest, marks: Mapping[str, Html] | None = None) -> Html:
    """Build the table of the metrics. `marks` has what to put after some sets' names."""
    result = manifest.result
    names = list(next(iter(result.metrics.values()), ()))
    rows = [
        [
            [name, (marks or {}).get(name)],
            f"{result.rows.get(name, 0):,}",
            *(text.number(found.get(n)) for n in names),
        ]
        for name, found in result.metrics.items()
    ]
    return table(["Set", "Rows ", *(f"{name} " for name in names)], rows)


def columns_table(schema: Schema) -> Html:
    rows = [[column.name, column.role, column.kind] for column in schema.columns]
    if schema.sparse:
        rows.insert(0, [f"{schema.sparse:,} sparse features", "feature", "number"])
    return table(["Column", "Role", "Type"], rows)


@html_of.register(HasNotebookView)
def _run(run: Any) -> str:
    """Show a Run. It is the default, since that class lies in a layer above this one."""
    rows = [(name.capitalize(), value) for name, value in text.run_facts(run.manifest)]
    shown = [(name, code(value) if at < 3 else value) for at, (name, value) in enumerate(rows)]
    charts = tag("div.charts", plots.learning_curves(run.manifest))
    noticed = bullets(cautions(run.manifest.provenance.warnings, run.manifest.provenance.overlap))
    warnings = noticed and verdict(None, "Warnings", noticed)
    return framed(facts(shown), metrics_table(run.manifest), warnings, charts)


@html_of.register
def _prepared_data(data: PreparedData) -> str:
    size = f"{data.rows:,} rows in {len(data.dataset.chunks):,} chunk(s)"
    known = facts([("Dataset", code(data.id)), ("Size", size), ("Store", data.store)])
    return framed(known, columns_table(data.dataset.layout))


@html_of.register
def _profile(profile: Profile) -> str:
    headline, rows = text.profile_parts(profile)
    head = ["Column", "Role", "Type", "Missing ", "Levels "]
    warnings = verdict(None, "Warnings", bullets(profile.warnings)) if profile.warnings else None
    return framed(tag("strong", headline), table(head, rows), warnings)


@html_of.register
def _verdict(found: Replay | Verification) -> str:
    good, (headline, *details) = verdicts.verdict(found)
    return framed(verdict(good, headline, bullets(map(str.strip, details))))


@html_of.register
def _diff(diff: Diff) -> str:
    findings = bullets(text.diff_findings(diff))
    tables = [table([title, "A", "B"], rows) for title, rows in text.diff_tables(diff).items()]
    if diff.comparison:
        head, *rows = text.contest_rows(diff.comparison)
        tables.insert(0, table([head[0], *(f"{title} " for title in head[1:])], rows))
    return framed(verdict(diff.same_model or None, text.diff_headline(diff), findings), tables)
