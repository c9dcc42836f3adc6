"""Results as lines of plain text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.records.manifest import Manifest
    from orchestrator.runs.replay import Replay
    from orchestrator.tables.profile import Profile


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def metrics_text(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(
        f"{name} {'undefined' if value is None else format(value, '.6g')}"
        for name, value in metrics.items()
    )


def aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"{name:{width}}  {value}" for name, value in rows]


def run_lines(manifest: "Manifest") -> list[str]:
    result = manifest.result
    trained, kept = len(result.history), result.model.rounds
    rows = [
        ("model", result.model.digest),
        ("manifest", manifest.digest),
        ("run", result.run),
        (
            "guarantee",
            f"{result.inputs.guarantee}, trained on {len(manifest.provenance.ranks)} rank(s)",
        ),
        ("rounds", f"{kept}" + (f", the best of {trained}" if kept < trained else "")),
    ]
    if result.repairs:
        rows.append(("repaired", "round(s) " + ", ".join(str(r.round) for r in result.repairs)))
    for name, metrics in result.metrics.items():
        rows.append((name, f"{result.rows[name]:,} rows  {metrics_text(metrics)}"))
    return aligned(rows)


def replay_lines(replay: "Replay") -> list[str]:
    if replay.identical:
        verdict = (
            f"Identical: {replay.rounds} round(s) on {replay.ranks} rank(s) gave {replay.model}"
        )
    elif replay.first_difference is None:
        verdict = "Not identical: the trees are the recorded ones, but not all else is."
    else:
        verdict = f"Not identical: the first difference is in round {replay.first_difference}."
    lines = [verdict, *(f"  Changed {change}." for change in replay.changes)]
    if not replay.identical and not replay.changes:
        lines.append(
            "  The data, recipe, packages and hardware are as recorded, "
            "so the manifest's digests are not those of this run."
        )
    return lines


def profile_lines(profile: "Profile") -> list[str]:
    filtered = f", of {profile.source_rows:,} before the filter" * (
        profile.rows < profile.source_rows
    )
    rows = [("column", "role", "type", "missing", "levels")]
    for column in profile.columns:
        missing = "" if column.missing is None else f"{column.missing:.1%}"
        uncounted = "" if column.type in (None, "sparse") else "many"
        levels = uncounted if column.levels is None else f"{column.levels:,}"
        rows.append((printable(column.name), column.role, column.type or "", missing, levels))
    width = max(len(row[0]) for row in rows)
    return [
        f"{profile.rows:,} rows{filtered}"
        + f", in {profile.files:,} file(s)" * bool(profile.files),
        *(
            f"{n:{width}}  {role:11}  {kind:8}  {m:>7}  {levels:>7}".rstrip()
            for n, role, kind, m, levels in rows
        ),
        *(f"Warning: {text}" for text in profile.warnings),
    ]
