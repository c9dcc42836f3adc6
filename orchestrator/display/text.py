"""Results as lines of plain text, and as tables of text that a notebook and the report show too.

A table's first row has its headings. No record is imported at the start, since --help loads this.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.records.base import Metrics
    from orchestrator.records.cv_manifest import CvResult
    from orchestrator.records.lineage import SourceFile, Upstream
    from orchestrator.records.manifest import Manifest, Provenance, Result
    from orchestrator.records.search_manifest import SearchResult
    from orchestrator.records.workflow import Review
    from orchestrator.results.assessment import Estimate, ModelValidation
    from orchestrator.results.data import Profile
    from orchestrator.results.differences import Comparison, Diff


_MOST_MOVED = 5


def printable(text: str) -> str:
    """Return `text` as one line, with its control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number(amount: float | None) -> str:
    return "undefined" if amount is None else format(amount, ".6g")


def value(setting: object, limit: int = 200) -> str:
    """Spell a value as a workflow would, cut off after `limit` characters."""
    text = setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False)
    return f"{text[:limit]}..." if len(text) > limit else text


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def cut_short(lines: list[str], most: int) -> list[str]:
    """Return the first `most` lines, and one that counts the others."""
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]


def _with_interval(estimate: Estimate) -> str:
    if estimate.value is None:
        return "undefined"
    interval = "" if estimate.low is None else f" ({estimate.low:.4g} to {estimate.high:.4g})"
    return f"{estimate.value:.4g}{interval}"


def metrics_text(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(f"{name} {number(score)}" for name, score in metrics.items())


def round_note(metrics: Mapping[str, Mapping[str, float | None]]) -> str:
    """Return a round's metrics on one set, to stand beside the progress bar."""
    name = "validation" if "validation" in metrics else list(metrics)[-1]
    return f"{name} {metrics_text(metrics[name])}"


def aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"{name:{width}}  {value}" for name, value in rows]


def columns(rows: list[list[str]]) -> list[str]:
    """Align a table by the width on a terminal, where a character such as 杉 takes two places."""
    from rich.cells import cell_len, set_cell_size

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def run_facts(manifest: Manifest) -> list[tuple[str, str]]:
    result, ranks = manifest.result, len(manifest.provenance.ranks)
    trained, kept = len(result.history), result.model.rounds
    rows = [
        ("model", result.model.digest),
        ("manifest", manifest.digest),
        ("run", result.run),
        ("guarantee", f"{result.inputs.guarantee}, trained on {ranks} rank(s)"),
        ("rounds", f"{kept}" + (f", the best of {trained}" if kept < trained else "")),
    ]
    if manifest.provenance.refit:
        rows.append(("refitted", manifest.provenance.refit.description))
    if result.model.calibration:
        rows.append(("calibrated", result.model.calibration.description))
    if result.inputs.recipe.threshold:
        rows.append(("threshold", f"{result.inputs.recipe.threshold:g}"))
    if result.repairs:
        rows.append(("repaired", "round(s) " + ", ".join(str(r.round) for r in result.repairs)))
    custom = result.inputs.recipe.custom
    if custom:
        functions = {"own objective": custom.objective, "own metric": custom.metric}
        rows += [(name, f"{f.path}, hash {f.sha256[:12]}") for name, f in functions.items() if f]
    parent = result.inputs.parent
    if parent:
        what = "the external model" if parent.external else "run"
        rows.append(("continues", f"{what} {parent.run[:12]}, of {parent.rounds} round(s)"))
    return rows


def sources_of(provenance: Provenance) -> list[SourceFile]:
    """Return the files that a run read, and those that its stored tables were made from."""
    prepared = (provenance.prepared or {}).items()
    earlier = [f.model_copy(update={"set": name}) for name, o in prepared for f in o.sources]
    return earlier + provenance.sources


def upstream_of(provenance: Provenance) -> list[Upstream]:
    lists = [*(each.upstream for each in (provenance.prepared or {}).values()), provenance.upstream]
    return list(dict.fromkeys(file for files in lists for file in files or ()))


def filters_of(provenance: Provenance) -> Iterator[tuple[str, str]]:
    """Yield a heading and the conditions of each filter that the run's rows have passed."""
    data, prepared = provenance.workflow.data, (provenance.prepared or {}).items()
    filters = {f"Filter when {name} was stored": origin.filter for name, origin in prepared}
    read = any(file.set == "train" for file in provenance.sources)
    for heading, alternatives in (filters | {"Filter": data.filter if read else None}).items():
        if alternatives:
            spelled = ([f"{c} {op} {value(v)}" for c, op, v in terms] for terms in alternatives)
            yield heading, " or ".join(map(" and ".join, spelled))


def who_ran(manifest: Manifest, trainer: Manifest | None) -> list[tuple[str, str]]:
    """Return who finished a run and when. For a cached run, that is also who trained it."""
    finished = f"{manifest.provenance.finished}, by {manifest.provenance.user}"
    first = manifest.provenance.computed_by
    if first is None:
        return [("finished", finished)]
    who = trainer and f"{trainer.provenance.finished}, by {trainer.provenance.user}"
    return [
        ("trained", f"{who or 'earlier'}, with manifest {first[:12]}"),
        ("finished", f"{finished}, who took it from the store"),
    ]


def run_lines(
    manifest: Manifest, trainer: Manifest | None = None, *, in_full: bool = False
) -> list[str]:
    result, provenance = manifest.result, manifest.provenance
    rows = run_facts(manifest)
    for name, metrics in result.metrics.items():
        rows.append((name, f"{result.rows.get(name, 0):,} rows  {metrics_text(metrics)}"))
    if in_full:
        from orchestrator.records.cautions import cautions

        sources = [" ".join(file.description.splitlines()) for file in sources_of(provenance)]
        inputs, schema = result.inputs, result.inputs.dataset.table_schema
        objective = inputs.recipe.params.get("objective")
        rows += [
            ("objective", f"{objective}, XGBoost {inputs.xgboost}, {inputs.device}"),
            ("dataset", f"{inputs.dataset.id}, {len(schema.features):,} feature(s)"),
            *(("source" if at < 5 else "", line) for at, line in enumerate(cut_short(sources, 5))),
            *((heading.lower(), conditions) for heading, conditions in filters_of(provenance)),
            *(("upstream", file.location) for file in upstream_of(provenance)[:20]),
            *(("warning", text) for text in cautions(provenance.warnings, provenance.overlap)),
            *who_ran(manifest, trainer),
            *_review_rows(provenance.workflow.review),
            *((f"tag {key}", text) for key, text in provenance.tags.items()),
        ]
    return aligned(rows)


def _review_rows(review: Review | None) -> Iterator[tuple[str, str]]:
    if review:
        rows = [("purpose", review.purpose), ("owner", review.owner)]
        rows += [("limitation", text) for text in review.limitations or ()]
        rows.append(("metrics by", ", ".join(review.by or ())))
        yield from ((name, " ".join(text.split())) for name, text in rows if text)


def search_headline(result: SearchResult) -> str:
    states = Counter(trial.state for trial in result.trials)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    score = f"{result.search.metric} {number(result.trials[result.best].value)}"
    model = " The model is its refit on all rows." if result.refit else ""
    if result.search.folds:
        score = f"a mean {score} over {result.search.folds} folds"
        model = model or " The model is its last fold's. A refit trains one on all rows."
    trials = f"Trials by {result.search.sampler}: {counts}."
    return f"Trial {result.best} wins, with {score}. {trials}{model}"


def trial_rows(result: SearchResult) -> list[list[str]]:
    """Return a table of the trials, best first."""
    sign, names = -1 if result.maximize else 1, list(result.search.space)
    ranked = sorted(
        enumerate(result.trials),
        key=lambda p: (p[1].state != "complete", p[1].value is None, sign * (p[1].value or 0)),
    )
    steps = "folds" if result.search.folds else "rounds"
    rows = [["trial", "state", steps, str(result.search.metric), *names]]
    for at, trial in ranked:
        params = [value(trial.params.get(name), 40) for name in names]
        trained = len(trial.folds) if trial.folds else trial.rounds
        rows.append([str(at), trial.state, str(trained or ""), number(trial.value), *params])
    return rows


def fold_rows(result: CvResult, folds: list[Result]) -> list[list[str]]:
    """Return a table of the folds' metrics on their held rows, with the mean and the deviation."""
    names = list(result.metrics.get("validation", ()))

    def numbers(metrics: Metrics) -> list[str]:
        return [number(metrics.get("validation", {}).get(name)) for name in names]

    rows = [["fold", "train rows", "held rows", *names, "model"]]
    for at, fold in enumerate(folds):
        sizes = (f"{fold.rows.get(name, 0):,}" for name in ("train", "validation"))
        rows.append([str(at), *sizes, *numbers(fold.metrics), fold.model.digest[:12]])
    rows.append(["mean", "", "", *numbers(result.metrics), ""])
    rows.append(["std", "", "", *numbers(result.std), ""])
    return rows


def diff_headline(diff: Diff) -> str:
    if diff.same_model:
        return f"The same model: {diff.a}"
    if diff.a == diff.b and diff.first_difference is None:
        return f"The same trees ({diff.a[:12]}), but another calibration or threshold."
    if diff.a == diff.b:
        return f"The same predictions ({diff.a[:12]}), but other contributions."
    return f"Different models: A is {diff.a[:12]}, and B is {diff.b[:12]}."


def _comparison_findings(comparison: Comparison) -> Iterator[str]:
    first, where = comparison.metrics[0], f"On the table's {comparison.rows:,} rows"
    if first.better:
        yield f"{where}, {first.better} has the better {first.metric}."
    elif first.difference.low is None:
        yield f"{where}, the difference in {first.metric} has no interval to judge it by."
    else:
        yield f"{where}, the difference in {first.metric} may be chance."
    yield from comparison.notes


def comparison_rows(comparison: Comparison) -> list[list[str]]:
    """Return a table of both models' metrics on the same rows."""
    rows = [["On the same rows", "A", "B", "B less A", "95% interval", "Better"]]
    for each in comparison.metrics:
        change, low, high = each.difference.value, each.difference.low, each.difference.high
        gap = "undefined" if change is None else f"{change:+.3g}"
        interval = "-" if low is None else f"{low:+.3g} to {high:+.3g}"
        values = [number(each.a.value), number(each.b.value)]
        rows.append([each.metric, *values, gap, interval, each.better or "-"])
    return rows


def diff_findings(diff: Diff) -> Iterator[str]:
    if diff.comparison:
        yield from _comparison_findings(diff.comparison)
    for name, reason in diff.other_rows.items():
        advice = "" if diff.comparison else " To score both on one table, give it with --data."
        yield f"The recorded metrics of {name} are of different rows: {reason}.{advice}"
    for name, rows in diff.rows.items():
        counts = {"added": rows.added, "removed": rows.removed, "changed": rows.changed}
        changes = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n is not None)
        unsure = rows.changed is None and rows.added > 0 and rows.removed > 0
        hint = " With no id column, an edited row counts as one of each." if unsure else ""
        yield f"Rows of {name}, from A to B: {changes}, {rows.unchanged:,} unchanged.{hint}"
    at = diff.first_difference
    if at:
        place = f"round {at.round}, tree {at.tree}, node {at.node} ({at.path})"
        yield f"The first difference is in {place}. A has {at.a}. B has {at.b}."
    effect = diff.predictions
    if effect:
        share = effect.other_class
        flipped = "" if share is None else f", and {share:.2%} get another class"
        yield (
            f"On {effect.rows:,} rows of {effect.rows_of}, predictions move by "
            f"{effect.mean_change:.3g} on average and {effect.largest_change:.3g} at most{flipped}."
        )
    yield from diff.notes


def diff_tables(diff: Diff) -> dict[str, list[list[str]]]:
    def cell(entry: object) -> str:
        if isinstance(entry, list) and entry and all(isinstance(item, float) for item in entry):
            return value(", ".join(map(number, entry)), 60)
        if isinstance(entry, float):
            return number(entry)
        return "-" if entry is None else value(entry, 60)

    def name_of(title: str, name: str) -> str:
        unlike = title == "Metrics" and name.rpartition(" ")[0] in diff.other_rows
        return f"{name} (different rows)" if unlike else name

    titles = {
        "Recipe": diff.recipe,
        "Columns": diff.schema,
        "Environment": diff.environment,
        "Metrics": diff.metrics,
    }
    return {
        title: [[name_of(title, d.name), cell(d.a), cell(d.b)] for d in differences]
        for title, differences in titles.items()
        if differences
    }


def diff_lines(diff: Diff) -> list[str]:
    lines = [diff_headline(diff), *(f"  {finding}" for finding in diff_findings(diff))]
    if diff.comparison:
        lines += ["", *columns(comparison_rows(diff.comparison))]
    for title, rows in diff_tables(diff).items():
        indented = ([f"  {name}", a, b] for name, a, b in rows[:50])
        lines += ["", *columns([[title, "A", "B"], *indented])]
        if len(rows) > 50:
            lines.append(f"  and {len(rows) - 50:,} more")
    return lines


def type_text(kind: str, holds: str | None) -> str:
    """Return how a column is stored, and what it holds if that says more."""
    if holds is None or holds == "text":
        return kind
    return holds if kind in holds else f"{kind} ({holds})"


def profile_parts(profile: Profile) -> tuple[str, list[tuple[str, str, str, str, str]]]:
    """Return a profile's headline, and a row of cells for each column."""
    headline = f"{profile.rows:,} rows"
    if profile.rows < profile.source_rows:
        headline += f", of {profile.source_rows:,} before the filter"
    if profile.files:
        headline += f", in {profile.files:,} file(s)"
    rows = []
    for column in profile.columns:
        missing = "" if column.missing is None else f"{column.missing:.1%}"
        uncounted = "" if column.type in (None, "sparse") else "many"
        levels = uncounted if column.levels is None else f"{column.levels:,}"
        type = type_text(column.type or "", column.holds)
        rows.append((printable(column.name), column.role, type, missing, levels))
    return headline, rows


def profile_lines(profile: Profile) -> list[str]:
    from orchestrator.records.cautions import cautions

    headline, rows = profile_parts(profile)
    rows.insert(0, ("column", "role", "type", "missing", "levels"))
    width = max(len(row[0]) for row in rows)
    types = max(8, *(len(row[2]) for row in rows))
    table = [f"{n:{width}}  {role:11}  {t:{types}}  {m:>7}  {lv:>7}" for n, role, t, m, lv in rows]
    warnings = [f"Warning: {text}" for text in cautions(profile.warnings)]
    return [headline, *map(str.rstrip, table), *warnings]


def metrics_by_set(assessment: ModelValidation, names: Iterable[str]) -> list[list[str]]:
    sets = assessment.sets.values()
    rows = [["", *assessment.sets], ["rows", *(f"{figures.rows:,}" for figures in sets)]]
    return rows + [[name, *(_with_interval(s.metrics[name]) for s in sets)] for name in names]


def segment_tables(assessment: ModelValidation) -> Iterator[list[list[str]]]:
    """Yield a table for each column that the deciding set's metrics are broken down by."""
    for column, segments in assessment.sets[assessment.deciding_set].segments.items():
        rows = [[s.name, f"{s.rows:,}", *map(_with_interval, s.metrics.values())] for s in segments]
        yield [[f"{assessment.deciding_set} by {column}", "rows", *assessment.main_metrics], *rows]


def assessment_lines(assessment: ModelValidation) -> Iterator[str]:
    """Yield the metrics, those by segment on the deciding set, and what has moved most."""
    yield f"Model {assessment.model}, with 95% intervals"
    yield from (f"  {line}" for line in assessment.notes)
    metrics = metrics_by_set(assessment, assessment.sets[assessment.deciding_set].metrics)
    for rows in (metrics, *segment_tables(assessment)):
        yield from ("", *columns(rows))
    others = list(assessment.sets)[1:]
    if others:
        moved = sorted(assessment.features, key=lambda drift: -max(drift.psi.values()))
        named = [(f"score of {drift.name}", drift) for drift in assessment.scores]
        named += [(drift.name, drift) for drift in moved[:_MOST_MOVED]]
        rows = [[name, *(f"{psi:.4f}" for psi in drift.psi.values())] for name, drift in named]
        yield from ("", *columns([["PSI against train", *others], *rows]))
