"""Scored rows with training rows' ids are refused, unless the ids name something that recurs."""

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.events import RoundDone

SMALL = {"label": "y", "features": ["x"], "id": "customer", "rounds": 1}


def panel(months, customers=100, seed=0):
    random, count = np.random.default_rng(seed), len(months) * customers
    frame = pd.DataFrame(random.normal(size=(count, 2)), columns=["x", "y"])
    ids = np.tile(np.arange(customers), len(months))
    return frame.assign(customer=ids, month=np.repeat(months, customers))


def test_one_row_with_a_training_rows_id_is_refused_before_any_round(train, events, tmp_path):
    frame = panel([1], 300)
    frame[:200].to_csv(first := tmp_path / "first.csv", index=False)
    frame[199:].assign(x=0.5).to_parquet(later := tmp_path / "later.parquet")
    for place, given in (
        ("validation", {"validation": later}),
        (r'holdouts\["test"\]', {"holdouts": {"test": later}}),
        (r'holdouts\["test"\]', {"holdouts": {"test": later}, "watch": ["test"]}),
    ):
        with pytest.raises(InputError, match=rf'{place}: 1 of 101 rows have the id \("customer"\)'):
            train(first, **SMALL, **given)
    assert not any(isinstance(event, RoundDone) for event in events)
    train(first, **SMALL)
    with pytest.raises(InputError, match="1 of 101 rows"):  # also once the store has the trees
        train(first, **SMALL, holdouts={"test": later})


def test_the_training_table_can_be_watched(train):
    frame = panel([1])
    given = SMALL | {"holdouts": {"all": frame}}
    run = train(frame, **given, watch=["all"])
    assert run.metrics["all"] == run.metrics["train"]
    assert train(frame, **given, watch=["all"], validation=0.2).manifest.result.rows["all"] == 100
    with pytest.raises(InputError, match="100 of 100 rows"):
        train(frame, **given)


@pytest.mark.thorough
def test_a_parents_rows_count_and_a_parent_without_ids_hides_none(train):
    frame = panel([1], 300)
    parent = train(frame[:100], **SMALL)
    child = train(frame[100:200], **SMALL, parent=parent)
    with pytest.raises(InputError, match=r"20 of 20 rows .* of a run that this continues"):
        train(frame[200:], **SMALL, parent=child, validation=frame[90:110])
    nameless = train(frame[:100], **SMALL | {"id": None})
    with pytest.raises(InputError, match=r"10 of 10 rows .* of this run"):
        train(frame[100:], **SMALL, parent=nameless, validation=frame[-10:])


@pytest.mark.thorough
def test_ids_may_recur_in_a_split_by_time_but_rows_may_not(train):
    frame, later = panel([1, 2, 3]), panel([4], seed=1)
    given = SMALL | {"validation": {"column": "month", "from": 3}}
    overlap = train(frame, **given, holdouts={"next": later}).manifest.provenance.overlap
    assert [(found.by, found.rows) for found in overlap.values()] == [("content", 0)] * 2
    with pytest.raises(InputError, match=r"holdouts\[.old.\]: 50 of 50"):
        train(frame, **given, holdouts={"old": frame[:50]})
    with pytest.raises(InputError, match="validation: 100 of 100"):
        train(frame, **given, parent=train(frame, **SMALL))
    with pytest.raises(InputError, match=r"validation: 50 of 50 .* Remove them"):
        train(pd.concat([frame[:100], frame[:50].assign(month=3)]), **given)


@pytest.mark.thorough
def test_the_remedies_for_ids_that_recur_in_another_table_work(train):
    frame, given = panel([1, 2]), SMALL | {"validation": panel([3], seed=1)}
    with pytest.raises(InputError, match="to id=, or list it under keep="):
        train(frame, **given)
    for remedy in (
        {"id": ["customer", "month"]},
        {"id": None, "keep": "customer"},
        {"group": "month"},  # as documents recur in other queries
    ):
        assert train(frame, **given | remedy).manifest.provenance.overlap["validation"].rows == 0


@pytest.mark.thorough
def test_a_random_split_that_parts_an_ids_rows_is_refused(train, client, store):
    frame = panel(range(6))
    with pytest.raises(InputError, match=r"validation: .* validation\[.by.\], or in cv with by"):
        train(frame, **SMALL, validation=0.2)
    run = train(frame, **SMALL, validation={"fraction": 0.2, "by": "customer"})
    assert run.manifest.provenance.overlap["validation"].rows == 0
    given = SMALL | {"client": client, "store": store, "workers": 1, "progress": False, "folds": 3}
    with pytest.raises(InputError, match="have the id"):
        orchestrator.cv(frame, **given)
    folds = orchestrator.cv(frame, **given, by="customer").predictions["fold"]
    assert set(folds.groupby(frame.customer).nunique()) == {1}
