"""The kinds of work that faults are done to: each one's command, and how it has to end."""

import json
import re
from contextlib import ExitStack

from fsspec.implementations.local import LocalFileSystem

from benchmarks.faults import plan, traps
from benchmarks.faults.drivers import expect
from tests.s3_proxy import no_fault, s3_proxy

SEARCH = {
    "trials": 4,
    "batch": 3,
    "space": {"max_depth": [2, 3, 4], "eta": {"low": 0.1, "high": 0.5}},
}
_BURST = 4


class Training(ExitStack):
    """One fault's commands, which share a store, an output folder and a temporary folder."""

    from_disk = False

    def __init__(self, bench, engine):
        super().__init__()
        self.bench, self.engine, self.place = bench, engine, bench.place()
        self.files, self.store = LocalFileSystem(), str(self.place / "store")
        self.temporary, self.environment = bench.place(), {}

    def arguments(self):
        return self.bench.arguments(self.engine, self.place)

    def start(self, *more, trap=None):
        self.temporary.mkdir(exist_ok=True)
        environment = self.environment | {"TMPDIR": str(self.temporary)}
        options = {"environment": environment, "from_disk": self.from_disk}
        return self.bench.driver([*self.arguments(), *more], trap, **options)

    def complete(self, *more):
        with self.start(*more) as driver:
            return driver.succeed()

    def checkpoints(self):
        return sorted(self.files.glob(f"{self.store}/checkpoints/*/*.zip"))

    def saved(self, fault):
        """How much work is safe at the moment of the harm, and must not be done again."""
        return max((int(name[-14:-4]) for name in self.checkpoints()), default=0)

    def check_recovery(self, fault, ending, saved):
        """The right bytes are not enough: training again from the start would give them too."""
        summary = ending.summary
        if fault.may_come_too_late and not summary["restarts"]:
            return  # the one attempt ran to its end, so no round was trained twice
        starts = [summary["resumed_from"] or 0, *(r["from_round"] for r in summary["restarts"])]
        expect(
            summary["cached"] or starts[-1] >= saved,
            f"the checkpoint at round {saved} was not used\n{ending.stderr}",
        )
        expect(summary["restarts"] or not fault.stops_a_rank, "the manifest records no restart")

    def compare(self, ending):
        self.bench.compare(self.engine, self.place / "out")


class OnDisk(Training):
    """The ranks keep their rows on disk, and the model is that of a run in memory."""

    from_disk = True

    def compare(self, ending):
        super().compare(ending)
        ranks = _read(self.place / "out/manifest.json")["provenance"]["ranks"]
        expect(all(rank["on_disk"] for rank in ranks), "a rank did not train from disk")


class OnS3(Training):
    """The source and the store are in MinIO, behind a proxy that can fail."""

    def __init__(self, bench, engine):
        super().__init__(bench, engine)
        minio, self.files = bench.bucket()
        self.store = f"s3://bucket/{self.place.name}/store"
        self._proxy, self.refused = self.enter_context(s3_proxy(minio)), set()
        # botocore would try five times, and sleep for seconds in between.
        self.environment = self._proxy.environment | {"AWS_MAX_ATTEMPTS": "2"}

    def arguments(self):
        return [*super().arguments(), "--store", self.store, "--set", "data.path=s3://bucket/data"]

    def break_down(self, fault):
        """Fail every request, or in a burst the first try of the next few."""
        code = "InternalError" if fault.share < 0.5 else "ServiceUnavailable"

        def answer(*request):
            if fault.kind == "S3 errors" and (
                request in self.refused or len(self.refused) >= _BURST
            ):
                return None
            self.refused.add(request)
            return code

        self._proxy.fault = answer

    def mend(self):
        self._proxy.fault = no_fault

    def compare(self, ending):
        copy = self.place / "copy"
        self.files.get(self.store, str(copy), recursive=True)
        self.bench.compare(self.engine, self.place / "out", copy)


class Replay(Training):
    """A replay of the undisturbed run from its source files, through a temporary store."""

    def arguments(self):
        recorded = self.bench.undisturbed(self.engine)
        options = self.bench.options(self.place)
        return ["replay", recorded, "--data", self.bench.folder / "data", *options]

    def saved(self, fault):
        """A replay's checkpoints are in its driver. The latest may still have been on its way."""
        if fault.victim is None or fault.trap.site != "boost":
            return 0
        return max(fault.trap.skip - 1, 0) // traps.CHECKPOINT_ROUNDS * traps.CHECKPOINT_ROUNDS

    def check_recovery(self, fault, ending, saved):
        starts = _restarts(ending)
        expect(starts or not fault.stops_a_rank, f"no restart is reported\n{ending.stderr}")
        expect(max(starts, default=0) >= saved, f"round {saved} was lost\n{ending.stderr}")

    def compare(self, ending):
        verdict = ending.summary
        expect(verdict["identical"], f"the replay differs: {verdict}")
        expect(verdict["rounds"] == plan.ROUNDS, f"the replay is not whole: {verdict}")
        super().compare(ending)


class Search(Training):
    """Four trials, three at a time, each on a worker of its own."""

    def arguments(self):
        return ["search", *super().arguments()[1:], "--set", f"search={json.dumps(SEARCH)}"]

    def saved(self, fault):
        return len(self.files.glob(f"{self.store}/runs/*/{'[0-9a-f]' * 64}.json"))

    def check_recovery(self, fault, ending, saved):
        if fault.victim is None:
            cached = sum(trial["cached"] for trial in ending.summary["trials"])
            expect(cached >= saved, f"of {saved} finished trial(s), only {cached} were reused")
        elif fault.stops_a_rank:
            expect(_restarts(ending), f"no restart is reported\n{ending.stderr}")

    def compare(self, ending):
        out = self.place / "out"
        theirs = self.bench.once(("search", self.engine), self._undisturbed)
        same = _read(out / "search.json")["result"] == _read(theirs / "search.json")["result"]
        expect(same, "the search's result differs")
        for folder in (".", *(f"trials/{number}" for number in range(SEARCH["trials"]))):
            self.bench.compare_with(theirs / folder, out / folder)

    def _undisturbed(self):
        with Search(self.bench, self.engine) as other:
            expect(not _restarts(other.complete()), "the search was disturbed")
        return other.place / "out"


def _read(path):
    return json.loads(path.read_text())


def _restarts(ending):
    return list(map(int, re.findall(r"Restarting from round (\d+)", ending.stderr)))


WORKS = dict(zip(plan.WORKS, (Training, OnDisk, OnS3, Replay, Search), strict=True))
