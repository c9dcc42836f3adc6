"""What each start-up trick saves: `python -m benchmarks.startup`.

A short `orchestrator train` runs with all the tricks, and then without each in turn. A trick is
switched off by a `sitecustomize` module, which reaches the fork server and the workers too.

On two cores, without the fork server a run on 1 and on 3 workers took 1.69 and 2.63 times as long,
without its early start 1.44 and 1.31, and without hiding scikit-learn 1.39 and 1.43. Each other
trick was worth 1.01 to 1.25 times (medians of five).
"""

import argparse
import os
import random
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from benchmarks.generated import dense
from benchmarks.measure import hardware, measure

PREAMBLE = """
import sys, types
from orchestrator.compat import multiprocess, startup
warm_up = multiprocess.warm_up
"""
WITHOUT = {
    "nothing": "",
    "the fork server": "multiprocess._CAN_FORK = False",
    "its early start": "multiprocess.warm_up = lambda **early: None if early else warm_up()",
    "its shorter imports for one rank": "multiprocess.warm_up = lambda **early: warm_up()",
    "its kernels": (
        "sys.modules['orchestrator.bootstrap.kernels'] = types.SimpleNamespace(load_kernels=int)"
    ),
    "hiding scikit-learn": "startup.hide_sklearn = int",
    "collecting rarely": "startup.collect_rarely = int",
    "freezing the heap": "startup.freeze_heap = int",
}


def one_run(patch, rows, workers):
    with TemporaryDirectory() as folder, mock.patch.dict(os.environ, PYTHONPATH=folder):
        Path(folder, "sitecustomize.py").write_text(PREAMBLE + patch)
        line = [sys.executable, "-m", "orchestrator", "train", rows, "--workers", workers]
        return measure([*line, "--store", f"{folder}/store", "--out", f"{folder}/out"], every=0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(f"20,000 x 12, 10 rounds; {hardware()}")
    with TemporaryDirectory() as folder:
        dense(20_000, 0, width=12).to_parquet(Path(folder, "rows.parquet"))
        workflow = Path(folder, "workflow.yaml")
        workflow.write_text("data: {path: rows.parquet, label: label}\nrounds: 10\n")
        for workers in options.workers:
            one_run("", workflow, workers)  # numba's cache and the file cache fill
            runs = {name: [] for name in WITHOUT}
            for seed in range(options.repeats):
                for name in random.Random(seed).sample(list(WITHOUT), len(WITHOUT)):
                    runs[name].append(one_run(WITHOUT[name], workflow, workers))
            usual = statistics.median(run.seconds for run in runs["nothing"])
            for name, found in runs.items():
                seconds = statistics.median(run.seconds for run in found)
                ratio, memory = seconds / usual, statistics.median(run.gigabytes for run in found)
                print(
                    f"{workers} workers, without {name:34}"
                    f"{seconds:6.2f} s  {ratio:.2f} times  {memory:.2f} GB"
                )


if __name__ == "__main__":
    main()
