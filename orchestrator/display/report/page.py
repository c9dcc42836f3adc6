"""The report's page, which loads nothing and runs nothing: a verdict, and then the sections."""

from dataclasses import replace

from orchestrator.display import verdicts
from orchestrator.display.markup import Html, bullets, facts, tag
from orchestrator.display.report.evidence import CLAIMED, Evidence, count
from orchestrator.display.report.sections import SECTIONS
from orchestrator.display.views import code, style, verdict
from orchestrator.records.manifest import Manifest
from orchestrator.results.audits import Audit
from orchestrator.results.verdicts import Replay

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(evidence: Evidence) -> str:
    manifest = evidence.manifest
    result = manifest.result
    schema = result.inputs.dataset.layout
    title = f"Model of {', '.join(schema.columns[at].name for at in schema.positions('label'))}"
    objective = result.inputs.recipe.params.get("objective")
    byline = [f"{objective}, {_who(evidence)} ", CLAIMED]
    sections = [
        tag("section", tag("h2", heading), content)
        for heading, section in SECTIONS
        if (content := section(evidence)) is not None
    ]
    body = [
        tag("header", tag("h1", title), tag("p.muted", byline)),
        _verdicts(evidence),
        _gaps(evidence),
        verdict(None, f"Guarantee: {result.inputs.guarantee}", tag("p", _promise(manifest))),
        facts([("Model", code(result.model.digest)), ("Manifest", code(evidence.digest))]),
        sections,
    ]
    head = tag("head", _HEAD, tag("title", title), style("views.css"), style("report/report.css"))
    return f"<!doctype html>\n{tag('html', head, tag('body.orchestrator', body), lang='en')}\n"


def _who(evidence: Evidence) -> str:
    def by(manifest: Manifest) -> str:
        return f"by {manifest.provenance.user} on {manifest.provenance.finished[:10]}"

    if evidence.manifest.provenance.computed_by is None:
        return f"run {by(evidence.manifest)}"
    first = by(evidence.trainer) if evidence.trainer else "earlier"
    return f"trained {first}, and taken from the store {by(evidence.manifest)}"


def _verdicts(evidence: Evidence) -> list[Html | None]:
    verified, replayed, audited = evidence.verified, evidence.replayed, evidence.audited
    if not verified.ok:
        return [verdict(False, "Not verified", bullets(verified.problems[:20]))]
    what = f"The manifest, the model and its {count(verified.chunks, 'chunk')}"
    hashes = f"{what if verified.chunks else 'The manifest and the model'} match their hashes."
    if signed := {each.key for each in verified.signatures if each.verified}:
        hashes += f" The manifest is signed with the {count(len(signed), 'key')} given."
    if replayed is None and audited is None:
        gap = "The run was not trained again for this report."
        return [verdict(True, "Verified, not replayed", tag("p", f"{hashes} {gap}"))]
    return [
        _replayed(replayed, hashes) if replayed else None,
        _audited(audited, None if replayed else hashes) if audited else None,
    ]


def _replayed(replayed: Replay, hashes: str) -> Html:
    identical, (first, *others) = verdicts.verdict(replace(replayed, not_checked=[]))
    if identical:
        ranks = count(replayed.ranks, "rank")
        first = f"Training again, on {ranks}, gave the recorded trees in every round."
    headline = "Replayed: identical" if identical else "Replayed: not identical"
    return verdict(
        identical, headline, tag("p", hashes), tag("p", first), _causes(replayed, others)
    )


def _audited(audited: Audit, hashes: str | None) -> Html:
    passed, (first, *others) = verdicts.verdict(replace(audited, not_checked=[]))
    headline = f"Independent check: {'passed' if passed else 'failed'}"
    return verdict(
        passed, headline, hashes and tag("p", hashes), tag("p", first), _causes(audited, others)
    )


def _causes(found: Replay, lines: list[str]) -> Html | None:
    """List a verdict's details. What the packages and the hardware were is only claimed."""
    was = [str(change) for change in found.changes if change.kind in ("packages", "hardware")]
    return bullets([line, " ", CLAIMED] if any(w in line for w in was) else line for line in lines)


def _gaps(evidence: Evidence) -> Html:
    items = (f"{gap[:1].upper()}{gap[1:]}." for gap in evidence.not_checked)
    marks = tag("p.muted", "On this page, what only the manifest says is marked ", CLAIMED, ".")
    return verdict(None, "Not checked", bullets(items), marks)


def _promise(manifest: Manifest) -> str:
    inputs = manifest.result.inputs
    given = f"XGBoost {inputs.xgboost} and device {inputs.device}"
    if layout := inputs.pinned:
        ranks, threads = count(layout.ranks, "rank"), count(layout.threads, "thread")
        where = f"on {ranks} of {threads}, with this build of {given}"
    else:
        where = f"on any number of workers and threads, with {given}"
    return f"In any row order, these rows and this recipe give this model byte for byte, {where}."
