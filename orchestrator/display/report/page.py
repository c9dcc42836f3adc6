"""The report's page, which loads nothing and runs nothing: a verdict, and then the sections."""

from orchestrator.display import verdicts
from orchestrator.display.markup import Html, bullets, facts, tag
from orchestrator.display.report.sections import SECTIONS, Evidence, count
from orchestrator.display.views import code, style, verdict
from orchestrator.records.manifest import Manifest
from orchestrator.results.verdicts import Replay
from orchestrator.results.verification import Verification

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(evidence: Evidence) -> str:
    manifest = evidence.manifest
    result, provenance = manifest.result, manifest.provenance
    schema = result.inputs.dataset.layout
    title = f"Model of {', '.join(schema.columns[at].name for at in schema.positions('label'))}"
    objective = result.inputs.recipe.params.get("objective")
    byline = f"{objective}, run by {provenance.user} on {provenance.finished[:10]}"
    sections = [
        tag("section", tag("h2", heading), content)
        for heading, section in SECTIONS
        if (content := section(evidence)) is not None
    ]
    body = [
        tag("header", tag("h1", title), tag("p.muted", byline)),
        _verdict(evidence.verified, evidence.replayed),
        verdict(None, f"Guarantee: {result.inputs.guarantee}", tag("p", _promise(manifest))),
        facts([("Model", code(result.model.digest)), ("Manifest", code(evidence.digest))]),
        sections,
    ]
    head = tag("head", _HEAD, tag("title", title), style("views.css"), style("report/report.css"))
    return f"<!doctype html>\n{tag('html', head, tag('body.orchestrator', body), lang='en')}\n"


def _verdict(verified: Verification, replayed: Replay | None) -> Html:
    if not verified.ok:
        return verdict(False, "Not verified", bullets(verified.problems[:20]))
    hashes = (
        f"The manifest, the model and its {count(verified.chunks, 'chunk')} match their hashes."
    )
    if replayed is None:
        gap = "The run was not trained again for this report."
        return verdict(True, "Verified, not replayed", tag("p", f"{hashes} {gap}"))
    identical, (first, *others) = verdicts.verdict(replayed)
    if identical:
        ranks = count(replayed.ranks, "rank")
        first = f"Training again, on {ranks}, gave the recorded trees and metrics in every round."
    headline = "Replayed: identical" if identical else "Replayed: not identical"
    return verdict(identical, headline, tag("p", hashes), tag("p", first), bullets(others))


def _promise(manifest: Manifest) -> str:
    inputs = manifest.result.inputs
    given = f"XGBoost {inputs.xgboost} and device {inputs.device}"
    if layout := inputs.pinned:
        ranks, threads = count(layout.ranks, "rank"), count(layout.threads, "thread")
        where = f"on {ranks} of {threads}, with this build of {given}"
    else:
        where = f"on any number of workers and threads, with {given}"
    return f"In any row order, these rows and this recipe give this model byte for byte, {where}."
