"""A workflow's `review` section: where it is recorded, and the columns that it has stored."""

from functools import partial

import pytest

import orchestrator
from orchestrator import InputError, Notice
from tests.generated import table

COLUMNS = ["x", "steps", "shop", "month", "tree", "yes"]
FRAME, LATER = table(400)[COLUMNS], table(300, seed=2)[COLUMNS]
REVIEW = {"purpose": "Ranks offers.", "owner": "Credit risk", "limitations": ["One year only."]}


@pytest.fixture
def fit(train):
    return partial(train, label="yes", features=["x", "steps"], keep=["month", "shop"], rounds=2)


@pytest.mark.thorough
def test_a_changed_review_rewrites_the_output_and_a_child_inherits_it(fit, tmp_path):
    fit = partial(fit, FRAME, out=tmp_path / "run")
    first = fit(review=REVIEW | {"by": ["month", "x"]})
    assert fit(review=REVIEW | {"by": ["month", "x"]}).manifest == fit().manifest == first.manifest
    changed = fit(review=REVIEW | {"by": ["month", "x"]}, settings={"review.owner": "Audit"})
    assert changed.cached
    assert changed.manifest.result == first.manifest.result
    assert orchestrator.load(tmp_path / "run").workflow.review.owner == "Audit"
    child = fit(parent=tmp_path / "run", keep=None, review={"limitations": []}, out=None)
    inherited = {"purpose": "Ranks offers.", "owner": "Audit", "limitations": [], "by": ["x"]}
    assert child.workflow.review.plain() == inherited


@pytest.mark.parametrize(
    ("by", "message"),
    [("tree", "list it under keep="), ("moth", 'does not have. Did you mean "month"')],
)
def test_a_column_that_is_not_stored_is_refused_before_training(fit, store, by, message):
    with pytest.raises(InputError, match=message):
        fit(FRAME, review={"by": by})
    assert orchestrator.list_runs(store=store) == []


@pytest.mark.slow
@pytest.mark.parametrize(("format", "guarantee"), [("csv", "portable"), ("parquet", "pinned")])
def test_scored_tables_store_the_columns_too(fit, client, events, tmp_path, format, guarantee):
    tables = {
        "data": FRAME,
        "validation": LATER[:150],
        "h": LATER,
        "bare": LATER[[*COLUMNS[:3], "yes"]],
    }
    paths = {name: tmp_path / f"{name}.{format}" for name in tables}
    for name, frame in tables.items():
        getattr(frame, f"to_{format}")(paths[name], index=False)
    given = {"data": paths.pop("data"), "validation": paths.pop("validation"), "holdouts": paths}
    fit, where = partial(fit, **given, guarantee=guarantee), {"client": client, "workers": 1}
    plain, run = fit(), fit(review={"by": ["month", "shop", "x"]})
    assert (run.digest, run.metrics) == (plain.digest, plain.metrics)
    assert fit(review=REVIEW | {"by": "x"}).manifest.result == plain.manifest.result
    notices = [event.text for event in events if isinstance(event, Notice)]
    assert sum('bare has no column "month"' in text for text in notices) == 1

    rows = run.rows(sets=["h"])
    assert rows.x.equals(plain.rows(sets=["h"]).x)  # in the same order
    assert sorted(zip(rows.month.astype(int), rows.shop, strict=True)) == sorted(
        zip(LATER.month, LATER.shop, strict=True)
    )
    orchestrator.export(run, whole := tmp_path / "whole.zip")
    assert orchestrator.verify(whole).ok
    sets = orchestrator.validate(whole, **where).sets
    assert sum(each.rows for each in sets["h"].segments["month"] if each) == len(LATER)
    assert (list(sets["validation"].segments), list(sets["bare"].segments)) == (
        ["month", "shop", "x"],
        ["shop", "x"],
    )
    orchestrator.export(run, bare := tmp_path / "bare.zip", data=False)
    replayed = orchestrator.replay(bare, **given, **where, progress=False)
    assert (replayed.identical, replayed.changes) == (True, [])
    if guarantee == "portable":
        assert orchestrator.audit(whole, **where, progress=False).identical
