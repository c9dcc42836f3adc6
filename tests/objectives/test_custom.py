"""A user's own objective and metric."""

import importlib
import json
import sys
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import xgboost

import orchestrator
from orchestrator import DivergedError, InputError
from orchestrator.training.user_functions import UserCode
from tests import own_code
from tests.clusters import command
from tests.generated import FEATURES, shuffled, table

SMALL = {"label": "value", "features": FEATURES, "rounds": 3}


@pytest.fixture(scope="module")
def frame():
    return table(2_000)


@pytest.mark.parametrize(
    ("label", "name", "function"),
    [("value", "reg:squarederror", own_code.squared), ("kind", "multi:softprob", own_code.softmax)],
)
def test_a_copy_of_a_built_in_objective_gives_its_model(label, name, function, frame, train):
    common = SMALL | {
        "label": label,
        "weight": "weight",
        "params": {"objective": name, "subsample": 0.8},
    }
    ours, theirs = train(frame, **common), train(frame, **common, objective=function)
    assert not theirs.cached
    assert ours.digest == theirs.digest


def test_the_objective_steers_and_the_metric_decides(frame, train):
    own = {"objective": own_code.lopsided, "metric": own_code.close, "maximize": True}
    common = SMALL | {
        "rounds": 60,
        "validation": table(500, 1),
        "holdouts": {"later": table(300, 2)},
    }
    run = train(frame, **common, **own, early_stopping=3)
    assert run.predict(frame)["prediction"].mean() > frame["value"].mean() + 0.1
    scores = run.history["validation_custom_close"]
    assert run.manifest.result.model.rounds - 1 == scores.idxmax() == len(scores) - 4
    later = table(300, 2)
    expected = own_code.close(later["value"], run.predict(later)["prediction"]).mean()
    assert run.metrics["later"]["custom_close"] == pytest.approx(expected)


def test_with_a_loss_the_guard_repairs_it(train):
    rows = table(5_000).assign(
        cost=lambda f: np.exp(3 * f["x"].fillna(0) + f["value"] - 5).clip(1e-9, 1e9)
    )
    common = {"label": "cost", "features": ["x"], "rounds": 8, "params": {"objective": "reg:gamma"}}
    run = train(rows, **common, objective=own_code.gamma)
    assert run.manifest.result.repairs
    with pytest.raises(DivergedError, match="deviance rose"):
        train(rows, **common, objective=own_code.gamma, guard="stop")


@pytest.mark.thorough
def test_replay_runs_code_only_when_it_is_given_or_allowed(frame, train, replay, client, tmp_path):
    run = train(frame, **SMALL, objective=own_code.lopsided, metric=own_code.close, out=tmp_path)
    recorded = json.loads((tmp_path / "manifest.json").read_text())["result"]["inputs"]["recipe"]
    assert recorded["custom"]["objective"]["path"] == "tests.own_code:lopsided"
    assert "np.where" not in (tmp_path / "manifest.json").read_text()
    for given in ({}, {"objective": own_code.lopsided}):
        with pytest.raises(InputError, match="no code is run unasked"):
            replay(run, **given)
    with pytest.raises(InputError, match="no code is run unasked"):
        train(workflow=run.workflow)
    assert replay(run, objective=own_code.lopsided, metric=own_code.close, workers=3).identical
    assert orchestrator.audit(run, allow_code=True, client=client, progress=False).identical
    assert train(workflow=run.workflow, allow_code=True).cached
    other = replay(run, objective=own_code.squared, allow_code=True)
    assert (other.identical, other.first_difference) == (False, 0)
    assert "is not the recorded code" in other.changes[0].detail
    with pytest.raises(InputError, match="had no objective of its own"):
        replay(train(frame, **SMALL), objective=own_code.squared)


@pytest.mark.thorough
def test_a_changed_constant_is_another_run_and_reaches_the_workers(frame, train, monkeypatch):
    first = train(frame, **SMALL, objective=own_code.lopsided)
    assert train(frame, **SMALL, objective=own_code.lopsided).cached
    monkeypatch.setattr(own_code, "UNDER", 1.0)
    second = train(frame, **SMALL, objective=own_code.lopsided)
    assert first.digest != second.digest == train(frame, **SMALL).digest


def _hash(function):
    supplied = UserCode(function)
    return supplied.code(supplied.laid_over(None, None)).record.objective.sha256


class Scaled:
    def __init__(self, factors):
        self.factors = factors

    def __call__(self, label, margin):
        return own_code.lopsided(label * self.factors[0], margin)


def _closure(factor):
    def inner(label, margin):
        return own_code.lopsided(label * factor, margin)

    return inner


def _with_argument(label, margin, factor=1):
    return [own_code.lopsided(label * factor, margin) for _ in "x"].pop()


def _with_attribute(factor):
    function = _closure(1)
    function.factor = factor
    return function


@dataclass
class Lookup:
    def __getitem__(self, key):
        return own_code.UNDER


@pytest.mark.parametrize(
    "make",
    [
        lambda f: Scaled(np.array([f])),
        _closure,
        lambda f: partial(_with_argument, factor=f),
        _with_attribute,
        lambda f: _closure({0: f}.get),
        lambda f: _closure(np.array([f]).take),
        lambda f: _closure(defaultdict(partial(float, f))),
        lambda f: _closure(namedtuple("Costs", f"cost{f:.0f}")(1)),
    ],
)
def test_the_hash_follows_all_that_a_function_refers_to(make, monkeypatch):
    before = _hash(make(1.0))
    assert before == _hash(make(1.0)) != _hash(make(2.0))
    monkeypatch.setattr(own_code, "UNDER", 2.0)
    assert _hash(make(1.0)) != before


def test_the_hash_follows_special_methods(monkeypatch):
    lookup = Lookup()

    def looking(label, margin):
        return margin - label * lookup[0], np.ones_like(label)

    before = _hash(looking)
    monkeypatch.setattr(own_code, "UNDER", 2.0)
    assert _hash(looking) != before


def test_a_function_may_import_libraries_but_not_the_users_code():
    def with_library(label, margin):
        import scipy.special

        return scipy.special.expit(margin) - label, np.ones_like(label)

    def with_own(label, margin):
        from tests.own_code import lopsided

        return lopsided(label, margin)

    assert len(_hash(with_library)) == 64
    with pytest.raises(InputError, match=r"imports tests\.own_code as it runs"):
        _hash(with_own)


def test_a_file_edited_after_its_import_is_refused(tmp_path, monkeypatch):
    (file := tmp_path / "edited.py").write_text("def f(y, m):\n    return m - y, y * 0 + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    monkeypatch.delitem(sys.modules, "edited")
    assert _hash(module.f)
    file.write_text(file.read_text().replace("m - y", "m + y"))
    with pytest.raises(InputError, match="has changed since"):
        _hash(module.f)


def centred(label, margin):
    return margin - label + label.mean(), np.ones_like(label)


def concave(label, margin):
    return margin - label, -np.ones_like(label)


def undefined(label, margin):
    return np.log(-label), np.ones_like(label)


def one_array(label, margin):
    return margin - label


def extremes(label, prediction):
    return np.array([prediction.min(), prediction.max()])


def for_a_matrix(predicted, matrix):
    return matrix.get_label()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": centred}, "is not row-wise"),
        ({"objective": concave}, "hessian that is negative"),
        ({"objective": undefined}, "gradient that is not a number, for the label"),
        ({"objective": one_array}, "should return a gradient and a hessian"),
        ({"objective": for_a_matrix}, "raised AttributeError in for_a_matrix, line"),
        ({"metric": extremes}, "one value for each row, or one number"),
        ({"objective": lambda y, m: (m, y)}, "lambda"),
        ({"metric": "mae"}, "by its name in params"),
        ({"params": {"objective": centred}}, "as objective="),
        ({"objective": own_code.squared, "params": {"booster": "dart"}}, "booster=dart rules out"),
    ],
)
def test_a_function_that_cannot_be_used_is_named(options, message, frame, train):
    with pytest.raises(InputError, match=message):
        train(shuffled(frame), **SMALL, **options, workers=2)


@pytest.mark.slow
def test_the_command_imports_a_module_beside_the_workflow(frame, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "mine.py").write_text(
        "from sklearn.utils import as_float_array\n\nopen('imported', 'w').close()\n\n\n"
        "def loss(y, m):\n    return as_float_array(m - y), y * 0 + 2\n"
    )
    (tmp_path / "w.yaml").write_text(
        "data: {path: rows.parquet, label: value, features: [x]}\nrounds: 2\n"
        "custom: {objective: 'mine:loss'}\n"
    )
    done = command("train", "w.yaml", "--out", "run", "--allow-code", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "imported").unlink()
    assert command("replay", "run", cwd=tmp_path).returncode == 2
    assert not (tmp_path / "imported").exists()
    assert command("replay", "run", "--allow-code", cwd=tmp_path).returncode == 0


@pytest.mark.thorough
@pytest.mark.exactness
def test_threads_change_no_tree_and_a_function_on_them_may_call_xgboost(train, tmp_path):
    def softmax(label, margin):
        rows = np.zeros((5_000, 2))
        xgboost.train({"nthread": 2}, xgboost.DMatrix(rows, rows[:, 0]), 1).inplace_predict(rows)
        return own_code.softmax(label, margin)

    many = table(60_000)  # several blocks for each thread
    common = SMALL | {"label": "kind", "params": {"objective": "multi:softprob", "subsample": 0.8}}
    apart = train(many, **common, workers=3, threads=1, store=tmp_path / "apart")
    built_in = train(many, **common, threads=2)
    own = train(many, **common, threads=2, objective=softmax)
    assert apart.digest == built_in.digest == own.digest
    assert apart.metrics == built_in.metrics
