"""What only ranking runs do. tests/conformance/ has what they share with other objectives."""

import pytest

import orchestrator
from orchestrator import InputError
from tests.conformance.cases import CASES, SMALL, table

pytestmark = pytest.mark.thorough

NUMBERS = ["x", "skewed", "steps"]


@pytest.fixture
def small():
    return table(SMALL)


def test_a_ranking_metric_changes_no_tree_of_another_objective(small, train):
    case = CASES["ranking-metric"]
    plain = train(small, **case.options(eval_metric="logloss"))
    assert train(small, **case.options(), workers=3).digest == plain.digest


def test_rounds_with_no_pair_or_no_sampled_query_change_nothing(small, train):
    one = small.assign(query=0, query_weight=1)
    given = CASES["ndcg-topk"].options(subsample=0.4) | {"validation": None, "rounds": 8}
    changes = train(one, **given, workers=2).history["train_auc"].diff()
    assert 0 < (changes == 0).sum() < 7
    for no_pairs in (small.assign(relevance=2), small.assign(query=small.index)):
        assert not train(no_pairs, **given, workers=2).predict(small).to_numpy().any()


def test_a_fault_on_one_rank_ends_the_run_with_its_cause(small, train, client):
    given, odd = CASES["map-topk"].options() | {"workers": 3}, small.copy()
    run = train(small, **given)
    odd.loc[25, "query_weight"] = 9
    with pytest.raises(InputError, match='query "-1" has rows of weight'):
        train(odd, **given)
    with pytest.raises(InputError, match='query "-1" has rows of weight'):
        run.evaluate(odd, client=client, workers=2)
    odd = small.assign(relevant=small["relevant"].mask(small.index == 25, 2))
    with pytest.raises(InputError, match=r"pre@3 takes labels .*, but one is 2"):
        train(odd, **given | {"params": {"objective": "rank:ndcg", "eval_metric": "pre@3"}})


def test_a_scored_table_whose_queries_are_split_is_refused(small, train, client, store):
    roles = {"label": "grade", "group": "query", "features": NUMBERS}
    parted = orchestrator.prepare(small, **roles, partition_by="flag", client=client, store=store)
    given = roles | {"params": {"objective": "rank:ndcg"}, "rounds": 1}
    with pytest.raises(InputError, match="validation: A query has rows in several partitions"):
        train(small, **given, validation={"dataset": parted.dataset.id})


def test_early_stopping_by_a_metric_that_is_not_defined_is_refused(small, train):
    given = {"features": NUMBERS, "group": "query", "early_stopping": 2}
    params = {"objective": "rank:ndcg", "eval_metric": "auc"}
    with pytest.raises(InputError, match="early_stopping: auc is not defined on the"):
        train(small, "grade", **given, params=params, validation=small.assign(grade=1))
