"""Time each command and method in turns with its peer, and print the ratios, worst first.

A first pass is not counted. Every run has an empty store, and default settings.
"""

import argparse
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import mixed
from benchmarks.measure import hardware, in_turns
from benchmarks.ratios import by_hand, commands, methods
from benchmarks.ratios.pairs import Table
from workflows.fetch_flights import flights

_LEAST_SECONDS = 0.5
"""Quicker calls are repeated for this long."""
_FLIGHTS = ["month", "day", "dep_time", "air_time", "distance", "carrier", "origin", "dest"]


def _flights():
    frame = flights().sample(20_000, random_state=0, ignore_index=True)
    return frame[_FLIGHTS].assign(label=frame["late"].fillna(True).astype(int))


TABLES = {"large": lambda: mixed(1_000_000, 0), "small": _flights}


def seconds(pair, repeats):
    sides = [lambda _: pair.ours(), lambda _: pair.theirs()]
    in_turns(sides, 1)
    medians = in_turns(sides, repeats)
    more = int(_LEAST_SECONDS / max(medians))
    return in_turns(sides, more) if more > repeats else medians


def shown(time):
    return f"{time:.3g} s" if time >= 0.1 else f"{1000 * time:.3g} ms"


def measured(frame, options):
    with TemporaryDirectory() as folder:
        table = Table(frame, Path(folder))
        for pair in (*commands.pairs(table), *methods.pairs(table)):
            if re.search(options.only, pair.title):
                ours, theirs = seconds(pair, options.repeats)
                print(f"{pair.title}: {shown(ours)} to {shown(theirs)}", file=sys.stderr)
                yield ours / theirs, ours, pair


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.ratios", description=__doc__)
    tables = "large, small, or a CSV or Parquet file with a binary `label`"
    parser.add_argument("--tables", nargs="+", default=list(TABLES), help=tables)
    parser.add_argument("--only", default="", help="a pattern for the titles to time")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{hardware()}; medians of {options.repeats}")
    for name in options.tables:
        frame = TABLES[name]() if name in TABLES else by_hand.read(name)
        found = sorted(measured(frame, options), key=lambda each: -each[0])
        print(f"\n{name}: {len(frame):,} x {frame.shape[1] - 1}\n")
        print("| | Beside | Time | Ratio | Target |\n|---|---|--:|--:|--:|")
        for ratio, ours, pair in found:
            target = pair.target if name == "large" and pair.target else ""
            print(f"| {pair.title} | {pair.peer} | {shown(ours)} | {ratio:.2f} | {target} |")


if __name__ == "__main__":
    main()
