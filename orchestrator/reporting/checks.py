"""The verdict, and what it rests on: the digests, the guarantee, signatures and the gaps."""

from dataclasses import dataclass, replace

from orchestrator.display import text, verdicts
from orchestrator.display.markup import Html, bullets, code, facts, table, tag, verdict_box
from orchestrator.display.text import count
from orchestrator.errors import listed, quoted
from orchestrator.records.manifest import Manifest
from orchestrator.reporting.evidence import CLAIMED, Evidence
from orchestrator.results.verdicts import Audit, Replay, Signature


@dataclass(frozen=True)
class Check:
    passed: bool
    headline: str
    details: list[Html | None]


def made(evidence: Evidence) -> list[Check]:
    """Return the checks that were made for the page, with any that failed first."""
    verified, replayed, audited = evidence.verified, evidence.replayed, evidence.audited
    if not verified.ok:
        return [Check(False, "Not verified", [bullets(verified.problems[:20])])]
    what = f"The manifest, the model and its {count(verified.chunks, 'chunk')}"
    hashes = f"{what if verified.chunks else 'The manifest and the model'} match their hashes."
    checks = [_replayed(replayed, hashes)] if replayed else []
    if audited:
        checks.append(_audited(audited, None if replayed else hashes))
    gap = tag("p", f"{hashes} The run was not trained again for this report.")
    unreplayed = Check(True, "Verified, not replayed", [gap])
    return sorted(checks, key=lambda check: check.passed) or [unreplayed]


def _replayed(replayed: Replay, hashes: str) -> Check:
    identical, (first, *others) = verdicts.verdict(replace(replayed, not_checked=[]))
    if identical:
        ranks = count(replayed.ranks, "rank")
        first = f"Training again, on {ranks}, gave the recorded trees in every round."
    headline = "Replayed: identical" if identical else "Replayed: not identical"
    return Check(identical, headline, [tag("p", f"{hashes} {first}"), _causes(replayed, others)])


def _audited(audited: Audit, hashes: str | None) -> Check:
    passed, (first, *others) = verdicts.verdict(replace(audited, not_checked=[], checked=[]))
    headline = f"Independent check: {'passed' if passed else 'failed'}"
    opening = tag("p", hashes and f"{hashes} ", first)
    return Check(passed, headline, [opening, _causes(audited, others)])


def _causes(check: Replay, lines: list[str]) -> Html | None:
    """List a verdict's details. What the packages and the hardware were is only claimed."""
    was = [str(change) for change in check.changes if change.kind in ("packages", "hardware")]
    return bullets([line, " ", CLAIMED] if any(w in line for w in was) else line for line in lines)


def scope(evidence: Evidence) -> list[object]:
    manifest = evidence.manifest
    guarantee = f"Guarantee: {manifest.result.inputs.guarantee}"
    model = "Last fold's model" if evidence.cv else "Model"
    digests = [(model, code(manifest.result.model.digest)), ("Manifest", code(evidence.digest))]
    checked = evidence.audited and bullets(map(_sentence, evidence.audited.checked))
    return [
        _gaps(evidence),
        checked and verdict_box(None, "Checked independently", checked),
        verdict_box(None, guarantee, tag("p", _promise(manifest))),
        facts(digests),
    ]


def _sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


def _gaps(evidence: Evidence) -> Html:
    items = map(_sentence, evidence.not_checked)
    marks = tag("p.muted", "On this page, what only the manifest says is marked ", CLAIMED, ".")
    return verdict_box(None, "Not checked", bullets(items), _confirmed(evidence), marks)


def _confirmed(evidence: Evidence) -> Html | None:
    """Name the metrics that the checks leave open, but that the assessment has confirmed."""
    names = [quoted(name) for name in evidence.confirmed if name not in evidence.scored]
    if not names:
        return None
    return tag(
        "p",
        f"The recorded final metrics of {', '.join(names)} are an exception: they were computed "
        "again from the model and the rows, and agree.",
    )


def _promise(manifest: Manifest) -> str:
    inputs = manifest.result.inputs
    engine = f"XGBoost {inputs.xgboost} and device {inputs.device}"
    layout = inputs.pinned
    if layout:
        ranks, threads = count(layout.ranks, "rank"), count(layout.threads, "thread")
        where = f"on {ranks} of {threads}, with this build of {engine}"
    else:
        where = f"on any number of workers and threads, with {engine}"
    return f"In any row order, these rows and this recipe give this model byte for byte, {where}."


def _signer(signature: Signature) -> str:
    name, parent = text.value(signature.signer), signature.parent
    return f"{name}, on the earlier run {parent[:12]}" if parent else name


def signers(evidence: Evidence) -> Html | None:
    """Name those whose signature on this manifest was verified with a key that was given."""
    verified = (each for each in evidence.verified.signatures if each.verified and not each.parent)
    names = [text.value(each.signer, 40) for each in verified]
    if not names:
        return None
    keys = "the key" if len(names) == 1 else "the keys"
    return tag("p", "Signed by ", tag("strong", listed(names, 5)), f", with {keys} given.")


def signatures(evidence: Evidence) -> list[Html | None] | None:
    ordered = sorted(evidence.verified.signatures, key=lambda each: not each.verified)
    if not ordered:
        return None
    states = {True: tag("strong", "Verified"), False: tag("span.claim", "unverified")}
    rows = [
        [states[each.verified], _signer(each), each.signed[:10], code(each.key[:64])]
        for each in ordered
    ]
    meaning = (
        "A verified signature shows that the key's holder vouched for this manifest, with all "
        "that it claims. Anyone can write an unverified one, under any name."
    )
    return [table(["Signature", "Signer", "Date", "Key"], rows, 50), tag("p.muted", meaning)]
