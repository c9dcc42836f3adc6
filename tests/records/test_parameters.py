import json

import numpy as np
import pytest
import xgboost

from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.errors import InputError
from orchestrator.records.parameters import DART, GENERAL, normalise


def normalised(given):
    notices = []
    return normalise(given, notices.append), notices


def test_aliases_and_spellings_have_one_canonical_form():
    pasted = {"learning_rate": "0.1", "reg_lambda": 2, "max_depth": 4.0, "random_state": "7"}
    pasted |= {"min_split_loss": -0.0, "one_drop": 1, "monotone_constraints": "(1,0,-1)"}
    canonical = {"eta": 0.1, "lambda": 2.0, "max_depth": 4, "seed": 7}
    canonical |= {"gamma": 0.0, "one_drop": True, "monotone_constraints": [1, 0, -1]}
    values, notices = normalised(pasted)
    assert json.dumps(values) == json.dumps(canonical)
    assert notices == []


def test_aliases_may_agree():
    assert normalised({"eta": 0.1, "learning_rate": "0.1"})[0] == {"eta": 0.1}


@pytest.mark.parametrize(
    ("given", "values", "notice"),
    [
        ({"objective": "reg:linear"}, {"objective": "reg:squarederror"}, "is taken as"),
        ({"tree_method": "gpu_hist"}, {"tree_method": "hist", "device": "cuda"}, "device=cuda"),
        ({"silent": 1}, {}, "params.silent has no effect"),
    ],
)
def test_old_names_are_translated_with_a_notice(given, values, notice):
    found, (said,) = normalised(given)
    assert found == values
    assert notice in said


def test_an_estimators_parameters_can_be_pasted():
    pasted = xgboost.XGBClassifier(n_estimators=5, n_jobs=-1).get_params()
    assert normalised(pasted)[0] == {"objective": "binary:logistic", "rounds": 5, "nthread": -1}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_dept": 3}, 'Unknown XGBoost parameter "max_dept". Did you mean "max_depth"?'),
        ({"objective": "binary:logistc"}, 'Did you mean "binary:logistic"?'),
        ({"eta": 0.1, "learning_rate": 0.2}, "params.eta and params.learning_rate both set eta"),
        ({"tree_method": "gpu_hist", "device": "cpu"}, "both set device"),
        ({"subsample": 0}, 'params.subsample is "0", but it should be a number in (0, 1].'),
        ({"eta": float("nan")}, "a number in [0, inf)."),
        ({"eta": True}, "a number in"),
        ({"eta": [0.1, 0.2]}, "a number in"),
        ({"max_depth": 2.5}, "a whole number from 0"),
        ({"seed": float("inf")}, "a whole number"),
        ({"one_drop": "maybe"}, "true or false"),
        ({"monotone_constraints": "(1,2)"}, "from -1 to 1"),
        ({"interaction_constraints": [0, 1]}, "a list of lists of features"),
        ({"eval_metric": []}, "a metric's name"),
        ({"booster": "gblinear"}, "gblinear cannot be replayed"),
        ({"lambdarank_unbiased": True}, "it reads the order of the rows"),
        ({"tree_method": "exact"}, "Use hist or approx"),
        ({"updater": "prune"}, "tree_method instead"),
        ({"missing": -999}, "data.missing"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(InputError) as raised:
        normalised(given)
    assert message in str(raised.value)


def test_the_defaults_are_those_of_xgboost():
    def settings(section):
        for name, value in section.items():
            yield from settings(value) if isinstance(value, dict) else [(name, value)]

    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(np.eye(2), [0, 1], nthread=1), 1)
    theirs = dict(settings(json.loads(booster.save_config())))
    ours = {name: p.default for name, p in (GENERAL | DART).items() if name in theirs}
    numbers = {name: value for name, value in ours.items() if type(value) in (int, float)}
    assert len(numbers) > 12
    if INSTALLED >= (3, 5):  # a recipe keeps 4, so that its trees stay what they were
        assert int(theirs.pop("max_cat_to_onehot")) > 2**30 > numbers.pop("max_cat_to_onehot") == 4
    assert {name: float(theirs[name]) for name in numbers} == pytest.approx(numbers)
