"""PostgreSQL's types, and the settings of its sessions."""

from datetime import date, timedelta
from decimal import Decimal

import pandas as pd
import psycopg
import pytest

from orchestrator import InputError, Manifest
from orchestrator.records.workflow import Source
from orchestrator.tables.local import LocalSource
from tests.postgres import postgres
from tests.tables.lakes import rows_of

pytestmark = [pytest.mark.slow, pytest.mark.extras]

HOURS = """SELECT n, extract(hour FROM at) AS hour, (n % 7)::money AS price,
    'a'::char(3) AS code, sin(n) AS y FROM generate_series(1, 300) n, LATERAL (
    SELECT timestamptz '2024-05-30 00:00Z' + n * interval '20 min' AS at) t
    WHERE at >= '2024-06-01'"""


@pytest.fixture(scope="module")
def server():
    with postgres() as url:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE DOMAIN price AS money; CREATE DOMAIN share AS float8")
        yield url


def test_types(server):
    cells = {
        "(-1234567.5)::numeric::money": Decimal("-1234567.5"),
        "'92233720368547758.07'::money": Decimal("92233720368547758.07"),
        "3::money::price": 3,
        "ARRAY[0.5::share, 2]::share[]": [0.5, 2],
        "ARRAY[3::money]": [3],
        "' a'::char(5)": " a   ",
        "'a '::varchar(5)": "a ",
        "interval '1 month -1 day 1 second'": timedelta(29, 1),
        "'10:00+02'::timetz": "10:00:00+02",
    }
    columns = ", ".join(f"{cell} AS c{at}" for at, cell in enumerate(cells))
    (row,) = rows_of(server, query=f"SELECT {columns}, 0 AS n")
    assert list(row.values()) == [*cells.values(), 0]


@pytest.mark.parametrize("large", [2**53 + 1, 10**20, 10**60, 2**256])
@pytest.mark.parametrize("other", ["0.5", "1", "'Infinity'"])
def test_a_numeric_is_not_rounded_beside_any_other(server, large, other):
    ids = f"(0, {other}::numeric), (1, {large}), (2, {large + 1})"
    rows = rows_of(server, query=f"SELECT * FROM (VALUES {ids}) t (n, id)")
    assert [Decimal(row["id"]) for row in rows] == [Decimal(other.strip("'")), large, large + 1]


@pytest.mark.parametrize(
    "id", ["CASE n WHEN 1 THEN 0.5 ELSE 1e20 + n END", "123456789012345 + n / 1000.0"]
)
def test_a_run_keeps_numeric_ids_apart(server, train, id):
    query = f"SELECT {id} AS id, sin(n) AS x, cos(n) AS y FROM generate_series(1, 300) n"
    assert train(server, "y", query=query, id="id", rounds=1).rows()["id"].nunique() == 300


def test_the_sessions_settings_change_no_row(server, monkeypatch):
    query = """SELECT 0 AS n, timestamptz '2024-06-01 23:30Z'::date AS day, '\\x01'::bytea::text,
        extract(epoch FROM timestamptz '2024-06-01') AS start, interval '-1 2:00:00' AS span"""
    wanted = {"n": 0, "day": date(2024, 6, 1), "text": "\\x01", "start": 1717200000}
    wanted["span"] = timedelta(-1, hours=2)
    assert rows_of(server, query=query) == [wanted]
    monkeypatch.setenv("PGTZ", "America/Lima")
    monkeypatch.setenv("PGOPTIONS", "-c IntervalStyle=sql_standard -c bytea_output=escape")
    assert rows_of(server, query=query) == [wanted]


def test_a_date_that_sessions_read_differently_needs_the_usual_order(server, monkeypatch):
    query = "SELECT 0 AS n, date '01.06.2024' AS day"
    with pytest.raises(InputError, match=r'"01.06.2024".*PGDATESTYLE=MDY'):
        rows_of(server, query=query)
    replayed = Source(path=server, query=query).used_for(replaying=True)
    (batch,) = LocalSource(replayed, None).batches(["day"])
    monkeypatch.setenv("PGDATESTYLE", "MDY")
    assert rows_of(server, query=query)[0]["day"] == date(2024, 1, 6)
    assert batch.table["day"].to_pylist() == [date(2024, 1, 6)]


def test_text_is_cast_to_dates_in_the_order_of_its_database(server):
    query = "SELECT 0 AS n, concat('01.', '06.2024')::date AS day, date '13.06.2024' AS later"
    assert rows_of(server, query=query) == [
        {"n": 0, "day": date(2024, 6, 1), "later": date(2024, 6, 13)}
    ]


def test_a_run_replays_in_another_time_zone(server, train, replay, monkeypatch):
    run = train(server, "y", query=HOURS, id="n", rounds=2)
    types = dict(zip(run.booster.feature_names, run.booster.feature_types, strict=True))
    assert (types["price"] != "c", run.manifest.result.rows["train"]) == (True, 157)
    monkeypatch.setenv("PGTZ", "America/Lima")
    verdict = replay(run, data=server, workers=1, allow_code=True)
    assert (verdict.identical, verdict.changes) == (True, [])


def test_a_run_of_an_earlier_release_has_the_rows_that_it_had(server, train, replay):
    """That release read what a plain client does: Tokyo's hours, and money as text."""
    with psycopg.connect(server) as connection:
        cursor = connection.execute(HOURS)
        frame = pd.DataFrame(cursor.fetchall(), columns=[c.name for c in cursor.description])
    options = {"id": "n", "rounds": 2, "categorical": ["price", "code"]}
    result = train(frame, "y", **options).manifest.result
    provenance = train(server, "y", query=HOURS, **options).manifest.provenance
    earlier = Manifest.seal(result, provenance.model_copy(update={"types": None}))
    verdict = replay(earlier, data=server, workers=1, allow_code=True)
    assert (result.rows["train"], verdict.identical, verdict.changes) == (184, True, [])
