import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from distributed import Client, get_task_stream

import orchestrator
from orchestrator import InputError
from orchestrator.api.arguments.arrays import default_names
from tests.clusters import local_cluster, notices
from tests.generated import table

ROWS = table(300)
X = ROWS[["x", "steps"]]


def test_the_functions_use_the_active_client(client, store):
    with Client(client.scheduler.address) as active:
        rows = dd.from_pandas(X.assign(yes=ROWS["yes"]), npartitions=2).persist()
        run = orchestrator.train(rows, "yes", rounds=2, workers=1, store=store, progress=False)
        with get_task_stream(active) as stream:
            assert run.evaluate(ROWS).metrics == run.metrics["train"]
        assert stream.data


def test_a_measurement_does_not_wait_for_an_active_clients_workers(train, events):
    run = train(X, ROWS["value"], rounds=2)
    with Client(n_workers=0, dashboard_address="127.0.0.1:0", host="127.0.0.1"):
        assert run.evaluate(ROWS, progress=events.append).metrics == run.metrics["train"]
    assert "pass it as client=" in notices(events)[0]


@pytest.mark.thorough
def test_a_table_on_another_cluster_is_not_called_lost(client, store):
    rows = client.persist(dd.from_pandas(ROWS[["x", "yes"]], npartitions=2))
    with pytest.raises(InputError, match="persisted on another cluster"):
        orchestrator.train(rows, "yes", store=store, progress=False)


def _fit(seed, store):
    model = orchestrator.Regressor(n_estimators=1, random_state=seed, store=store)
    return model.fit(X, ROWS["value"]).run_.manifest.result.model.rounds


@pytest.mark.thorough
def test_fits_that_start_together_on_one_worker_share_its_client(store):
    with local_cluster(1, threads=4) as own:
        assert own.gather(own.map(_fit, range(6), store=store)) == [1] * 6


def test_a_call_in_xgboosts_manner_is_told_what_to_write(client):
    matrix = xgboost.DMatrix(X, ROWS["yes"])
    for arguments in ((client, {}, None), (client, {}, matrix, 10), ({}, matrix), ({}, matrix, 10)):
        with pytest.raises(InputError, match=r"Write train\(X, y, params=params"):
            orchestrator.train(*arguments, evals=[])
    with pytest.raises(InputError, match=r"Write cv\(X, y"):
        orchestrator.cv({}, matrix, 10)
    with pytest.raises(InputError, match=r"Write predict\(run, X\)"):
        orchestrator.predict(client, None, X)


def test_a_label_keeps_its_name_and_the_model_its_digest(train):
    named, unnamed = (train(X, y, rounds=2) for y in (ROWS["value"], ROWS["value"].to_numpy()))
    assert (named.workflow.data.label, unnamed.workflow.data.label) == ("value", "label")
    assert named.digest == unnamed.digest
    assert named.evaluate(ROWS).metrics == named.metrics["train"]
    longer = (train(X, ROWS["value"], rounds=1, parent=run) for run in (named, unnamed))
    assert len({run.digest for run in longer}) == 1


@pytest.mark.parametrize(
    ("features", "labels", "name"),
    [
        (X, ROWS[["yes"]], "yes"),
        (X, pl.Series("yes", [1]), "yes"),
        (X, dd.from_pandas(ROWS["yes"]), "yes"),
        (X, dd.from_pandas(ROWS["yes"]).to_dask_array(), "label"),
        (X, pd.Series([1], name=0), "label"),
        (X, ROWS["x"], "label"),
        (X, ROWS["weight"], "label"),
        (np.ones((1, 1)), ROWS["yes"], "yes"),
        (np.ones((1, 1)), pd.Series([1], name="f0"), "label"),
    ],
)
def test_a_label_takes_no_other_columns_name(features, labels, name):
    assert default_names({"label": labels, "weight": [1]}, features)["label"] == name
