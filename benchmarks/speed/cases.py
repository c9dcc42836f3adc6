"""What is trained. Each case writes its files, and returns rows that are held out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks import generated
from benchmarks.ratios.by_hand import SPLITS, categorised
from workflows.fetch_flights import flights

LOGISTIC = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1, **SPLITS}
TIMETABLE = ["month", "day", "sched_dep_time", "sched_arr_time", "distance"]
NAMES = ["weekday", "carrier", "origin", "dest"]


@dataclass(frozen=True)
class Case:
    title: str
    write: Callable
    params: dict
    rounds: int
    targets: dict = field(default_factory=dict)
    """Ratios to the time of xgboost.dask."""


def _dense(folder, scale, rows=2_000_000, table=generated.dense, **shape):
    generated.write_dense(folder, int(rows * scale), table=table, **shape)
    held = categorised(table(100_000, 1_000, **shape))
    return held.drop(columns="label"), held["label"]


def _flights(folder, scale):
    frame = flights().dropna(subset="late").sample(frac=scale, random_state=0)
    frame = frame[TIMETABLE + NAMES].assign(label=frame["late"].astype(int))
    cut = len(frame) * 4 // 5
    words = {name: sorted(set(frame[name][:cut])) for name in NAMES}
    for name, known in words.items():
        frame[name] = frame[name].astype("category").cat.set_categories(known)
    folder.mkdir(parents=True)
    frame[:cut].to_parquet(folder / "flights.parquet", index=False)
    return frame[cut:].drop(columns="label"), frame["label"][cut:]


def _sparse(folder, scale):
    generated.write_sparse(folder, int(50_000 * scale))
    return generated.sparse(10_000, 1_000)


CASES = {
    "main": Case(
        "2M x 18, with text and holes",
        partial(_dense, table=generated.mixed),
        LOGISTIC,
        100,
        {"cold": 0.5, "warm": 0.5},
    ),
    "holes": Case(
        "2M x 28, with holes in 7 columns",
        partial(_dense, table=generated.holed),
        LOGISTIC,
        100,
        {"cold": 0.7, "warm": 0.6},
    ),
    "skewed": Case(
        "2M x 28, with amounts and counts",
        partial(_dense, table=generated.skewed),
        LOGISTIC,
        100,
        {"cold": 0.8, "warm": 0.7},
    ),
    "complete": Case("2M x 28, complete", _dense, LOGISTIC, 100),
    "flights": Case("262k real flights x 9, binary", _flights, LOGISTIC, 100),
    "multiclass": Case(
        "500k x 28, 7 classes",
        partial(_dense, rows=500_000, classes=7),
        {"objective": "multi:softprob", "num_class": 7, "max_depth": 6, "eta": 0.1},
        30,
    ),
    "sparse": Case("50k x 21,692 at 1%, binary", _sparse, LOGISTIC | {"max_depth": 6}, 30),
}
