"""A case as a user would run it, through `train` and `audit`."""

import orchestrator
from benchmarks.campaign.cases import case
from orchestrator.events import ignore


def run_in_store(number, client, store, workers=1):
    """Return what the check finds wrong, how many rounds were repaired, and if it judged all."""
    data, label, roles, recipes = case(number)
    where, run = {"client": client, "store": store, "progress": ignore}, None
    for settings in recipes:
        run = orchestrator.train(data, label, **roles, **settings, parent=run, workers=1, **where)
    verdict = orchestrator.audit(run, rounds="all", independent=True, workers=workers, **where)
    problems = [] if verdict.identical else [*map(str, verdict.flaws), *map(str, verdict.changes)]
    unjudged = any("the choice at" in gap for gap in verdict.not_checked)
    return problems, len(run.manifest.result.repairs), not unjudged
