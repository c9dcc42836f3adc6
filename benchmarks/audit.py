"""Three rounds of a 1,000-round run beside its replay: `python -m benchmarks.audit`."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import write_dense
from benchmarks.measure import hardware, measure


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, ours = parser.parse_args().rows, [sys.executable, "-m", "orchestrator"]
    with TemporaryDirectory() as name:
        write_dense(data := Path(name, "rows"), rows)
        out, store = Path(name, "out"), Path(name, "store")
        train = [*ours, "train", data, "--label", "label", "--rounds", 1_000, "--param=eta=0.1"]
        measure([*train, "--param=objective=binary:logistic", "--store", store, "--out", out])
        replay = measure([*ours, "replay", out]).seconds
        # With the last round among them, the pass over the margins is as long as it can be.
        audit = measure([*ours, "audit", out, "--rounds", "3,500,999"]).seconds
    print(f"{rows:,} x 28, depth 6; {hardware()}")
    print(f"replay {replay:.1f} s, audit {audit:.1f} s, ratio {audit / replay:.2f}")


if __name__ == "__main__":
    main()
