"""Time and peak memory on wide sparse data, beside XGBoost alone: `python -m benchmarks.sparse`.

`--case full` is 11,068,163 rows on two ranks. With `--max-bin 64` it needs 12 GB of memory.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import SPARSE_FEATURES, write_sparse, write_vectors
from benchmarks.measure import hardware, measure

STEPS = ("train", "replay", "stock")
FROM_LIBSVM = """
import sys, json, glob, scipy.sparse, numpy, xgboost
from sklearn.datasets import load_svmlight_files
files = sorted(glob.glob(sys.argv[1] + "/*"))
loaded = load_svmlight_files(files, dtype=numpy.float32, zero_based=True)
features, labels = scipy.sparse.vstack(loaded[::2]), numpy.concatenate(loaded[1::2])
del loaded
params = json.loads(sys.argv[2])
matrix = xgboost.QuantileDMatrix(features, labels, max_bin=params["max_bin"])
del features
xgboost.train(params, matrix, int(sys.argv[3]))
"""
FROM_VECTORS = """
import sys, json, glob, scipy.sparse, pyarrow.parquet, xgboost
class Files(xgboost.DataIter):
    def reset(self):
        self.left = sorted(glob.glob(sys.argv[1] + "/*"))
    def next(self, input_data):
        if not self.left:
            return False
        table = pyarrow.parquet.read_table(self.left.pop(0))
        _, size, indices, values = table["features"].combine_chunks().flatten()
        arrays = tuple(a.to_numpy() for a in (values.values, indices.values, indices.offsets))
        features = scipy.sparse.csr_matrix(arrays, (len(table), size[0].as_py()))
        input_data(data=features, label=table["label"].to_numpy())
        return True
files, params = Files(), json.loads(sys.argv[2])
files.reset()
xgboost.train(params, xgboost.QuantileDMatrix(files, max_bin=params["max_bin"]), int(sys.argv[3]))
"""


@dataclass(frozen=True)
class Case:
    filling: str
    rows: int
    write: Callable
    peer: str
    """The script that trains with XGBoost alone."""
    params: dict
    rounds: int
    placement: tuple = ()
    limit_gb: float | None = None


def _libsvm(values, limit_gb=None):
    write, params = partial(write_sparse, values=values), {"objective": "binary:logistic"}
    filling = f"1% filled with {values} values"
    return Case(filling, 200_000, write, FROM_LIBSVM, params, 5, limit_gb=limit_gb)


CASES = {
    "counts": _libsvm("counts", limit_gb=3),
    "continuous": _libsvm("continuous"),
    "full": Case(
        "0.2% filled with continuous values, 3 classes",
        11_068_163,
        write_vectors,
        FROM_VECTORS,
        {"objective": "multi:softprob", "num_class": 3, "eta": 0.1},
        10,
        ("--workers", 2, "--threads", 1),
    ),
}


def _lines(case, options, folder):
    """Write the rows unless the folder has them, and return the command of each step."""
    rows = folder / "rows"
    if not rows.exists():
        shutil.rmtree(unfinished := folder / "unfinished", ignore_errors=True)
        case.write(unfinished, options.rows)
        unfinished.rename(rows)
    params = case.params | {"max_depth": options.max_depth, "max_bin": options.max_bin}
    ours, rounds = [sys.executable, "-m", "orchestrator"], options.rounds or case.rounds
    train = [*ours, "train", rows, "--label", "label", "--rounds", rounds, *case.placement]
    train += [f"--param={key}={value}" for key, value in params.items()]
    return {
        "stock": [sys.executable, "-c", case.peer, rows, json.dumps(params), rounds],
        "train": [*train, "--store", folder / "store", "--out", folder / "out"],
        "replay": [*ours, "replay", folder / "out", *case.placement],
    }


def _summary(manifest):
    result, ranks = manifest["result"], manifest["provenance"]["ranks"]
    where = "from disk" if ranks[0].get("on_disk") else "in memory"
    first, last = (result["history"][at]["metrics"] for at in (0, -1))
    repairs = len(result.get("repairs", []))
    return f"       {len(ranks)} rank(s) {where}, {repairs} repair(s); from {first} to {last}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sparse", description=__doc__)
    parser.add_argument("--case", "--values", choices=CASES, default="counts")
    parser.add_argument("--rows", type=int, help="in place of the case's own number")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--max-depth", type=int, default=6)
    parser.add_argument("--max-bin", type=int, default=256)
    parser.add_argument("--folder", type=Path, help="keeps the rows and the run for a later call")
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=STEPS)
    options = parser.parse_args()
    case = CASES[options.case]
    options.rows = options.rows or case.rows
    print(f"{options.rows:,} x {SPARSE_FEATURES:,}, {case.filling}; {hardware()}", flush=True)
    peak = 0.0
    with nullcontext(options.folder) if options.folder else TemporaryDirectory() as name:
        folder = Path(name, f"{options.case}-{options.rows}")
        lines = _lines(case, options, folder)
        for step in options.steps:
            for earlier in ("store", "out") if step == "train" else ():  # each run is a cold one
                shutil.rmtree(folder / earlier, ignore_errors=True)
            found = measure(lines[step], every=1 if options.case == "full" else 0.25)
            peak = max(peak, found.gigabytes * (step != "stock"))
            print(f"{step:6} {found.seconds:5.0f} s  {found.gigabytes:5.2f} GB", flush=True)
            if step == "train":
                print(_summary(json.loads((folder / "out/manifest.json").read_bytes())), flush=True)
    if case.limit_gb and peak > case.limit_gb:
        sys.exit(f"Over the aim of {case.limit_gb} GB.")


if __name__ == "__main__":
    main()
