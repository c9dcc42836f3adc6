"""Results as lines of plain text."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.records.lineage import SourceFile, Upstream
    from orchestrator.records.manifest import Manifest, Parent, Provenance
    from orchestrator.records.search_manifest import SearchResult
    from orchestrator.records.workflow import Review
    from orchestrator.results.data import Profile, StoredRun
    from orchestrator.results.differences import Comparison, Diff


def printable(text: str) -> str:
    """Return `text` as one line, with its control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number(found: float | None) -> str:
    return "undefined" if found is None else format(found, ".6g")


def value(found: object, limit: int = 200) -> str:
    """Spell a value as a workflow would, cut off after `limit` characters."""
    text = found if isinstance(found, str) else json.dumps(found, ensure_ascii=False)
    return text[:limit] + "..." * (len(text) > limit)


def metrics_text(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(f"{name} {number(found)}" for name, found in metrics.items())


def round_note(metrics: Mapping[str, Mapping[str, float | None]]) -> str:
    """Return a round's metrics on the set that decides, to stand beside the progress bar."""
    name = "validation" if "validation" in metrics else list(metrics)[-1]
    return f"{name} {metrics_text(metrics[name])}"


def aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"{name:{width}}  {value}" for name, value in rows]


def run_facts(manifest: "Manifest") -> list[tuple[str, str]]:
    result, ranks = manifest.result, len(manifest.provenance.ranks)
    trained, kept = len(result.history), result.model.rounds
    rows = [
        ("model", result.model.digest),
        ("manifest", manifest.digest),
        ("run", result.run),
        ("guarantee", f"{result.inputs.guarantee}, trained on {ranks} rank(s)"),
        ("rounds", f"{kept}" + (f", the best of {trained}" if kept < trained else "")),
    ]
    if result.repairs:
        rows.append(("repaired", "round(s) " + ", ".join(str(r.round) for r in result.repairs)))
    if custom := result.inputs.recipe.custom:
        own = {"own objective": custom.objective, "own metric": custom.metric}
        rows += [(name, f"{f.path}, hash {f.sha256[:12]}") for name, f in own.items() if f]
    if parent := result.inputs.parent:
        rows.append(("continues", continues(parent)))
    return rows


def sources_of(provenance: "Provenance") -> list["SourceFile"]:
    """Return the files that a run read, and those that its stored tables were made from."""
    prepared = (provenance.prepared or {}).items()
    earlier = [f.model_copy(update={"set": name}) for name, o in prepared for f in o.sources]
    return earlier + provenance.sources


def upstream_of(provenance: "Provenance") -> list["Upstream"]:
    lists = [*(each.upstream for each in (provenance.prepared or {}).values()), provenance.upstream]
    return list(dict.fromkeys(file for files in lists for file in files or ()))


def filters_of(provenance: "Provenance") -> Iterator[tuple[str, str]]:
    """Yield a heading and the conditions of each filter that the run's rows have passed."""
    data, prepared = provenance.workflow.data, (provenance.prepared or {}).items()
    filters = {f"Filter when {name} was stored": origin.filter for name, origin in prepared}
    read = any(file.set == "train" for file in provenance.sources)
    for heading, alternatives in (filters | {"Filter": data.filter if read else None}).items():
        if alternatives:
            each = (
                " and ".join(f"{c} {op} {value(v)}" for c, op, v in all) for all in alternatives
            )
            yield heading, " or ".join(each)


def who_ran(manifest: "Manifest", trainer: "Manifest | None") -> list[tuple[str, str]]:
    """Return who finished a run and when. For a cached run, that is also who trained it."""
    own = f"{manifest.provenance.finished}, by {manifest.provenance.user}"
    if (first := manifest.provenance.computed_by) is None:
        return [("finished", own)]
    who = trainer and f"{trainer.provenance.finished}, by {trainer.provenance.user}"
    return [
        ("trained", f"{who or 'earlier'}, with manifest {first[:12]}"),
        ("finished", f"{own}, who took it from the store"),
    ]


def continues(parent: "Parent") -> str:
    what = "the external model" if parent.external else "run"
    return f"{what} {parent.run[:12]}, of {parent.rounds} round(s)"


def run_lines(
    manifest: "Manifest", trainer: "Manifest | None" = None, *, in_full: bool = False
) -> list[str]:
    result, provenance, rows = manifest.result, manifest.provenance, run_facts(manifest)
    for name, metrics in result.metrics.items():
        rows.append((name, f"{result.rows.get(name, 0):,} rows  {metrics_text(metrics)}"))
    if in_full:
        from orchestrator.records.lineage import cautions

        sources = sources_of(provenance)
        inputs, schema = result.inputs, result.inputs.dataset.table_schema
        objective = inputs.recipe.params.get("objective")
        rows += [
            ("objective", f"{objective}, XGBoost {inputs.xgboost}, {inputs.device}"),
            ("dataset", f"{inputs.dataset.id}, {len(schema.features):,} feature(s)"),
            *(("source", " ".join(file.description.splitlines())) for file in sources[:5]),
            *[("", f"and {len(sources) - 5:,} more")] * (len(sources) > 5),
            *((heading.lower(), conditions) for heading, conditions in filters_of(provenance)),
            *(("upstream", file.location) for file in upstream_of(provenance)[:20]),
            *(("warning", text) for text in cautions(provenance.warnings, provenance.overlap)),
            *who_ran(manifest, trainer),
            *_review_rows(provenance.workflow.review),
            *((f"tag {key}", text) for key, text in provenance.tags.items()),
        ]
    return aligned(rows)


def _review_rows(review: "Review | None") -> Iterator[tuple[str, str]]:
    if review:
        rows = [("purpose", review.purpose), ("owner", review.owner)]
        rows += [("limitation", text) for text in review.limitations or ()]
        rows.append(("metrics by", ", ".join(review.by or ())))
        yield from ((name, " ".join(text.split())) for name, text in rows if text)


def stored_run_rows(runs: list["StoredRun"]) -> list[list[str]]:
    """Return a table of a store's runs, under a row of headings."""
    rows = [["run", "finished (UTC)", "user", "label", "objective", "rounds", "metrics", "tags"]]
    for run in runs:
        when, scores = (run.finished or "unfinished")[:16].replace("T", " "), None
        if run.metrics:
            name = "validation" if "validation" in run.metrics else "train"
            scores = f"{name} {metrics_text(run.metrics.get(name, {}))}"
        tags = "  ".join(f"{key}={value(text, 60)}" for key, text in run.tags.items())
        label = run.label and value(run.label, 40)
        cells = [run.run[:12], when, run.user, label, run.objective, run.rounds, scores]
        rows.append([*(printable(str(cell or "-")) for cell in cells), printable(tags)])
    return rows


def search_headline(result: "SearchResult") -> str:
    states = Counter(trial.state for trial in result.trials)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    score = f"{result.search.metric} {number(result.trials[result.best].value)}"
    return f"Trial {result.best} wins, with {score}. Trials by {result.search.sampler}: {counts}."


def trial_rows(result: "SearchResult") -> list[list[str]]:
    """Return a table of the trials, best first, under a row of headings."""
    sign, names = -1 if result.maximize else 1, list(result.search.space)
    ranked = sorted(
        enumerate(result.trials),
        key=lambda p: (p[1].state != "complete", p[1].value is None, sign * (p[1].value or 0)),
    )
    rows = [["trial", "state", "rounds", str(result.search.metric), *names]]
    for at, trial in ranked:
        params = [value(trial.params.get(name), 40) for name in names]
        rows.append([str(at), trial.state, str(trial.rounds or ""), number(trial.value), *params])
    return rows


def columns(rows: list[list[str]]) -> list[str]:
    """Align a table by the width on a terminal, where a character such as 杉 takes two places."""
    from rich.cells import cell_len, set_cell_size

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def diff_headline(diff: "Diff") -> str:
    if diff.same_model:
        return f"The same model: {diff.a}"
    if diff.a == diff.b:
        return f"The same predictions ({diff.a[:12]}), but other contributions."
    return f"Different models: A is {diff.a[:12]}, and B is {diff.b[:12]}."


def _contest_findings(comparison: "Comparison") -> Iterator[str]:
    first, where = comparison.metrics[0], f"On the table's {comparison.rows:,} rows"
    if first.better:
        yield f"{where}, {first.better} has the better {first.metric}."
    elif first.difference.low is None:
        yield f"{where}, the difference in {first.metric} has no interval to judge it by."
    else:
        yield f"{where}, the difference in {first.metric} may be chance."
    yield from comparison.notes


def contest_rows(comparison: "Comparison") -> list[list[str]]:
    """Return a table of both models' metrics on the same rows, under a row of headings."""
    rows = [["On the same rows", "A", "B", "B less A", "95% interval", "Better"]]
    for each in comparison.metrics:
        change, low, high = each.difference.value, each.difference.low, each.difference.high
        gap = "undefined" if change is None else f"{change:+.3g}"
        interval = "-" if low is None else f"{low:+.3g} to {high:+.3g}"
        values = [number(each.a.value), number(each.b.value)]
        rows.append([each.metric, *values, gap, interval, each.better or "-"])
    return rows


def diff_findings(diff: "Diff") -> Iterator[str]:
    if diff.comparison:
        yield from _contest_findings(diff.comparison)
    for name, reason in diff.other_rows.items():
        advice = " To score both on one table, give it with --data." * (not diff.comparison)
        yield f"The recorded metrics of {name} are of different rows: {reason}.{advice}"
    for name, rows in diff.rows.items():
        counts = {"added": rows.added, "removed": rows.removed, "changed": rows.changed}
        found = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n is not None)
        hint = " With no id column, an edited row counts as one of each."
        unsure = rows.changed is None and rows.added > 0 and rows.removed > 0
        yield f"Rows of {name}, from A to B: {found}, {rows.unchanged:,} unchanged.{hint * unsure}"
    if at := diff.first_difference:
        place = f"round {at.round}, tree {at.tree}, node {at.node} ({at.path})"
        yield f"The first difference is in {place}. A has {at.a}. B has {at.b}."
    if effect := diff.predictions:
        share = effect.other_class
        flipped = "" if share is None else f", and {share:.2%} get another class"
        yield (
            f"On {effect.rows:,} rows of {effect.rows_of}, predictions move by "
            f"{effect.mean_change:.3g} on average and {effect.largest_change:.3g} at most{flipped}."
        )
    yield from diff.notes


def diff_tables(diff: "Diff") -> dict[str, list[list[str]]]:
    def cell(found: object) -> str:
        if isinstance(found, list) and found and all(isinstance(item, float) for item in found):
            return value(", ".join(map(number, found)), 60)
        if isinstance(found, float):
            return number(found)
        return "-" if found is None else value(found, 60)

    def name_of(title: str, name: str) -> str:
        unlike = title == "Metrics" and name.rpartition(" ")[0] in diff.other_rows
        return name + " (different rows)" * unlike

    titles = {
        "Recipe": diff.recipe,
        "Columns": diff.schema,
        "Environment": diff.environment,
        "Metrics": diff.metrics,
    }
    return {
        title: [[name_of(title, d.name), cell(d.a), cell(d.b)] for d in found]
        for title, found in titles.items()
        if found
    }


def diff_lines(diff: "Diff") -> list[str]:
    lines = [diff_headline(diff), *(f"  {finding}" for finding in diff_findings(diff))]
    if diff.comparison:
        lines += ["", *columns(contest_rows(diff.comparison))]
    for title, rows in diff_tables(diff).items():
        table = [[title, "A", "B"], *([f"  {name}", a, b] for name, a, b in rows[:50])]
        first, second = (max(len(row[at]) for row in table) for at in (0, 1))
        lines += ["", *(f"{name:{first}}  {a:{second}}  {b}" for name, a, b in table)]
        lines += [f"  and {len(rows) - 50:,} more"] * (len(rows) > 50)
    return lines


def profile_parts(profile: "Profile") -> tuple[str, list[tuple[str, str, str, str, str]]]:
    """Return a profile's headline, and a row of cells for each column."""
    before = profile.source_rows
    filtered = f", of {before:,} before the filter" * (profile.rows < before)
    rows = []
    for column in profile.columns:
        missing = "" if column.missing is None else f"{column.missing:.1%}"
        uncounted = "" if column.type in (None, "sparse") else "many"
        levels = uncounted if column.levels is None else f"{column.levels:,}"
        rows.append((printable(column.name), column.role, column.type or "", missing, levels))
    files = f", in {profile.files:,} file(s)" * bool(profile.files)
    return f"{profile.rows:,} rows{filtered}{files}", rows


def profile_lines(profile: "Profile") -> list[str]:
    headline, rows = profile_parts(profile)
    rows.insert(0, ("column", "role", "type", "missing", "levels"))
    width = max(len(row[0]) for row in rows)
    table = [f"{n:{width}}  {role:11}  {kind:8}  {m:>7}  {lv:>7}" for n, role, kind, m, lv in rows]
    return [headline, *map(str.rstrip, table), *(f"Warning: {text}" for text in profile.warnings)]
