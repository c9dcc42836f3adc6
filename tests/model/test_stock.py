"""Stock XGBoost predicts as an estimator does, on the very input that it was fitted on."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost

import orchestrator
from orchestrator import InputError, Regressor
from orchestrator.compat.model_formats import can_store
from tests.marks import thorough

RANDOM = np.random.default_rng(0)
CODES = RANDOM.choice([0, 1, 2, 3, 5, 10, 11, 20, 100], 400)
X = RANDOM.normal(size=400)
WORDS = RANDOM.choice(["low", "mid", "high"], 400)
Y = X + CODES % 3 * 5 + (WORDS == "mid")
WITH_UNSEEN = np.where(np.arange(400) % 4, CODES, RANDOM.choice([4, 12, 101], 400))
LEVELS = [101, 100, 20, 12, 11, 10, 5, 4, 3, 2, 1, 0]


def frame(codes):
    words = pd.Categorical(WORDS, ["low", "mid", "high", "in no row"])
    return pd.DataFrame({"x": X, "code": codes, "word": words})


FORMS = {
    "array": (lambda codes: np.c_[X, codes], ["q", "c"]),
    "integers": (lambda codes: frame(codes)[["x", "code"]], ["q", "c"]),
    "integers beside a categorical": (frame, ["q", "c", "c"]),
    "booleans": (lambda codes: frame(codes % 3 > 0), ["q", "c", "c"]),
    "categorical": (lambda codes: frame(pd.Categorical(codes, LEVELS)), None),
    "negative": (lambda codes: frame(pd.Categorical(-codes, -np.int8(LEVELS))), None),
}


@pytest.fixture
def fit(client, store):
    def fitted(rows, types, **options):
        model = Regressor(n_estimators=4, feature_types=types, store=store, workers=1)
        model.client = client
        return model.fit(rows, Y, **options)

    return fitted


@pytest.mark.parametrize("form", thorough(FORMS, but=["array", "categorical"]))
def test_stock_xgboost_predicts_alike(form, fit, tmp_path):
    rows_of, types = FORMS[form]
    model, rows = fit(rows_of(CODES), types), rows_of(WITH_UNSEEN)
    expected = model.predict(rows)
    assert np.array_equal(model.get_booster().inplace_predict(rows), expected)
    for file in (tmp_path / "m.json", tmp_path / "m.ubj"):
        model.save_model(file)
        stock, loaded = xgboost.XGBRegressor(enable_categorical=True), Regressor()
        stock.load_model(file)
        assert np.array_equal(stock.predict(rows), expected)
        assert np.array_equal(stock.apply(rows), model.apply(rows))
        loaded.load_model(file)
        assert np.array_equal(loaded.predict(rows), expected)
        assert np.array_equal(loaded.get_booster().inplace_predict(rows), expected)


@pytest.mark.parametrize("type", [f"{sign}{size}" for size in (1, 2, 4, 8) for sign in "iu"])
def test_a_stock_model_keeps_the_type_of_its_categories(type):
    if not can_store(pa.type_for_alias(type)):
        pytest.skip("this XGBoost cannot save it")
    rows = frame(pd.Categorical(min(np.iinfo(type).max, 2**62) - CODES.astype(type)))
    stock = xgboost.XGBRegressor(n_estimators=2, enable_categorical=True, n_jobs=1).fit(rows, Y)
    loaded = Regressor()
    loaded.load_model(stock.get_booster().save_raw())
    assert np.array_equal(loaded.get_booster().inplace_predict(rows), stock.predict(rows))


def test_a_run_s_booster_takes_whole_numbers_and_their_text(fit):
    run = fit(np.c_[X, CODES], ["q", "c"]).run_
    rows = np.c_[X, np.minimum(WITH_UNSEEN, 100)]
    expected = run.predict(rows)["prediction"]
    assert np.array_equal(run.booster.inplace_predict(rows), expected)
    _, (_, words) = run.booster.get_categories(export_to_arrow=True).to_arrow()
    codes = pd.Index(words.to_pylist()).get_indexer(rows[:, 1].astype(int).astype(str))
    looked_up = np.c_[X, np.where(codes < 0, np.nan, codes)]
    assert np.array_equal(run.booster.inplace_predict(looked_up), expected)


@pytest.mark.thorough
def test_a_renumbered_parent_is_the_model_that_it_was(fit):
    model = fit(rows := np.c_[X, CODES], ["q", "c"])
    parents = model.run_._bundle.model, model.get_booster(), model.run_.booster
    assert len({fit(rows, ["q", "c"], xgb_model=each).run_.digest for each in parents}) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("codes", [CODES - 1, CODES / 2, CODES * 2**24])
def test_what_cannot_be_a_code_is_refused(codes, fit, tmp_path):
    model = fit(rows := np.c_[X, codes], ["q", "c"])
    with pytest.raises(InputError, match=r'"f1" has the category .* Fit on codes from 0'):
        model.save_model(tmp_path / "m.json")
    assert not (tmp_path / "m.json").exists()
    assert model.feature_importances_[1] > 0.5
    model.run_.save(tmp_path / "run")
    kept = orchestrator.load(tmp_path / "run").predict(rows)["prediction"]
    assert np.array_equal(kept, model.predict(rows))


def test_codes_that_do_not_fit_the_trees_are_refused(fit):
    booster = fit(np.c_[X, CODES], ["q", "c"]).get_booster()
    booster.set_attr(orchestrator_codes='{"trees": 4, "features": {"1": {"7": 9999}}}')
    with pytest.raises(orchestrator.OrchestratorError, match="does not fit its trees"):
        Regressor().load_model(booster.save_raw())
