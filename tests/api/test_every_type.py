"""Every logical type, through every way in and out: equal predictions, or a listed refusal."""

import json
import sys
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli.app import app
from tests.serving import as_feed, post
from tests.tables.lakes import write_sqlite

VALUES = {
    "number": [0.25, -1.5, 1e6],
    "boolean": [True, False, False],
    "text": ["red", "green, dark", "NA"],
    "padded": ["02134", "00501", "90210"],
    "integer": [7, 30, 2**40],
    "float32": np.float32([0.1, 0.2, 0.7]),
    "decimal": [Decimal("1.10"), Decimal("2.00"), Decimal("0.05")],
    "date": [date(2024, 1, 30) + timedelta(days) for days in range(3)],
    "day": [date(2024, 2, 28) + timedelta(days) for days in range(3)],
    "time": pd.date_range("2024-01-08 09:00", periods=3, freq="h", unit="us"),
    "zoned": pd.date_range("2024-01-08 09:00", periods=3, freq="h", unit="us", tz="Asia/Tokyo"),
    "wait": pd.to_timedelta([26, 2, -5], "h").as_unit("ns"),  # pandas 2 misprints other units
    "shift": pd.date_range("2024-01-08 01:00", periods=3, freq="8h", unit="us", tz="Asia/Tokyo"),
    "term": pd.to_timedelta([25, 2, 48], "h").as_unit("ns"),
    "emb": [[0.5, 1.0], [1.5, 0.0], [2.5, 0.5]],
}
HOLDS = {
    **{name: name for name in ("number", "boolean", "text", "date", "time")},
    "padded": "text",
    "integer": "integer code",
    "float32": "decimal code",
    "day": "date",
    "decimal": "decimal code",
    "zoned": "zoned time",
    "wait": "duration",
    "shift": "zoned time",
    "term": "duration",
    "emb": "vector",
}
CODES = ["padded", "integer", "float32", "decimal", "day", "shift", "term"]
OPTIONS = {"categorical": CODES, "rounds": 12}


def table(rows, seed):
    """Return rows whose label depends on every column."""
    picks = np.random.default_rng(seed).integers(0, 3, (len(VALUES), rows))
    columns = {n: pd.Series(VALUES[n]).take(p).array for n, p in zip(VALUES, picks, strict=True)}
    return pd.DataFrame(columns).assign(y=(picks == 0).sum(axis=0) / 4)


def flat(frame):
    """Return the rows for a format that has no lists."""
    return frame.drop(columns="emb").assign(**{f"emb_{at}": frame.emb.str[at] for at in range(2)})


def csv(frame, path):
    flat(frame).to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


def parquet(frame, path):
    frame.to_parquet(path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def arrow(frame, path):
    pyarrow.feather.write_feather(frame, path.with_suffix(".arrow"))
    return path.with_suffix(".arrow")


def json_lines(frame, path):
    """pandas writes times in UTC, decimals as text, and float32 with ten decimals."""
    frame.to_json(path.with_suffix(".jsonl"), orient="records", lines=True, date_format="iso")
    return path.with_suffix(".jsonl")


def delta(frame, path):
    """Delta has no durations."""
    pytest.importorskip("deltalake").write_deltalake(path, frame.astype({"wait": str, "term": str}))
    return path


def sql(frame, path):
    texts = dict.fromkeys(("decimal", "date", "day", "time", "zoned", "wait", "shift", "term"), str)
    rows = pa.table(flat(frame).astype(texts))
    return {"path": write_sqlite(path.with_suffix(".db"), rows), "query": "SELECT * FROM t"}


def lazy(frame, _):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=2)


def reread(frame, path):
    """pandas drops the zeros of a code, and leaves times and durations as text."""
    return pd.read_csv(csv(frame, path), keep_default_na=False)


FILES = {f.__name__: f for f in (csv, parquet, arrow, json_lines, delta, sql)}
FRAMES = {
    "pandas": lambda frame, _: frame,
    "reread": reread,
    "table": lambda frame, _: pa.table(frame),
    "polars": lambda frame, _: pytest.importorskip("polars").from_pandas(frame),
}
REQUESTS = {
    "dicts": lambda frame, _: frame.to_dict("records"),
    "json": lambda frame, _: frame.to_json(orient="records", date_format="iso"),
}
TABLES = FILES | FRAMES | {"dask": lazy}
WAYS_IN = TABLES | REQUESTS
POSTS = {
    "dataframe_records": REQUESTS["json"],
    "dataframe_split": lambda frame, _: frame.to_json(orient="split", date_format="iso"),
    "csv": lambda frame, _: flat(frame).to_csv(index=False),
}

LOSSES = {
    "zoned": (lambda times: times.dt.tz_localize(None), "has no time zone"),
    "time": (lambda times: times.dt.tz_localize("UTC"), "has a time zone"),
    "wait": (lambda waits: waits // pd.Timedelta(1, "ms"), "is no duration"),
    "shift": (lambda times: times.dt.tz_localize(None), "has no time zone"),
    "term": (lambda waits: waits // pd.Timedelta(1, "ms"), "is no duration"),
    "date": (lambda days: days.map(date.toordinal), "is not a date"),
    "day": (lambda days: days.map(date.toordinal), "categories"),
    "text": (lambda words: pd.factorize(words)[0], "categories"),
    "boolean": (lambda flags: flags + 2, "is not 0 or 1"),
    "integer": (lambda codes: "code " + codes.astype(str), "is not a number"),
}
"""What a table can lose on its way, and the refusal that every way out then gives."""


class Model:
    """A run on the whole table, with each way out that a way in can take."""

    def __init__(self, client, folder):
        self.folder, self.rows, self.first = folder, table(60, 1), table(600, 0)
        self.placed = {"client": client, "workers": 1, "progress": False}
        self.train = partial(orchestrator.train, store=folder / "store", **self.placed, **OPTIONS)
        self.run = self.train(self.first, "y", out=folder / "run")
        self.predictor = orchestrator.Predictor(folder / "run")

    def ways_out(self, way):
        if way in REQUESTS:
            return [self.by_predictor]
        scored = [self.by_predict, self.by_validation, self.by_holdout, self.by_evaluate]
        return scored + [self.by_command] * (way in FILES) + [self.by_predictor] * (way in FRAMES)

    def by_predict(self, given):
        data, options = _apart(given)
        return self.run.predict(data, lazy=False, progress=False, **options).prediction.tolist()

    def by_predictor(self, given):
        return self.predictor.predict(given).prediction.tolist()

    def by_command(self, given):
        (data, options), out = _apart(given), self.folder / "out.parquet"
        words = ["predict", self.folder / "run", data, "--out", out]
        words += [f"--set={key}={value}" for key, value in options.items()]
        CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        return pd.read_parquet(out).prediction.tolist()

    def by_validation(self, given):
        return self.train(self.first, "y", validation=given).metrics["validation"]["rmse"]

    def by_holdout(self, given):
        return self.train(self.first, "y", holdouts={"later": given}).metrics["later"]["rmse"]

    def by_evaluate(self, given):
        data, options = _apart(given)
        return orchestrator.evaluate(self.run, data, **self.placed, **options).metrics["rmse"]


def _apart(given):
    return (given["path"], {"query": given["query"]}) if isinstance(given, dict) else (given, {})


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    return Model(client, tmp_path_factory.mktemp("model"))


def some(ways, plain):
    marks = {way: [] if way in plain else [pytest.mark.thorough] for way in ways}
    return [pytest.param(way, marks=marks[way]) for way in ways]


def test_each_type_is_recorded_and_matters(model):
    types = model.run.manifest.provenance.types
    assert {name: types[name].holds for name in VALUES} == HOLDS
    used = model.run.importance[model.run.importance > 0].index
    assert {name.partition("_")[0] for name in used} == set(VALUES)


@pytest.mark.parametrize("way", some(WAYS_IN, ("csv", "dicts", "json")))
def test_every_way_in_and_out_gives_the_same_predictions(way, model, tmp_path):
    expected = model.by_predict(model.rows)
    error = float(np.sqrt(np.mean((model.rows.y - expected) ** 2)))
    given = WAYS_IN[way](model.rows, tmp_path / "rows")
    for way_out in model.ways_out(way):
        found = way_out(given)
        assert found == (expected if isinstance(found, list) else pytest.approx(error)), way_out


@pytest.mark.parametrize("way", some(TABLES, ()))
def test_a_model_from_every_way_in_takes_the_original_rows(way, model, tmp_path):
    data, options = _apart(WAYS_IN[way](model.first, tmp_path / "first"))
    run = model.train(data, "y", **options)
    expected = model.by_predict(model.rows)
    assert run.predict(model.rows).prediction.tolist() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("way", some(WAYS_IN, ("json",)))
def test_what_a_table_has_lost_is_refused(way, model, tmp_path):
    ways_out = model.ways_out(way)
    for at, (name, (lose, problem)) in enumerate(LOSSES.items()):
        given = WAYS_IN[way](model.rows.assign(**{name: lose(model.rows[name])}), tmp_path / name)
        # They share one encoder, so each loss takes the first way out, and another in turn.
        for way_out in {ways_out[0], ways_out[at % len(ways_out)]} - {model.by_command}:
            with pytest.raises(orchestrator.InputError, match=f'column "{name}".*{problem}'):
                way_out(given)


@pytest.mark.parametrize("way", some(TABLES, ()))
def test_a_child_run_from_every_way_in_keeps_its_parents_types(way, model, tmp_path):
    def child(rows, way):
        data, options = _apart(TABLES[way](rows, tmp_path / "rows"))
        return model.train(data, "y", parent=model.run, **options)

    found, expected = (child(model.first, each) for each in (way, "pandas"))
    assert found.predict(model.rows).equals(expected.predict(model.rows))


@pytest.mark.thorough
def test_a_child_run_reads_a_few_rows_as_its_parent_did(model, tmp_path):
    days = pd.Series(pd.date_range("2024-01-01", periods=60))
    first = pd.DataFrame({"day": days.dt.strftime("%d/%m/%Y"), "gap": days, "y": days.dt.day / 2})
    train = partial(orchestrator.train, label="y", store=model.folder / "store", **model.placed)
    parent = train(first, rounds=1)
    few = first[:10].assign(gap=None)  # no cell tells the day from the month, or what a gap is
    child = train(few, parent=parent, rounds=1)
    assert sorted(child.rows(sets=["train"]).day) == days[:10].tolist()
    assert orchestrator.replay(child, few, **model.placed).identical
    with pytest.raises(orchestrator.InputError, match=r'row 1, column "gap".*not a date'):
        train(few.assign(gap=1.5), parent=parent, rounds=1)


def test_a_runs_own_rows_are_predicted_as_they_were(model):
    rows = model.run.rows(predictions=True)
    assert model.by_predict(rows) == rows.prediction.tolist()


def check(model, way_out, way_in, losses=LOSSES):
    """Check a way out that takes features alone."""
    rows, path = model.rows.drop(columns="y"), model.folder / "features"
    for given in (rows, rows.astype({"padded": int, "float32": float})):
        assert np.asarray(way_out(way_in(given, path))).tolist() == model.by_predict(model.rows)
    for name, (lose, problem) in losses.items():
        with pytest.raises(Exception, match=f'column "{name}".*{problem}'):
            np.asarray(way_out(way_in(rows.assign(**{name: lose(rows[name])}), path)))


@pytest.fixture(scope="module")
def estimators(model):
    """Return a fitted estimator, and one that was loaded from its file."""
    fitted = orchestrator.Regressor(n_estimators=12, store=model.folder / "store", workers=1)
    fitted.client = model.placed["client"]
    coded = model.first.astype(dict.fromkeys(CODES, "category"))
    fitted.fit(coded.drop(columns="y"), coded.y).save_model(model.folder / "model.ubj")
    loaded = orchestrator.Regressor()
    loaded.load_model(model.folder / "model.ubj")
    loaded.client = fitted.client
    return fitted, loaded


@pytest.mark.parametrize("way", some(["pandas", "table", "polars", "dask"], ()))
def test_an_estimator_takes_every_frame(way, model, estimators):
    for estimator in estimators:
        check(model, estimator.predict, TABLES[way])


@pytest.mark.thorough
@pytest.mark.extras
@pytest.mark.filterwarnings("ignore")  # MLflow's own deprecations
def test_mlflow_takes_every_frame_and_request(model, tmp_path, monkeypatch):
    import mlflow.pyfunc

    from orchestrator.api import mlflow_logging

    monkeypatch.chdir(tmp_path)  # some releases of MLflow leave a database there
    monkeypatch.setattr(sys, "path", [*sys.path])
    mlflow_logging.save_model(model.run._bundle, tmp_path / "model")
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path / "model"), suppress_warnings=True)

    def served(form, text):
        body = (text, "text/csv") if form == "csv" else ({form: json.loads(text)},)
        return [row["prediction"] for row in post(pyfunc, *body)]

    for way_in in (FRAMES["pandas"], reread, REQUESTS["dicts"]):
        check(model, lambda rows: pyfunc.predict(rows).prediction, way_in)
    for form, written in POSTS.items():
        # The cells of a CSV request are text, in which a number is just a new category.
        losses = {name: loss for name, loss in LOSSES.items() if (form, name) != ("csv", "text")}
        check(model, partial(served, form), written, losses)


@pytest.mark.thorough
@pytest.mark.extras
def test_onnx_takes_each_type_in_the_form_that_it_names(model, tmp_path):
    import onnxruntime

    orchestrator.export(model.run, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = model.rows.assign(
        shift=model.rows["shift"].dt.tz_convert("UTC"), term=model.rows.term / pd.Timedelta(days=1)
    )
    for given in (rows, rows.astype({"padded": int, "float32": float})):
        (found,) = session.run(["prediction"], as_feed(given, session))
        assert found.tolist() == pytest.approx(model.by_predict(model.rows), abs=1e-5)
