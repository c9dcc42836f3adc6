"""ls and gc: listing a store's runs, and removing what no run refers to."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace

from orchestrator.errors import DamagedError, InputError, StoreError, is_outage, quoted
from orchestrator.records.locations import Location, is_id
from orchestrator.records.manifest import Inputs, Manifest
from orchestrator.records.schema import Dataset
from orchestrator.results.data import Collection, StoredRun
from orchestrator.store.erased import remaining
from orchestrator.store.leases import Lease, read_leases
from orchestrator.store.memos import read_memo
from orchestrator.store.run_claims import Note, note_name, notes_by_run
from orchestrator.store.store import COLLECTED, MARKER, Store, matching


def existing_store(location: Location) -> Store:
    store = Store.at(location)
    if not store.exists(MARKER):
        raise InputError(f"There is no store at {store}.")
    return store


def list_runs(location: Location) -> list[StoredRun]:
    """Return the finished runs, oldest first, and then the unfinished ones."""
    store = existing_store(location)
    notes, runs = notes_by_run(store), []
    winners: dict[str, int | None] = {}
    sizes: dict[str, int] = {}
    for id in store.runs():
        manifests = store.manifests(id)
        runs.append(_describe(store, id, manifests, notes[id]))
        for provenance in (manifest.provenance for manifest in manifests):
            part_of, refit = provenance.part_of, provenance.refit
            told = part_of if part_of and part_of.won else refit
            if told and told.trial is not None:
                winners[told.id] = told.trial
            if part_of and part_of.trials:
                sizes[part_of.id] = part_of.trials
    for at, run in enumerate(runs):
        if run.part_of:
            won = winners.get(run.part_of.id, -1) == run.part_of.trial
            known = {"won": won or None, "trials": sizes.get(run.part_of.id)}
            runs[at] = replace(run, part_of=run.part_of.model_copy(update=known))
    return sorted(runs, key=lambda run: (run.finished is None, run.finished))


def _describe(store: Store, run: str, manifests: list[Manifest], notes: list[str]) -> StoredRun:
    """Describe a run by its first manifest, with the users and tags of all claims on it."""
    inputs = manifests[0].result.inputs if manifests else store.inputs(run)
    if inputs is None:
        return StoredRun(run, None)
    label = _joined(inputs.dataset.table_schema.names("label"))
    begun = (store.read_record(name, Note) for name in notes if name.endswith(".begun"))
    at_work = [note.user for note in begun if note]
    objective = inputs.recipe.params["objective"]
    unfinished = StoredRun(run, objective, label=label, user=_joined(at_work) or None)
    if not manifests:
        return unfinished
    result = manifests[0].result
    asked = [m.provenance for m in manifests if note_name(run, m.digest, "ended") not in notes]
    keys = dict.fromkeys(key for provenance in asked for key in provenance.tags)
    parts = [provenance.part_of for provenance in asked]
    return replace(
        unfinished,
        part_of=parts[-1] if parts and all(parts) else None,
        model=result.model.digest,
        finished=manifests[0].provenance.finished,
        rounds=result.model.rounds,
        metrics=result.metrics,
        user=_joined([*(provenance.user for provenance in asked), *at_work]) or None,
        tags={key: _joined(p.tags[key] for p in asked if key in p.tags) for key in keys},
    )


def _joined(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))


def find_run(store: Store, prefix: str) -> str:
    if not re.fullmatch("[0-9a-f]{6,64}", prefix):
        raise InputError(
            f"{quoted(prefix)} is neither a manifest nor 6 or more digits of a run id."
        )
    runs = [run for run in store.runs() if run.startswith(prefix)]
    if len(runs) != 1:
        raise InputError(f"The store {store} has {len(runs)} runs whose id starts {prefix}.")
    return runs[0]


def runs_of_experiment(store: Store, prefix: str) -> list[Manifest]:
    """Return the manifests that were made for the search or cross-validation with this id."""
    if not is_id(prefix) or any(run.startswith(prefix) for run in store.runs()):
        return []
    by_id = defaultdict(list)
    notes = notes_by_run(store)
    for run in store.runs():
        for manifest in store.manifests(run):
            part_of = manifest.provenance.part_of
            is_claimed = note_name(run, manifest.digest, "ended") not in notes[run]
            if is_claimed and part_of and part_of.id.startswith(prefix):
                by_id[part_of.id].append(manifest)
    return next(iter(by_id.values())) if len(by_id) == 1 else []


def needs_of(inputs: Inputs, holdouts: Iterable[Dataset] = ()) -> set[str]:
    """Return the names in the store that gc must keep for a run's checkpoints and inputs."""
    needs = {f"datasets/{dataset.id}.json" for dataset in (*inputs.datasets, *holdouts)}
    if inputs.parent and inputs.parent.external:
        needs.add(f"models/{inputs.parent.model}.ubj")
    return needs | {f"checkpoints/{inputs.checkpoint_id}"}


def collect(location: Location, dry_run: bool) -> Collection:
    """Remove what no run and no running job needs. With `dry_run`, only list it."""
    store = existing_store(location)
    lease = Lease(store, "gc")
    with nullcontext() if dry_run else lease.held():
        # Leases are read before runs: a job that ends in between has written its run by then.
        live, garbage = read_leases(store)
        jobs = [state for state in live if state.holder == "job"]
        if all(job.needs is not None for job in jobs):
            names = unneeded(store, {name for job in jobs for name in job.needs or ()})
            # A running job writes its model before the manifest that refers to it.
            garbage += [name for name in names if not (jobs and name.startswith("models/"))]
        if not live or (len(live) == 1 and not dry_run):
            runs = set(store.runs())
            for run, notes in notes_by_run(store).items():
                garbage += [name for name in notes if run not in runs]
            garbage += [name for name in store.unfinished() if not name.startswith(tuple(garbage))]
        size = sum(map(store.size, garbage)) if dry_run else _remove(store, garbage, lease)
    return Collection(garbage, size, dry_run, len(jobs))


def _remove(store: Store, garbage: list[str], lease: Lease) -> int:
    """Remove all that the store lets go, and return its size. Raise if anything has to stay."""
    size, removed = 0, 0
    refused: dict[str, StoreError] = {}
    for name in garbage:
        if name.startswith("chunks/") and any(kept.startswith("datasets/") for kept in refused):
            continue  # a dataset that is there must have all its chunks
        held = store.size(name)
        if lease.has_lapsed:
            raise StoreError("gc was held up for too long to go on safely. Run it again.")
        try:
            store.remove(name)
        except StoreError as error:
            refused[name] = error
            if is_outage(error):
                break
        else:
            size += held
            removed += 1
    if refused:
        first = next(iter(refused.values()))
        raise StoreError(f"{first} gc removed {removed} of {len(garbage)} object(s).")
    return size


def unneeded(store: Store, needed: set[str]) -> list[str]:
    """Return what neither a run nor the `needed` names refer to, in the order to remove it in."""
    needed = _referred_to(store, needed)
    names = (
        f"{folder}/{leaf}"
        for folder, patterns in COLLECTED.items()
        for leaf in matching(store.children(folder), patterns)
    )
    return [name for name in names if name not in needed]


def all_manifests(store: Store, run: str) -> list[Manifest]:
    """Return a run's manifests. Refuse a damaged one."""
    names, manifests = store.manifest_names(run), store.manifests(run)
    present = set(names) & set(store.manifest_names(run))
    if len(manifests) < len(present):
        damaged = min(present - {f"{manifest.digest}.json" for manifest in manifests})
        raise DamagedError(
            f"Run {run} in {store} has a damaged manifest, so what it needs is unknown. "
            f"Remove the run first, or give rm only that file, {store}/runs/{run}/{damaged}."
        )
    return manifests


def _referred_to(store: Store, needed: set[str]) -> set[str]:
    datasets = [store.dataset(n.split("/")[1][:64]) for n in needed if n.startswith("datasets/")]
    for run in store.runs():
        manifests, inputs = all_manifests(store, run), store.inputs(run)
        if inputs:
            needed |= needs_of(inputs)
            datasets += inputs.datasets
        for manifest in manifests:
            result = manifest.result
            needed |= needs_of(result.inputs)
            needed |= {f"bins/{result.bins}.json", f"models/{result.model.sha256}.ubj"}
            needed.add(f"runs/{run}/{manifest.digest}.json")
            datasets += manifest.datasets
    kept = {dataset.id: dataset for dataset in datasets}
    # A refit needs what erasures have left, and erase needs the ids of the scored tables.
    left = [remaining(store, dataset) for dataset in kept.values()]
    kept |= {dataset.id: dataset for dataset in left if dataset}
    for scored, with_ids in store.id_links():
        if scored in kept:
            with suppress(InputError):
                kept[with_ids] = store.dataset(with_ids)
                needed.add(f"ids/{scored}.{with_ids}")
    needed |= {f"{folder}/{id}.json" for folder in ("datasets", "origins") for id in kept}
    for leaf in store.children("memos"):
        memo = read_memo(store, leaf.removesuffix(".json"))
        if memo and needed.issuperset(memo.needs):
            needed.add(f"memos/{leaf}")
    return needed | {f"chunks/{ref.id}" for dataset in kept.values() for ref in dataset.chunks}
