"""The public data sets as pandas frames, each with its label in the column `y`."""

from functools import cache

import pandas as pd

_FILES = {
    "bank-marketing": ("bank-additional.csv", {"sep": ";"}, "y", []),
    "bike-sharing": ("hour.csv.gz", {}, "cnt", ["instant", "dteday", "casual", "registered"]),
    "california-housing": ("housing.csv.gz", {}, "median_house_value", []),
    "covertype": ("covtype.20k.data.gz", {"header": None}, "54", []),
    "wine-quality": ("winequality-white.csv", {"sep": ";"}, "quality", []),
}


@cache
def read(folder, name):
    file, options, label, dropped = _FILES[name]
    frame = pd.read_csv(folder / name / file, **options).rename(columns=str)
    frame = frame.drop(columns=dropped).rename(columns={label: "y"})
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def split(frame):
    """Rows to train on, and a fifth to hold out."""
    held = frame.sample(frac=0.2, random_state=0)
    return frame.drop(index=held.index), held
