"""Continuing an earlier run on new data."""

import shutil

import numpy as np
import pytest

import orchestrator
from orchestrator import InputError
from tests import own_code
from tests.clusters import model_bytes, notices
from tests.forgery import resealed, with_an_altered_leaf
from tests.generated import FEATURES, SAMPLED, shuffled, table

COMMON = {"features": FEATURES, "params": SAMPLED, "rounds": 3}


@pytest.fixture(scope="module")
def later():
    """It has a category that sorts first, and lacks one that the earlier table has."""
    return table(24_000, 7).replace({"tree": {"birch": "alder"}})


@pytest.mark.exactness
@pytest.mark.parametrize(
    ("label", "given"),
    [
        ("kind", {}),
        ("count", {"exposure": "years", "settings": {"params.objective": "count:poisson"}}),
    ],
)
def test_a_child_starts_where_its_parent_ends_on_any_layout(label, given, later, train, tmp_path):
    parent = train(table(3_000), label, **COMMON, **given)
    one = train(later, label, **COMMON, **given, parent=parent, validation=0.1)
    three = train(
        shuffled(later),
        label,
        **COMMON,
        **given,
        parent=parent,
        validation=0.1,
        workers=3,
        store=tmp_path / "other",
    )
    assert len(three.manifest.provenance.ranks) == 3
    assert model_bytes(one, tmp_path) == model_bytes(three, tmp_path)
    assert one.manifest.result == three.manifest.result
    link = one.manifest.result.inputs.parent
    assert (link.run, link.model) == (parent.manifest.result.run, parent.digest)
    assert one.booster.num_boosted_rounds() == 6

    still = train(later, label, **COMMON | {"params": {"eta": 0}}, **given, parent=parent)
    before, after = (run.predict(later, output="margin").to_numpy() for run in (parent, still))
    assert before.tobytes() == after.tobytes()
    assert not np.array_equal(one.predict(later, output="margin"), before)
    scored = still.evaluate(later, client=train.keywords["client"], workers=1)
    assert scored.metrics == still.metrics["train"]


@pytest.fixture
def line(train):
    first = train(table(900), "yes", **COMMON, settings={"params.objective": "binary:logistic"})
    second = train(table(900, 1), "yes", rounds=2, parent=first, guarantee="pinned")
    return (
        first,
        second,
        train(table(900, 2), "yes", rounds=2, parent=second.manifest.result.run[:8]),
    )


@pytest.mark.thorough
def test_replay_audit_and_export_follow_the_line(line, replay, client, store, tmp_path):
    last = line[-1]
    assert last.booster.num_boosted_rounds() == 7
    assert orchestrator.verify(last).ok
    assert orchestrator.audit(last, sample=2, client=client, workers=1, progress=False).identical
    assert orchestrator.export(last, tmp_path / "run.zip").parents == 2
    with pytest.raises(InputError, match="continues this one"):
        orchestrator.rm(line[0])
    shutil.rmtree(store)
    verdict = replay(tmp_path / "run.zip", workers=1)
    assert (verdict.identical, verdict.parents) == (True, 2)


@pytest.mark.thorough
def test_a_parent_that_does_not_replay_fails_its_child(train, replay, store):
    honest = train(table(900), "value", **COMMON)
    forged = resealed(honest.manifest, metrics={"train": {"rmse": 0.0}})
    (file,) = store.glob(f"runs/*/{honest.manifest.digest}.json")
    file.write_bytes(forged.to_json())
    child = train(table(900, 1), "value", rounds=1, parent=honest)
    verdict = replay(child, workers=1)
    assert (verdict.identical, [change.kind for change in verdict.changes]) == (False, ["parent"])
    assert replay(child, workers=1, parents=False).identical


def test_what_the_parents_trees_cannot_take_is_refused(train):
    parent, rows = train(table(300), "kind", **COMMON), table(300, 1)
    for frame, given, complaint in [
        (rows, {"params": {"objective": "multi:softmax"}}, "the parent's is multi:softprob"),
        (rows, {"params": {"booster": "dart"}}, "DART"),
        (rows, {"features": FEATURES[::-1]}, "in one order"),
        (rows.drop(columns="shop"), {}, 'no column "shop"'),
        (rows.replace({"kind": {"low": "new"}}), {}, 'class "new" does not occur'),
    ]:
        with pytest.raises(InputError, match=complaint):
            train(frame, "kind", **given, parent=parent)


def test_a_parent_from_elsewhere_is_never_taken_for_a_finished_run(train, tmp_path):
    honest = train(table(900), "value", **COMMON, store=tmp_path / "elsewhere")
    with_an_altered_leaf(honest, 0).save(tmp_path / "forged")
    train(table(900, 1), "value", rounds=1, parent=tmp_path / "forged")
    own = train(table(900), "value", **COMMON)
    assert (own.cached, own.digest) == (False, honest.digest)


def test_a_parents_own_objective_is_passed_to_its_childs_replay(train, replay, events, tmp_path):
    first = train(table(900), "value", **COMMON, objective=own_code.lopsided)
    child = train(table(900, 1), "value", rounds=1, parent=first)
    assert any("goes on with reg:squarederror" in text for text in notices(events))
    assert replay(child, workers=1, objective=own_code.lopsided).identical
    orchestrator.export(child, tmp_path / "bare.zip", data=False)
    with pytest.raises(InputError, match="say parents=False"):
        replay(tmp_path / "bare.zip", data=table(900, 1), workers=1)
