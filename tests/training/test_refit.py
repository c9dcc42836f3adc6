"""A refit is the run that its parameters and best round give on all rows."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator import DamagedError, InputError
from orchestrator.cli.entry import app
from tests.marks import thorough
from tests.training.test_calibration import by_sklearn, loans, uncalibrated

PARAMS = {"eta": 0.8, "max_depth": 4, "subsample": 0.8}
FEATURES = {"features": [*"abc"]}
TUNING = {"params": PARAMS, "rounds": 30, "early_stopping": 2, **FEATURES}


@pytest.fixture
def refit(client, events):
    return partial(orchestrator.refit, client=client, workers=1, progress=events.append)


def test_trains_on_all_rows_up_to_the_best_round(train, refit, replay, tmp_path):
    loans().to_csv(tmp_path / "loans.csv", index=False)
    holdouts = {"later": loans(seed=1)}
    tuned = train(tmp_path / "loans.csv", "bad", validation=0.2, holdouts=holdouts, **TUNING)
    best = tuned.manifest.result.model.rounds
    assert best < len(tuned.history) < 30
    (tmp_path / "loans.csv").unlink()
    run = refit(tuned, out=tmp_path / "refit", tags={"for": "production"})
    by_hand = train(
        loans(),
        "bad",
        params=PARAMS,
        rounds=best,
        holdouts=holdouts,
        store=tmp_path / "other",
        **FEATURES,
    )
    assert (run.digest, run.metrics) == (by_hand.digest, by_hand.metrics)
    assert run.manifest.result.rows == {"train": 3000, "later": 3000}
    id = tuned.manifest.result.run
    assert run.summary()["refit"] == {"kind": "run", "id": id, "runs": [id]}
    assert run.manifest.provenance.prepared["train"].sources == [
        file for file in tuned.manifest.provenance.sources if file.set == "train"
    ]
    assert f"with the parameters and rounds of run {id[:12]}" in repr(run)
    assert replay(tmp_path / "refit").identical


def with_own_table(seed, first):
    table = loans(seed=seed)
    return table.assign(loan=np.arange(len(table)) + first, grade=table.grade.mask(table.a > 2))


@pytest.mark.parametrize(
    "roles", thorough([{}, {"id": "loan", "keep": ["late"]}], but=[{}]), ids=str
)
def test_a_validation_table_joins_the_training_rows(train, refit, replay, roles):
    tables = [with_own_table(0, 0), with_own_table(1, 10**6)]
    options = {"features": [*"ab", "grade"], "weight": "w", "params": PARAMS, **roles}
    run = refit(train(tables[0], "bad", validation=tables[1], rounds=3, **options))
    assert run.manifest.result.rows == {"train": 6000}
    assert replay(run, data=pd.concat(tables)).identical
    sets = [file.rows for file in run.manifest.provenance.prepared["train"].sources]
    assert sets == [3000, 3000]


def grouped(table):
    return table.assign(query=np.arange(len(table)) // 10, day=np.arange(len(table)) % 5)


def squared(label, margin):
    return margin - label, np.ones_like(margin)


KINDS = {
    "classes": {"label": "grade", "weight": "w"},
    "labels": {"label": ["bad", "late"], "objective": "binary:logistic"},
    "quantiles": {"label": "w", "objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
    "ranking": {"label": "late", "objective": "rank:ndcg", "group": "query"},
    "survival": {"label": "query", "objective": "survival:cox", "filter": [("query", ">", 0)]},
    "exposure": {
        "label": "late",
        "objective": "count:poisson",
        "exposure": "query",
        "filter": [("query", ">", 0)],
    },
    "partitioned": {"label": "bad", "partition_by": "day"},
    "pinned": {
        "label": "bad",
        "pinned": {"ranks": 2, "threads": 1},
        "guarantee": "pinned",
        "workers": None,
    },
    "own code": {"label": "w", "objective": squared},
    "schedule": {"label": "bad", "eta_schedule": [0.5, 0.2]},
}


@pytest.mark.thorough
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run(train, refit, kind):
    options = {"n_estimators": 3, **FEATURES, **KINDS[kind]}
    table = grouped(loans(600))
    tuned = train(table, validation=0.3, **options)
    given = {"objective": squared} if kind == "own code" else {}
    run = refit(tuned, workers=options.get("workers", 1), **given)
    assert not run.cached
    assert train(table, **options).manifest.result == run.manifest.result


@pytest.mark.thorough
def test_sparse_rows_of_two_tables(train, refit):
    from scipy.sparse import csr_matrix

    table = loans(600)
    features, labels = csr_matrix(table[[*"abc"]].clip(lower=0)), table.bad.to_numpy()
    tuned = train(features[:400], labels[:400], validation=(features[400:], labels[400:]), rounds=2)
    assert refit(tuned).digest == train(features, labels, rounds=2).digest


@pytest.mark.thorough
def test_from_a_bundle_of_a_continued_run_and_from_other_rows(
    train, refit, replay, store, tmp_path
):
    parent = train(loans(seed=3), "bad", rounds=2, **FEATURES)
    table = loans().assign(month=np.arange(3000) % 12)
    options = {"rounds": 3, "parent": parent, "calibration": "sigmoid", **FEATURES}
    tuned = train(table, "bad", validation={"column": "month", "from": 9}, **options)
    expected = refit(tuned).manifest.result
    orchestrator.export(tuned, tmp_path / "whole.zip")
    orchestrator.export(tuned, tmp_path / "bare.zip", data=False)
    shutil.rmtree(store)
    run = refit(tmp_path / "whole.zip", store=tmp_path / "second")
    assert run.manifest.result == expected
    assert replay(run, parents=False).identical
    assert replay(run, parents=False, data=table).identical
    with pytest.raises(InputError, match=r"train rows are not in .*give refit the rows"):
        refit(tmp_path / "bare.zip", store=tmp_path / "third")
    again = refit(tmp_path / "bare.zip", data=table, store=tmp_path / "third")
    assert again.manifest.result == expected


def test_a_calibration_is_fitted_on_what_the_split_holds_out(train, refit, replay, events):
    options = {"calibration": "isotonic", "threshold": 0.3, **TUNING}
    tuned = train(loans(), "bad", validation=0.3, **options)
    events.clear()
    run = refit(tuned)
    assert run.digest != tuned.digest
    assert "Resuming" not in str(events)
    assert run.manifest.result.model.calibration == tuned.manifest.result.model.calibration
    assert run.manifest.result.inputs.recipe.threshold == 0.3
    assert replay(run).identical
    assert refit(run).manifest.result == train(workflow=run.workflow).manifest.result


@pytest.mark.thorough
def test_a_calibrated_refit_is_refitted_on_new_rows(train, refit, store):
    split, new = {"column": "day", "from": 3}, grouped(loans(700, seed=1))
    options = {"validation": split, "calibration": "sigmoid", "rounds": 1, **FEATURES}
    tuned = train(grouped(loans(600)), "bad", **options)
    result = refit(refit(tuned), data=new, store=store).manifest.result
    assert (result.rows, result.model.calibration.rows) == ({"train": 700}, 280)
    assert result == refit(tuned, data=new, store=store).manifest.result
    with pytest.raises(InputError, match=r"splits its rows as before.*no training rows"):
        refit(tuned, data=new.assign(day=new.day + 5), store=store)


def test_what_cannot_be_refitted(train, refit, tmp_path):
    table = grouped(loans(600))
    split = {"column": "day", "from": 3, "until": 4}
    run = train(table, "bad", validation=split, rounds=1, out=tmp_path / "run", **FEATURES)
    with pytest.raises(InputError, match=r"until.\] leaves rows out"):
        refit(run)
    with pytest.raises(InputError, match='no argument "params"'):
        refit(run, params={})
    manifest = tmp_path / "run/manifest.json"
    manifest.write_text(manifest.read_text().replace('"guard": "repair"', '"guard": "off"'))
    with pytest.raises(DamagedError, match="was edited"):
        refit(manifest, data=table)
    ranking = {"objective": "rank:ndcg", "group": "query", "rounds": 1, **FEATURES}
    run = train(table, "late", validation=grouped(loans(600, 1)), **ranking)
    with pytest.raises(InputError, match="names of training queries"):
        refit(run)


def test_none_takes_out_a_workflows_validation_and_nothing_else(train, tmp_path):
    table = loans(600)
    table.to_csv(tmp_path / "loans.csv", index=False)
    data = {"path": str(tmp_path / "loans.csv"), "label": "bad", "drop": ["late", "grade"]}
    workflow = {"data": data | {"weight": "w", "filter": [["a", ">", 0]]}, "rounds": 2}
    defaults = dict.fromkeys(("validation", "drop", "weight", "filter", "rounds"))
    run = train(workflow=workflow | {"validation": {"fraction": 0.2}}, **defaults)
    assert run.workflow == train(workflow=workflow).workflow
    assert run.manifest.result.rows == {"train": (table.a > 0).sum()}


@pytest.mark.thorough
@pytest.mark.parametrize("validation", ["split", "table"])
def test_without_erased_rows(train, refit, replay, store, tmp_path, validation):
    def tuned(gone, **where):
        first, second, later = (
            table[~table.loan.isin(gone)]
            for table in (with_own_table(n, n * 10**6) for n in range(3))
        )
        held = 0.3 if validation == "split" else second
        options = {"id": "loan", "calibration": "sigmoid", "rounds": 2, **FEATURES, **where}
        return train(first, "bad", validation=held, holdouts={"later": later}, **options)

    gone = [1777, 1_001_777, 2_001_777][:: 2 if validation == "split" else 1]
    tuned([], out=tmp_path / "run", filter=[("loan", "!=", 2555)])
    for id in (*gone, 2555):
        orchestrator.erase(id=id, store=store, yes=True, progress=False)
    run = refit(tmp_path / "run")
    expected = refit(tuned([*gone, 2555], store=tmp_path / "other"))
    assert (run.digest, run.manifest.result.rows) == (
        expected.digest,
        expected.manifest.result.rows,
    )
    assert run.manifest.provenance.refit.erased == len(gone) - 1
    assert not run.workflow.data.filter
    assert "2555" not in str([each.filter for each in run.manifest.provenance.prepared.values()])
    assert replay(run).identical
    elsewhere = refit(tmp_path / "run", store=tmp_path / "third").manifest
    assert elsewhere.result == run.manifest.result
    assert elsewhere.provenance.refit == run.manifest.provenance.refit
    assert not elsewhere.provenance.workflow.data.filter


@pytest.mark.thorough
def test_the_command(tmp_path, store, client):
    def command(*arguments):
        where = ["--scheduler", client.scheduler.address, "--workers", "1", "--json"]
        done = CliRunner().invoke(app, [*map(str, arguments), *where], catch_exceptions=False)
        return json.loads(done.stdout)

    loans().to_csv(tmp_path / "loans.csv", index=False)
    (tmp_path / "search.yaml").write_text(
        "data: {path: loans.csv, label: bad, features: [a, b, c]}\n"
        "validation: {fraction: 0.3}\nrounds: 7\ncalibration: isotonic\n"
        "search: {space: {max_depth: [1, 3]}, sampler: grid}\n"
    )
    found = command("search", tmp_path / "search.yaml", "--store", store, "--out", tmp_path / "s")
    run = command("refit", tmp_path / "s", "--out", tmp_path / "r", "--tag", "a=b")
    assert (run["set_rows"], run["rounds"], run["calibration"]) == ({"train": 3000}, 7, "isotonic")
    assert (run["refit"]["kind"], run["refit"]["trial"]) == ("search", found["best"]["trial"])
    loaded = orchestrator.load(tmp_path / "r")
    assert loaded.workflow.params["max_depth"] == found["best"]["params"]["max_depth"]
    orchestrator.report(loaded, tmp_path / "page.html", replay=False, progress=False)
    page = (tmp_path / "page.html").read_text()
    assert (
        f"refitted on all rows, with the parameters and rounds of trial {run['refit']['trial']}"
        in page
    )


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["isotonic", "sigmoid"])
def test_folds_calibrate_it_on_their_pooled_predictions(client, store, refit, replay, method):
    """That is what scikit-learn's CalibratedClassifierCV does with ensemble=False."""
    table, new = grouped(loans()), loans(seed=2)
    options = {"params": PARAMS, "folds": 3, "client": client, "workers": 1, "store": store}
    options |= {
        "progress": False,
        **FEATURES,
        **({"forward": "query"} if method == "sigmoid" else {}),
    }
    tuned = orchestrator.cv(
        table, "bad", rounds=20, early_stopping=2, calibration=method, **options
    )
    rounds = round(np.mean([fold.manifest.result.model.rounds for fold in tuned.folds]))
    run = refit(tuned)
    assert (run.manifest.result.model.rounds, run.summary()["refit"]["kind"]) == (rounds, "cv")
    folds = orchestrator.cv(table, "bad", rounds=rounds, **options).folds
    held = [fold.rows(sets="validation") for fold in folds]
    chances = np.concatenate([uncalibrated(*pair)[:, 0] for pair in zip(folds, held, strict=True)])
    expected = by_sklearn(method, chances, pd.concat(held).bad, None, uncalibrated(run, new)[:, 0])
    np.testing.assert_allclose(run.predict(new).probability_True, expected, atol=2e-5)
    assert replay(run, workers=3).identical


@pytest.mark.thorough
def test_other_rows_are_read_without_the_recorded_query(train, refit, store, tmp_path):
    run = train(loans(600), "bad", validation=0.3, rounds=1, **FEATURES)
    provenance = run.manifest.provenance
    workflow = provenance.workflow.plain()
    workflow["data"] |= {"dataset": None, "path": "loans.sqlite", "query": "SELECT 1"}
    provenance = provenance.model_copy(update={"workflow": orchestrator.Workflow(**workflow)})
    loans(500).to_csv(tmp_path / "new.csv", index=False)
    manifest = orchestrator.Manifest.seal(run.manifest.result, provenance)
    again = refit(manifest, data=tmp_path / "new.csv", store=store)
    assert (again.manifest.result.rows, again.workflow.data.query) == ({"train": 500}, None)
