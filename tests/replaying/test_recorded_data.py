"""A query from a manifest runs only with the user's consent."""

import re
from functools import partial
from html import unescape

import psycopg
import pytest

import orchestrator
from orchestrator import InputError
from tests.clusters import command
from tests.postgres import postgres
from tests.tables.lakes import numbered, write_sqlite

pytestmark = [pytest.mark.extras, pytest.mark.thorough]
ALL = "SELECT * FROM t"
REFUSED = "none is run unasked"


@pytest.fixture
def database(tmp_path):
    return write_sqlite(tmp_path / "t.db", numbered(0, 100))


@pytest.fixture
def where(client):
    return {"client": client, "workers": 1, "progress": False}


@pytest.mark.slow
def test_a_select_that_changes_postgresql_runs_only_when_allowed(train, replay, tmp_path):
    query = (
        "SELECT n, n % 7 AS y FROM generate_series(1, 100) n -- \x1b[2J" + " " * 3000 + "\n"
        "WHERE (SELECT count(*) FROM pg_create_physical_replication_slot('planted')) = 1"
    )
    with postgres() as url, psycopg.connect(url, autocommit=True) as server:
        train(url, "y", features="n", query=query, rounds=1, out=(saved := tmp_path / "run"))
        server.execute("SELECT pg_drop_replication_slot('planted')")
        done = command("replay", saved, "--data", url)
        assert (done.returncode, "--allow-code" in done.stderr) == (2, True)
        assert query.replace("\x1b", "\\x1b").replace("\n", "\\n") in done.stderr
        slots = partial(server.execute, "SELECT slot_name FROM pg_replication_slots")
        assert slots().fetchall() == []
        assert replay(saved, url, workers=1, allow_code=True).identical
        assert slots().fetchall() == [("planted",)]


def test_every_check_asks_for_every_table(database, train, where, tmp_path):
    source = {"path": str(database), "query": ALL}
    run = train(
        database, "y", drop="n", query=ALL, validation=source, holdouts={"h": source}, rounds=1
    )
    checks = [
        *(orchestrator.replay, orchestrator.audit, orchestrator.validate),
        partial(orchestrator.audit, independent=True),
        partial(orchestrator.report, out=tmp_path / "r.html"),
    ]
    tables = {"data": database, "validation": database, "holdouts": {"h": database}}
    for check in checks:
        for name, table in tables.items():
            with pytest.raises(InputError, match=REFUSED):
                check(run, **{name: table}, **where)
    with pytest.raises(InputError, match=REFUSED):
        orchestrator.replay(run, database, recorded_packages=True)
    assert orchestrator.validate(run, **tables, allow_code=True, **where).confirmed
    # The stored rows, a query of the user's own and a table of the same rows need no consent.
    for given in ({}, {"data": database, "query": ALL}, {"data": numbered(0, 100)}):
        assert orchestrator.replay(run, **given, **where).identical
    for scoring in (run.predict, partial(run.evaluate, **where)):
        with pytest.raises(InputError, match="is a database"):
            scoring(database)


def test_a_search_on_prepared_rows_asks_too(database, store, where):
    prepared = orchestrator.prepare(database, "y", drop="n", query=ALL, store=store, **where)
    settings = {"space": {"max_depth": [1]}, "sampler": "grid", "validation": 0.3, "rounds": 1}
    search = orchestrator.search(prepared, **settings, **where)
    with pytest.raises(InputError, match=REFUSED):
        orchestrator.replay(search, database, **where)
    assert orchestrator.replay(search, database, allow_code=True, **where).identical


def test_the_workflow_of_a_loaded_run_asks_for_each_query_that_it_keeps(database, train, tmp_path):
    holdouts = {"h": {"path": str(database), "query": f"{ALL} LIMIT 9"}}
    run = train(
        database, "y", drop="n", query=ALL, holdouts=holdouts, rounds=1, out=tmp_path / "run"
    )
    loaded = orchestrator.load(tmp_path / "run").workflow
    assert loaded == run.workflow
    for function in (train, orchestrator.cv, orchestrator.prepare, orchestrator.show):
        with pytest.raises(InputError, match=REFUSED):
            function(workflow=loaded)
    with pytest.raises(InputError, match="LIMIT 9"):
        train(database, workflow=loaded, query=ALL)
    assert train(workflow=run.workflow).cached
    assert train(workflow=loaded, allow_code=True).cached
    assert train(database, workflow=loaded, query=ALL, holdouts=holdouts).cached


def test_the_commands_of_a_report_allow_the_query_that_it_shows(database, train, where, tmp_path):
    run = train(database, "y", drop="n", query=f"{ALL} WHERE n < 90", rounds=1)
    orchestrator.export(run, bare := tmp_path / "bare.zip", data=False)

    def commands(subject, **options):
        orchestrator.report(subject, page := tmp_path / "r.html", **options, **where)
        section = page.read_text().partition("Run these in")[2]
        lines = list(map(unescape, re.findall(r'"shell"><code>(.*?)</code>', section)))
        allowing = [line.split()[1] for line in lines if "--allow-code" in line]
        assert bool(allowing) == (f"<code>{ALL} WHERE n &lt; 90</code>" in section)
        return allowing

    assert commands(bare) == ["validate", "replay", "replay"]
    given = commands(bare, data=database, independent=True, allow_code=True)
    assert given == ["validate", "audit", "replay", "replay"]
    assert commands(run) == []
    done = command("validate", bare, "--data", database, "--allow-code")
    assert done.returncode == 0, done.stderr
