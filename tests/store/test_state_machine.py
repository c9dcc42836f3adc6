"""Jobs, crashes, damage, rm and gc in any order, against a model of what the store should hold."""

import itertools
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from orchestrator.errors import DamagedError, InputError
from orchestrator.records.base import sha256
from orchestrator.runs import cleanup, removal
from orchestrator.store import leases
from orchestrator.store.checkpoints import latest_checkpoint, save_checkpoint
from orchestrator.store.chunks import read_chunk
from orchestrator.store.store import Store
from tests.recovery.stored import SCHEMA, Clock, MadeUp, checkpoint, chunk, files

# They share chunks, and the first two share a dataset and checkpoints too.
RUNS = [MadeUp((0,), 2), MadeUp((0,), 3), MadeUp((0, 1), 2), MadeUp((2,), 2)]
runs, picks = st.sampled_from(RUNS), st.integers(0, 1000)


@dataclass
class Job:
    run: MadeUp
    lease: leases.Lease
    steps: object = None
    declared: bool = False


def objects(names):
    """The objects that the files `names` belong to."""
    found = {"/".join(name.split("/")[:2]) for name in names}
    return {name for name in found if not name.startswith(("leases/", "runs/", "store.json", "."))}


class StoreMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.store = Store.prepare(self.root)
        self.patch, self.clock = pytest.MonkeyPatch(), Clock()
        self.patch.setattr(leases, "time", self.clock)
        self.serial = itertools.count()
        self.jobs, self.dead = [], []
        self.known = set()
        self.manifests = {}  # the run of each manifest's file
        self.checkpoints = {}  # by folder, the lengths
        self.present, self.damaged = set(), set()

    def teardown(self):
        for job in self.jobs:
            job.steps.close()
        self.patch.undo()
        shutil.rmtree(self.root)

    def wrote(self, *names):
        self.present |= set(names)
        self.damaged -= set(names)

    def lost(self, name):
        self.present.discard(name)
        self.checkpoints.pop(name, None)
        self.damaged = {other for other in self.damaged if not other.startswith(name)}

    def steps(self, job):
        """What `train` does to a store, with a pause wherever something else could happen."""
        store, run = self.store, job.run
        bins, folder = f"bins/{run.bins.id}.json", f"checkpoints/{run.inputs.checkpoint_id}"
        with job.lease.held():
            yield
            spills = f"tmp/{next(self.serial):032x}"
            store.write(f"{spills}/rows", b"rows")
            run.ingest(store)
            self.wrote(spills, *run.to_resume - {folder})
            yield
            store.remove(spills)
            self.lost(spills)
            job.lease.renew(sorted(cleanup.needs_of(run.inputs) | {bins}))
            job.declared = True
            store.put_bins(run.bins)
            self.wrote(bins)
            yield
            store.begin_run(run.inputs)
            self.known.add(run)
            for rounds in range(1, run.rounds + 1):
                save_checkpoint(store, run.inputs.checkpoint_id, checkpoint(rounds))
                lengths = sorted({*self.checkpoints.get(folder, ()), rounds})
                self.checkpoints[folder] = lengths[-2:]
                self.damaged -= {f"{folder}/{n:010}.zip" for n in (rounds, *lengths[:-2])}
                self.wrote(folder)
                yield
            model = f"models/{sha256(run.model)}.ubj"
            store.write(model, run.model)
            self.wrote(model)
            yield
            manifest = run.manifest(finished=f"{next(self.serial):05}")
            name = f"runs/{run.id}/{manifest.digest}.json"
            store.write(name, manifest.to_json())
            self.manifests[name] = run
            self.known.add(run)

    @initialize(finished=st.lists(runs, max_size=2, unique=True), crashed=st.none() | runs)
    def fill(self, finished, crashed):
        for run in finished:
            self.start(run, steps=10)
        if crashed:
            self.start(crashed, steps=3)
            self.kill(0)
            self.let_dead_leases_expire()

    @precondition(lambda self: len(self.jobs) < 3)
    @rule(run=runs, steps=st.sampled_from(range(8)), beside_gc=st.booleans())
    def start(self, run, steps, beside_gc=False):
        job = Job(run, leases.Lease(self.store, "job"))
        self.jobs.append(job)
        job.steps = self.steps(job)
        self.go_on(-1, 1 + steps, beside_gc)

    @precondition(lambda self: self.jobs)
    @rule(pick=picks, steps=st.sampled_from(range(1, 8)), beside_gc=st.booleans())
    def go_on(self, pick, steps, beside_gc):
        job = self.jobs[pick % len(self.jobs)]
        for _ in range(steps):
            if next(job.steps, "ended") == "ended":
                self.jobs.remove(job)
                return
            if beside_gc:
                self.gc()

    @precondition(lambda self: self.jobs)
    @rule(pick=picks)
    def kill(self, pick):
        job, before = self.jobs.pop(pick % len(self.jobs)), files(self.store)
        job.steps.close()
        (lease,) = before.keys() - files(self.store).keys()
        self.store.write(lease, before[lease])
        self.dead.append(job)
        (self.root / "models").mkdir(exist_ok=True)
        partial = f"models/.m.{next(self.serial):016x}.partial"
        (self.root / partial).write_bytes(b"half")
        self.wrote(partial)

    @precondition(lambda self: self.dead)
    @rule()
    def let_dead_leases_expire(self):
        for _ in range(2):
            self.clock.now += 0.6 * leases.EXPIRY
            for job in self.jobs:
                job.lease.renew()
        self.dead.clear()

    @rule(pick=picks, share=st.floats(0, 0.9))
    def damage(self, pick, share):
        names = sorted(
            name
            for name in files(self.store)
            if name.endswith(("features/c.0.0", ".zip", ".ubj"))
            or name.startswith(("bins/", "datasets/"))
        )
        names = names + list(self.manifests)
        if names:
            name = names[pick % len(names)]
            path = self.root / name
            path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
            self.damaged.add(name.removesuffix("/features/c.0.0"))

    @rule(run=runs)
    def rm(self, run):
        if run not in self.known:
            with pytest.raises(InputError, match="has 0 runs"):
                removal.remove_named(self.root / "runs" / run.id)
            return
        sound = run in self.begun or run in self.finished
        assert removal.remove_named(self.root / "runs" / run.id) == removal.Removal(run.id)
        self.known.remove(run)
        self.manifests = {name: of for name, of in self.manifests.items() if of != run}
        self.lost(f"runs/{run.id}")
        if sound and not any(other.dataset == run.dataset for other in self.begun | self.finished):
            self.lost(f"checkpoints/{run.inputs.checkpoint_id}")

    @property
    def finished(self):
        return {run for name, run in self.manifests.items() if name not in self.damaged}

    @property
    def begun(self):
        return {run for run in self.known if self.store.exists(f"runs/{run.id}/inputs.json")}

    def garbage(self):
        """What gc should remove, or None if it cannot tell."""
        holders = self.jobs + self.dead
        if not all(job.declared for job in holders):
            return set()
        unreadable = {f"datasets/{job.run.dataset.id}.json" for job in holders}
        if self.damaged & (unreadable | self.manifests.keys()):
            return None
        needed = {name for run in self.known for name in run.to_resume}
        for run in self.finished | {job.run for job in holders}:
            needed |= run.parts
        spared = {name for name in self.present if holders and name.startswith("models/")}
        return self.present - needed - spared

    @rule()
    def gc(self):
        before, garbage = files(self.store), self.garbage()
        if garbage is None:
            with pytest.raises(DamagedError):
                cleanup.collect(self.root, dry_run=False)
            assert files(self.store) == before
            return
        planned = cleanup.collect(self.root, dry_run=True)
        assert files(self.store) == before
        done = cleanup.collect(self.root, dry_run=False)
        assert (done.removed, done.bytes) == (planned.removed, planned.bytes)
        assert objects(done.removed) == garbage
        after = files(self.store)
        assert done.bytes == sum(len(before[name]) for name in before.keys() - after.keys())
        assert len(self.store.children("leases")) == done.running_jobs == len(self.jobs + self.dead)
        for name in garbage:
            self.lost(name)

    def read(self, name, reader, expected):
        found = None
        with suppress(InputError):
            found = reader()
        assert found == (expected if name in self.present - self.damaged else None)

    @rule(run=runs)
    def read_back(self, run):
        store, dataset, model = self.store, run.dataset, sha256(run.model)
        self.read(f"datasets/{dataset.id}.json", lambda: store.dataset(dataset.id), dataset)
        self.read(f"bins/{run.bins.id}.json", lambda: store.bins(run.bins.id), run.bins)
        self.read(f"models/{model}.ubj", lambda: store.model(model), run.model)
        ref, rows = dataset.chunks[-1], chunk(run.chunks[-1]).features.tolist()
        self.read(
            f"chunks/{ref.id}", lambda: read_chunk(store, ref, SCHEMA).features.tolist(), rows
        )
        whole = run in self.finished and f"models/{model}.ubj" not in self.damaged
        assert (store.finished(run.id) is not None) == whole
        folder = f"checkpoints/{run.inputs.checkpoint_id}"
        lengths = self.checkpoints.get(folder, ())
        sound = [checkpoint(n) for n in lengths if f"{folder}/{n:010}.zip" not in self.damaged]
        assert latest_checkpoint(store, run.inputs.checkpoint_id)[0] == (sound or [None])[-1]

    @invariant()
    def holds_what_it_should(self):
        assert objects(files(self.store)) == self.present
        listed = {run.run: run.model is not None for run in cleanup.list_runs(self.root)}
        assert listed == {run.id: run in self.finished for run in self.known}

    @invariant()
    def no_finished_run_lacks_a_part(self):
        for run in self.finished:
            assert {name for name in run.parts - self.present if "checkpoints" not in name} == set()


TestStore = StoreMachine.TestCase
TestStore.settings = settings(max_examples=15, stateful_step_count=20)


@pytest.mark.slow
class TestStoreAtLength(StoreMachine.TestCase):
    settings = settings(max_examples=40, stateful_step_count=40)
