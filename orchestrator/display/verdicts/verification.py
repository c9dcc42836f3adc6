"""A verification's verdict in words."""

from orchestrator.results.verification import Verification


def verification_lines(found: Verification) -> list[str]:
    if found.ok:
        return [f"Verified: manifest {found.manifest}, its model and {found.chunks} chunk(s)."]
    return ["Not verified:", *(f"  {line}" for line in found.problems)]
