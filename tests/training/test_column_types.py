"""The types of a run's columns reach every operation, and no setting is passed over."""

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator import InputError

NO_ZONE = 'column "when".*has no time zone'


def table(rows=90, start=0):
    at = np.arange(start, start + rows)
    return pd.DataFrame(
        {
            "when": pd.to_datetime(at % 24, unit="h", utc=True),
            "zip": np.array(["00501", "02134", "90210"])[at % 3],
            "wait": pd.to_timedelta(at % 5, "h"),
            "x": np.sin(at),
            "y": (at % 24 > 8) + at % 3 + at % 5 / 2,
        }
    )


def plain(rows):
    return rows.assign(when=rows.when.dt.tz_localize(None))


def numbered(rows):
    return rows.astype({"zip": int})


@pytest.fixture
def train(train):
    return lambda *table, **options: train(*table, **{"rounds": 2} | options)


@pytest.fixture
def prepare(client, store):
    return lambda rows, **o: orchestrator.prepare(rows, "y", client=client, store=store, **o)


def test_tables_with_one_dataset_id_keep_their_own_types(train, tmp_path):
    zoned, naive = (train(rows, "y", out=tmp_path / "run") for rows in (table(), plain(table())))
    assert naive.manifest.result == zoned.manifest.result
    with pytest.raises(InputError, match=NO_ZONE):
        zoned.predict(plain(table()))
    with pytest.raises(InputError, match="has a time zone"):
        orchestrator.load(tmp_path / "run").predict(table())
    assert "when" not in train(workflow=zoned.workflow).manifest.provenance.types


@pytest.mark.thorough
def test_types_outlast_the_cache_and_the_store(train, prepare, tmp_path):
    table().to_parquet(path := tmp_path / "rows.parquet")
    types = train(path, "y").manifest.provenance.types
    assert train(path, "y", rounds=3).manifest.provenance.types == types
    prepared = prepare(path)
    assert train(None, "y", dataset=prepared.id).manifest.provenance.types == types
    with pytest.raises(InputError, match=NO_ZONE):
        train(prepared, validation=plain(table(30, 90)))
    with pytest.raises(InputError, match="has the type time, and not zoned time"):
        train(prepared, validation={"dataset": prepare(plain(table(30, 90))).id})
    codes = prepare(numbered(table(30, 90)), categorical="zip")
    with pytest.raises(InputError, match="has the type integer code, and not text"):
        train(prepared, validation={"dataset": codes.id})


@pytest.mark.thorough
def test_a_child_is_held_to_its_parent_and_replays(train, replay, prepare):
    parent, later = train(table(), "y"), table(90, 90)
    with pytest.raises(InputError, match=NO_ZONE):
        train(plain(later), "y", parent=parent)
    child = train(numbered(later), "y", parent=parent, validation=numbered(table(30, 180)))
    assert child.digest == train(later, "y", parent=parent).digest
    given = {"data": plain(numbered(later)), "validation": numbered(table(30, 180))}
    assert replay(child, **given).identical
    with pytest.raises(InputError, match="integer code, and not text"):
        train(prepare(numbered(later), categorical="zip"), parent=parent)
    with pytest.raises(InputError, match="keeps its parent's"):
        train(later, "y", parent=parent, params={"base_score": 9})


@pytest.mark.thorough
def test_two_models_of_other_types_are_not_scored_on_one_table(train, client):
    runs = [train(rows, "y") for rows in (table(), plain(table(80)))]
    with pytest.raises(InputError, match="zoned time, and not time"):
        orchestrator.diff(*runs, data=table(), client=client)


@pytest.mark.thorough
@pytest.mark.parametrize("padded", ["first", "later"])
def test_ids_are_compared_whichever_table_has_lost_its_zeros(padded, train):
    tables = {
        "first": table().assign(id=range(90)),
        "later": table(30, 80).assign(id=range(80, 110)),
    }
    tables[padded]["id"] = tables[padded].id.map("{:05}".format)
    with pytest.raises(InputError, match="10 of 30"):
        train(tables["first"], "y", id="id", validation=tables["later"])


def test_a_runs_own_rows_can_be_predicted(train):
    run = train(table(), "y")
    rows = run.rows(predictions=True)
    assert run.predict(rows).prediction.tolist() == rows.prediction.tolist()


@pytest.mark.thorough
def test_a_stored_dataset_takes_only_the_options_that_it_was_stored_with(train, prepare):
    positive, rows = [["x", ">", 0]], table()
    for option in ({"filter": positive}, {"missing": [0]}):
        with pytest.raises(InputError, match=f"not stored with this {next(iter(option))}"):
            train(prepare(rows), **option)
    assert len(train(prepare(rows), filter=[]).rows()) == len(rows)
    assert len(train(prepare(rows, filter=positive)).rows()) == (rows.x > 0).sum()
    # These rows were first stored under another filter, and the validation rows have no origin.
    run = train(rows, "y", filter=[["x", ">", 1e-9]], validation=table(30, 90))
    assert train(workflow=run.workflow).digest == run.digest
    marked = prepare(rows.assign(x=rows.x.clip(0) - 9), missing=[-9])
    assert train(None, "y", dataset=marked.id).workflow.data.missing == [-9]


def test_scored_rows_need_the_runs_margins(train):
    rows = table()
    X, margins = rows[["x"]], rows.x.to_numpy()
    with pytest.raises(InputError, match="validation has no base_margin"):
        train(X, rows.y, base_margin=margins, validation=(X, rows.y))
    given = (X, {"label": rows.y, "base_margin": margins})
    scores = train(X, rows.y, base_margin=margins, validation=given).metrics
    assert scores["validation"] == scores["train"]


def test_each_quantile_is_the_sum_of_its_contributions(train):
    rows, levels = table(300).assign(y=np.random.default_rng(0).normal(size=300)), [0.45, 0.5, 0.55]
    params = {"objective": "reg:quantileerror", "quantile_alpha": levels}
    run = train(rows, "y", params=params, rounds=10)
    assert (np.diff(run.predict(rows, output="margin")) < -1e-3).any()
    predicted, parts = run.predict(rows), run.predict(rows, output="contributions")
    assert (np.diff(predicted) >= 0).all()
    sums = parts.to_numpy().reshape(len(rows), len(levels), -1).sum(axis=2)
    np.testing.assert_allclose(sums, predicted, atol=1e-5)
