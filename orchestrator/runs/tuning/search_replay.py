"""Checking a search: its choices from its trials' results, and each trial by training it again."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version

from orchestrator.cluster.connect import connect
from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.events import Listener, Notice, Progress, among_many
from orchestrator.records.consistency import consistent
from orchestrator.records.locations import Location, join
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.results.verdicts import PROVENANCE, Change, Replay, SearchReplay
from orchestrator.results.verification import Verification
from orchestrator.runs.bundle import MANIFEST, Found, Opened, nearest_store
from orchestrator.runs.outputs.layout import read_record
from orchestrator.runs.replay.one_run import Replayer, replay_here
from orchestrator.runs.replay.replay import replay
from orchestrator.runs.replay.setup import ReplayRequest
from orchestrator.runs.replay.verify import digest_problems, verify
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store


@dataclass(frozen=True)
class OpenedSearch:
    manifest: SearchManifest
    trials: list[Opened | None]
    folder: Folder | None = None
    text: bytes | None = None
    """The search's file, if it was read from one."""

    @property
    def file(self) -> bytes:
        return self.text or self.manifest.to_json()

    @classmethod
    def of(cls, found: Found, store_at: Location | None) -> "OpenedSearch":
        """Open a search, with each trial's manifest from beside it, or else from the store."""
        manifest = SearchManifest.from_json(found.content, found.name)
        result, digests = manifest.result, manifest.provenance.manifests
        finished = [trial.run is not None for trial in result.trials]
        whole = finished == [digest is not None for digest in digests]
        if not (whole and any(finished[result.best : result.best + 1]) and result.search.metric):
            raise InputError(f"{found.name} cannot be used: its trials contradict each other.")

        def home() -> Store:
            recorded = manifest.provenance.store
            return Store.at(store_at) if store_at else nearest_store(recorded, found.folder)

        store = None
        with suppress(StoreError):  # what lies beside the search can be read without it
            store = home()

        def opened(number: int, run: str | None, digest: str | None) -> Opened | None:
            if run is None:
                return None
            if found.folder.exists(f"trials/{number}/{MANIFEST}"):
                beside = Opened.at(join(found.folder.location, f"trials/{number}"))
                if beside.manifest.digest == digest or not found.stands_in:
                    return replace(beside, held_in=store)
            if (content := (store or home()).read(name := f"runs/{run}/{digest}.json")) is None:
                raise DamagedError(f"Trial {number} is neither beside {found.name} nor in {store}.")
            stored = consistent(Manifest.from_json(content, name), name)
            return Opened(stored, name=f"trial {number}", held_in=store)

        trials = [opened(at, trial.run, digests[at]) for at, trial in enumerate(result.trials)]
        return cls(manifest, trials, found.folder, found.content)

    @property
    def winner(self) -> Opened:
        winner = self.trials[self.manifest.result.best]
        assert winner is not None
        return winner

    def _contradictions(self) -> list[Change]:
        from orchestrator.runs.tuning import search_checks  # a run's replay needs no Optuna

        trials = [trial.manifest if trial else None for trial in self.trials]
        return list(search_checks.contradictions(self.manifest, trials))

    def verify(
        self, expect: str | None, store_at: Location | None, listener: Listener, rows: bool = True
    ) -> Verification:
        """Verify the search's choices, its model files, and the winner's trees and rows."""
        found, digest = verify(self.winner, None, store_at, listener, rows), self.manifest.digest
        problems = [f"{change}." for change in self._contradictions() if change.kind != "packages"]
        problems += [
            f"manifest: that of trial {number} was edited."
            for number, trial in enumerate(self.trials)
            if trial and not trial.manifest.is_sealed
        ]
        problems += self._foreign_files()
        gaps = found.not_checked + ["the other trials' bins and round digests"] * bool(
            self.trials[1:]
        )
        if self.manifest.result.optuna != version("optuna"):
            gaps.append("the sampler's choices, which need the recorded version of Optuna")
        if diverged := [str(number) for number, trial in enumerate(self.trials) if not trial]:
            gaps.append(f"trial(s) {', '.join(diverged)}, recorded as diverged")
            listener(Notice(f"Not checked: trial(s) {', '.join(diverged)}, recorded as diverged."))
        problems += digest_problems(digest, expect) + found.problems
        return replace(found, ok=not problems, manifest=digest, problems=problems, not_checked=gaps)

    def _foreign_files(self) -> Iterator[str]:
        for number, trial in enumerate(self.trials):
            if trial and trial is not self.winner and trial.holds_another_model():
                yield f"model: the file of trial {number} is not the recorded one."
        if self.folder and (content := read_record(self.folder, MANIFEST)) is not None:
            beside = Opened(Manifest.from_json(content, MANIFEST), self.folder)
            if beside.manifest != self.winner.manifest or beside.holds_another_model():
                yield f"model: the run in {self.folder} is not the search's winner."

    def replay(
        self,
        request: ReplayRequest,
        out: Location | None,
        parents: bool,
        replayer: Replayer = replay_here,
    ) -> SearchReplay:
        """Replay the winner, which `out` gets, and then each other trial until one differs."""
        best, placement = self.manifest.result.best, request.placement
        listener = among_many(request.listener, "Training", "Scoring", "Choosing bins")
        changes, done, differing = self._contradictions(), set[str](), None
        other_optuna = any(change.kind == "packages" for change in changes)
        trials = sorted(enumerate(self.trials), key=lambda pair: pair[0] != best)
        inputs = [trial.manifest.result.inputs for _, trial in trials if trial]
        ranks = max((each.pinned.ranks for each in inputs if each.pinned), default=0)
        placement = replace(
            placement,
            device=placement.device or inputs[0].device,
            workers=max(placement.workers or 0, ranks) or None,
        )
        verdicts: list[Replay] = []
        with ExitStack() as stack:
            if replayer is replay_here:  # any other has workers of its own
                cluster = stack.enter_context(connect(placement, listener))
                placement = replace(placement, client=cluster.client, scheduler=None)
            shared = replace(request, placement=placement, listener=listener)
            for at, (number, trial) in enumerate(trials, 1):
                if trial and trial.manifest.digest not in done:
                    done.add(trial.manifest.digest)
                    first = not verdicts
                    kept = out if first else None
                    verdict = replay(trial, shared, kept, parents and first, replayer)
                    verdicts.append(verdict)
                    changes += [change for change in verdict.changes if change not in changes]
                    if not verdict.identical:
                        differing = number
                        break
                listener(Progress("Trials", at, len(trials)))
        winner, rounds = verdicts[0], sum(each.rounds for each in verdicts)
        manifest, first_at = self.winner.manifest, verdicts[-1].first_difference
        verdict = Replay.of(manifest, winner.model, first_at, changes, rounds, winner.ranks)
        skipped = [number for number, trial in enumerate(self.trials) if trial is None]
        gaps = [gap for each in verdicts for gap in each.not_checked if gap != PROVENANCE]
        if other_optuna:
            gaps.append("the sampler's choices of parameters, which need the recorded Optuna")
        if skipped:
            gaps.append(f"trial(s) {', '.join(map(str, skipped))}, which diverged")
        if left := {trial.manifest.digest for trial in self.trials if trial} - done:
            gaps.append(f"the other {len(left)} trial(s)")
        verdict = replace(
            verdict,
            parents=winner.parents,
            saved=winner.saved,
            recreate=verdicts[-1].recreate,
            replayed_under=list(dict.fromkeys(at for v in verdicts for at in v.replayed_under)),
            next_steps=verdicts[-1].next_steps,
            not_checked=[*dict.fromkeys(gaps), PROVENANCE],
        )
        return SearchReplay(
            **vars(verdict), trials=len(verdicts), differing_trial=differing, diverged=skipped
        )
