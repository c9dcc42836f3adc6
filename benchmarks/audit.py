"""Both kinds of audit beside a replay of the same run: `python -m benchmarks.audit`."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import write_dense
from benchmarks.measure import hardware, measure


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=1_000)
    options, ours = parser.parse_args(), [sys.executable, "-m", "orchestrator"]
    rows, rounds = options.rows, options.rounds
    with TemporaryDirectory() as name:
        write_dense(data := Path(name, "rows"), rows)
        out, store = Path(name, "out"), Path(name, "store")
        train = [*ours, "train", data, "--label", "label", "--rounds", rounds, "--param=eta=0.1"]
        measure([*train, "--param=objective=binary:logistic", "--store", store, "--out", out])
        replay = measure([*ours, "replay", out]).seconds
        # With the last round among them, the pass over the margins is as long as it can be.
        audit = measure([*ours, "audit", out, "--rounds", f"3,{rounds // 2},{rounds - 1}"]).seconds
        independent = [*ours, "audit", out, "--independent", "--rounds"]
        measure([*independent, 0])  # its kernels are compiled on first use, and then cached
        proof = measure([*independent, "all"]).seconds
    print(f"{rows:,} x 28, depth 6, {rounds:,} rounds; {hardware()}")
    print(f"replay {replay:.1f} s, audit {audit:.1f} s, ratio {audit / replay:.2f}")
    print(f"independent check of all rounds {proof:.1f} s, ratio {proof / replay:.2f}")


if __name__ == "__main__":
    main()
