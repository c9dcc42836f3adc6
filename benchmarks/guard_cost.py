"""What the guard and checkpoints cost a healthy run: `python -m benchmarks.guard_cost`.

The peer is the replay of the same run with `guard: off`, since a replay writes no checkpoints.
A shared machine's speed drifts by more than the cost, so many short runs are compared in pairs.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orchestrator
from benchmarks.generated import write_dense
from benchmarks.measure import hardware
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.events import Event, Progress, ignore

PARAMS = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}


def training_seconds(operation: Callable[..., Any]) -> tuple[float, Any]:
    """From the start of the ranks to the end: the part of a run that the guard can slow."""
    began = []

    def listen(event: Event) -> None:
        if isinstance(event, Progress) and event.stage == "Training":
            began.append(time.perf_counter())

    result = operation(progress=listen)
    return time.perf_counter() - began[0], result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=16)
    options = parser.parse_args()
    with TemporaryDirectory() as name, connect(Placement(), ignore) as cluster:
        rows, store = Path(name, "rows"), Path(name, "store")
        write_dense(rows, options.rows)
        train = partial(
            orchestrator.train,
            rows,
            "label",
            params=PARAMS,
            rounds=options.rounds,
            store=store,
            client=cluster.client,
        )
        bare = train(guard="off", progress=False)
        guarded, unguarded = [], []

        def with_both() -> None:
            seconds, run = training_seconds(train)
            if run.digest != bare.digest or run.cached or run.manifest.provenance.resumed_from:
                raise RuntimeError("The two sides did not do the same work.")
            orchestrator.rm(run)
            guarded.append(seconds)

        def with_neither() -> None:
            replay = partial(orchestrator.replay, bare, client=cluster.client)
            unguarded.append(training_seconds(replay)[0])

        for repeat in range(options.repeats):
            for side in (with_both, with_neither)[:: -1 if repeat % 2 else 1]:
                side()
    print(f"{options.rows:,} x 28, {options.rounds} rounds; {hardware()}")
    for case, times in (("guard and checkpoints", guarded), ("neither", unguarded)):
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"{case:22} median {statistics.median(times):5.1f} s, {spread}")
    ratios = [ours / peer for ours, peer in zip(guarded, unguarded, strict=True)]
    low, middle, high = statistics.quantiles(ratios)
    print(f"ratio within a pair: median {middle:.3f}, quartiles {low:.3f} and {high:.3f}")


if __name__ == "__main__":
    main()
