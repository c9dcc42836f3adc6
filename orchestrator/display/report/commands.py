"""The commands with which a reader of the report checks it."""

import shlex

from orchestrator.display.markup import Html, tag
from orchestrator.display.report.evidence import Evidence
from orchestrator.records.packages import recreating_command


def section(evidence: Evidence) -> list[list[Html]]:
    manifest, target = evidence.manifest, shlex.quote(evidence.whereabouts.target)
    verify = f"orchestrator verify {target} --expect {evidence.digest}"
    allow = " --allow-code" * bool(manifest.result.inputs.recipe.custom)
    steps = {
        "Train it again, and compare every round:": f"orchestrator replay {target}{allow}",
        "Rehash it, against the digest on this page:": verify,
        "Install the recorded packages:": recreating_command(manifest),
    }
    if evidence.verified.signatures:
        signed = f"orchestrator verify {target} --key PUBLIC.pem"
        steps["Check a signature, with a key that its signer gave you:"] = signed
    return [[tag("p", what), tag("pre", tag("code", line))] for what, line in steps.items()]
