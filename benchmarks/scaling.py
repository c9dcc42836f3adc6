"""How a run grows with its rows, its rounds and its ranks: `python -m benchmarks.scaling`."""

import argparse
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import orchestrator
from benchmarks import generated
from benchmarks.measure import hardware, measure
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.events import Progress, RoundDone, ignore

PARAMS = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}


def one_run(folder, rounds):
    """A cold run in this process. Prints its phases' seconds and what it left behind."""
    ends, peak = {}, 0

    def listen(event):
        nonlocal peak
        peak = max(peak, psutil.Process().memory_info().rss)
        if isinstance(event, RoundDone):
            phase = "Rounds" if event.round else "Matrix and first round"
        elif isinstance(event, Progress) and event.stage != "Training":
            phase = event.stage.removesuffix(" train")
        else:
            return
        ends[phase] = time.perf_counter()

    with connect(Placement(), ignore) as cluster:
        scheduler = cluster.client.cluster.scheduler
        began = time.perf_counter()
        options = {"store": folder / "store", "client": cluster.client, "progress": listen}
        run = orchestrator.train(folder / "rows", "label", params=PARAMS, rounds=rounds, **options)
        ends["Manifest"], tasks = time.perf_counter(), scheduler.n_tasks
    starts = [began, *ends.values()]
    facts = {
        f"{phase}, s": end - start
        for (phase, end), start in zip(ends.items(), starts, strict=False)
    }
    files = [path for path in (folder / "store").rglob("*") if path.is_file()]
    facts |= {
        "Driver's peak, MB": peak / 1e6,
        "Tasks": tasks,
        "Chunks": len(run.manifest.result.inputs.dataset.chunks),
        "Store objects": len(files),
        "Store, MB": sum(path.stat().st_size for path in files) / 1e6,
        "Manifest, kB": len(run.manifest.to_json()) / 1e3,
    }
    print(json.dumps(facts))


def by_rows(rows, rounds):
    table = defaultdict(list)
    for times in (1, 10):
        with TemporaryDirectory() as name:
            generated.write_dense(Path(name, "rows"), times * rows, files=8 * times)
            line = [sys.executable, "-m", __spec__.name, "--one", name, "--rounds", rounds]
            found = measure(line)
        for what, value in (json.loads(found.stdout) | {"All peak, GB": found.gigabytes}).items():
            table[what].append(value)
    print(f"\n| {rounds} rounds | {rows:,} rows | {10 * rows:,} rows | Ratio |\n|---|--:|--:|--:|")
    for what, (small, large) in table.items():
        print(f"| {what} | {small:,.2f} | {large:,.2f} | {large / small:.1f} |", flush=True)


def by_rounds():
    """The rounds and all that follows them, on so few rows that any overhead shows."""
    frame, seconds = generated.dense(20_000, 0), {}
    with TemporaryDirectory() as store, connect(Placement(), ignore) as cluster:
        for seed, rounds in enumerate((10, 100, 5_000)):
            began = []
            orchestrator.train(
                frame,
                "label",
                params=PARAMS | {"max_depth": 4, "eta": 0.01, "seed": seed},
                rounds=rounds,
                store=store,
                client=cluster.client,
                progress=lambda e, at=began: (
                    isinstance(e, RoundDone) and at.append(time.perf_counter())
                ),
            )
            seconds[rounds] = time.perf_counter() - began[0]
    ratio = seconds[5_000] / seconds[100]
    print(f"\n100 rounds {seconds[100]:.2f} s, 5,000 rounds {seconds[5_000]:.1f} s: {ratio:.0f} x")


def by_ranks():
    """What crosses the loopback interface between the first round and the last."""
    print("\n| Rows | Ranks | MB a round, in all | For each rank |\n|--:|--:|--:|--:|")
    with TemporaryDirectory() as store, connect(Placement(workers=8, threads=1), ignore) as cluster:
        for rows, ranks in ((100_000, 2), (100_000, 4), (100_000, 8), (1_000_000, 4)):
            sent = []

            def listen(event, sent=sent):
                if isinstance(event, RoundDone):
                    sent.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)

            options = {"store": store, "client": cluster.client, "workers": ranks}
            params = PARAMS | {"seed": ranks}
            frame = generated.dense(rows, 0)
            orchestrator.train(frame, "label", params=params, rounds=11, progress=listen, **options)
            each = (sent[-1] - sent[0]) / 10 / 1e6
            print(f"| {rows:,} | {ranks} | {each:.0f} | {each / ranks:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="and ten times as many")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--only", choices=["rows", "rounds", "ranks"])
    parser.add_argument("--one", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        one_run(options.one, options.rounds)
        return
    print(hardware())
    parts = {
        "rows": lambda: by_rows(options.rows, options.rounds),
        "rounds": by_rounds,
        "ranks": by_ranks,
    }
    for name in [options.only] if options.only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
