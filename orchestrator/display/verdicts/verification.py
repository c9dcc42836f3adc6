"""A verification's verdict in words."""

from orchestrator.errors import quoted
from orchestrator.results.verification import Signature, Verification


def verification_lines(found: Verification) -> list[str]:
    signatures = [f"  {signature_line(each)}" for each in found.signatures]
    gaps = f"Not checked: {'; '.join(found.not_checked)}." * bool(found.not_checked)
    if found.ok:
        headline = f"Verified: manifest {found.manifest}, its model and {found.chunks} chunk(s)."
        return [f"{headline} {gaps}".rstrip(), *signatures]
    return ["Not verified:", *(f"  {line}" for line in found.problems), *signatures]


def signature_line(signature: Signature) -> str:
    who = f"{quoted(signature.signer)} on {signature.signed[:10]}"
    key = f"key {signature.key[:12]}" if signature.key else "a key that it does not name"
    on = f" It is on run {signature.parent[:12]}, which this continues." if signature.parent else ""
    if signature.verified:
        return f"Signed with {key}, by {who}.{on}"
    return f"Unverified: a signature that claims to be by {who}, with {key}.{on}"
