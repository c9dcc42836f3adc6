"""rm: giving up claims on a run, which leaves the store with the last of them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter

from orchestrator.errors import InputError, StoreError, quoted
from orchestrator.records.locations import Location, absolute, is_url, public
from orchestrator.records.manifest import Inputs, Manifest
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.store import run_claims
from orchestrator.store.run_claims import Note, note_name, user_name
from orchestrator.store.store import MARKER, Store

_IN_STORE = re.compile(r"(.+)/runs/([0-9a-f]{64})(?:/([0-9a-f]{64})\.json)?/?")


@dataclass(frozen=True)
class RunClaim:
    name: str
    """The manifest's file in the store, or for a command that has not finished, its note."""
    note: Note | None
    """None if the files are too damaged to tell whose claim it is."""
    digest: str | None = None
    manifest: Manifest | None = None

    @property
    def is_mine(self) -> bool:
        return self.note is not None and self.note.user == user_name()


@dataclass(frozen=True)
class Removal:
    run: str
    stays: list[str] = field(default_factory=list)
    """The reasons why the run is still in the store, if it is."""
    parts: int | None = None
    """For a search or a cross-validation, how many of its runs have gone."""

    def __str__(self) -> str:
        if self.parts is not None:
            done = f"Forgot {self.parts:,} run(s) of {self.run}. gc frees what only they needed."
            return " ".join([done, *self.stays])
        if not self.stays:
            return f"Forgot run {self.run}. gc frees what only it needed."
        return f"Gave up the claim on run {self.run[:12]}, which stays. {' '.join(self.stays)}"


def note_saved(
    store: Store,
    made: Sequence[Bundle | None],
    saved: Sequence[Bundle | None],
    folders: Sequence[Location],
) -> None:
    """Note where and as what each run of a command was saved, so that rm finds its claim."""
    for bundle, there, folder in zip(made, saved, folders, strict=True):
        if bundle and there:
            run, digest = bundle.manifest.result.run, bundle.manifest.digest
            with suppress(StoreError):  # rm then finds the claim by the run's id
                note = store.read_record(note_name(run, digest, "claim"), Note)
                if note and note.user == user_name():
                    places = sorted({*note.saved_in, public(absolute(folder))})
                    more = {"saved_as": there.manifest.digest, "saved_in": places}
                    run_claims.note_claim(store, run, digest, note.model_copy(update=more))


def note_copies(bundles: Sequence[Bundle | None], folders: Sequence[Location]) -> None:
    """Note where `save` has put runs. A manifest may be anyone's, so no URL of its is followed."""
    location = next(filter(None, bundles)).manifest.provenance.store
    if not is_url(location):
        with suppress(InputError, StoreError):
            note_saved(Store.at(location), bundles, bundles, folders)


def _claims_on(store: Store, run: str, notes: list[str]) -> list[RunClaim]:
    """Return the claims on a run that have not been given up, given the names of its notes."""
    sound = {f"{manifest.digest}.json": manifest for manifest in store.manifests(run)}
    claims = []
    for leaf in store.manifest_names(run):
        digest, manifest = leaf.removesuffix(".json"), sound.get(leaf)
        if manifest is None or note_name(run, digest, "ended") not in notes:
            note = store.read_record(note_name(run, digest, "claim"), Note)
            if note is None and manifest:
                note = Note(user=manifest.provenance.user)
            claims.append(RunClaim(f"runs/{run}/{leaf}", note, digest, manifest))
    begun = (name for name in notes if name.endswith(".begun"))
    return claims + [RunClaim(name, store.read_record(name, Note)) for name in begun]


def give_up_all(store: Store, run: str) -> Removal:
    """Give up all of the caller's claims, or all there are if no holder is known."""

    def choose(claims: list[RunClaim]) -> list[RunClaim]:
        if all(claim.note is None for claim in claims):
            return claims
        return [claim for claim in claims if claim.is_mine]

    return _give_up(store, run, choose, "You have no claim on run")


def give_up_copy(store: Store, opened: UnverifiedRun) -> Removal:
    """Give up the claims of the caller's commands that gave this manifest."""
    digest = _digest_in(store, opened.manifest)

    def choose(claims: list[RunClaim]) -> list[RunClaim]:
        chosen, originals = [], []
        for claim in claims:
            note = claim.note or Note(user=opened.manifest.provenance.user)
            if note.user == user_name() and digest in (claim.digest, note.saved_as):
                others = [folder for folder in note.saved_in if _is_copy(opened, folder)]
                originals += others
                if not others:
                    chosen.append(claim)
        if originals and not chosen:
            raise InputError(
                f"{opened.folder} is a copy of {originals[0]}, which needs the same rows. Delete "
                "the copy by hand, or to remove the run, give rm its id, "
                f"{opened.manifest.result.run[:12]}."
            )
        return chosen

    refusal = f"With {opened.name} you have no claim on run"
    return _give_up(store, opened.manifest.result.run, choose, refusal)


def _digest_in(store: Store, manifest: Manifest) -> str:
    """Return a manifest's digest in the store, where erase may have sealed it anew."""
    stamp = attrgetter("provenance.user", "provenance.started", "provenance.finished")
    same = [m.digest for m in store.manifests(manifest.result.run) if stamp(m) == stamp(manifest)]
    return same[0] if len(same) == 1 else manifest.digest


def give_up_parts(store: Store, id: str, runs: Iterable[UnverifiedRun]) -> Removal:
    """Give up the claims of a search or a cross-validation on those runs that the store has."""
    present = set(store.runs())
    distinct = {run.manifest.digest: run for run in runs if run.manifest.result.run in present}
    outcomes: dict[str, str] = {}
    refusals = []
    for opened in distinct.values():
        try:
            done = give_up_copy(store, opened)
            outcomes[done.run] = str(done) if done.stays else ""
        except InputError as error:
            refusals.append(str(error))
    if not outcomes:
        raise InputError(next(iter(refusals), f"The store {store} has no run of {id[:12]}."))
    stays = list(filter(None, outcomes.values()))
    return Removal(id, stays + refusals, len(outcomes) - len(stays))


def _is_copy(opened: UnverifiedRun, saved_in: str) -> bool:
    """Return whether the run was saved in another folder than `opened` is from, and is there."""
    if opened.folder is None:
        return False
    there, here = (
        name.rstrip("/") if is_url(name) else os.path.realpath(name)
        for name in (saved_in, str(opened.folder))
    )
    if there == here or there.startswith((f"{here}/trials/", f"{here}/refit")):  # a search's lead
        return False
    with suppress(InputError, StoreError):
        return UnverifiedRun.at(saved_in).manifest.digest == opened.manifest.digest
    return False


def remove_named(location: Location) -> Removal | None:
    """End anybody's claim by its file in a store, or all by the run's folder. None for others."""
    named = _IN_STORE.fullmatch(absolute(location))
    if named is None or not Store.at(named[1]).exists(MARKER):
        return None
    root, run, digest = named.groups()

    def choose(claims: list[RunClaim]) -> list[RunClaim]:
        return [claim for claim in claims if digest in (None, claim.digest)]

    return _give_up(Store.at(root), run, choose, "That file is no claim on run")


def _give_up(
    store: Store, run: str, choose: Callable[[list[RunClaim]], list[RunClaim]], refusal: str
) -> Removal:
    if run not in store.runs():
        raise InputError(f"The store {store} has 0 runs whose id starts {run}.")
    notes = run_claims.notes_by_run(store)[run]
    claims = _claims_on(store, run, notes)
    chosen = choose(claims)
    left = [claim for claim in claims if claim not in chosen]
    if not left:
        _forget(store, run, [claim.name for claim in claims], notes)
        return Removal(run)
    reasons = _reasons(run, left)
    if not chosen:
        if not all(claim.is_mine for claim in left):
            reasons.append(f"To remove it for everybody, give rm its folder, {store}/runs/{run}.")
        raise InputError(f"{refusal} {run[:12]}, so it stays. {' '.join(reasons)}")
    # Other manifests name the one that trained the run, and a child's signature may name any.
    is_parent = _child_of(run, _other_runs(store, run)) is not None
    for claim in chosen:
        if claim.manifest and (is_parent or claim.manifest.provenance.computed_by is None):
            store.write(note_name(run, claim.manifest.digest, "ended"), b"")
        else:
            store.remove(claim.name)
        if claim.digest:
            store.remove(note_name(run, claim.digest, "claim"))
    return Removal(run, reasons)


def _reasons(run: str, left: list[RunClaim]) -> list[str]:
    """Say whose claims keep a run."""
    reasons = []
    others = [claim for claim in left if not claim.is_mine]
    mine = len(left) - len(others)
    if mine:
        reasons.append(
            f"{mine} other command(s) of yours asked for it, which rm {run[:12]} gives up too."
        )
    for claim in others:
        if claim.note is None:
            reasons.append(f"{claim.name} is damaged, so it is not known whose it is.")
        else:
            verb = "has a claim on it" if claim.digest else "has begun it"
            reasons.append(f"User {quoted(claim.note.user)} {verb}.")
    return list(dict.fromkeys(reasons))


def _forget(store: Store, run: str, claimed: list[str], notes: list[str]) -> None:
    inputs, others = _inputs(store, run), _other_runs(store, run)
    child = _child_of(run, others)
    if child:
        raise InputError(
            f"Run {child.run_id[:12]} continues this one. Remove that run first, or if ls shows "
            "it as another user's, leave both."
        )
    # With its checkpoints left, a forgotten run would come back without being trained. They go
    # first, so that the command can be given again if the store refuses.
    if inputs and inputs.checkpoint_id not in {other.checkpoint_id for other in others}:
        store.remove(f"checkpoints/{inputs.checkpoint_id}")
    # Files go by name, so that a claim that another command has made meanwhile stays.
    ended = (name.split(".")[1] for name in notes if name.endswith(".ended"))
    for name in (*(f"runs/{run}/{digest}.json" for digest in ended), *claimed):
        store.remove(name)
    store.drop_unclaimed(run)
    for name in (*notes, f"signed/{run}"):
        store.remove(name)


def _other_runs(store: Store, run: str) -> list[Inputs]:
    others = (_inputs(store, other) for other in store.runs() if other != run)
    return [inputs for inputs in others if inputs]


def _child_of(run: str, others: list[Inputs]) -> Inputs | None:
    return next((other for other in others if other.parent and other.parent.run == run), None)


def _inputs(store: Store, run: str) -> Inputs | None:
    return store.inputs(run) or next((m.result.inputs for m in store.manifests(run)), None)
