"""Counts of the scored rows that were also trained on, against pandas."""

import shutil

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import orchestrator
from orchestrator import InputError
from orchestrator.ingest import shuffle
from tests.clusters import notices

FEATURES = ["x", "shop", "flag"]
SMALL = {"label": "y", "features": FEATURES, "rounds": 1}


def rows(start, stop, seed=0):
    random, count = np.random.default_rng(seed), stop - start
    return pd.DataFrame(
        {
            "customer": np.arange(start, stop) + 2**55,
            "household": np.arange(start, stop) // 10,
            "x": pd.Series(random.normal(size=count)).mask(random.random(count) < 0.001),
            "shop": random.choice(["Zürich", "Bern", None], count),
            "flag": random.random(count) < 0.5,
            "y": random.normal(size=count),
        }
    )


def shared(held, trained, columns):
    return len(held.merge(trained[columns].drop_duplicates(), on=columns))


def about_overlap(events):
    return [text for text in notices(events) if text.startswith(("Validation", "Holdout", "Fold"))]


@pytest.mark.thorough
@pytest.mark.exactness
def test_counts_by_content_id_and_group_are_those_of_pandas(train, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "CHUNK_CELLS", 2**15)
    frame = rows(0, 24_000)
    held = pd.concat([frame[:700], frame[:50], rows(23_905, 26_000, seed=1)])
    given = SMALL | {"group": "household", "holdouts": {"later": held}}
    one, three = (train(frame, **given, workers=n, store=tmp_path / str(n)) for n in (1, 3))
    assert len(three.manifest.result.inputs.dataset.chunks) > 3
    assert one.summary()["overlap"] == three.summary()["overlap"]
    found = three.manifest.provenance.overlap["later"]
    assert (found.rows, found.of) == (shared(held, frame, [*FEATURES, "y"]), len(held))
    assert found.group_rows == shared(held, frame, ["household"]) == 845
    assert found.by == "content"
    by_id = f"{shared(held, frame, ['customer'])} of {len(held):,} rows have the id"
    for workers in (1, 3):
        with pytest.raises(InputError, match=by_id):
            train(frame, **given, id="customer", workers=workers, store=tmp_path / str(workers))


@pytest.mark.thorough
def test_a_holdout_that_is_the_training_file_is_called_a_leak(train, events, tmp_path):
    frame = rows(0, 500).assign(shop=lambda f: (f.household % 3).where(f.flag).astype(float))
    frame.to_csv(path := tmp_path / "rows.csv", index=False)  # with 1.0 for 1, and True for true
    given = SMALL | {"categorical": ["shop", "flag"], "holdouts": {"test": path}, "watch": "test"}
    for roles in ({}, {"id": "customer"}, {"id": "customer"}):
        events.clear()
        run = train(path, **given, **roles)
        (notice,) = about_overlap(events)
        assert notice.startswith('Holdout "test": 500 of 500 rows (100.0%) have the ')
        assert "That is a leak" in notice
    orchestrator.report(run, tmp_path / "report.html", validate=False)
    assert "500 of 500 rows" in (tmp_path / "report.html").read_text()


@pytest.mark.thorough
def test_lookalikes_are_counted_and_get_no_warning(train, events):
    random = np.random.default_rng(0)
    for levels in (3, 12, 40):
        frame = pd.DataFrame(random.integers(0, levels, (6_000, 3)), columns=["a", "b", "y"])
        events.clear()
        run = train(frame[:4_000], "y", rounds=1, validation=frame[4_000:])
        found = run.manifest.provenance.overlap["validation"]
        assert found.rows == shared(frame[4_000:], frame[:4_000], ["a", "b", "y"]) > 0
        assert found.repeated == pytest.approx(
            frame[:4_000].duplicated(keep=False).mean(), abs=1e-6
        )
        assert about_overlap(events) == []


def test_chance_counts_the_rows_of_a_parent_too(train, events):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 12, (7_000, 4)), columns=["a", "b", "c", "y"])
    parent = train(frame[:3_000], "y", rounds=1)
    run = train(frame[3_000:6_000], "y", rounds=1, parent=parent, validation=frame[6_000:])
    assert run.manifest.provenance.overlap["validation"].parent_rows > 50
    assert about_overlap(events) == []


def test_clean_sets_get_zeros_and_no_notice(train, events):
    given = SMALL | {"id": "customer", "group": "household", "validation": 0.2}
    run = train(rows(0, 900), **given, holdouts={"later": rows(900, 1_000, 1)})
    overlap = run.summary()["overlap"]
    clean = {"rows": 0, "of": 100, "by": "id", "group_rows": 0}
    assert overlap["later"] == clean | {"in_validation": clean}
    assert (overlap["validation"]["rows"], overlap["validation"]["group_rows"]) == (0, 0)
    assert about_overlap(events) == []


@pytest.mark.thorough
def test_ids_find_edited_rows_and_a_table_without_them_goes_by_content(train):
    frame = rows(0, 400).astype({"customer": str})
    frame.loc[:9, "customer"] = None  # no id is not the same id
    edited = dask.dataframe.from_pandas(frame[:100].assign(x=0.5), npartitions=2)
    with pytest.raises(InputError, match="90 of 100 rows have the id"):
        train(frame, **SMALL, id="customer", holdouts={"edited": edited})
    holdouts = {"some": frame[:12].assign(customer=[None] * 10 + ["a", "b"])}
    holdouts["nameless"] = frame[:30].drop(columns="customer")
    holdouts["blank"] = frame[:20].assign(customer=None)
    overlap = train(frame, **SMALL, id="customer", holdouts=holdouts).manifest.provenance.overlap
    counts = [(found.by, found.rows, found.without_id) for found in overlap.values()]
    assert counts == [("id", 0, 10), ("content", 30, None), ("content", 20, None)]


def test_the_ids_of_a_validation_table_change_no_id_of_the_run(train):
    frame, held = rows(0, 300), rows(300, 400)
    runs = [
        train(frame, **SMALL, id="customer", validation=v) for v in (held, held[[*FEATURES, "y"]])
    ]
    assert runs[0].manifest.result == runs[1].manifest.result


def test_sparse_rows_are_compared_by_their_entries(train):
    matrix = scipy.sparse.random(300, 40, 0.3, "csr", random_state=0)
    labels = np.arange(300) % 2
    run = train(matrix[:200], labels[:200], rounds=1, validation=(matrix[180:], labels[180:]))
    found = run.manifest.provenance.overlap["validation"]
    assert found.rows == found.copies == 20


@pytest.mark.thorough
def test_a_parents_and_a_grandparents_training_rows_count(train, events):
    first, second, third = rows(0, 600), rows(600, 900, 1), rows(900, 1_200, 2)
    oldest = train(first, **SMALL, validation=0.25)
    parent = train(second, **SMALL, parent=oldest)
    held = pd.concat([first, second[:40], third[:7]])
    found = train(third, **SMALL, parent=parent, validation=held).summary()["overlap"]
    inherited = oldest.manifest.result.rows["train"] + 40
    assert (found["validation"]["rows"], found["validation"]["parent_rows"]) == (
        inherited + 7,
        inherited,
    )
    assert f"({inherited} only in a run that this continues)" in about_overlap(events)[-1]


def test_a_parent_whose_rows_are_gone_is_named(train, events, tmp_path):
    parent = train(rows(0, 300), **SMALL, store=tmp_path / "old", out=tmp_path / "parent")
    shutil.rmtree(tmp_path / "old/chunks")
    run = train(rows(300, 600, 1), **SMALL, parent=tmp_path / "parent", validation=rows(0, 300)[:9])
    assert run.manifest.provenance.overlap["validation"].unchecked == [parent.manifest.result.run]
    (notice,) = (text for text in notices(events) if "not compared" in text)
    assert parent.manifest.result.run[:12] in notice


@pytest.mark.thorough
def test_the_two_sides_of_a_split_in_many_chunks_are_compared_as_pandas_does(train, monkeypatch):
    monkeypatch.setattr(shuffle, "CHUNK_CELLS", 2**11)
    frame = rows(0, 12_000).assign(x=lambda f: f.x.round(2), y=lambda f: f.y.round(1))
    later, columns = frame.household >= 900, [*FEATURES, "y"]
    run = train(frame, **SMALL, validation={"column": "household", "from": 900}, workers=3)
    assert len(run.manifest.result.inputs.dataset.chunks) > 16  # so several tasks read them
    found = run.manifest.provenance.overlap["validation"]
    assert (found.rows, found.of) == (shared(frame[later], frame[~later], columns), 3_000)
    assert found.repeated == pytest.approx(
        frame[~later].duplicated(columns, False).mean(), abs=0.03
    )


def test_a_holdout_is_compared_with_the_validation_rows(train, events):
    frame, validation = rows(0, 600), rows(600, 900, 1)
    later = pd.concat([validation[:30], rows(895, 1_000, 2)])
    given = SMALL | {"group": "household", "validation": validation, "holdouts": {"later": later}}
    for ids, columns in (({}, [*FEATURES, "y"]), ({"id": "customer"}, ["customer"])):
        events.clear()
        found = train(frame, **given, **ids).manifest.provenance.overlap["later"]
        assert (found.rows, found.group_rows) == (0, 0)
        assert found.in_validation.rows == shared(later, validation, columns)
        assert found.in_validation.group_rows == shared(later, validation, ["household"]) == 35
        assert "of a validation row" in " ".join(about_overlap(events))


@pytest.mark.thorough
def test_ids_that_validation_rows_lack_or_that_recur_give_way_to_content(train):
    frame, validation = rows(0, 300), rows(300, 500, 1)
    copied = {"validation": validation.drop(columns="customer"), "holdouts": {"h": validation[:9]}}
    elsewhere = rows(300, 400, 2).assign(household=-1)  # as documents are in other queries
    recurring = {"validation": validation, "holdouts": {"h": elsewhere}, "group": "household"}
    for given, count in ((copied, 9), (recurring, 0)):
        found = train(frame, **SMALL, id="customer", **given).manifest.provenance.overlap["h"]
        assert (found.by, found.in_validation.by) == ("id", "content")
        assert found.in_validation.rows == count


def test_duplicates_that_a_random_split_parts_are_a_leak_though_training_rows_repeat(train, events):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2_000, 5)), columns=[*"abcdy"])
    run = train(pd.concat([frame, frame[:100]]), "y", rounds=1, validation=0.2)
    found = run.manifest.provenance.overlap["validation"]
    assert not found.exceeds_chance
    assert found.copies == found.rows > 20
    (notice,) = about_overlap(events)
    assert "That is a leak" in notice


@pytest.mark.thorough
def test_a_row_that_fills_one_chunk_is_sampled_like_any_other(train, events, monkeypatch):
    monkeypatch.setattr(shuffle, "CHUNK_CELLS", 2**11)
    random = np.random.default_rng(0)
    cells = random.normal(size=(12_000, 5)) * (random.random((12_000, 1)) < 0.7)
    frame = pd.DataFrame(cells, columns=[*"abcdy"])
    holdouts = {"some": pd.concat([frame[:30], frame[9_000:]])}
    run = train(frame[:6_000], "y", rounds=1, validation=frame[6_000:9_000], holdouts=holdouts)
    assert len(run.manifest.result.inputs.dataset.chunks) > 8
    overlap = run.manifest.provenance.overlap
    assert overlap["validation"].repeated == pytest.approx((frame.y[:6_000] == 0).mean(), abs=1e-6)
    assert overlap["some"].copies == (frame.y[:30] != 0).sum()
    assert [text.split(":")[0] for text in about_overlap(events)] == ['Holdout "some"']


@pytest.mark.thorough
def test_folds_tell_of_a_leak_once_and_of_a_single_duplicate_never(client, store, events):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3_000, 5)), columns=[*"abcdy"])
    given = {"client": client, "store": store, "workers": 1, "progress": events.append, "rounds": 1}
    folds = orchestrator.cv(pd.concat([frame, frame[:2]]), "y", folds=3, **given).summary()["folds"]
    assert any(fold["overlap"]["validation"]["rows"] for fold in folds)
    assert about_overlap(events) == []
    orchestrator.cv(pd.concat([frame, frame[:200]]), "y", folds=3, **given)
    (notice,) = about_overlap(events)
    assert "which is a leak. Also in 2 more folds." in notice


KINDS = {
    "quantile": {"label": "y", "params": {"objective": "reg:quantileerror", "quantile_alpha": 0.9}},
    "survival": {"label": ["y", "upper"], "params": {"objective": "survival:aft"}},
    "labels": {"label": ["event", "other"], "params": {"objective": "binary:logistic"}},
    "weighted": {"label": "event", "weight": "upper"},
    "ranking": {"label": "event", "group": "query", "params": {"objective": "rank:ndcg"}},
}


def of_every_kind(count, levels, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(0, levels, (count, 4)) / 8, columns=[*"abcd"])
    frame[["y", "event", "other"]] = random.integers(0, 2, (count, 3))
    return frame.assign(y=frame.y + 1, upper=frame.y + 2, query=np.arange(count) // 10)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_tells_copies_from_chance(train, events, kind):
    given = KINDS[kind] | {"features": [*"abcd"], "rounds": 1}
    columns = [*"abcd", *np.atleast_1d(given["label"])]
    for levels, warned in ((9, []), (10**5, ['Holdout "copied"'])):
        frame = of_every_kind(3_000, levels, 0)
        trained, clean = frame[:2_000], frame[2_000:]
        copied = pd.concat([clean, trained[:10].assign(query=-1)])
        events.clear()
        run = train(trained, **given, holdouts={"clean": clean, "copied": copied})
        assert run.manifest.provenance.overlap["copied"].rows == shared(copied, trained, columns)
        assert [text.split(":")[0] for text in about_overlap(events)] == warned
