"""Which columns are refused as ids or as merged by float32, and which honest ones are not."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.quality.findings import Quality
from orchestrator.tables.readers.parts import Batch, Part
from tests.generated import write
from tests.tables.pipeline import Surveyed

random = np.random.default_rng(0)
START = pd.Timestamp("2024-01-03")
PAIR = np.arange(400) % 2


def table_of(values, name="v"):
    return pd.DataFrame({name: values, "y": np.arange(len(values)) % 3})


def warnings(values, name="v", max_bin=256):
    settings = {"params.max_bin": max_bin}
    return orchestrator.show(table_of(values, name), "y", settings=settings).warnings


def times(rows, days):
    return START + pd.to_timedelta(random.integers(0, days * 86_400_000, rows), "ms")


def texts(pattern, numbers):
    return [pattern.format(number) for number in numbers]


IDS = {
    "candidate": np.arange(50),
    "shuffled": random.permutation(600) + 10_000,
    "steps": 7 * np.arange(600) + 3,
    "gaps": random.integers(1, 9, 600).cumsum(),
    "floats with holes": np.where(random.random(600) < 0.2, np.nan, np.arange(600)),
    "some copies": np.r_[:600, :12],
    "past float32": 10**9 + np.arange(30_000),
    "past the sketch": random.permutation(100_000),
    "a sample": random.choice(20_000, 2_000, replace=False),
    "a large sample": random.choice(10**6, 30_000, replace=False),
    "customer_id": random.choice(10**7, 300, replace=False),
    "CustomerID": np.arange(600) // 2,
    "text": texts("c{}", np.r_[:280, :20]),
    "little text": texts("c{}", range(20)),
    "much text": texts("c{}", np.r_[:28_000, :2_000]),
    "text or unknown": texts("c{}", range(100)) + ["unknown"] * 200,
    "addresses": texts("ann{}@example.org", np.arange(3_000) // 10),
    "few addresses": texts("ann{}@example.org", np.arange(12) // 2),
    "hexadecimal": [str(uuid.UUID(int=n // 2)) for n in range(300)],
    "session_id": texts("s{}", np.arange(300) // 2),
    "lifetime_no": np.arange(600),
    "patientid": random.choice(10**7, 30, replace=False),
    "from 2001": 2001 + np.arange(60),
    "from 202401": 202401 + np.arange(60),
}


@pytest.mark.parametrize("name", IDS)
def test_ids(name):
    (warning,) = warnings(IDS[name], name)
    assert "looks like an id" in warning


HONEST = {
    "price": 100 * random.lognormal(8, 0.5, 300).round(),
    "income": random.lognormal(11, 0.6, 2_000).round(),
    "population": random.lognormal(14, 2, 200).round(),
    "weight": random.integers(10_000, 1_500_000, 40_000),
    "bytes": random.integers(0, 2**40, 20_000),
    "dose": np.arange(30),
    "year": np.arange(1900, 2024),
    "hourly": 1_700_000_000 + 3600 * np.arange(2_000),
    "milliseconds": 1_700_000_000_000 + 1000 * np.arange(100_000),
    "nanoseconds": (1_700_000_000 + 3600 * np.arange(2_000)) * 10**9,
    "store_id": random.integers(0, 100, 2_000),
    "paid": random.integers(0, 1_000, 500),
    "postal code": texts("Z{}", random.integers(0, 3_000, 2_000)),
    "tail_number": texts("N{}", random.integers(0, 1_000, 2_000)),
    "little text": texts("c{}", range(12)),
    "agent": texts("ann{}@example.org", np.arange(600) % 12),
    "shop": [str(uuid.UUID(int=n % 100)) for n in range(2_000)],
    "days": pd.date_range(START, periods=600),
    "a year": times(200_000, 365),
    "a week": times(5_000, 7),
    "one pair by chance": times(199, 365).append(pd.Index([START, START + pd.Timedelta("1s")])),
    "one common time": times(5_000, 365).append(pd.Index([START + pd.Timedelta("99D")] * 5_000)),
    "spells": pd.to_timedelta(np.arange(600), "D"),
    "three years of digits": np.tile(pd.date_range(START, periods=1095).strftime("%Y%m%d"), 2),
    "noise": [0.1 + 0.2, 0.3, 0.7] * 100,
    "noise about one": [0.1 + 0.2 + 1, 1.3, 1.3 + 1e-15] * 100,
    "both widths": [0.1, float(np.float32(0.1)), 0.5] * 100,
    "latitude": random.uniform(40.6, 40.9, 20_000),
    "far apart": 2**30 * (np.arange(400) % 5),
    **dict.fromkeys(("t", "trend", "Age", "rank", "dayofyear", "total_sold"), np.arange(90)),
    "Jahr": np.arange(1900, 2024),
    "Monat": pd.date_range(START, periods=120, freq="MS").strftime("%Y%m").astype(int),
    "Tag": pd.date_range(START, periods=1095).strftime("%Y%m%d").astype(int),
    "shop_id": np.arange(60) % 33,
    "stations": np.repeat([*np.linspace(-122.5, -122.3, 100), -122.500001], 5),
    "two common times": times(20_000, 365).append(
        pd.Index([START, START + pd.Timedelta("1D")] * 500)
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_columns(name):
    assert warnings(HONEST[name], name) == []


MERGED = {
    "whole": 20240103 + PAIR,
    "past float64": 2**60 + PAIR,
    "one row": np.r_[np.full(399, 20240103), 20240104],
    "among many": np.r_[20240103 + PAIR, random.integers(0, 1_000, 1_000)],
    "past the sample": np.r_[20240103 + PAIR, random.integers(0, 10**6, 12_000)],
    "fractions": 1e9 + PAIR / 4,
    "fractions far apart": 1e9 * (1 + np.arange(400) // 100) + PAIR / 4,
    "or a placeholder": np.r_[5000 + PAIR / 10**5, 0, -999],
    "spread": 1e9 + random.normal(size=20_000),
    "minutes": START + pd.to_timedelta(60 * PAIR + 86_400 * (np.arange(400) // 40), "s"),
    "an hour": times(30_000, 1 / 24),
    "durations": pd.to_timedelta(PAIR + 86_400_000 * (np.arange(400) // 40), "s"),
}


@pytest.mark.parametrize("name", MERGED)
def test_merged_values(name):
    (warning,) = warnings(MERGED[name])
    assert "32-bit float cannot tell apart" in warning


@pytest.mark.parametrize("rows", [5_000, 50_000])
def test_merging_follows_max_bin(rows):
    values = times(rows, 1)  # a float32 has 512 values for a day
    assert [bool(warnings(values, max_bin=bins)) for bins in (128, 1024)] == [False, True]


@pytest.mark.parametrize(
    "name", ["past the sketch", "much text", "spread", "or a placeholder", "past the sample"]
)
def test_neither_order_nor_parts_matter(name):
    table = table_of((IDS | MERGED)[name])
    source = Surveyed(table)
    encoder = Encoder.of(source.schema(), source.data, source.columns, training=True)

    def report(rows, parts):
        total = Quality()
        for some in np.array_split(np.arange(len(rows)), parts):
            batch = Batch(Part("rows", "memory"), pa.table(rows.iloc[some].to_dict("list")), 0)
            quality, exact = Quality(), {}
            quality.observe(encoder, encoder.encode(batch, exact)[0], exact)
            total.add(quality)
        return total.report()

    assert report(table, 1) == report(table.sort_values("v"), 9) == report(table[::-1], 40)
    assert report(table, 1)[1]


def test_labels():
    def said(labels):
        return orchestrator.show(pd.DataFrame({"x": PAIR, "y": labels}), "y").warnings

    spread = random.normal(size=400)
    for labels in (1e9 + spread, 20240103 + PAIR, 10**9 + 100 * PAIR):
        assert "too close together for a 32-bit float" in said(labels)[0]
    for labels in (1e3 + spread, (1e9 * np.exp(spread)).round(), [0.3, 0.1 + 0.2] * 200):
        assert said(labels) == []


BOTH = pd.DataFrame({"serial": np.arange(400), "day": 20240103 + PAIR, "y": 1.0 * PAIR})


def test_training_refuses_them_unless_they_are_chosen(train):
    with pytest.raises(InputError, match=r'"serial" .* features=.* holds for "day"'):
        train(BOTH, "y", rounds=1)
    named = train(BOTH, "y", features=["serial", "day"], rounds=1)
    assert named.digest == train(BOTH[["serial", "day"]], BOTH["y"], rounds=1).digest
    with pytest.raises(InputError, match=r"Subtract an offset or, .* categorical=.$"):
        train(BOTH[["y"]], BOTH["day"], rounds=1)


@pytest.mark.thorough
def test_each_remedy_for_merged_values_gives_the_right_model(train, tmp_path):
    minutes = MERGED["minutes"]
    split = BOTH.assign(day=minutes.normalize(), second=(minutes - minutes.normalize()).seconds)
    for data, options in [
        (BOTH, {"categorical": ["day"]}),
        (BOTH.assign(day=BOTH["day"] - 20240000), {}),
        (write(BOTH, tmp_path / "rows", 2, "csv"), {"date_format": "%Y%m%d"}),
        (split, {}),
    ]:
        assert train(data, "y", id="serial", rounds=20, **options).metrics["train"]["rmse"] < 0.01


@pytest.mark.thorough
def test_cached_and_prepared_rows_are_refused_under_finer_bins(train, client, store, tmp_path):
    files = write(table_of(times(5_000, 1)), tmp_path / "rows", 3)
    where = {"client": client, "store": store, "progress": False}
    prepared = orchestrator.prepare(files, "y", **where)
    coarse = train(prepared, rounds=1)
    assert train(files, "y", rounds=1).digest == coarse.digest
    fine = {"params": {"max_bin": 1024}, "rounds": 1}
    for data in (files, prepared):
        with pytest.raises(InputError, match="32-bit float"):
            train(data, "y", **fine)
        assert train(data, "y", features=["v"], **fine).digest != coarse.digest
    with pytest.raises(InputError, match="32-bit float"):
        train(workflow={"data": {"dataset": prepared.id, "label": "y"}}, **fine)
    with pytest.raises(InputError, match="32-bit float"):
        orchestrator.cv(files, "y", folds=2, **fine, **where)
    with pytest.raises(InputError, match="32-bit float"):
        orchestrator.search(files, "y", space={"max_bin": [1024]}, validation=0.3, **where)
