"""The result of `search`."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from orchestrator.api.run import Run
from orchestrator.display import plots, text
from orchestrator.display.charts import Figure, stacked
from orchestrator.display.notebook_frame import framed
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.manifest import refit_rounds
from orchestrator.records.parts import REFIT, Part
from orchestrator.records.search_manifest import FILE, SearchManifest
from orchestrator.records.wording import methods_from_python
from orchestrator.runs.bundle import MANIFEST
from orchestrator.runs.removal import note_copies

if TYPE_CHECKING:
    from orchestrator.tuning.search import Searched

_SHOWN = 10


@methods_from_python()
class SearchRun:
    """A finished search: its trials as runs, and the winner.

    Attributes
    ----------
    manifest : SearchManifest
        The record of the search, which is saved as search.json.
    """

    def __init__(self, searched: "Searched", out: Location | None) -> None:
        self._searched = searched
        self._out = out and absolute(out)
        self.manifest: SearchManifest = searched.manifest

    def __repr__(self) -> str:
        return "\n".join(map(text.printable, self.lines()))

    def _repr_html_(self) -> str:
        return framed(plots.trials(self.manifest))

    @cached_property
    def _parts(self) -> dict[Part, Run]:
        return {part: Run(bundle) for part, bundle in self._searched.by_part.items()}

    @cached_property
    def folds(self) -> list[list[Run]]:
        """For each trial, the run of each fold that it was trained on. Without folds, its run."""
        runs: list[list[Run]] = [[] for _ in self.manifest.result.trials]
        for part, run in self._parts.items():
            if part.trial is not None:
                runs[part.trial].append(run)
        return runs

    @cached_property
    def runs(self) -> list[Run | None]:
        """The run of each trial, or its last fold. None stands for a trial that diverged."""
        return [runs[-1] if runs else None for runs in self.folds]

    @property
    def refit(self) -> Run | None:
        """The run on all rows, if the search was asked to `refit`."""
        return self._parts.get(REFIT)

    @property
    def best(self) -> Run:
        """The refit if there is one, and otherwise the winning trial's entry in `runs`."""
        return self._parts[self.manifest.result.lead]

    @property
    def best_params(self) -> dict[str, Any]:
        """The winner's parameters, and the `rounds` of its model. With folds, their mean."""
        result = self.manifest.result
        rounds = refit_rounds([run.manifest.result for run in self.folds[result.best]])
        return result.trials[result.best].params | {"rounds": rounds}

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
        """Write search.json, the files of `best` and `trials/N` to the folder `out`."""
        self._searched.save(out)
        note_copies(self._searched.bundles, self._searched.folders_in(out))
        self._out = absolute(out)

    def lines(self) -> list[str]:
        """Return the table of the best trials that `orchestrator search` prints."""
        result = self.manifest.result
        lines = [text.search_headline(result), *text.columns(text.trial_rows(result)[: _SHOWN + 1])]
        if len(result.trials) > _SHOWN:
            lines.append(f"and {len(result.trials) - _SHOWN:,} more")
        facts = [("model", self.best.digest), ("search id", self.manifest.id)]
        facts += [("manifest", self.manifest.digest)]
        return lines + text.aligned([*facts, ("best_params", text.value(self.best_params, 2000))])

    def summary(self) -> dict[str, Any]:
        """Return what `orchestrator search --json` prints. Until `save`, its paths are None."""
        result = self.manifest.result

        def path(name: str) -> str | None:
            return public(join(self._out, name)) if self._out else None

        def about(part: Part) -> dict[str, Any]:
            run = self._parts.get(part)
            return {
                "manifest": run and path(f"{part.folder}/{MANIFEST}"),
                "metrics": run and run.metrics,
                "cached": bool(run and run.cached),
            }

        trials = []
        for number, trial in enumerate(result.trials):
            fields = {"trial": number, **trial.model_dump(mode="json", exclude={"folds"})}
            fields |= about(Part(number))
            if trial.folds:
                folds = [
                    ref.plain() | about(Part(number, at)) for at, ref in enumerate(trial.folds)
                ]
                fields |= {"folds": folds, "cached": all(fold["cached"] for fold in folds)}
            trials.append(fields)
        at_top = {"manifest": path(MANIFEST)}
        return {
            "search": self.manifest.digest,
            "id": self.manifest.id,
            "manifest": path(FILE),
            "metric": result.search.metric,
            "model": self.best.digest,
            "best": trials[result.best] | ({} if result.refit else at_top),
            "best_params": self.best_params,
            "refit": result.refit and result.refit.plain() | about(REFIT) | at_top,
            "trials": trials,
            **{key: self.best.summary()[key] for key in ("overlap", "warnings")},
        }
