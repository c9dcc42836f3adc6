"""The report's page, which loads nothing and runs nothing: an overview, and then the sections."""

from orchestrator.display.markup import Html, tag
from orchestrator.display.report.evidence import CLAIMED, Evidence
from orchestrator.display.report.overview import overview
from orchestrator.display.report.sections import SECTIONS
from orchestrator.display.views import style
from orchestrator.records.manifest import Manifest

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(evidence: Evidence) -> str:
    inputs = evidence.manifest.result.inputs
    schema = inputs.dataset.table_schema
    title = f"Model of {', '.join(schema.columns[at].name for at in schema.positions('label'))}"
    byline = [f"{inputs.recipe.params.get('objective')}, {_who(evidence)} ", CLAIMED]
    sections = [
        (heading, heading.lower().replace(" ", "-"), content)
        for heading, section in SECTIONS
        if (content := section(evidence))
    ]
    body = [
        tag("header", tag("h1", title), tag("p.muted", byline)),
        overview(evidence),
        tag("nav", [tag("a", heading, href=f"#{anchor}") for heading, anchor, _ in sections]),
        [
            tag("section", tag("h2", heading), content, id=anchor)
            for heading, anchor, content in sections
        ],
    ]
    head = tag(
        "head", _HEAD, tag("title", title), style("report/tables.css"), style("report/report.css")
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _who(evidence: Evidence) -> str:
    def by(manifest: Manifest) -> str:
        return f"by {manifest.provenance.user} on {manifest.provenance.finished[:10]}"

    if evidence.manifest.provenance.computed_by is None:
        return f"run {by(evidence.manifest)}"
    first = by(evidence.trainer) if evidence.trainer else "earlier"
    return f"trained {first}, and taken from the store {by(evidence.manifest)}"
