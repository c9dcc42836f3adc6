"""A case as a user would run it, through `train` and `audit`."""

import orchestrator
from benchmarks.campaign.cases import case
from orchestrator.events import ignore


def run_in_store(number, client, store, workers=1):
    """Return what the check finds wrong, how many rounds were repaired, and if it judged all."""
    drawn, run = case(number), None
    common = {"client": client, "store": store, "progress": ignore, **drawn.code}
    data = {"data": drawn.features, "label": drawn.label, **drawn.roles}
    for settings in drawn.recipes:
        run = orchestrator.train(**data, **settings, parent=run, workers=1, **common)
    verdict = orchestrator.audit(run, rounds="all", independent=True, workers=workers, **common)
    found = [*map(str, verdict.flaws), *map(str, verdict.changes)]
    problems = [] if verdict.identical else found or [str(verdict)]
    unjudged = any("the choice at" in gap for gap in verdict.not_checked)
    return problems, len(run.manifest.result.repairs), not unjudged
