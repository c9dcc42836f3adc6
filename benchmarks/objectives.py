"""A portable round beside a pinned one, for each objective: `python -m benchmarks.objectives`.

A round's time is the mean gap between the ranks' reports after the first, without the loading.
"""

import argparse
import statistics
import time
from tempfile import TemporaryDirectory

import numpy as np

import orchestrator
from benchmarks.generated import dense
from benchmarks.measure import hardware
from orchestrator.events import RoundDone

TOGETHER = 0.005
"""Rounds that are heard of within so many seconds came in one report."""
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": 0.9}
BOUNDS, QUERIES = {"label": ["lower", "upper"]}, {"label": "grade", "group": "query"}
CASES = {
    "One quantile": ({"label": "value"}, QUANTILES),
    "Three quantiles": ({"label": "value"}, QUANTILES | {"quantile_alpha": [0.1, 0.5, 0.9]}),
    "Absolute error": ({"label": "value"}, {"objective": "reg:absoluteerror"}),
    "Expectile": ({"label": "value"}, {"objective": "reg:expectileerror", "expectile_alpha": 0.9}),
    "Squared log error": ({"label": "lower"}, {"objective": "reg:squaredlogerror"}),
    "Hinge": ({"label": "yes"}, {"objective": "binary:hinge"}),
    "NDCG, top pairs": (QUERIES, {"objective": "rank:ndcg"}),
    "NDCG, drawn pairs": (QUERIES, {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}),
    "Pairwise": (QUERIES, {"objective": "rank:pairwise"}),
    "MAP": (QUERIES | {"label": "yes"}, {"objective": "rank:map"}),
    **{
        f"AFT, {name}": (BOUNDS, {"objective": "survival:aft", "aft_loss_distribution": name})
        for name in ("normal", "logistic", "extreme")
    },
    "Cox": ({"label": "signed"}, {"objective": "survival:cox"}),
    "Two regression labels": ({"label": ["value", "lower"]}, {"objective": "reg:squarederror"}),
    "Two binary labels": ({"label": ["yes", "censored"]}, {"objective": "binary:logistic"}),
    "Vector leaves": (
        {"label": ["value", "lower"]},
        {"objective": "reg:squarederror", "multi_strategy": "multi_output_tree"},
    ),
}


def table(rows):
    """Queries have 50 rows. Nearly all times are distinct, and three in ten are censored."""
    frame, random = dense(rows, 0, classes=5), np.random.default_rng(1)
    grade = frame.pop("label")
    value, censored = grade + random.random(rows), random.random(rows) < 0.3
    lower = np.exp(value / 2)
    return list(frame), frame.assign(
        value=value,
        grade=grade,
        query=np.arange(rows) // 50,
        yes=(grade > 2).astype(int),
        censored=censored.astype(int),
        lower=lower,
        upper=np.where(censored, np.inf, lower),
        signed=np.where(censored, -lower, lower),
    )


def round_seconds(data, **options):
    heard = []

    def listen(event):
        if isinstance(event, RoundDone):
            heard.append(time.perf_counter())

    orchestrator.train(data, progress=listen, **options)
    first = max(at for at, when in enumerate(heard) if when < heard[0] + TOGETHER)
    return (heard[-1] - heard[first]) / (len(heard) - 1 - first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--rounds", type=int, default=22)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    features, frame = table(options.rows)
    orchestrator.start_cluster(1)
    print(f"{options.rows:,} x 28, depth 6; {hardware()}; medians of {options.repeats}")
    print("\n| | Portable, ms | Pinned, ms | Ratio |\n|---|--:|--:|--:|")
    for name in options.cases:
        roles, params = CASES[name]
        with TemporaryDirectory() as store:
            data = orchestrator.prepare(
                frame,
                features=features,
                workflow={"params": params},
                progress=False,
                store=store,
                **roles,
            )
            passes = [
                [
                    round_seconds(
                        data, params=params | {"seed": seed}, rounds=options.rounds, guarantee=kind
                    )
                    for kind in ("portable", "pinned")
                ]
                for seed in range(options.repeats)
            ]
        ours, theirs = map(statistics.median, zip(*passes, strict=True))
        print(
            f"| {name} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ours / theirs:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
