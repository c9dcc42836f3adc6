"""The table of a store's runs: newest first, with folds and trials under what asked for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.display.text import count, metrics_text, printable, value

if TYPE_CHECKING:  # --help loads this module, and should not wait for the records
    from orchestrator.results.data import StoredRun

_HEAD = ["run", "what", "model", "finished (UTC)", "user", "label", "objective", "rounds"]
INDENT = "  "


def stored_run_rows(runs: list[StoredRun]) -> list[list[str]]:
    """Return the headings and the rows, given the runs from the oldest to the unfinished."""
    families: dict[str, list[StoredRun]] = defaultdict(list)
    for run in reversed(runs):
        families[run.part_of.id if run.part_of else run.run].append(run)
    rows = [row for id, family in families.items() for row in _rows_of(id, family)]
    return [[*_HEAD, "metrics", "tags"], *rows]


def _rows_of(id: str, family: list[StoredRun]) -> Iterator[list[str]]:
    """Yield a lone run's row, or an experiment's and then those of its runs."""
    newest = family[0]
    if newest.part_of is None:
        yield _row(newest, "model")
        return
    parts = [(run.part_of.part, run) for run in family if run.part_of]
    parts.sort(key=lambda pair: [-1 if number is None else number for number in pair[0]])
    whole = replace(newest, run=id, model=None, rounds=None, metrics=None)
    if newest.part_of.kind == "cv":
        yield _row(whole, f"cv of {count(len(parts), 'fold')}")
    else:
        trials = newest.part_of.trials or len({part.trial for part, _ in parts} - {None})
        yield _row(whole, f"search of {count(trials, 'trial')}")
    for part, run in parts:
        numbers = [f"{noun} {at}" for noun, at in part._asdict().items() if at is not None]
        mark = " (winner)" if run.part_of and run.part_of.won else ""
        yield _row(run, (", ".join(numbers) or "refit") + mark, INDENT)


def _row(run: StoredRun, what: str, indent: str = "") -> list[str]:
    when = (run.finished or "unfinished")[:16].replace("T", " ")
    name = "validation" if "validation" in (run.metrics or ()) else "train"
    scores = run.metrics and f"{name} {metrics_text(run.metrics.get(name, {}))}"
    tags = "  ".join(f"{key}={value(text, 60)}" for key, text in run.tags.items())
    label = run.label and value(run.label, 40)
    cells = [indent + run.run[:12], indent + what, run.model and run.model[:12], when, run.user]
    rest = [label, run.objective, run.rounds, scores]
    return [*(printable(str(cell or "-")) for cell in (*cells, *rest)), printable(tags)]
