"""The report's page, which loads nothing and runs nothing: an overview, and then the sections.

To add a section, write its function and list it in `SECTIONS`.
"""

from collections.abc import Callable

from orchestrator.display.assessment import (
    confusion,
    explanations,
    metrics,
    outcomes,
    segments,
    stability,
)
from orchestrator.display.markup import document, tag
from orchestrator.records.manifest import Manifest
from orchestrator.reporting import checks, commands, folds, record
from orchestrator.reporting.evidence import CLAIMED, Evidence
from orchestrator.reporting.overview import overview, warnings_in_full
from orchestrator.results.assessment import ModelValidation

Section = Callable[[Evidence], object]


def _if_assessed(section: Callable[[ModelValidation], object]) -> Section:
    return lambda evidence: evidence.assessment and section(evidence.assessment)


SECTIONS: list[tuple[str, Section]] = [
    ("Warnings", warnings_in_full),
    ("Metrics", _if_assessed(metrics.by_set)),
    ("Quantile coverage", _if_assessed(metrics.coverage)),
    ("Ranking by cutoff", _if_assessed(metrics.cutoffs)),
    ("Calibration", _if_assessed(outcomes.calibration)),
    ("Before and after calibration", record.calibration),
    ("Separation", _if_assessed(outcomes.separation)),
    ("Confusion matrix", _if_assessed(confusion.confusion_matrix)),
    ("Residuals", _if_assessed(outcomes.residuals)),
    ("Segments", _if_assessed(segments.by_segment)),
    ("Stability", _if_assessed(stability.section)),
    ("The sets", _if_assessed(stability.sets)),
    ("What the model uses", lambda e: explanations.section(e.assessment, e.importance)),
    ("Search", record.search),
    ("Training", record.training),
    ("Lineage", record.lineage),
    ("Columns", record.columns),
    ("Recipe", record.recipe),
    ("Environment", record.environment),
    ("Signatures", checks.signatures),
    ("Scope of the verdict", checks.scope),
    ("Check it yourself", commands.section),
]
"""Each heading and the function that makes its HTML, in page order. An empty one is left out."""
OF_FOLDS: list[tuple[str, Section]] = [
    ("Warnings", warnings_in_full),
    ("Folds", folds.splits),
    ("Metrics", folds.measured),
    ("Segments", folds.of_each(segments.by_segment)),
    ("Training", folds.training),
    ("Lineage of the last fold", record.lineage),
    ("Columns", record.columns),
    ("Recipe of the last fold", record.recipe),
    ("Environment", record.environment),
    ("Scope of the verdict", checks.scope),
    ("Check it yourself", commands.section),
]
"""The same for a cross-validation."""


def page(evidence: Evidence) -> str:
    inputs = evidence.manifest.result.inputs
    schema = inputs.dataset.table_schema
    labels = ", ".join(schema.columns[at].name for at in schema.positions("label"))
    title = f"{'Cross-validation' if evidence.cv else 'Model'} of {labels}"
    byline = [f"{inputs.recipe.params.get('objective')}, {_who(evidence)} ", CLAIMED]
    about = [tag("p.muted", byline), checks.signers(evidence), record.winner(evidence)]
    sections = [
        (heading, heading.lower().replace(" ", "-"), content)
        for heading, section in (OF_FOLDS if evidence.cv else SECTIONS)
        if (content := section(evidence))
    ]
    body = [
        tag("header", tag("h1", title), about),
        overview(evidence),
        tag("nav", [tag("a", heading, href=f"#{anchor}") for heading, anchor, _ in sections]),
        [
            tag("section", tag("h2", heading), content, id=anchor)
            for heading, anchor, content in sections
        ],
    ]
    return document(title, body)


def _who(evidence: Evidence) -> str:
    def by(manifest: Manifest) -> str:
        return f"by {manifest.provenance.user} on {manifest.provenance.finished[:10]}"

    if evidence.manifest.provenance.computed_by is None:
        return f"run {by(evidence.manifest)}"
    first = by(evidence.trainer) if evidence.trainer else "earlier"
    return f"trained {first}, and taken from the store {by(evidence.manifest)}"
