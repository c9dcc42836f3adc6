"""What a Python user is told: arguments and not flags, the nearest keyword, and true file names."""

import inspect
import pickle
import sqlite3
from contextlib import closing

import dask.dataframe
import pandas as pd
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import orchestrator
from orchestrator import InputError, Notice
from orchestrator.cli.entry import app
from orchestrator.display.charts import Figure
from tests.generated import table

ROWS = table(200)[["x", "steps", "value"]]
CLASSES = ("Run", "SearchRun", "CrossValidation", "Predictor", "Classifier", "Regressor", "Ranker")


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    model = orchestrator.Regressor(n_estimators=3, store=store, workers=1, validation=0.2)
    model.client = client
    return model.fit(ROWS[["x", "steps"]].assign(**{"data.label": 1}), ROWS["value"])


def test_an_error_from_a_worker_names_the_argument_and_leaves_the_column_alone(train, tmp_path):
    cells = [*map(str, range(2000)), "--key"]
    pd.DataFrame({"data.label": cells, "y": 1.5}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "w.yaml").write_text("data: {path: t.csv, label: y}")
    start = 'column "data.label": "--key" .* list the column under '
    with pytest.raises(InputError, match=start + r"categorical=\.$"):
        train(tmp_path / "t.csv", "y")
    with pytest.raises(InputError, match=start + r"data\.categorical\.$"):
        train(workflow=tmp_path / "w.yaml")
    failed = CliRunner().invoke(app, ["show", str(tmp_path / "t.csv"), "--label", "y"])
    assert str(failed.exception).endswith("under data.categorical.")


def test_a_databases_own_words_stay(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute("create table data (x)")
    with pytest.raises(InputError, match=r"no such column: data\.label"):
        orchestrator.show(tmp_path / "a.db", query="select data.label from data")


def test_notices_results_and_views_name_arguments_and_the_record_keeps_keys(train, events):
    rows, advice = ROWS.assign(same=1), "List it under drop=."
    run = train(rows, "value", rounds=1)
    assert any(isinstance(each, Notice) and advice in each.text for each in events)
    assert advice in run._repr_html_()
    assert advice in orchestrator.show(rows, "value").warnings[0]
    assert "List it under data.drop." in run.manifest.provenance.warnings[0]


def test_a_verdict_names_the_argument(model, tmp_path):
    orchestrator.export(model.run_, tmp_path / "a.zip", data=False)
    assert "data=False" in orchestrator.verify(tmp_path / "a.zip").problems[0]


def test_an_estimator_and_a_predictor_name_only_what_they_take(model):
    X, y = ROWS[["x", "steps"]], ROWS["value"]
    with pytest.raises(ValueError, match=r'^max_depth is "deep", but'):
        orchestrator.Regressor(max_depth="deep").fit(X, y)
    stopping = orchestrator.Regressor(early_stopping_rounds=2, store=model.store)
    with pytest.raises(ValueError, match=r"^early_stopping_rounds needs .* Give fit an eval_set"):
        stopping.fit(X, y)
    rows = X.assign(x=float("inf"), **{"data.label": 1})
    with pytest.raises(InputError, match=r"under train's missing="):
        orchestrator.Predictor(model.run_).predict(rows)
    lazy = model.run_.predict(dask.dataframe.from_pandas(rows, 1))
    with pytest.raises(InputError, match=r"under missing="):
        lazy.compute(scheduler="sync")


def public_calls():
    for name in orchestrator.__all__:
        value = getattr(orchestrator, name)
        if inspect.isfunction(value) and name not in ("exp", "log", "sigmoid"):
            yield value
    for kind in (*(getattr(orchestrator, name) for name in CLASSES), Figure):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if method.__module__.startswith("orchestrator.") and not name.startswith("_"):
                yield method
    yield from (orchestrator.Predictor, orchestrator.Workflow.save)


def test_every_misspelt_keyword_gets_its_suggestion():
    tried = 0
    for call in public_calls():
        names = inspect.signature(call).parameters
        if any(each.kind == each.VAR_KEYWORD for each in names.values()):
            assert call.__name__ == "set_params"  # as in XGBoost, `fit` checks these
            continue
        for name in names.keys() - {"self"}:
            with pytest.raises(TypeError, match=f'Did you mean "{name}"\\?') as caught:
                call(**{f"{name}_": 1})
            assert isinstance(pickle.loads(pickle.dumps(caught.value)), InputError)
            tried += 1
    assert tried > 600


@pytest.mark.parametrize(("typed", "meant"), [("stor", "store"), ("n_estimator", "n_estimators")])
def test_an_estimators_misspelt_parameter_is_refused_by_fit(typed, meant):
    message = f'Regressor has no argument "{typed}". Did you mean "{meant}"'
    with pytest.raises(ValueError, match=message):
        orchestrator.Regressor(**{typed: 1}).fit(ROWS[["x"]], ROWS["value"])


def test_no_file_is_written_under_another_formats_name(model, train, tmp_path):
    run, folder = model.run_, tmp_path / "out"
    folder.mkdir()
    figure = run.plot_importance()
    for write, name, ending in [
        (figure.save, "h.png", ".svg"),
        (figure.save, "h", ".svg"),
        (run.workflow.save, "w.json", ".yaml"),
        (run.save, "run.zip", "is a folder"),
        (lambda out: train(ROWS, "value", out=out), "run.zip", "is a folder"),
        (model.save_model, "m.onnx", ".ubj"),
    ]:
        with pytest.raises(InputError, match=ending):
            write(folder / name)
    assert list(folder.iterdir()) == []
    figure.save(folder / "h.SVG")
    assert (folder / "h.SVG").read_text().startswith("<svg")


@pytest.mark.parametrize("name", ["sales.csv", "v1.2", "model.2027"])
def test_a_dot_in_a_name_is_no_reason_to_refuse_it(model, name, tmp_path):
    run = model.run_
    run.save(tmp_path / "runs" / name)
    assert orchestrator.load(tmp_path / "runs" / name).digest == run.digest
    run.workflow.save(tmp_path / name)
    assert "n_estimators: 3" in (tmp_path / name).read_text()


def test_a_wrong_metric_is_put_down_to_the_argument_that_named_it(model):
    with pytest.raises(InputError, match=r'^metrics: reg:squarederror has no metric "auc"'):
        model.run_.evaluate(ROWS, metrics=["auc"])


def test_a_fitted_estimator_shows_its_run_and_a_pipeline_its_diagram(model):
    view = model._repr_mimebundle_()["text/html"]
    assert f"{model.best_score:.6g}" in view
    assert 'alt="rmse"' in view
    assert "Leave it out of X" in view
    assert 'alt="rmse"' in model._repr_html_()
    with sklearn.config_context(display="text"):
        assert list(model._repr_mimebundle_()) == ["text/plain"]
    assert "sk-estimator" in view
    for other in (make_pipeline(model), orchestrator.Regressor()):
        diagram = other._repr_mimebundle_()["text/html"]
        assert "sk-estimator" in diagram
        assert 'alt="rmse"' not in diagram


def test_a_manifest_and_its_parts_have_a_view(model):
    manifest = model.run_.manifest
    assert manifest._repr_html_() == model.run_._repr_html_()
    assert manifest.result.run in manifest.result._repr_html_()
    assert manifest.provenance.finished in manifest.provenance._repr_html_()


def test_a_workflow_shows_what_is_set_and_no_password():
    data = {"path": "https://me:secret@host/t.csv", "label": "<b>", "drop": list("abcdefgh" * 9)}
    workflow = orchestrator.Workflow(data=data, params={"eta": 0.1}, rounds=7)
    again = eval(repr(workflow), {"Workflow": orchestrator.Workflow})
    assert again == orchestrator.Workflow(
        data=data | {"path": "https://host/t.csv"}, params={"eta": 0.1}, rounds=7
    )
    assert "None" not in repr(workflow)
    view = workflow._repr_html_()
    assert "&lt;b&gt;" in view
    assert "secret" not in view
