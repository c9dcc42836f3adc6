"""What many `partition_by` values cost: `python -m benchmarks.partitions`.

Whole commands are timed in turns. The first pass is cold, and the later ones change only the seed.
"""

import argparse
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import generated
from benchmarks.measure import hardware, measure
from benchmarks.speed.cases import LOGISTIC

FILES = 4
LIMIT = 1.5


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.partitions", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--values", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    roles = {"none": "data.drop=[day]", "partitioned": "data.partition_by=day"}
    seconds = {name: [] for name in roles}
    with TemporaryDirectory() as folder:
        (rows := Path(folder, "rows")).mkdir()
        for number in range(FILES):
            frame = generated.dense(options.rows // FILES, number)
            frame["day"] = np.random.default_rng(number).integers(options.values, size=len(frame))
            frame.to_parquet(rows / f"{number}.parquet")
        train = [sys.executable, "-m", "orchestrator", "train", rows, "--label", "label"]
        train += ["--rounds", options.rounds, *(f"--param={k}={v}" for k, v in LOGISTIC.items())]
        for seed in range(1 + options.repeats):
            for name, role in roles.items():
                own = ["--store", Path(folder, name), "--out", Path(folder, f"{name}-{seed}")]
                line = [*train, f"--param=seed={seed}", "--set", role, *own]
                seconds[name].append(measure(line).seconds)
    print(f"{options.rows:,} x 28, {options.rounds} rounds; {hardware()}\n")
    print(f"| | No partitions | {options.values:,} values | Ratio |\n|---|--:|--:|--:|")
    ratios = {}
    for state, passes in (("Cold", slice(1)), ("Warm", slice(1, None))):
        plain, parted = (median(times[passes]) for times in seconds.values())
        ratios[state] = parted / plain
        print(f"| {state} | {plain:.1f} s | {parted:.1f} s | {ratios[state]:.2f} |")
    if ratios["Warm"] > LIMIT:
        sys.exit(f"Over the aim of {LIMIT}.")


if __name__ == "__main__":
    main()
