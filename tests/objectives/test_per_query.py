"""A user's own objective or metric that takes one query at a time."""

from functools import partial

import numpy as np
import pytest
import xgboost

import orchestrator
from orchestrator import InputError, per_query
from orchestrator.engines.portable.gradients import Gradients
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.records.custom import NamedCode
from orchestrator.training.user_functions import UserCode
from tests.generated import table
from tests.objectives.test_losses import ALONE
from tests.objectives.test_ranking import by_query, params_of, queries
from tests.own_code import close, reciprocal_rank, softmax_of_query, squared


def code_of(named=None, **functions):
    given = UserCode(**functions)
    return given.code(given.laid_over(named, None))


def computed(**functions):
    """The gradients and the metrics of one block of weighted queries."""
    (rows, margin), code = queries(), code_of(**functions)
    names = list(filter(None, [code.record.metric_name]))
    evaluator = Evaluator(rows, params_of("rank:ndcg"), names, ALONE, None, code.pickled)
    raw = Gradients(evaluator, guarded=True).compute(0, margin)
    return raw, evaluator.metrics(raw.metric_sums)


def first_score(label, prediction):
    return prediction[0] if len(label) > 2 else np.nan


def test_a_metric_is_a_weighted_mean_over_the_queries_that_have_a_value():
    expected = by_query(first_score, *queries(), lambda label: len(label) > 2)
    found = computed(metric=per_query(first_score))[1]
    assert found == {"custom_first_score": pytest.approx(expected)}


def test_an_objectives_values_and_loss_get_the_querys_weight():
    (rows, margin), (raw, _) = queries(), computed(objective=softmax_of_query)
    parts = [rows.group == query for query in np.unique(rows.group)]
    each = [
        softmax_of_query(rows.label[p].astype(float), margin[p, 0].astype(float)) for p in parts
    ]
    gradients, hessians, losses = zip(*each, strict=True)
    for found, wanted in zip(raw.values[:, 0], (gradients, hessians), strict=True):
        np.testing.assert_allclose(found, np.concatenate(wanted) * rows.weight, rtol=1e-6)
    assert raw.deviance == [pytest.approx(np.dot(losses, [rows.weight[p][0] for p in parts]))]


def by_chance(label, margin):
    return np.random.default_rng().random(len(label)), np.ones_like(label)


def too_short(label, margin):
    return margin[1:], margin[1:]


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        ({"objective": softmax_of_query.function}, "mark it with orchestrator.per_query"),
        ({"objective": per_query(by_chance)}, "two results for one query"),
        ({"objective": per_query(too_short)}, r"of shape \(1,\).* gave the shape\(s\) \(0,\)"),
        ({"metric": per_query(close)}, "should return one number. For a query of 1 rows"),
    ],
)
def test_a_faulty_function_is_refused(functions, words):
    with pytest.raises(InputError, match=words):
        computed(**functions)


def test_the_mark_is_recorded_however_it_is_given():
    plain, marked = code_of(objective=squared).record, code_of(objective=per_query(squared)).record
    assert "per_query" not in plain.objective.plain()  # so earlier runs keep their ids
    assert marked.objective.plain() == plain.objective.plain() | {"per_query": True}
    assert code_of(marked.named, objective=squared).record == marked
    assert code_of(marked.named, allow_code=True).record == marked
    assert code_of(marked.named, objective=too_short).record.per_query == []
    assert code_of(metric=partial(reciprocal_rank)).record.per_query == ["metric"]
    with pytest.raises(InputError, match="per_query lists the metric, but there is none"):
        NamedCode.parse({"objective": "a:b", "per_query": ["metric"]}, "custom")
    with pytest.raises(InputError, match="takes a function, not a str"):
        per_query("rank:ndcg")


@pytest.mark.thorough
def test_the_model_is_the_one_that_stock_xgboost_grows_from_the_function(train, replay):
    frame = table(2_000).sort_values("query")[["steps", "month", "grade", "query"]]
    params = {"objective": "rank:ndcg", "max_depth": 2, "base_score": 0}
    given = {"params": params, "rounds": 3, "objective": softmax_of_query}
    with pytest.raises(InputError, match="set group="):
        train(frame, "grade", drop=["query"], **given | {"params": {}})
    run = train(frame, "grade", group="query", workers=2, **given)

    def with_pandas(margin, _):
        scored = frame.assign(margin=margin.astype(float)).groupby("query")
        each = [softmax_of_query(*rows[["grade", "margin"]].to_numpy().T) for _, rows in scored]
        return tuple(np.concatenate([found[side] for found in each]) for side in (0, 1))

    matrix = xgboost.DMatrix(frame[["steps", "month"]], frame["grade"])
    stock = xgboost.train(params | {"nthread": 1}, matrix, 3, obj=with_pandas)
    np.testing.assert_allclose(run.predict(frame).iloc[:, 0], stock.predict(matrix), atol=1e-5)
    assert replay(run, allow_code=True, workers=1).identical
    assert orchestrator.verify(run).ok
