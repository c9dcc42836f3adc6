"""Run the campaign and print a table of the faults that were survived, or time what one costs.

The harness holds one process at the chosen moment (for a write, halfway through the file), causes
the fault, and confirms that it took effect. A truncated checkpoint comes with a kill of the driver
or of rank 0, since only then is it read. The full disk is a 16 MB tmpfs, or /dev/full where
mounting is not allowed.
"""

import argparse
import multiprocessing
import os
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import forkserver
from pathlib import Path

# The workers outnumber the cores, and OpenMP's idle threads would spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

from benchmarks.faults import plan
from benchmarks.faults.drivers import Failed, expect, freeze, kill, until
from benchmarks.faults.trials import Bench, suffer

_ENDLESS = ("--rounds", 100_000, "--set", "early_stopping=100000")


def run_campaign(bench, faults, jobs):
    began, verdicts = time.monotonic(), {}

    def run(number):
        fault, started, outcome = faults[number], time.monotonic(), "ok"
        try:
            verdicts[number] = suffer(bench, fault)
        except Failed as failure:
            outcome = f"FAILED: {failure}"
        except Exception:  # one surprise should not cost the rest of the campaign
            outcome = f"FAILED: {traceback.format_exc()}"
        sys.stderr.write(f"{number:3} {fault} ({time.monotonic() - started:.1f} s) {outcome}\n")

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(run, faults))

    def tally(**fields):
        numbers = [n for n, fault in faults.items() if fields.items() <= vars(fault).items()]
        return f"{sum(number in verdicts for number in numbers)}/{len(numbers)}"

    kinds = dict.fromkeys(kind for cells in plan.WORKS.values() for kind, _ in cells)
    for field, values in (("moment", plan.SITES), ("work", plan.WORKS)):
        print(f"\n| Passed | {' | '.join(values)} |\n|{'---|' * (len(values) + 1)}")
        for kind in kinds:
            print(f"| {kind} | {' | '.join(tally(kind=kind, **{field: v}) for v in values)} |")
    engines = ", ".join(f"{engine} {tally(engine=engine)}" for engine in plan.ENGINES)
    by_itself = sum(verdict.by_itself for verdict in verdicts.values())
    print(f"\n{tally()} passed ({engines}) in {time.monotonic() - began:.0f} s.")
    print(f"{by_itself} by themselves, {len(verdicts) - by_itself} on the same command run again.")
    for disk in {verdict.disk for verdict in verdicts.values()} - {None}:
        print(f"The full disk was {disk}.")
    return len(verdicts) == len(faults)


def _rounds_begun(driver):
    return [entry["time"] for entry in driver.journal.entries("boost") if entry["worker"] == "0"]


def _restart(driver):
    return re.search(r"Restarting from round (\d+)", driver.stderr)


def cost_of_a_kill(bench, engine, after):
    """Seconds of training that are done twice, and seconds until rounds go on."""
    with bench.start(engine, bench.place(), *_ENDLESS, by_rounds=False) as driver:
        until(lambda: _rounds_begun(driver), "the first round")
        time.sleep(after)
        killed = time.monotonic()
        kill(driver.worker("1"))
        kept = int(until(lambda: _restart(driver), "the restart")[1])
        restarted = time.monotonic()
        until(lambda: _rounds_begun(driver)[-1] > restarted, "the next round")
        begun = _rounds_begun(driver)
    return max(killed - begun[kept], 0), min(at for at in begun if at > restarted) - killed


def time_to_notice_a_freeze(bench, engine):
    with bench.start(engine, bench.place(), *_ENDLESS, by_rounds=False) as driver:
        until(lambda: _rounds_begun(driver), "the first round")
        freeze(driver.worker("1"))
        frozen = time.monotonic()
        until(lambda: _restart(driver), "the restart")
        expect("was silent" in driver.stderr, f"restarted for another reason\n{driver.stderr}")
        return time.monotonic() - frozen


def run_timings(bench, seed):
    chance = random.Random(seed)
    for engine in plan.ENGINES:
        for after in sorted(chance.uniform(5, 15) for _ in range(3)):
            lost, pause = cost_of_a_kill(bench, engine, after)
            print(
                f"{engine}: a kill {after:.1f} s into training loses {lost:.1f} s of it, "
                f"and rounds go on after {pause:.1f} s."
            )
        noticed = time_to_notice_a_freeze(bench, engine)
        print(f"{engine}: a frozen worker is given up after {noticed:.1f} s.")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=100, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="S")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="just these faults")
    parser.add_argument(
        "--timings", action="store_true", help="instead, time a kill and a freeze at the defaults"
    )
    parser.add_argument("--works", nargs="+", choices=plan.WORKS, default=list(plan.WORKS))
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="faults at a time")
    options = parser.parse_args()
    if "s3" in options.works and not options.timings and not shutil.which("minio"):
        parser.error("the s3 faults need minio on the PATH. Leave them out with --works")
    faults = dict(enumerate(plan.campaign(options.faults, options.seed, options.works)))
    if not set(options.only or ()) <= set(faults):
        parser.error(f"--only takes numbers from 0 to {options.faults - 1}")
    multiprocessing.set_forkserver_preload(["benchmarks.faults.preload"])
    forkserver.ensure_running()
    with tempfile.TemporaryDirectory(prefix="faults-") as folder, Bench(Path(folder)) as bench:
        if options.timings:
            run_timings(bench, options.seed)
        elif not run_campaign(bench, {n: faults[n] for n in options.only or faults}, options.jobs):
            sys.exit(1)


if __name__ == "__main__":
    main()
