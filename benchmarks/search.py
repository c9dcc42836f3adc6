"""Twenty fixed trials beside a loop over xgboost.dask.train: `python -m benchmarks.search`."""

import argparse
import itertools
import json
import shutil
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import hardware, measure
from benchmarks.speed.peers import dask_matrix, local_client

SPACE = {"max_depth": [4, 5, 6, 7, 8], "eta": [0.1, 0.3], "lambda": [1, 10]}
FIXED = {"objective": "binary:logistic", "eval_metric": "logloss"}


def loop(folder, rounds):
    """It scores each model once, at its end, which is the least that a search needs."""
    import dask.dataframe
    import xgboost.dask
    from sklearn.metrics import log_loss

    with local_client() as client:
        matrix = dask_matrix(client, folder / "rows")
        held = dask.dataframe.read_parquet(folder / "held").compute()
        labels, losses = held.pop("label"), []
        for values in itertools.product(*SPACE.values()):
            params = FIXED | dict(zip(SPACE, values, strict=True))
            booster = xgboost.dask.train(client, params, matrix, rounds)["booster"]
            losses.append(log_loss(labels, booster.inplace_predict(held)))
    print(json.dumps({"best": {"value": min(losses)}}))


def main():
    from benchmarks.generated import dense, write_dense

    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_dense(folder / "rows", options.rows)
        dense(options.rows // 20, 1_000).to_parquet(folder / "held")
        workflow = {
            "data": {"path": "rows", "label": "label"},
            "validation": {"path": "held", "format": "parquet"},
            "params": FIXED,
            "rounds": options.rounds,
            "search": {"space": SPACE, "sampler": "grid", "pruning": False},
        }
        (folder / "search.yaml").write_text(json.dumps(workflow))
        ours = ["orchestrator", "search", folder / "search.yaml", "--store", folder / "store"]
        lines = {
            "xgboost.dask": ["benchmarks.search", "loop", folder, options.rounds],
            "search": [*ours, "--out", folder / "out", "--json"],
        }
        found = {who: [] for who in lines}
        for _ in range(options.repeats):
            shutil.rmtree(folder / "store", ignore_errors=True)
            for who, line in lines.items():
                found[who].append(measure([sys.executable, "-m", *line], every=1))
    print(f"{options.rows:,} x 28, {options.rounds} rounds; {hardware()}")
    peer = statistics.median(run.seconds for run in found["xgboost.dask"])
    for who, runs in found.items():
        seconds = statistics.median(run.seconds for run in runs)
        loss = json.loads(runs[0].stdout.splitlines()[-1])["best"]["value"]
        each = ", ".join(f"{run.seconds:.0f}" for run in runs)
        print(
            f"{who:13} {seconds:5.1f} s ({each})  {seconds / peer:.2f} x  "
            f"{max(run.gigabytes for run in runs):.2f} GB  best loss {loss:.4f}"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["loop"]:
        loop(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
