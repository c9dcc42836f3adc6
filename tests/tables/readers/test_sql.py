"""Queries on SQLite and PostgreSQL."""

import socket
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import psycopg
import pyarrow.parquet as pq
import pytest

import orchestrator
from orchestrator import InputError, StoreError
from orchestrator.records.workflow import Source
from orchestrator.records.workflow_file import parse_settings
from orchestrator.store.folder import Folder
from orchestrator.tables.readers import sql
from tests.postgres import PASSWORD, postgres
from tests.tables.lakes import numbered, rows_of, write_sqlite
from tests.tables.pipeline import encoded

ALL = "SELECT * FROM t"


@pytest.fixture
def loose(tmp_path, monkeypatch):
    """Make a SQLite table of the given cells, which is fetched two rows at a time."""
    monkeypatch.setattr(sql, "FETCH_CELLS", 4)

    def make(*cells):
        with closing(sqlite3.connect(tmp_path / "a ?#.db")) as connection, connection:
            connection.execute("CREATE TABLE t (n, v)")
            connection.executemany("INSERT INTO t VALUES (?, ?)", enumerate(cells))
        return tmp_path / "a ?#.db"

    return make


@pytest.fixture(scope="module")
def server():
    with postgres() as url:
        yield url


def test_types_may_change_between_batches(loose):
    file = loose(None, None, 1, 2, 3, 4.5, "", "n/a", 2**60 + 1, None)
    found = [row["v"] for row in rows_of(file, query=ALL, missing=["n/a"])]
    assert found == [None, None, 1, 2, 3, 4.5, None, None, 2**60 + 1, None]
    column = orchestrator.show(f"sqlite:///{file}", query=ALL, missing=["n/a"]).columns[1]
    assert (column.type, column.missing) == ("number", 0.5)


def test_markers_that_are_for_the_features_stay_in_the_label_and_the_id(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "FETCH_CELLS", 8)
    rows = [("?", "?", "?", "?"), (None, "?", "a", 2), (3, "b", "?", 3), (4.5, "", "a", 4)]
    rows += [("?", "b", "a", "?"), (0.1, "c", "?", 6)]
    with closing(sqlite3.connect(file := tmp_path / "t.db")) as connection, connection:
        connection.execute("CREATE TABLE t (x, word, y, id)")
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
    options = {"query": ALL, "missing": ["?"], "missing_in": "features"}
    parts = sql.spool(
        Source(path=file, **options), str(tmp_path), lambda name: (tmp_path / name).open("wb")
    )
    assert len(parts) > 1
    found = encoded(tmp_path / "*.parquet", id=["id"], **options | {"query": None})
    assert found == {
        "x": [None, None, 3, 4.5, None, pytest.approx(0.1)],
        "word": [None, None, "b", None, "b", "c"],
        "y": ["?", "a", "?", "a", "a", "?"],
        "id": ["?", "2", "3", "4", "?", "6"],
    }


@pytest.mark.parametrize("before", [(1,), (1, 2), (None, 2.5, None, None)])
def test_text_among_numbers_is_refused_wherever_a_batch_ends(loose, before):
    with pytest.raises(InputError, match=f'row {len(before) + 1}, column "v": "x" is text'):
        rows_of(loose(*before, "x"), query=ALL)


def test_a_bad_cell_is_named_by_its_row_in_the_result(loose):
    with pytest.raises(InputError, match=r"The query on .*, row 5, column \"v\""):
        orchestrator.show(loose(1, 2, 3, 4, 1e300), "n", query=ALL)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM t RETURNING n",
        "SELECT 1; DROP TABLE t",
        "ATTACH '{}/new.db' AS new",
        "VACUUM INTO '{}/new.db'",
        "PRAGMA journal_mode = WAL",
    ],
)
def test_sqlite_is_only_read(tmp_path, query):
    before = (file := write_sqlite(tmp_path / "t.db", numbered(0, 3))).read_bytes()
    with pytest.raises(InputError, match=r"The query on .* failed"):
        rows_of(file, query=query.format(tmp_path))
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], before)
    assert rows_of(file, query="SELECT value AS n FROM json_each('[1]')") == [{"n": 1}]


def test_refusals(tmp_path):
    file = write_sqlite(tmp_path / "t.db", numbered(0, 3))
    for path, options, message in [
        (file, {}, "is a database. Set query"),
        (file, {"query": "SELECT n, n FROM t"}, '2 columns called "n"'),
        (file, {"query": ALL + " WHERE n < 0"}, "has no rows"),
        (file, {"query": ALL, "version": 1}, "A query has no version"),
        (tmp_path / "none.db", {"query": ALL}, "none.db is neither"),
        ("mysql://me:secret@127.0.0.1/db", {"query": ALL}, "mysql://127.0.0.1/db is neither"),
        ("host=127.0.0.1 password=secret", {"query": ALL}, "the path is neither"),
        ("postgresql://me:1/secret@127.0.0.1/db", {"query": ALL}, "URL is ambiguous"),
        ("postgresql://me:secret%zz@127.0.0.1/db", {"query": ALL}, "a stray %"),
    ]:
        with pytest.raises(InputError, match=message) as refusal:
            orchestrator.show(path, **options)
        assert "secret" not in str(refusal.value)


def test_a_query_on_the_command_line_is_not_yaml():
    query = "SELECT 'a: b' #, \"c\" FROM t WHERE n = 1"
    assert parse_settings([f"data.query={query}"], "--set") == {"data.query": query}


def test_each_fetch_is_written_before_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "FETCH_CELLS", 3000)
    file = write_sqlite(tmp_path / "t.db", numbered(0, 10_000))
    source = orchestrator.Workflow(data={"path": str(file), "query": ALL, "label": "y"}).data
    fetched, held = [0], []

    class Cursor(sqlite3.Cursor):
        def fetchmany(self, size):
            rows = super().fetchmany(size)
            fetched[0] += sum(map(len, rows))
            return rows

    class Connection(sqlite3.Connection):
        def execute(self, query):
            return self.cursor(Cursor).execute(query)

    def write_table(self, table):
        held.append(fetched[0])
        fetched[0] -= table.num_rows * table.num_columns

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Connection))
    monkeypatch.setattr(pq.ParquetWriter, "write_table", write_table)
    sql.spool(source, str(tmp_path), lambda name: (tmp_path / name).open("wb"))
    assert len(held) > 5
    assert 0 < max(held) <= 3000


@pytest.mark.slow
@pytest.mark.extras
class TestPostgres:
    def test_types(self, server):
        cells = {
            "1::smallint": 1,
            "0.1::float8 + 0.2": 0.1 + 0.2,
            "1.5::numeric(9, 2)": Decimal("1.50"),
            "'NaN'::numeric(9, 2)": None,
            "123456789012345678901234567890::numeric": 123456789012345678901234567890,
            "1 / 8::numeric": 0.125,
            "'2020-01-02 03:04:05.000006+01'::timestamptz": datetime(2020, 1, 2, 2, 4, 5, 6, UTC),
            "interval '36 hours'": timedelta(hours=36),
            f"'{'0' * 32}'::uuid": "00000000-0000-0000-0000-000000000000",
            "'{\"a\": 1}'::jsonb": '{"a": 1}',
            "'100% Zürich %s'": "100% Zürich %s",
        }
        columns = ", ".join(f"{cell} AS c{at}" for at, cell in enumerate(cells))
        url = server.replace("postgresql", "postgresql+psycopg2")
        (row,) = rows_of(url, query=f"SELECT {columns}, 0 AS n; ")
        assert list(row.values()) == [*cells.values(), 0]

    def test_it_is_only_read(self, server):
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 1 AS n; CREATE SEQUENCE counter")
            for query in (
                "DELETE FROM kept RETURNING n",
                "WITH gone AS (DELETE FROM kept RETURNING n) SELECT * FROM gone",
                "SELECT 1 AS n; COMMIT; DELETE FROM kept; COMMIT",
                "SELECT nextval('counter') AS n",
                "SELECT set_config('transaction_read_only', 'off', true), nextval('counter') AS n",
            ):
                with pytest.raises(InputError, match=r"The query on .* failed"):
                    rows_of(server, query=query)
            left = connection.execute("SELECT n, is_called FROM kept, counter").fetchall()
        assert left == [(1, False)]

    def test_rows_arrive_before_the_query_ends(self, server, tmp_path, monkeypatch):
        monkeypatch.setattr(sql, "FETCH_CELLS", 10)
        query = "SELECT 1 / (50 - n) AS n FROM generate_series(1, 60) AS n"
        source = orchestrator.Workflow(data={"path": server, "query": query, "label": "n"}).data
        with pytest.raises(InputError, match="division by zero"):
            sql.spool(source, str(tmp_path), lambda name: (tmp_path / name).open("wb"))
        assert len(rows_of(tmp_path / "0.parquet")) == 40

    def test_a_server_that_ends_the_query_or_is_down_is_an_outage(self, server):
        with pytest.raises(StoreError, match="terminating connection"):
            rows_of(server, query="SELECT pg_terminate_backend(pg_backend_pid()) AS n")
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            with pytest.raises(StoreError, match="The query on"):
                rows_of(f"postgresql://127.0.0.1:{closed.getsockname()[1]}/db", query=ALL)

    def test_a_mistake_midway_is_not_blamed_on_the_store(self, server, tmp_path, monkeypatch):
        monkeypatch.setattr(sql, "FETCH_CELLS", 10)
        source = Source(path=server, query="SELECT 1 / (50 - n) FROM generate_series(1, 60) AS n")
        with pytest.raises(InputError, match="division by zero"):
            sql.spool(source, str(tmp_path), Folder(str(tmp_path)).create)

    def test_messages_hold_no_password(self, server, monkeypatch):
        with pytest.raises(InputError, match="password authentication failed") as refusal:
            rows_of(server.replace(PASSWORD, "wrong%40secret"), query=ALL)
        assert "secret" not in str(refusal.value)
        monkeypatch.setitem(sys.modules, "psycopg", None)
        with pytest.raises(InputError, match="needs the sql extra") as refusal:
            rows_of(server, query=ALL)
        assert PASSWORD not in str(refusal.value)


def test_a_locked_sqlite_file_is_an_outage(tmp_path, monkeypatch):
    path = write_sqlite(tmp_path / "t.db", numbered(0, 5))
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, timeout=0))
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="database is locked"):
            rows_of(path, query=ALL)
