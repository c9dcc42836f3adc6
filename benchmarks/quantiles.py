"""What a round costs with the losses of docs/quantiles.md: `python -m benchmarks.quantiles`.

The peer is a pinned run of the same objective. A round's cost is the difference between a long and
a short run, in time elapsed and in the workers' CPU time.
"""

import argparse
import time
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np

import orchestrator
from benchmarks.generated import dense
from benchmarks.guard_cost import training_seconds
from benchmarks.measure import hardware
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.compat.xgboost_versions import LACKED_OBJECTIVES
from orchestrator.events import ignore

LEVELS = [0.1, 0.5, 0.9]
CASES = {
    "quantile": {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
    "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": LEVELS},
    "absolute": {"objective": "reg:absoluteerror"},
    "expectile": {"objective": "reg:expectileerror", "expectile_alpha": 0.9},
    "expectiles": {"objective": "reg:expectileerror", "expectile_alpha": LEVELS},
    "log": {"objective": "reg:squaredlogerror"},
    "log1p": {"objective": "reg:squaredlog1perror"},
    "hinge": {"objective": "binary:hinge"},
}
GUARANTEES = ("portable", "pinned")
FEW = 2


def round_costs(train, client, rounds, repeats):
    """Return a round's median seconds, elapsed and of CPU: guarantees by those two."""

    def seconds(guarantee, rounds):
        before = sum(client.run(time.process_time).values())
        elapsed, run = training_seconds(partial(train, guarantee=guarantee, rounds=rounds))
        used = sum(client.run(time.process_time).values()) - before
        if run.cached or run.manifest.provenance.resumed_from:
            raise RuntimeError("The run did not train all of its rounds.")
        orchestrator.rm(run)
        return elapsed, used

    for guarantee in GUARANTEES:
        seconds(guarantee, FEW)  # the first run also reads the rows, imports and compiles
    runs = product(range(repeats), GUARANTEES, (FEW, FEW + rounds))
    found = np.reshape([seconds(guarantee, count) for _, guarantee, count in runs], (-1, 2, 2, 2))
    return np.median(found[:, :, 1] - found[:, :, 0], axis=0) / rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    rows = dense(options.rows, 0)
    noise = np.random.default_rng(0).normal(0, 0.3, options.rows)
    rows["amount"] = np.exp((rows["label"] + np.tanh(rows["x0"] * rows["x1"])) / 2 + noise)
    features = [name for name in rows if name not in ("label", "amount")]
    print(f"{options.rows:,} x {len(features)}, {options.workers} x 1 thread; {hardware()}")
    print("| Loss | Portable, ms | Pinned, ms | Ratio | Ratio of CPU time |")
    placement = Placement(workers=options.workers, threads=1)
    with connect(placement, ignore) as cluster, TemporaryDirectory() as store:
        where = {"client": cluster.client, "store": store, "workers": options.workers, "threads": 1}
        for case in options.cases or CASES:
            params, label = CASES[case] | {"eta": 0.1}, "label" if case == "hinge" else "amount"
            if params["objective"] in LACKED_OBJECTIVES:
                continue
            given = {"features": features, "params": params} | where
            train = partial(orchestrator.train, rows, label, **given)
            ours, peer = 1000 * round_costs(train, cluster.client, options.rounds, options.repeats)
            ratios = " | ".join(f"{ratio:.2f}" for ratio in ours / peer)
            print(f"| {case} | {ours[0]:.1f} | {peer[0]:.1f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
