"""The time to predict one row, against XGBRegressor.predict: `python -m benchmarks.one_row`.

Both have the same model. XGBoost is given a one-row pandas frame that is ready for it. The
predictor is given that frame, and then the row as a dict. The calls take turns.
"""

import argparse
import statistics
import time
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xgboost

import orchestrator
from benchmarks.measure import hardware

SHAPES = [(4, 0), (20, 0), (200, 0), (15, 5)]


def table(numbers, categories, rows=5_000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, numbers))).add_prefix("x")
    for at in range(categories):
        frame[f"c{at}"] = pd.Categorical(random.choice(list("abcdefghij"), rows))
    return frame, frame["x0"] * frame["x1"] + random.normal(size=rows)


def medians(calls, repeats):
    """Return the median time of each call, in milliseconds."""
    times = [[] for _ in calls]
    for _ in range(repeats):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(1000 * (time.perf_counter() - start))
    return list(map(statistics.median, times))


def compare(numbers, categories, options):
    frame, label = table(numbers, categories)
    with TemporaryDirectory() as folder:
        settings = {"rounds": options.rounds, "workers": 1, "store": f"{folder}/store"}
        orchestrator.train(frame, label, progress=False, **settings).save(folder)
        ours, theirs = orchestrator.Predictor(folder), xgboost.XGBRegressor()
        theirs.load_model(f"{folder}/model.ubj")
    row = frame[:1].copy()
    (record,) = row.to_dict("records")
    assert ours.predict(record)["prediction"][0] == theirs.predict(row)[0]
    calls = [lambda: theirs.predict(row), lambda: ours.predict(row), lambda: ours.predict(record)]
    stock, *own = medians(calls, options.repeats)
    cells = [f"{stock:.2f} ms", *(f"{each:.2f} ms ({each / stock:.2f}x)" for each in own)]
    print(f"| {numbers} numbers, {categories} categories | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=300)
    options = parser.parse_args()
    print(f"{options.rounds} rounds; pandas {pd.__version__}; {hardware()}")
    print("| Features | XGBRegressor | Predictor, frame | Predictor, dict |\n|---|---|---|---|")
    for numbers, categories in SHAPES:
        compare(numbers, categories, options)


if __name__ == "__main__":
    main()
