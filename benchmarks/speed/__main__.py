"""Time whole processes in turns, and print their medians beside xgboost.dask's."""

import argparse
import json
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import xgboost
from sklearn.metrics import log_loss

from benchmarks.measure import hardware, measure
from benchmarks.speed import peers
from benchmarks.speed.cases import CASES


def contenders(case, folder, rounds):
    """Each one's command and model file, in the order in which they run."""
    rows, ours = folder / "rows", [sys.executable, "-m", "orchestrator"]

    def train(seed):  # with no sampling, another seed is another run of the same work
        line = [*ours, "train", rows, "--label", "label", "--rounds", rounds, "--json"]
        line += [f"--param={key}={value}" for key, value in (case.params | {"seed": seed}).items()]
        return [*line, "--store", folder / "store", "--out", folder / "out"]

    found = {}
    for name in peers.PEERS:
        model = folder / f"{name}.ubj"
        line = [sys.executable, peers.__file__, name, rows, json.dumps(case.params), rounds, model]
        found[name] = line, model
    lines = {"cold": train(0), "warm": train(1), "replay": [*ours, "replay", folder / "out"]}
    return found | {
        name: (line, folder / "out/model.ubj")
        for name, line in (lines | {"again": train(1)}).items()
    }


def held_out_loss(name, model, features, labels):
    if name == "LightGBM":
        return log_loss(labels, lightgbm.Booster(model_file=model).predict(features))
    matrix = xgboost.DMatrix(features, enable_categorical=True)
    return log_loss(
        labels, xgboost.Booster(model_file=model).predict(matrix, validate_features=False)
    )


def run(case, options):
    measured, losses = defaultdict(list), {}
    rounds = options.rounds or case.rounds
    with TemporaryDirectory() as name:
        held = case.write(Path(name, "rows"), options.scale)
        for _ in range(options.repeats):
            shutil.rmtree(Path(name, "store"), ignore_errors=True)
            for who, (line, model) in contenders(case, Path(name), rounds).items():
                measured[who].append(found := measure(line))
                if who in ("cold", "warm", "again"):
                    summary = json.loads(found.stdout)
                    if summary["cached"] != (who == "again") or summary["resumed_from"]:
                        raise RuntimeError(f"The {who} run did not do the work that it stands for.")
                losses[who] = losses.get(who) or held_out_loss(who, model, *held)
                print(f"{who}: {found.seconds:.1f} s", file=sys.stderr)
    seconds, memory = (
        {who: statistics.median(getattr(m, what) for m in found) for who, found in measured.items()}
        for what in ("seconds", "gigabytes")
    )
    print(
        f"\n{case.title}, {rounds} rounds" + f", scaled by {options.scale}" * (options.scale != 1)
    )
    print("\n| | Seconds | Range | Ratio | Target | Peak GB | Ratio | Held-out loss |")
    print("|---|" + "--:|" * 7)
    for who, found in measured.items():
        times = [m.seconds for m in found]
        print(
            f"| {who} | {seconds[who]:.1f} | {min(times):.1f} to {max(times):.1f} "
            f"| {seconds[who] / seconds['xgboost.dask']:.2f} | {case.targets.get(who, '')} "
            f"| {memory[who]:.2f} "
            f"| {memory[who] / memory['xgboost.dask']:.2f} | {losses[who]:.4f} |"
        )
    print(f"\nagain / cold: {seconds['again'] / seconds['cold']:.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a share of the rows, for a try")
    parser.add_argument("--rounds", type=int, help="in place of the case's own")
    options = parser.parse_args()
    print(f"{hardware()}, LightGBM {lightgbm.__version__}; medians of {options.repeats}")
    for name in options.cases:
        run(CASES[name], options)


if __name__ == "__main__":
    main()
