"""`drift`, and `validate` on a later table, against pandas and scikit-learn."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from typer.testing import CliRunner

import orchestrator
from orchestrator import DamagedError, InputError, Manifest
from orchestrator.cli.entry import app
from orchestrator.training import buckets, reference
from tests.browser import chromium
from tests.generated import FEATURES, table
from tests.marks import thorough
from tests.reviewing.assessment.conftest import TASKS

approx = pytest.approx
FIXTURES = Path(__file__).parents[2] / "fixtures"


def psi(before, now):
    """Of two series of bucket names."""
    shares = pd.concat([each.value_counts(normalize=True) for each in (before, now)], axis=1)
    p, q = shares.fillna(0).clip(lower=1e-4).to_numpy().T
    return np.sum((q - p) * np.log(q / p))


def between(values, cuts):
    edges = [-np.inf, *cuts, np.inf]
    return pd.cut(values.astype("float32").astype(float), edges, right=False, labels=False).fillna(
        -1
    )


def by_name(shifts):
    return {shift.name: shift for shift in shifts}


def recording(run, reference):
    provenance = run.manifest.provenance.model_copy(update={"reference": reference})
    return Manifest.seal(run.manifest.result, provenance)


def test_the_figures_are_those_of_pandas(trained, later):
    run = trained("plain")
    rows = run.rows(sets=["train"], predictions=True)
    found = run.drift(later[FEATURES])
    assert (found.rows, found.training_rows) == (len(later), len(rows))
    for name, shift in by_name(found.features).items():
        before, now = rows[name], later[name]
        assert (shift.missing_in_training, shift.missing) == approx(
            (before.isna().mean(), now.isna().mean())
        )
        if name in ("tree", "shop"):
            before = before.astype(object)
            is_new = now.notna() & ~now.isin(before)
            assert shift.unseen == approx(is_new.mean())
            top = before.value_counts().sort_index().nlargest(20).index
            own = [each.where(each.isin(top) | each.isna(), "other") for each in (before, now)]
            expected = psi(own[0].fillna("-"), own[1].mask(is_new, "new").fillna("-"))
        else:
            expected = psi(between(before, shift.cuts), between(now, shift.cuts))
        assert shift.psi == approx(expected), name
    assert by_name(found.features)["x"].cuts == approx(
        list(rows.x.quantile(np.arange(1, 10) / 10)), abs=0.02
    )
    before, now = (each.probability_1 for each in (rows, run.predict(later)))
    [score] = found.scores
    cuts = np.nextafter(np.float32(score.cuts), 0) - 1e-7  # XGBoost's sigmoid may be a step lower
    assert score.shares["data"] == approx(list(np.bincount(between(now, cuts)) / len(now)))
    assert score.shares["train"] == approx([0.1] * 10, abs=0.03)
    assert score.psi == approx(psi(between(before, cuts), between(now, cuts)), abs=0.03)  # a sample
    assert (found.ok, found.shifted) == (False, ["tree"])
    assert run.drift(later, threshold=0.1).shifted == ["score", "tree", "x"]
    assert run.drift(later, threshold=50).ok


@pytest.mark.parametrize("task", thorough(TASKS, but=["plain"]))
def test_each_task_has_the_psi_that_validate_gives(task, trained, assessed, later):
    run, expected = trained(task), assessed(task)[0]
    found = run.drift(later[[name for name in FEATURES if name in later]])
    assert {s.name: (s.psi, s.buckets) for s in found.features} == {
        d.name: (d.psi["later"], d.buckets) for d in expected.features
    }
    assert sorted(s.psi for s in found.scores) == approx(
        sorted(d.psi["later"] for d in expected.scores), abs=0.04
    )
    assert run.drift(table(3000, seed=7)).ok


def test_a_lost_feature_is_a_shift_and_chance_is_none(trained):
    run, fresh = trained("plain"), table(600, seed=3)[FEATURES]
    small = [run.drift(fresh[start : start + 15]) for start in range(0, 300, 15)]
    assert all(found.ok for found in small)
    assert all(any(shift.state == "chance" for shift in found.features) for found in small)
    lost = run.drift(fresh[:5].assign(skewed=np.nan, tree="elm"))
    assert set(lost.shifted) == {"skewed", "tree"}
    assert (by_name(lost.features)["skewed"].missing, by_name(lost.features)["tree"].unseen) == (
        1,
        1,
    )


@pytest.mark.thorough
def test_what_any_new_rows_would_show_is_no_shift(train):
    def rows(count, seed):
        random = np.random.default_rng(seed)
        frame = table(count, seed=seed)[["x", "skewed", "yes"]]
        rare = np.where(random.random(count) < 0.015, 1.0, np.nan)
        return frame.assign(town=[f"t{n}" for n in random.zipf(1.5, count)], rare=rare)

    fresh = rows(5000, 1)
    for validation, state in ((0.25, "expected"), (None, "unknown")):
        run = train(rows(1000, 0), label="yes", validation=validation)
        found = run.drift(fresh)
        town = by_name(found.features)["town"]
        assert min(found.scores[0].psi, town.psi) > 0.25
        assert (found.ok, found.scores[0].state, town.state) == (True, state, "expected")
        assert run.drift(rows(1000, 0)).ok
        assert run.drift(fresh.assign(x=fresh.x + 3)).shifted == ["score", "x"]
    lost = run.drift(fresh.assign(rare=np.nan))
    assert by_name(lost.features)["rare"].psi < 0.25
    assert "rare" in lost.shifted


@pytest.mark.parametrize("sparse", thorough([False, True], but=[False]))
def test_a_few_queries_are_not_taken_for_many_rows(sparse, train):
    def rows(queries, seed, shift=(0, 0)):
        random, query = np.random.default_rng(seed), np.repeat(np.arange(queries), 40)
        features = np.c_[random.normal(size=queries)[query], random.normal(size=len(query))] + shift
        return scipy.sparse.csr_matrix(features) if sparse else features

    features = rows(300, 0)
    label = features @ np.ones(2) > 0
    options = {"params": {"objective": "rank:ndcg"}, "rounds": 3}
    run = train(features, label.astype(int), group=np.repeat(np.arange(300), 40), **options)
    assert [f.design_effect for f in run.manifest.provenance.reference.features] == [40, 1]
    for seed in range(1, 6):
        found = run.drift(rows(10, seed))
        assert (found.ok, by_name(found.features)["f0"].state) == (True, "chance")
    assert "f1" in run.drift(rows(10, 1, (0, 1))).shifted
    assert "f0" in run.drift(rows(100, 1, (1, 0))).shifted


def test_the_reference_has_no_value_of_just_a_few_rows():
    def cuts(*values):
        return buckets.of_number(0, np.array(values, np.float32), 200).cuts

    assert cuts(31.125, 7777.25, 123456.5) == cuts(5.5) == []
    assert cuts(*[0] * 100, 7777.25, 123456.5) == cuts(*[0] * 100, 1) == [1]
    assert cuts(-99.5, -7.25, *[2] * 50, *[3] * 50) == [2, 3]
    assert max(cuts(*[0.25] * 50, *[0.5] * 50, 0.75)) == np.nextafter(np.float32(0.5), 1)
    towns = buckets.of_category(0, np.array([0] * 9 + [1, 2, 2], np.float32), 12, 1)
    assert (towns.codes, towns.counts) == ([0], [9, 3, 0, 0])


def test_a_bundle_without_rows_gives_the_same_and_the_command_exits_1(trained, later, tmp_path):
    run, bundle, data = trained("plain"), tmp_path / "run.zip", tmp_path / "later.csv"
    orchestrator.export(run, bundle, data=False)
    later[[*FEATURES, "month"]].to_csv(data, index=False)
    store = Path(run.manifest.provenance.store)

    def files():
        return {path: path.stat().st_mtime_ns for path in (bundle, *store.rglob("*"))}

    def command(*flags):
        return CliRunner().invoke(app, ["drift", str(bundle), str(data), *flags])

    before, done = files(), command("--json")
    assert (done.exit_code, json.loads(done.stdout)) == (1, run.drift(later).summary())
    assert files() == before
    done = command("--threshold=50", '--set=filter=[[month, "<", 7]]')
    assert done.exit_code == 0
    assert done.stdout.startswith(f"No shift in {(later.month < 7).sum():,} rows")


@pytest.mark.thorough
def test_the_reference_and_the_figures_are_the_same_on_any_cluster(train, client, tmp_path):
    frame, later = table(60_000), table(20_000, seed=1)[FEATURES]
    options = {"label": "yes", "features": FEATURES, "validation": 0.2, "partition_by": "month"}
    one = train(frame, rounds=4, **options)
    shuffled = frame.sample(frac=1, random_state=0)
    three = train(shuffled, rounds=4, workers=3, store=tmp_path / "other", **options)
    recorded = one.manifest.provenance.reference
    assert recorded == three.manifest.provenance.reference
    assert recorded.rows == approx(2**15, rel=0.02)
    for at in range(3):
        later[at::3].to_parquet(tmp_path / f"{at}.parquet")
    expected = one.drift(later)
    assert max(shift.psi for shift in expected.features) < 0.01
    assert three.drift(tmp_path / "*.parquet", client=client) == expected
    assert three.drift(dd.from_pandas(later, npartitions=4), client=client) == expected


@pytest.mark.thorough
@pytest.mark.parametrize("copies", [0, 15_000])
def test_a_few_chunks_stand_for_all_unless_rows_are_copies(copies, train):
    features = np.random.default_rng(0).normal(size=(30_000, 300)).astype(np.float32)
    features[:copies] = 9
    run = train(features, features[:, 0], rounds=1, params={"max_depth": 1, "max_bin": 8})
    assert len(run.manifest.result.inputs.dataset.chunks) > 4
    found = run.drift(features)
    assert found.training_rows == approx(2**22 / 301, rel=0.03)
    assert max(shift.psi for shift in found.features) < 0.01


@pytest.mark.thorough
def test_a_calibrated_run_has_its_calibrated_score(train, frame, later):
    params = {"objective": "binary:logistic", "scale_pos_weight": 8, "max_depth": 3}
    options = {"validation": 0.3, "params": params, "settings": {"calibration": "sigmoid"}}
    run = train(frame, label="yes", features=FEATURES, rounds=20, **options)
    [score] = run.drift(later).scores
    before = run.rows(sets=["train"], predictions=True).probability_1
    assert score.cuts == approx(list(before.quantile(np.arange(1, 10) / 10)), abs=0.02)
    now = between(run.predict(later).probability_1, score.cuts)
    assert score.psi == approx(psi(between(before, score.cuts), now), abs=0.03)


@pytest.mark.thorough
def test_of_very_many_features_those_that_the_model_uses(train):
    def rows(seed):
        return scipy.sparse.random(3000, 5000, 0.002, "lil", random_state=seed)

    def with_signal(matrix, mean):
        matrix[:, 4321] = np.random.default_rng(0).normal(mean, 1, (3000, 1))
        return matrix.tocsr()

    features = with_signal(rows(0), 0)
    run = train(features, features[:, 4321].toarray().ravel(), rounds=3)
    assert len(run.manifest.provenance.reference.features) < reference.MOST_FEATURES
    assert run.drift(with_signal(rows(1), 0)).ok
    found = run.drift(with_signal(rows(1), 2))
    assert found.shifted == ["score", "f4321"]
    assert "Of 5,000 features" in found.notes[0]


def test_a_run_with_no_reference_takes_it_from_its_store(trained, later):
    run = trained("plain")
    assert orchestrator.drift(recording(run, None), later) == run.drift(later)


@pytest.mark.parametrize("guarantee", thorough(["portable", "pinned"], but=["portable"]))
def test_a_released_bundle_needs_its_rows(guarantee, tmp_path):
    bundle = FIXTURES / f"release-0.1.0/xgboost-3.2.0/{guarantee}.zip"
    rows = pd.read_csv(FIXTURES / "format-1/rows.csv")
    found = orchestrator.drift(bundle, rows)
    assert (found.ok, found.scores[0].state) == (True, "stable")
    orchestrator.export(bundle, tmp_path / "bare.zip", data=False)
    with pytest.raises(InputError, match=r"earlier release.*save the run anew"):
        orchestrator.drift(tmp_path / "bare.zip", rows)


@pytest.mark.parametrize(
    "change", [{"position": 99}, {"counts": [1]}, {"cuts": None, "codes": [7]}, {"held_out": [0]}]
)
def test_an_edited_reference_is_refused(change, trained, later):
    run = trained("plain")
    sound = run.manifest.provenance.reference
    edited = sound.model_copy(update={"features": [sound.features[0].model_copy(update=change)]})
    with pytest.raises(DamagedError, match="its reference does not fit its model"):
        orchestrator.drift(recording(run, edited), later)


def test_a_spreadsheets_blank_lines_and_totals_are_no_rows(trained, later, tmp_path):
    run, path = trained("plain"), tmp_path / "later.csv"
    text, blank = later[FEATURES].to_csv(index=False), "," * (len(FEATURES) - 1) + "\n"
    path.write_text(text + blank * 500)
    found = run.drift(path)
    assert found.rows == len(later)
    assert by_name(found.features)["x"].missing == approx(later.x.isna().mean())
    amounts = later[FEATURES].assign(amount=np.arange(len(later)) * 1.25)
    path.write_text(f"{amounts.to_csv(index=False)}{blank[:-1]},{amounts.amount.sum()}\n")
    with pytest.raises(InputError, match="row of totals"):
        run.drift(path)


def test_bad_input_is_named(trained, later, tmp_path):
    run = trained("plain")
    for data, options, message in (
        (later.drop(columns="x"), {}, '"x"'),
        (later[:0], {}, "has no rows"),
        (later, {"filter": [["month", ">", 12]]}, "no rows that pass the filter"),
        (later, {"threshold": float("nan")}, "should be a number above 0"),
        (later, {"out": tmp_path / "page.pdf"}, "should end in .html"),
    ):
        with pytest.raises(InputError, match=message):
            run.drift(data, **options)


@pytest.mark.thorough
def test_the_page_keeps_text_as_text_and_fits_a_phone(train, tmp_path):
    name = "<script>alert(1)</script> $a$"
    frame = table(2000)[["x", "tree", "yes"]].rename(columns={"tree": name})
    run = train(frame, label="yes", rounds=3)
    found = run.drift(frame.assign(**{name: "<b>"}), out=tmp_path / "drift.html")
    assert "<script" not in found._repr_html_()
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto(Path(found.page).as_uri())
        assert name in page.inner_text(".verdict.bad")
        assert page.locator("figure svg").count() == 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_validate_measures_a_later_table_with_or_without_the_stored_rows(trained, tmp_path):
    run, later = trained("values"), table(1500, seed=8)
    found = run.validate(later, by="month")
    assert found.deciding_set == "later (given)"  # the run has a holdout of the usual name
    assert (found.contradictions, found.confirmed) == ([], ["train", "validation", "later"])
    errors = (run.predict(later).prediction - later.value) ** 2
    figures = found.sets[found.deciding_set]
    assert figures.metrics["rmse"].value == approx(np.average(errors, weights=later.weight) ** 0.5)
    assert [s.rows for s in figures.segments["month"]] == later.groupby("month").size().tolist()
    assert {d.name: d.psi[found.deciding_set] for d in found.features} == {
        s.name: s.psi for s in run.drift(later).features
    }

    orchestrator.export(run, tmp_path / "run.zip", data=False)
    later.to_csv(tmp_path / "later.csv", index=False, sep="|")
    line = ["validate", f"{tmp_path}/run.zip", f"{tmp_path}/later.csv", "--set=separator=|"]
    done = CliRunner().invoke(app, [*line, "--by=month", "--json"])
    assert json.loads(done.stdout)["sets"] == {
        found.deciding_set: json.loads(json.dumps(found.summary()))["sets"][found.deciding_set]
    }
    assert "<img" in orchestrator.validate(tmp_path / "run.zip", later)._repr_html_()
    assert "drift gives it" in CliRunner().invoke(app, line).stdout
