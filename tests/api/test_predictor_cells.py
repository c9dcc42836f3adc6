"""A request's cells reach the encoder unchanged, whichever others share their column."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from orchestrator import InputError, Predictor

BIG = 2**60
CELLS = {
    "id": [BIG + 1, 0.5, None, 2**63 + 1, None, "007", 7],
    "x": [1, Decimal("2.5"), "?", np.float32(0.5), True, "1.5", np.int8(3)],
    "code": [BIG + 1, 3.0, None, str(BIG + 2), np.int64(BIG + 2), Decimal(3), np.nan],
    "when": [
        *(date(2024, 1, 2), datetime(2024, 1, 2, 18), "2024-01-01 12:00", pd.NaT),
        *(
            np.datetime64("2024-01-03"),
            np.datetime64("2024-01-01T07", "h"),
            pd.Timestamp(2024, 1, 2),
        ),
    ],
    "wait": [
        *(timedelta(hours=30), pd.Timedelta(hours=5), "PT12H", None),
        *(np.timedelta64(2, "D"), np.timedelta64(7_200_000, "ms"), np.timedelta64(9, "h")),
    ],
}


@pytest.fixture
def predictor(train):
    steps = np.random.default_rng(0).integers(72, size=(4, 500))
    rows = pd.DataFrame(
        {
            "id": range(500),
            "x": steps[0] / 20,
            "code": np.array([3, BIG + 1, BIG + 2])[steps[1] % 3],
            "when": pd.Timestamp(2024, 1, 1) + pd.to_timedelta(steps[2], "h"),
            "wait": pd.to_timedelta(steps[3], "h"),
            "y": steps.sum(axis=0) + steps[1] % 3 * 30.5,
        }
    )
    return Predictor(train(rows, "y", id="id", categorical=["code"], missing=["?"], rounds=9))


def test_cells_of_many_types_are_read_as_a_typed_table_is(predictor):
    hours = pd.to_timedelta([24, 42, 12, None, 48, 7, 24], "h")
    typed = {
        "x": [1, 2.5, None, 0.5, 1, 1.5, 3],
        "code": pd.array([BIG + 1, 3, None, BIG + 2, BIG + 2, 3, None], "Int64"),
        "when": pd.Timestamp(2024, 1, 1) + hours,
        "wait": pd.to_timedelta([30, 5, 12, None, 48, 2, 9], "h"),
    }
    expected = predictor.predict(pd.DataFrame(typed))["prediction"].tolist()
    records = [dict(zip(CELLS, row, strict=True)) for row in zip(*CELLS.values(), strict=True)]
    shouted = {name.upper(): cells for name, cells in CELLS.items()}
    varied = [{name.title(): cell for name, cell in records[0].items()}, *records[1:]]
    for request in (records, CELLS, shouted, varied):
        found = predictor.predict(request)
        assert found["prediction"].tolist() == expected
        assert found["id"].dropna().tolist() == [id for id in CELLS["id"] if id is not None]
    assert [predictor.predict(row)["prediction"][0] for row in records] == expected

    row = records[1]
    ids = [2**63 + 1, None, 2**63 + 2]
    assert predictor.predict([row | {"id": id} for id in ids])["id"].tolist() == ids
    with pytest.raises(InputError, match=r'row 2, column "when": .* has a time zone'):
        predictor.predict([row, row | {"when": datetime(2024, 1, 2, tzinfo=UTC)}])
