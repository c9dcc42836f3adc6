"""Twenty trials beside the loop that one would write by hand: `python -m benchmarks.search`.

They are a fixed grid, beside xgboost.dask.train. With --folds, Optuna chooses them on both sides,
and the loop is over xgboost.cv.
"""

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
RANGES = {
    "max_depth": {"low": 3, "high": 9},
    "eta": {"low": 0.03, "high": 0.5, "log": True},
    "min_child_weight": {"low": 1, "high": 100, "log": True},
    "lambda": {"low": 0.1, "high": 100, "log": True},
    "subsample": {"low": 0.5, "high": 1},
}
TRIALS = 20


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


def cv_loop(folder, rounds, folds, seed, prunes):
    """If it `prunes`, Optuna's median pruner sees the folds' mean after every round."""
    import optuna
    import pandas as pd
    import xgboost

    rows = pd.read_parquet(folder / "rows")
    matrix = xgboost.DMatrix(rows.drop(columns="label"), rows["label"])

    class Pruning(xgboost.callback.TrainingCallback):
        def __init__(self, trial):
            self.trial = trial

        def after_iteration(self, model, epoch, log):
            self.trial.report(log["test"]["logloss"][-1][0], epoch)
            if self.trial.should_prune():
                raise optuna.TrialPruned

    def objective(trial):
        params = dict(FIXED)
        for name, limits in RANGES.items():
            suggest = trial.suggest_int if name == "max_depth" else trial.suggest_float
            params[name] = suggest(name, **limits)
        callbacks = [Pruning(trial)] if prunes else None
        scores = xgboost.cv(
            params, matrix, rounds, nfold=folds, stratified=True, callbacks=callbacks
        )
        return scores["test-logloss-mean"].iloc[-1]

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, TRIALS)
    print(json.dumps({"best": {"value": study.best_value}}))


def main():
    from benchmarks.generated import dense, write_dense

    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folds", type=int, help="score each trial by so many folds")
    parser.add_argument("--seed", type=int, default=0, help="with --folds, the samplers' seed")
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
        peers = {"xgboost.dask": ["loop", folder, options.rounds]}
        if options.folds:
            del workflow["validation"]
            section = {"trials": TRIALS, "folds": options.folds, "seed": options.seed}
            workflow["search"] = {"space": RANGES, **section}
            line = ["cv", folder, options.rounds, options.folds, options.seed]
            peers = {"xgboost.cv": [*line, 0], "cv, pruned": [*line, 1]}
        (folder / "search.yaml").write_text(json.dumps(workflow))
        ours = ["orchestrator", "search", folder / "search.yaml", "--store", folder / "store"]
        lines = {who: ["benchmarks.search", *line] for who, line in peers.items()}
        lines["search"] = [*ours, "--out", folder / "out", "--json"]
        found = {who: [] for who in lines}
        for _ in range(options.repeats):
            shutil.rmtree(folder / "store", ignore_errors=True)
            for who, line in lines.items():
                found[who].append(measure([sys.executable, "-m", *line], every=1))
    print(f"{options.rows:,} x 28, {options.rounds} rounds; {hardware()}")
    peer = statistics.median(run.seconds for run in found[next(iter(peers))])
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
    elif sys.argv[1:2] == ["cv"]:
        cv_loop(Path(sys.argv[2]), *map(int, sys.argv[3:]))
    else:
        main()
