"""The sections of the report. To add one, write its function and list it in `SECTIONS`."""

from collections.abc import Callable

from orchestrator.display.report import commands
from orchestrator.display.report.assessment import (
    confusion,
    explanations,
    metrics,
    outcomes,
    segments,
    stability,
)
from orchestrator.display.report.evidence import Evidence
from orchestrator.display.report.record import checks, lineage, setup, training
from orchestrator.results.assessment import ModelValidation

Section = Callable[[Evidence], object]


def _if_validated(section: Callable[[ModelValidation], object]) -> Section:
    return lambda evidence: evidence.validation and section(evidence.validation)


SECTIONS: list[tuple[str, Section]] = [
    ("Metrics", _if_validated(metrics.section)),
    ("Quantile coverage", _if_validated(metrics.coverage)),
    ("Ranking by cutoff", _if_validated(metrics.cutoffs)),
    ("Calibration", _if_validated(outcomes.calibration)),
    ("Separation", _if_validated(outcomes.separation)),
    ("Confusion matrix", _if_validated(confusion.section)),
    ("Residuals", _if_validated(outcomes.residuals)),
    ("Segments", _if_validated(segments.section)),
    ("Stability", _if_validated(stability.section)),
    ("The sets", _if_validated(stability.sets)),
    ("What the model uses", explanations.section),
    ("Search", training.search),
    ("Training", training.section),
    ("Lineage", lineage.section),
    ("Columns", lineage.columns),
    ("Recipe", setup.recipe),
    ("Environment", setup.environment),
    ("Signatures", checks.signatures),
    ("Scope of the verdict", checks.section),
    ("Check it yourself", commands.section),
]
"""Each heading and the function that makes its HTML, in page order. An empty one is left out."""
