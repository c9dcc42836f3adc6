"""The result of `search`."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from orchestrator.api.run import Run
from orchestrator.display import plots, text
from orchestrator.display.charts import Figure, stacked
from orchestrator.display.notebook_frame import framed
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.search_manifest import FILE, SearchManifest
from orchestrator.runs.bundle import MANIFEST
from orchestrator.runs.removal import note_copies

if TYPE_CHECKING:
    from orchestrator.tuning.search import Searched

_SHOWN = 10


class SearchRun:
    """A finished search: its trials as runs, and the winner.

    Attributes
    ----------
    manifest : SearchManifest
        The record of the search, which is saved as search.json.
    runs : list of Run or None
        The run of each trial, or None for a trial that diverged.
    """

    def __init__(self, searched: "Searched", out: Location | None) -> None:
        self._searched = searched
        self._out = out and absolute(out)
        self.manifest: SearchManifest = searched.manifest
        self.runs = [Run(bundle) if bundle else None for bundle in searched.bundles]

    def __repr__(self) -> str:
        return "\n".join(map(text.printable, self.lines()))

    def _repr_html_(self) -> str:
        return framed(plots.trials(self.manifest))

    @property
    def best(self) -> Run:
        """The run of the winning trial."""
        winner = self.runs[self.manifest.result.best]
        assert winner is not None
        return winner

    @property
    def best_params(self) -> dict[str, Any]:
        """The parameters that the search chose for the winning trial."""
        return dict(self.manifest.result.trials[self.manifest.result.best].params)

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial: `state`, `value`, `trained_rounds`, the parameters and `model`."""
        rows = [
            {
                "state": t.state,
                "value": t.value,
                "trained_rounds": t.rounds,
                **t.params,
                "model": t.model,
            }
            for t in self.manifest.result.trials
        ]
        return pd.DataFrame(rows).rename_axis("trial")

    def plot(self) -> Figure:
        """Plot the metric against the trial number, and against each parameter."""
        return stacked(plots.trial_charts(self.manifest.result))

    def save(self, out: Location) -> None:
        """Write search.json, the winner's files and `trials/N` to the folder `out`."""
        self._searched.save(out)
        note_copies(self._searched.bundles, self._searched.folders_in(out))
        self._out = absolute(out)

    def lines(self) -> list[str]:
        """Return the table of the best trials that `orchestrator search` prints."""
        result = self.manifest.result
        lines = [text.search_headline(result), *text.columns(text.trial_rows(result)[: _SHOWN + 1])]
        if len(result.trials) > _SHOWN:
            lines.append(f"and {len(result.trials) - _SHOWN:,} more")
        return lines + text.aligned([("model", self.best.digest), ("search", self.manifest.digest)])

    def summary(self) -> dict[str, Any]:
        """Return what `orchestrator search --json` prints. Until `save`, its paths are None."""
        result = self.manifest.result

        def path(name: str) -> str | None:
            return public(join(self._out, name)) if self._out else None

        trials = [
            {
                "trial": number,
                **trial.model_dump(mode="json"),
                "manifest": run and path(f"trials/{number}/{MANIFEST}"),
                "metrics": run and run.metrics,
                "cached": bool(run and run.cached),
            }
            for number, (trial, run) in enumerate(zip(result.trials, self.runs, strict=True))
        ]
        return {
            "search": self.manifest.digest,
            "manifest": path(FILE),
            "metric": result.search.metric,
            "model": self.best.digest,
            "best": trials[result.best] | {"manifest": path(MANIFEST)},
            "trials": trials,
            **{key: self.best.summary()[key] for key in ("overlap", "warnings")},
        }
