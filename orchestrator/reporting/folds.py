"""The page on a cross-validation: the folds side by side, and then each on its own."""

from collections.abc import Callable

from orchestrator.display import plots, text
from orchestrator.display.assessment import metrics
from orchestrator.display.markup import Html, charts_of, folded, numbers_table, table, tag
from orchestrator.records.manifest import Manifest
from orchestrator.reporting.evidence import Evidence, claimed
from orchestrator.results.assessment import ModelValidation


def figures(evidence: Evidence) -> list[Html]:
    """Give the folds' metrics. Unless a check has computed them again, they are only claimed."""
    assert evidence.cv is not None
    results = [manifest.result for manifest, _ in evidence.folds]
    listed = numbers_table(text.fold_rows(evidence.cv.result, results))
    measured = all(each and "validation" in each.confirmed for _, each in evidence.folds)
    is_checked = evidence.verified.ok and (measured or "validation" in evidence.scored)
    heading = tag("h2", f"On the held rows of {len(results)} folds")
    return [heading, listed if is_checked else claimed(listed)]


def splits(evidence: Evidence) -> Html:
    rows = []
    for fold, (manifest, _) in enumerate(evidence.folds):
        result = manifest.result
        keys = result.inputs.recipe.plain().get("split", {})
        split = ", ".join(f"{key}: {text.value(value)}" for key, value in keys.items())
        rows.append([str(fold), split, f"{result.model.rounds:,}", result.run[:12]])
    return table(["Fold", "Split", "Rounds ", "Run"], rows)


def of_each(section: Callable[[ModelValidation], object]) -> Callable[[Evidence], object]:
    """Return a section that has `section` for each fold that was measured."""

    def each(evidence: Evidence) -> list[Html]:
        contents = [assessment and section(assessment) for _, assessment in evidence.folds]
        return [folded(f"Fold {at}", content) for at, content in enumerate(contents) if content]

    return each


def measured(evidence: Evidence) -> object:
    reason = f"The folds were not measured for this page. {evidence.why_not_assessed}"
    return of_each(metrics.by_set)(evidence) or tag("p", reason)


def training(evidence: Evidence) -> object:
    def curves(fold: int, manifest: Manifest) -> Html:
        return folded(f"Fold {fold}", charts_of(plots.learning_curves(manifest)))

    drawn = [curves(fold, manifest) for fold, (manifest, _) in enumerate(evidence.folds)]
    return drawn if evidence.replayed and evidence.replayed.identical else claimed(drawn)
