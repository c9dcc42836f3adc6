"""A report with its validation, beside the run's training: `python -m benchmarks.report`."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import hardware, in_turns, measure
from benchmarks.speed.cases import CASES


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--case", choices=CASES, default="main")
    parser.add_argument("--repeats", type=int, default=3)
    options, ours = parser.parse_args(), [sys.executable, "-m", "orchestrator"]
    case = CASES[options.case]
    with TemporaryDirectory() as name:
        case.write(data := Path(name, "rows"), 1)
        train = [*ours, "train", data, "--label", "label", "--rounds", case.rounds]
        train += ["--set=validation.fraction=0.2"]
        train += [f"--param={key}={value}" for key, value in case.params.items()]
        by = "month" if options.case == "flights" else "x0"

        def training(number):
            measure([*train, "--store", f"{name}/store{number}", "--out", f"{name}/run{number}"])

        def reporting(number):
            measure(
                [*ours, "report", f"{name}/run{number}", "--by", by, "--out", f"{name}/page.html"]
            )

        trained, reported = in_turns([training, reporting], options.repeats)
        size = Path(name, "page.html").stat().st_size
    print(f"{case.title}, {case.rounds} rounds; {hardware()}; medians of {options.repeats}")
    print(f"train {trained:.1f} s, report {reported:.1f} s, ratio {reported / trained:.2f}")
    print(f"The page has {size / 1000:,.0f} kB.")


if __name__ == "__main__":
    main()
