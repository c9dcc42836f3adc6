"""What is trained. Each case writes its files, and returns rows that are held out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks import generated
from workflows.fetch_flights import flights

LOGISTIC = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
TIMETABLE = ["month", "day", "sched_dep_time", "sched_arr_time", "distance"]
NAMES = ["weekday", "carrier", "origin", "dest"]


@dataclass(frozen=True)
class Case:
    title: str
    write: Callable
    params: dict
    rounds: int


def _dense(folder, scale, rows, **shape):
    generated.write_dense(folder, int(rows * scale), **shape)
    held = generated.dense(100_000, 1_000, **shape)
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
    "main": Case("2M x 28, binary", partial(_dense, rows=2_000_000), LOGISTIC, 100),
    "flights": Case("262k real flights x 9, binary", _flights, LOGISTIC, 100),
    "multiclass": Case(
        "500k x 28, 7 classes",
        partial(_dense, rows=500_000, classes=7),
        {"objective": "multi:softprob", "num_class": 7, "max_depth": 6, "eta": 0.1},
        30,
    ),
    "sparse": Case("50k x 21,692 at 1%, binary", _sparse, LOGISTIC | {"max_depth": 6}, 30),
}
