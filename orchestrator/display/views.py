"""Results as HTML, for a notebook and for the report."""

from functools import cache, singledispatch
from importlib.resources import files
from typing import Any

from orchestrator.display import plots, text
from orchestrator.display.markup import Html, bullets, facts, joined, table, tag
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Schema
from orchestrator.results.data import PreparedData, Profile
from orchestrator.results.differences import Diff
from orchestrator.results.verdicts import Audit, Replay, Verification
from orchestrator.results.view import HasNotebookView, html_of


@cache
def style(name: str) -> Html:
    return tag("style", Html(files(__package__).joinpath(name).read_text()))


def framed(*content: object) -> str:
    return str(joined([style("views.css"), tag("div.orchestrator", *content)]))


@html_of.register
def _(result: HasNotebookView) -> str:
    return framed(view(result))


def verdict(good: bool | None, headline: str, *details: object) -> Html:
    kind = {True: ".good", False: ".bad", None: ""}[good]
    return tag(f"div.verdict{kind}", tag("strong", headline), *details)


def code(content: object) -> Html:
    return tag("code", content)


def metrics_table(manifest: Manifest) -> Html:
    result = manifest.result
    names = list(next(iter(result.metrics.values()), ()))
    rows = [
        [name, f"{result.rows.get(name, 0):,}", *(text.number(found.get(n)) for n in names)]
        for name, found in result.metrics.items()
    ]
    return table(["Set", "Rows ", *(f"{name} " for name in names)], rows)


def columns_table(schema: Schema) -> Html:
    rows = [[column.name, column.role, column.kind] for column in schema.columns]
    if schema.sparse:
        rows.insert(0, [f"{schema.sparse:,} sparse features", "feature", "number"])
    return table(["Column", "Role", "Type"], rows)


@singledispatch
def view(result: Any) -> Html:
    """Of a run, unless a view below is for its type."""
    manifest: Manifest = result.manifest
    rows = [(name.capitalize(), value) for name, value in text.run_facts(manifest)]
    shown = [(name, code(value) if at < 3 else value) for at, (name, value) in enumerate(rows)]
    charts = tag("div.charts", plots.learning_curves(manifest))
    return joined([facts(shown), metrics_table(manifest), charts])


@view.register
def _(data: PreparedData) -> Html:
    size = f"{data.rows:,} rows in {len(data.dataset.chunks):,} chunk(s)"
    known = facts([("Dataset", code(data.id)), ("Size", size), ("Store", data.store)])
    return joined([known, columns_table(data.dataset.layout)])


@view.register
def _(profile: Profile) -> Html:
    headline, rows = text.profile_parts(profile)
    head = ["Column", "Role", "Type", "Missing ", "Levels "]
    warnings = verdict(None, "Warnings", bullets(profile.warnings)) if profile.warnings else None
    return joined([tag("strong", headline), table(head, rows), warnings])


@view.register
def _(replay: Replay) -> Html:
    lines = text.audit_lines(replay) if isinstance(replay, Audit) else text.replay_lines(replay)
    return verdict(replay.identical, lines[0], bullets(line.strip() for line in lines[1:]))


@view.register
def _(found: Verification) -> Html:
    lines = text.verification_lines(found)
    return verdict(found.ok, lines[0], bullets(line.strip() for line in lines[1:]))


@view.register
def _(diff: Diff) -> Html:
    parts = [
        verdict(
            diff.same_model or None, text.diff_headline(diff), bullets(text.diff_findings(diff))
        )
    ]
    for title, rows in text.diff_tables(diff).items():
        parts.append(table([title, "A", "B"], rows))
    return joined(parts)
