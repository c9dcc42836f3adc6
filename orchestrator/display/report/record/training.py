"""How the training went: the search, the recorded metrics, the curves, repairs and restarts."""

from orchestrator.display import plots, searches, views
from orchestrator.display.markup import Html, joined, table, tag
from orchestrator.display.report.evidence import CLAIMED, Evidence, claimed
from orchestrator.display.report.parts import charts_of, figure
from orchestrator.records.manifest import Manifest


def search(evidence: Evidence) -> Html | None:
    if evidence.search is None:
        return None
    reading = "Each dot is a trial. Where the dots slope, that parameter mattered to the metric."
    trials = joined([searches.section(evidence.search), tag("p.muted", reading)])
    return trials if evidence.replayed and evidence.replayed.identical else claimed(trials)


def recorded_metrics(evidence: Evidence) -> Html:
    """Build the table of the manifest's metrics, and mark those that nothing computed again."""
    confirmed = evidence.validation.confirmed if evidence.validation else []
    unscored = evidence.manifest.result.metrics.keys() - evidence.scored - {*confirmed}
    return views.metrics_table(evidence.manifest, dict.fromkeys(unscored, joined([" ", CLAIMED])))


def section(evidence: Evidence) -> list[Html | None]:
    manifest = evidence.manifest
    curves = "After each round. A gap that widens between the sets is a sign of overfitting."
    leaves = "A sudden rise means that a round blew up. Repairs are marked."
    charts = charts_of(
        [
            figure(curve, None if at else curves)
            for at, curve in enumerate(plots.learning_curves(manifest))
        ],
        figure(plots.leaf_sizes(manifest), leaves),
    )
    rounds = [charts, _incidents(manifest)]
    # The model holds no trees past its best round, so only a replay reaches those rounds.
    ends_at_best = len(manifest.result.history) == manifest.result.model.rounds
    reached = ends_at_best or (evidence.replayed and evidence.replayed.identical)
    # With no validation, the recorded metrics are at the top of the page.
    metrics = recorded_metrics(evidence) if evidence.validation else None
    return [metrics, *(rounds if reached and "train" in evidence.scored else [claimed(rounds)])]


def _incidents(manifest: Manifest) -> Html:
    result, provenance = manifest.result, manifest.provenance
    rows: list[tuple[int, object, str]] = [
        *((r.round, f"Repaired with eta={r.eta:g}", r.reason) for r in result.repairs),
        *((r.from_round, ["Restarted ", CLAIMED], r.reason) for r in provenance.restarts),
        *((at, "Flagged", "a leaf far outside the usual size") for at in result.flagged_rounds),
    ]
    if provenance.resumed_from is not None:
        cause = "an earlier command left a checkpoint"
        rows.append((provenance.resumed_from, ["Resumed ", CLAIMED], cause))
    if not rows:
        return tag("p.muted", "The manifest records no repair, flag or restart.")
    return table(["Round ", "Event", "Cause"], sorted(rows, key=lambda row: row[0]), 50)
