"""Run the campaign, and print a table of the faults that were survived."""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

# The workers outnumber the cores, and OpenMP's idle threads would spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

from benchmarks.faults import plan, timings
from benchmarks.faults.drivers import Failed
from benchmarks.faults.trials import Bench, suffer


def run_campaign(bench, faults):
    began, verdicts = time.monotonic(), {}
    for number, fault in faults.items():
        started, outcome = time.monotonic(), "ok"
        try:
            verdicts[number] = suffer(bench, fault)
        except Failed as failure:
            outcome = f"FAILED: {failure}"
        print(f"{number:3} {fault} ({time.monotonic() - started:.1f} s) {outcome}", file=sys.stderr)

    def tally(**wanted):
        numbers = [n for n, fault in faults.items() if wanted.items() <= vars(fault).items()]
        return f"{sum(number in verdicts for number in numbers)}/{len(numbers)}"

    print(f"| Passed | {' | '.join(plan.SITES)} |\n|{'---|' * (len(plan.SITES) + 1)}")
    for kind in plan.KINDS:
        print(f"| {kind} | {' | '.join(tally(kind=kind, moment=m) for m in plan.SITES)} |")
    engines = ", ".join(f"{engine} {tally(engine=engine)}" for engine in plan.ENGINES)
    by_itself = sum(verdict.by_itself for verdict in verdicts.values())
    print(f"\n{tally()} passed ({engines}) in {time.monotonic() - began:.0f} s.")
    print(f"{by_itself} by themselves, {len(verdicts) - by_itself} on the same command run again.")
    for disk in {verdict.disk for verdict in verdicts.values()} - {None}:
        print(f"The full disk was {disk}.")
    return len(verdicts) == len(faults)


def run_timings(bench, seed):
    chance = random.Random(seed)
    for engine in plan.ENGINES:
        for after in sorted(chance.uniform(5, 15) for _ in range(3)):
            lost, pause = timings.cost_of_a_kill(bench, engine, after)
            print(
                f"{engine}: a kill {after:.1f} s into training loses {lost:.1f} s of it, "
                f"and rounds go on after {pause:.1f} s."
            )
        noticed = timings.time_to_notice_a_freeze(bench, engine)
        print(f"{engine}: a frozen worker is given up after {noticed:.1f} s.")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=100, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="S")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="just these faults")
    parser.add_argument(
        "--timings", action="store_true", help="instead, time a kill and a freeze at the defaults"
    )
    options = parser.parse_args()
    faults = dict(enumerate(plan.campaign(options.faults, options.seed)))
    if not set(options.only or ()) <= set(faults):
        parser.error(f"--only takes numbers from 0 to {options.faults - 1}")
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        bench = Bench(Path(folder))
        if options.timings:
            run_timings(bench, options.seed)
        elif not run_campaign(bench, {n: faults[n] for n in options.only or faults}):
            sys.exit(1)


if __name__ == "__main__":
    main()
