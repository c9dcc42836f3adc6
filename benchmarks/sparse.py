"""Peak memory on wide sparse data, beside XGBoost alone: `python -m benchmarks.sparse`."""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import SPARSE_FEATURES, write_sparse
from benchmarks.measure import hardware, measure

ROWS = 200_000
LIMIT_GB = 3
PEER = """
import sys, json, glob, scipy.sparse, numpy, xgboost
from sklearn.datasets import load_svmlight_files
files = sorted(glob.glob(sys.argv[1] + "/*"))
loaded = load_svmlight_files(files, dtype=numpy.float32, zero_based=True)
features, labels = scipy.sparse.vstack(loaded[::2]), numpy.concatenate(loaded[1::2])
del loaded
matrix = xgboost.QuantileDMatrix(features, labels)
del features
xgboost.train(json.loads(sys.argv[2]), matrix, int(sys.argv[3]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", choices=["counts", "continuous"], default="counts")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--max-depth", type=int, default=6)
    options = parser.parse_args()
    params = {"objective": "binary:logistic", "max_depth": options.max_depth}
    ours = [sys.executable, "-m", "orchestrator"]
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_sparse(folder / "rows", ROWS, values=options.values)
        train = [*ours, "train", folder / "rows", "--label", "label", "--rounds", options.rounds]
        train += [f"--param={key}={value}" for key, value in params.items()]
        found = {
            "XGBoost alone": measure(
                [sys.executable, "-c", PEER, folder / "rows", json.dumps(params), options.rounds]
            ),
            "train": measure([*train, "--store", folder / "store", "--out", folder / "out"]),
            "replay": measure([*ours, "replay", folder / "out"]),
        }
    print(f"{ROWS:,} x {SPARSE_FEATURES:,}, 1% filled with {options.values} values; {hardware()}")
    for case, result in found.items():
        ratio = result.gigabytes / found["XGBoost alone"].gigabytes
        print(f"{case:14} {result.seconds:5.0f} s  {result.gigabytes:5.2f} GB  {ratio:4.2f} x")
    if max(found["train"].gigabytes, found["replay"].gigabytes) > LIMIT_GB:
        sys.exit(f"Over the aim of {LIMIT_GB} GB.")


if __name__ == "__main__":
    main()
