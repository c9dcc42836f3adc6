import pytest

from orchestrator.errors import InputError
from orchestrator.events import ignore
from orchestrator.records.objectives import OBJECTIVES, is_maximised, label_range
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import resolve
from orchestrator.records.schema import Column, Schema
from orchestrator.records.workflow import Workflow


def resolved(params=None, *, roles=(), classes=None, notify=ignore, **keys):
    workflow = Workflow(data={"label": "y"}, params=params, **keys)
    columns = [("a", "feature", "number"), ("b", "feature", "number"), ("c", "feature", "category")]
    columns += [(role, role, "number") for role in ("label", *roles)]
    schema = Schema(columns=[Column(name=n, role=role, kind=kind) for n, role, kind in columns])
    given = {"objective": "reg:squarederror"} | normalise(workflow.params, notify)
    return resolve(workflow, given, schema, classes, notify)


def params_of(params, **keys):
    return resolved(params, **keys)[0].params


@pytest.mark.parametrize(
    "params",
    [
        {"learning_rate": 0.3, "max_depth": "6", "tree_method": "auto", "eval_metric": "rmse"},
        {"nthread": 8, "device": "cuda", "verbosity": 0, "n_estimators": 100},
        {"monotone_constraints": "(0,0,0)", "interaction_constraints": [], "num_class": 1},
        {"tweedie_variance_power": 1.5, "skip_drop": 0},
    ],
    ids=["defaults", "where it runs", "empty settings", "defaults of other objectives"],
)
def test_what_cannot_change_the_model_does_not_change_the_recipe(params):
    assert resolved(params) == resolved()


def test_an_unused_pinned_section_gets_a_notice():
    notices = []
    resolved(pinned={"ranks": 2}, notify=notices.append)
    assert "pinned section is not used" in notices[0]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"tree_method": "approx"}, "tree_method=approx"),
        ({"booster": "dart"}, "booster=dart"),
        ({"rate_drop": 0.1}, "booster=dart"),
        ({"subsample": 0.5, "sampling_method": "gradient_based"}, "sampling_method=gradient_based"),
        ({"subsample": 0.5, "num_parallel_tree": 3}, "num_parallel_tree=3 with subsample"),
    ],
)
def test_the_setting_that_forces_pinned_is_named(params, cause):
    notices = []
    recipe, guarantee = resolved(params, roles=["group"], notify=notices.append)
    assert (guarantee, recipe.guard) == ("pinned", "stop")
    assert notices[0].startswith(f"{cause} makes this run pinned")
    with pytest.raises(InputError, match=f"portable, but {cause} needs pinned"):
        resolved(params, roles=["group"], guarantee="portable")


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.5, "colsample_bynode": 0.5, "grow_policy": "lossguide"},
        {"num_parallel_tree": 3},
        {"sampling_method": "gradient_based"},
        {"objective": "reg:tweedie", "eval_metric": ["mae", "tweedie-nloglik@1.2"]},
    ],
)
def test_portable_is_taken_where_it_can_be(params):
    recipe, guarantee = resolved(params)
    assert (guarantee, recipe.guard) == ("portable", "repair")
    assert resolved(params, guarantee="pinned")[1] == "pinned"


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_resolves_to_a_recipe_that_resolves_to_itself(name):
    objective = OBJECTIVES[name]
    levels = {key: 0.5 for key in objective.own if key.endswith("_alpha")}
    keys = {"roles": ["group"], "classes": ["no", "yes"] if objective.classifies else None}
    params = params_of({"objective": name, **levels}, **keys)
    assert params["eval_metric"][0].startswith(objective.metric)
    assert params_of(params, **keys) == params


def test_what_follows_from_the_objective_and_the_labels():
    assert params_of({"objective": "count:poisson"})["max_delta_step"] == 0.7
    assert params_of({"objective": "count:poisson", "max_delta_step": 0})["max_delta_step"] == 0
    tweedie = params_of({"objective": "reg:tweedie", "tweedie_variance_power": 1.2})
    assert tweedie["eval_metric"] == ["tweedie-nloglik@1.2"]
    softmax = params_of({"objective": "multi:softprob", "base_score": 0.5}, classes=[1, 2, 7])
    assert (softmax["num_class"], softmax["base_score"]) == (3, [0.5] * 3)


def test_the_last_metric_stays_last():
    assert params_of({"eval_metric": ["mae", "rmse", "mae"]})["eval_metric"] == ["rmse", "mae"]


def test_constraints_by_name_become_positions():
    params = params_of({"monotone_constraints": {"b": -1}, "interaction_constraints": [["c", 0]]})
    assert params["monotone_constraints"] == [0, -1, 0]
    assert params["interaction_constraints"] == [[0, 2]]


@pytest.mark.parametrize(
    ("params", "keys", "message"),
    [
        ({}, {"early_stopping": 5}, "early_stopping needs validation data"),
        ({"n_estimators": 5}, {"rounds": 6}, "rounds is 6, but params sets it to 5"),
        ({"max_depth": 0}, {}, "cannot both be 0"),
        ({"eval_metric": "auc"}, {}, 'reg:squarederror has no metric "auc"'),
        ({"eval_metric": "rmse@2"}, {}, "what follows rmse"),
        ({"objective": "multi:softmax", "num_class": 4}, {"classes": [1, 2, 3]}, "give 3 classes"),
        ({"objective": "reg:quantileerror"}, {}, "needs params.quantile_alpha"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.9, 0.1]}, {}, "ascending"),
        ({"objective": "reg:logistic", "base_score": 1}, {}, "between 0 and 1"),
        ({"objective": "reg:gamma", "base_score": 0}, {}, "above 0"),
        ({"base_score": [1, 2]}, {}, "has 2 values"),
        ({"monotone_constraints": {"c": 1}}, {}, '"c" is a category and has no order'),
        ({"monotone_constraints": [0, 0, 0, 1]}, {}, "goes past the 3 features"),
        ({"interaction_constraints": [["aa"]]}, {}, 'no feature "aa". Did you mean "a"?'),
        ({}, {"roles": ["exposure"]}, "data.exposure needs a log link"),
        ({"objective": "rank:ndcg"}, {}, "set data.group"),
        ({"eval_metric": ["ndcg"]}, {"roles": ["group", "weight"]}, "data.weight weighs rows"),
        (
            {"objective": "multi:softprob"},
            {"roles": ["base_margin"], "classes": [1, 2, 3]},
            "has 3 output(s)",
        ),
    ],
)
def test_refusals(params, keys, message):
    with pytest.raises(InputError) as raised:
        resolved(params, **keys)
    assert message in str(raised.value)


def test_the_direction_of_a_metric():
    assert all(map(is_maximised, ["auc", "aucpr", "ndcg@5-", "map-", "pre@3"]))
    assert not any(map(is_maximised, ["mape", "error@0.7", "poisson-nloglik"]))


def test_ranking_labels_are_grades_only_with_exponential_gain():
    assert label_range({"objective": "rank:ndcg"}) == "grade"
    assert label_range({"objective": "rank:ndcg", "ndcg_exp_gain": False}) == "nonnegative"


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "rank:ndcg"},
        {"objective": "reg:absoluteerror"},
        {"objective": "survival:cox"},
        {"eval_metric": ["rmse", "map@3"]},
    ],
)
def test_these_are_portable_unless_they_have_a_pinned_section(params):
    notices = []
    assert resolved(params, roles=["group"], notify=notices.append)[1] == "portable"
    assert notices == []
    by_section = resolved(params, roles=["group"], pinned={"ranks": 2})
    assert by_section == resolved(params, roles=["group"], guarantee="pinned")
    assert (by_section[0].guard, by_section[1]) == ("stop", "pinned")
