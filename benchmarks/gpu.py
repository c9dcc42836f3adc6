"""Whether training on this machine's GPUs is exact, and how fast it is: `make test-gpu`.

Exits 1 if two runs that must give the same model do not, or if the CPU cannot prove a GPU's trees.
"""

import argparse
import json
import subprocess
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xgboost

import orchestrator
from benchmarks import gpu_operations
from benchmarks.gpu_speed import Speed
from benchmarks.measure import hardware
from orchestrator.cluster.connect import connect
from orchestrator.cluster.gpus import try_gpu
from orchestrator.cluster.local import idle
from orchestrator.cluster.placement import Placement
from orchestrator.compat.xgboost_versions import is_mended
from orchestrator.events import ignore

PARAMS = {"objective": "multi:softprob", "max_depth": 8, "subsample": 0.8, "colsample_bytree": 0.8}
BINARY = PARAMS | {"objective": "binary:logistic"}
ALL_COLUMNS = {"colsample_bytree": 1}
"""The two devices draw columns differently, and a proof cannot tell which ones XGBoost drew."""
GROUPS = [["x0", "x1"], ["x2", "x3"]]


def table(rows):
    """In the shape of the covertype data: 10 measurements, 44 indicators, 7 uneven classes."""
    random = np.random.default_rng(0)
    measured = random.standard_normal((rows, 10), np.float32)
    area, soil = random.integers(0, 4, rows), random.geometric(0.1, rows) % 40
    x = np.hstack([measured, np.eye(4, dtype="f")[area], np.eye(40, dtype="f")[soil]])
    scores = np.tanh(x @ random.normal(size=(54, 7)) / 2) * 3 - np.arange(7) / 2
    label = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    return pd.DataFrame(x).add_prefix("x").assign(label=label)


def mixed(folder):
    """With one output, a GPU predicts in another order than it trains. With seven it does not."""
    frame = pd.read_parquet(folder / "rows", columns=["x0", "x1", "x2", "x3", "label"])
    return frame.assign(
        x0=frame["x0"].where(frame["x1"] < 1),
        x2=frame["x2"].round().astype(str).radd("near "),
        label=frame["label"] == 0,
    )


def exactness(train, client, folder, workers, rounds):
    """For each engine, whether each variation gave the first run's model."""
    for engine in ("portable", "pinned"):
        run = partial(train, guarantee=engine, workers=workers)
        first = run(folder / "rows")
        yield f"{engine}: a repeat", run(folder / "rows").digest == first.digest
        yield f"{engine}: shuffled rows", run(folder / "shuffled").digest == first.digest
        run(folder / "rows", rounds=rounds // 2, store=folder / engine)
        resumed = run(folder / "rows", store=folder / engine)
        went_on = resumed.manifest.provenance.resumed_from == rounds // 2
        yield f"{engine}: a resumed run", went_on and resumed.digest == first.digest
        halfway = partial(run, mixed(folder), params=BINARY, validation=0.2, store=folder / engine)
        halfway(rounds=rounds // 2)
        replayed = orchestrator.replay(halfway(), client=client, workers=workers, progress=False)
        yield f"{engine}: the replay of a resumed binary run", replayed.identical
        other = run(folder / "rows", params=PARAMS | {"seed": 1})
        yield f"{engine}: another seed gives another model", other.digest != first.digest
        for fewer in range(1, workers) if engine == "portable" else ():
            same = run(folder / "rows", workers=fewer).digest == first.digest
            yield f"{engine}: {fewer} of {workers} workers", same


def defects(train, folder, device):
    """What a GPU gets wrong before XGBoost 3.5 is refused there, and right from then on."""
    rows = mixed(folder)
    weighted = rows.assign(weight=np.random.default_rng(0).lognormal(size=len(rows)))
    pinned = partial(train, params=BINARY, guarantee="pinned")

    def constrained():
        run = train(rows, params=BINARY | ALL_COLUMNS | {"interaction_constraints": GROUPS})
        trees = (json.loads(tree) for tree in run.booster.get_dump(dump_format="json"))
        return all(keeps_to_a_group(tree, set()) for tree in trees)

    def repeats(run):
        return len({run().digest for _ in range(3)}) == 1

    cases = {
        "interaction constraints hold": constrained,
        "pinned: weights repeat": partial(repeats, partial(pinned, weighted, weight="weight")),
        "pinned: approx repeats": partial(
            repeats, partial(pinned, rows, params=BINARY | {"tree_method": "approx"})
        ),
    }
    for what, holds in cases.items():
        if device == "cpu" or is_mended(xgboost.__version__):
            yield what, holds()
        else:
            yield f"refused, as this XGBoost cannot promise that {what}", is_refused(holds)
    again = partial(train, weighted, weight="weight", params=BINARY, guarantee="portable")
    yield "portable: weights repeat", repeats(again)


def keeps_to_a_group(node, above):
    if "leaf" in node:
        return any(above <= set(group) for group in GROUPS)
    return all(keeps_to_a_group(child, above | {node["split"]}) for child in node["children"])


def is_refused(work):
    try:
        work()
    except orchestrator.InputError as error:
        return "On a GPU" in str(error)
    return False


def intercepts(train, folder, rounds):
    """A pinned resume starts from the GPU's own margin. Only some intercepts round differently."""
    rows = mixed(folder)[:20_000]
    run = partial(train, params=BINARY, guarantee="pinned", rounds=min(rounds, 4))
    for objective in ("binary:logistic", "count:poisson"):
        same = []
        for share in (0.1, 0.3, 0.5, 0.7):
            given = rows.assign(label=(rows["x3"] < rows["x3"].quantile(share)).astype(int))
            fit = partial(run, given, params=BINARY | {"objective": objective})
            fit(rounds=1, store=folder / "intercepts")
            resumed = fit(store=folder / "intercepts")
            went_on = resumed.manifest.provenance.resumed_from == 1
            same.append(went_on and resumed.manifest.result == fit().manifest.result)
        yield f"pinned: a resumed {objective} run keeps its intercept", all(same)


def proofs(train, client, folder):
    """The CPU proves each round of a portable run from its rows, without XGBoost."""
    keep = partial(train, guarantee="portable", store=folder / "proved")
    runs = {
        "seven classes": keep(folder / "rows", params=PARAMS | ALL_COLUMNS),
        "keyed columns": keep(folder / "rows", column_sampling="keyed"),
        "a binary run": keep(mixed(folder), params=BINARY | ALL_COLUMNS, validation=0.2),
    }
    for what, run in runs.items():
        audit = orchestrator.audit(
            run, rounds="all", independent=True, client=client, progress=False
        )
        yield f"the independent check proves {what}", audit.identical


def identities(cluster, device):
    """CUDA names each worker's own card or MIG slice, as the driver's own listing does."""
    if device == "cuda":
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
        found = [uuid for _, uuid in cluster.client.run(try_gpu).values()]
        known = all(uuid and uuid in listed for uuid in found)
        yield "each worker has a UUID of its own", known and len(set(found)) == len(found)


def check(cluster, folder, options):
    workers, frame = len(cluster.workers(options.workers or 1)), table(options.rows)
    for name, rows in (("rows", frame), ("shuffled", frame.sample(frac=1, random_state=1))):
        (folder / name).mkdir()
        for part in range(workers):
            rows[part::workers].to_parquet(folder / name / f"{part}.parquet", index=False)

    def train(source, **given):
        with TemporaryDirectory(dir=folder) as fresh:
            usual = {"params": PARAMS, "rounds": options.rounds, "device": options.device}
            usual |= {"store": fresh, "client": cluster.client, "progress": ignore}
            return orchestrator.train(source, "label", **usual | given)

    run = train(folder / "rows")
    machine = run.manifest.provenance.machines[run.manifest.provenance.ranks[0].machine]
    print(f"{options.rows:,} x 54, 7 classes, {options.rounds} rounds; {hardware()}")
    print(f"{workers} x {machine.gpu}, driver {machine.gpu_driver}, CUDA {machine.cuda}")
    speed = Speed(folder / "timed", options)
    passed = report(
        speed.rounds(cluster.client),
        exactness(train, cluster.client, folder, workers, options.rounds),
        defects(train, folder, options.device),
        intercepts(train, folder, options.rounds),
        proofs(train, cluster.client, folder),
        identities(cluster, options.device),
        gpu_operations.checks(train, cluster, folder, options.device),  # it may kill a worker
    )
    return passed, partial(speed.print_table, workers)


def report(*groups):
    """Print each check, and return whether all held. An error ends only its own group."""
    passed, began = True, time.perf_counter()
    for group in groups:
        try:
            for what, holds in group:
                seconds = time.perf_counter() - began
                print(f"{'ok' if holds else 'FAILED':6} {seconds:3.0f} s  {what}", flush=True)
                passed &= holds
        except Exception:
            print(f"FAILED {group.__name__}\n{traceback.format_exc()}", flush=True)
            passed = False
    return passed


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--timed-rows", type=int, default=10_000_000)
    parser.add_argument("--timed-rounds", type=int, default=500)
    parser.add_argument("--workers", type=int, help="the default is one for each GPU")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scheduler", help="of workers that run on this machine already")
    options = parser.parse_args(arguments)
    placement = Placement(
        workers=options.workers, device=options.device, scheduler=options.scheduler
    )
    try:
        with TemporaryDirectory() as name:
            with connect(placement, ignore) as cluster:
                passed, print_table = check(cluster, Path(name), options)
            idle.stop()
            print_table()
    except orchestrator.OrchestratorError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
