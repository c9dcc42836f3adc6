import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from typer.testing import CliRunner

import orchestrator
from orchestrator import InputError, InternalError
from orchestrator.cli.entry import app
from orchestrator.records.objectives import OBJECTIVES
from tests.generated import table

pytestmark = pytest.mark.thorough
FIXTURES = Path(__file__).parents[2] / "fixtures"
MODELS = FIXTURES / "models" / "xgboost-3.2.0"


def outputs(file, rows):
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    feed = {
        each.name: rows[each.name].fillna("").to_numpy(object)
        if each.type == "tensor(string)"
        else rows[each.name].to_numpy(each.type[7:-1])
        for each in session.get_inputs()
    }
    names = [each.name for each in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed), strict=True)))


@pytest.mark.extras
@pytest.mark.parametrize("kind", ["dart", "vectors", "logitraw", "gamma", "poisson"])
def test_a_released_model_gives_its_recorded_predictions(kind, tmp_path):
    done = orchestrator.export(MODELS / kind, tmp_path / "m.onnx", data=False)
    assert (done.stored_rows, done.bytes) == (0, (tmp_path / "m.onnx").stat().st_size)
    found = outputs(tmp_path / "m.onnx", pd.read_csv(FIXTURES / "format-1" / "rows.csv")[:60])
    expected = pd.read_parquet(MODELS / kind / "predictions.parquet")
    pd.testing.assert_frame_equal(found, expected, check_exact=False, rtol=1e-5)


def test_every_objective_has_a_link():
    from orchestrator.predicting.onnx import graph, model

    links = {facts.link for facts in OBJECTIVES.values()}
    assert all(model._linked(graph.Graph([]), "margins", link, 1) for link in links)


@pytest.mark.extras
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.8]},
        {"objective": "reg:squaredlog1perror"},
        {"objective": "survival:cox", "num_parallel_tree": 2},
    ],
    ids=lambda params: params["objective"],
)
def test_the_rarer_links_are_xgboosts(params, train, tmp_path):
    run = train(rows := table(300), "cost", features=["x", "shop"], params=params, rounds=3)
    orchestrator.export(run, tmp_path / "m.onnx")
    assert np.allclose(outputs(tmp_path / "m.onnx", rows), run.predict(rows), rtol=1e-5)


def test_markers_of_times_and_of_narrow_floats_are_inside(train, tmp_path):
    rows = table(400)
    rows["_0"] = rows["x"].fillna(-999.9).astype("float32")
    days = pd.to_timedelta(rows["steps"], "D")
    rows["day"] = (pd.Timestamp("2020-01-01") + days).where(days.dt.days < 6, "1900-01-01")
    rows["day"] = rows["day"].astype("datetime64[us]")
    rows["value"] = rows["x"].fillna(9) + rows["steps"]
    run = train(rows, "value", features=["_0", "day"], missing=[-999.9, "1900-01-01"], rounds=5)
    orchestrator.export(run, tmp_path / "m.onnx")
    assert np.allclose(outputs(tmp_path / "m.onnx", rows), run.predict(rows), atol=1e-5)


def test_a_wrong_model_is_not_written(tmp_path, monkeypatch):
    from orchestrator.predicting.onnx import trees

    def with_ties_to_the_left(*arguments, sound=trees.tree_ensemble):
        found = sound(*arguments)
        return found | {"nodes_modes": [m.replace("_LT", "_LEQ") for m in found["nodes_modes"]]}

    monkeypatch.setattr(trees, "tree_ensemble", with_ties_to_the_left)
    with pytest.raises(InternalError, match="differs from predict's"):
        orchestrator.export(MODELS / "squared", tmp_path / "m.onnx", data=False)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_expressed_is_refused_by_name(train, tmp_path):
    rows, out = table(100).assign(prediction=1.0), tmp_path / "m.onnx"
    twice = {"features": ["month"], "categorical": ["month"], "base_margin": "month"}
    runs = {
        "sparse features": train(scipy.sparse.eye(100, format="csr"), rows["value"], rounds=1),
        '"prediction", which has the name': train(rows, "value", features=["prediction"], rounds=1),
        '"month" as both a category and an offset': train(rows, "value", rounds=1, **twice),
    }
    for message, run in runs.items():
        with pytest.raises(InputError, match=message):
            orchestrator.export(run, out)
    assert not out.exists()


def test_bad_arguments_are_refused(tmp_path, monkeypatch):
    run, out = MODELS / "squared", tmp_path / "m.onnx"
    with pytest.raises(InputError, match="Say where its store is"):
        orchestrator.export(run, out)
    with pytest.raises(InputError, match=r"should end in \.onnx"):
        orchestrator.export(run, tmp_path / "m.zip", format="onnx")
    with pytest.raises(InputError, match='not "zip" or "onnx"'):
        orchestrator.export(run, out, format="pmml")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="needs the onnx extra"):
        orchestrator.export(run, out)


@pytest.mark.extras
def test_the_code_on_the_serving_page_runs(train, tmp_path, monkeypatch):
    page = (FIXTURES.parents[1] / "docs" / "serving.md").read_text()
    monkeypatch.chdir(tmp_path)
    frame = table(400)
    run = train(frame[:300], "value", features=["x", "steps", "shop"], rounds=5)
    run.save("run")
    (line,) = re.findall(r"^orchestrator (.*)", page, re.MULTILINE)
    assert "on 300 stored and 1,000 made-up rows" in CliRunner().invoke(app, line).stdout
    fields = json.loads(CliRunner().invoke(app, f"{line} --json").stdout)
    apart = (outputs("model.onnx", frame[:300]) - run.predict(frame[:300])).abs().max(axis=None)
    assert apart <= fields["largest_difference"] < 1e-5
    frame.loc[390:, "shop"] = "not seen in training"
    names = {"frame": frame}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert np.array_equal(names["predicted"], run.predict(frame)["prediction"])


def test_a_marker_for_the_features_alone_is_a_number_in_an_offset(train, tmp_path):
    rows = pd.DataFrame({"x": np.arange(200.0) % 7, "start": np.arange(200.0) % 3})
    options = {"base_margin": "start", "missing": [0], "missing_in": "features"}
    run = train(rows.assign(y=rows["x"] ** 2), "y", rounds=2, features=["x"], **options)
    orchestrator.export(run, tmp_path / "m.onnx", data=False)
    pd.testing.assert_frame_equal(outputs(tmp_path / "m.onnx", rows), run.predict(rows), rtol=1e-5)
