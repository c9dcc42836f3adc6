"""The campaign's command."""

import argparse
import sys
import time
from collections import Counter
from itertools import count
from tempfile import TemporaryDirectory

import xgboost

from benchmarks import campaign
from benchmarks.campaign.cases import case
from benchmarks.campaign.running import run_in_memory, run_in_store
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.errors import DivergedError, InputError
from orchestrator.events import ignore
from orchestrator.records.objectives import OBJECTIVES


def run_case(number, client, options):
    if options.in_memory:
        return client.submit(run_in_memory, number).result()
    with TemporaryDirectory() as store:
        return run_in_store(number, client, store, options.workers)


def listed(counts):
    return ", ".join(f"{number} {what}" for what, number in counts.items())


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.campaign", description=campaign.__doc__)
    parser.add_argument("--cases", type=int, default=200, help="how many runs to check")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--workers", type=int, default=1, help="how many workers check each run")
    parser.add_argument("--in-memory", action="store_true", help="do without store and manifest")
    options, counts, began = parser.parse_args(), Counter(), time.monotonic()
    objectives, traits = Counter(dict.fromkeys(OBJECTIVES, 0)), Counter()
    with connect(Placement(workers=options.workers, threads=1), ignore) as cluster:
        for number in count(options.first):
            try:
                problems, repairs, judged_all = run_case(number, cluster.client, options)
            except (InputError, DivergedError) as error:
                counts["left no run"] += 1
                print(f"Case {number} left no run: {error}", flush=True)
                continue
            counts["not proved" if problems else "proved"] += 1
            counts.update({"with repairs": int(repairs > 0), "with unjudged nodes": 1 - judged_all})
            drawn = case(number)
            objectives[drawn.objective] += 1
            traits.update(drawn.traits)
            if problems:
                print(f"Case {number}, {drawn.objective}:", *problems[:4], sep="\n  ", flush=True)
            print(f"{counts['proved']} proved", end="\r", file=sys.stderr)
            if counts["proved"] + counts["not proved"] >= options.cases:
                break
    print(f"Runs of each objective: {listed(objectives)}")
    print(f"Among them: {listed(traits)}")
    print(f"XGBoost {xgboost.__version__}: {listed(counts)}; {time.monotonic() - began:.0f} s")
    sys.exit(bool(counts["not proved"]))


if __name__ == "__main__":
    main()
