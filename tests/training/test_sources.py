"""Training from every kind of source, and from data of awkward shapes."""

import os
import zipfile

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xgboost
from sklearn.datasets import dump_svmlight_file

import orchestrator
from orchestrator import InputError, Progress
from tests.clusters import local_cluster, model_bytes, notices
from tests.generated import FEATURES, shuffled, table, write

SMALL = {"label": "value", "features": FEATURES, "rounds": 1}


def dataset(run):
    return run.manifest.result.inputs.dataset


def parsed(events):
    stages = {event.stage for event in events if isinstance(event, Progress)}
    events.clear()
    return sorted(stage.split()[1] for stage in stages if stage.startswith("Encoding"))


@pytest.mark.exactness
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # pandas 2's convert_dtypes
def test_csv_parquet_pandas_and_polars_have_one_dataset_id(train, tmp_path):
    frame = table(1_000).assign(
        day=lambda f: pd.to_datetime("2024-01-01") + pd.to_timedelta(f["month"], "D")
    )
    sources = [
        write(frame, tmp_path / "csv", 2, "csv"),
        write(frame, tmp_path / "parquet"),
        frame.convert_dtypes(),
        pl.from_pandas(shuffled(frame)).with_columns(pl.col("tree").cast(pl.Categorical)),
    ]
    options = SMALL | {"features": [*FEATURES, "day"], "id": "query"}
    assert len({dataset(train(source, **options)).id for source in sources}) == 1


@pytest.mark.thorough
def test_unchanged_files_are_not_parsed_again_and_changed_ones_are(train, events, store, tmp_path):
    file, held = tmp_path / "rows.csv", write(table(50, 1), tmp_path / "held")
    table(500).to_csv(file, index=False)
    first = train(file, **SMALL, validation=held)
    assert parsed(events) == ["train", "validation"]
    assert orchestrator.gc(store=store).removed == []
    again = train(file, **SMALL, validation=held, params={"eta": 0.1})
    assert parsed(events) == []
    assert again.manifest.provenance.sources == first.manifest.provenance.sources
    train(file, **SMALL, weight="weight")
    assert parsed(events) == ["train"]

    before = file.stat()
    file.write_text(file.read_text().replace("birch", "beech"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    changed = train(file, **SMALL)
    assert dataset(changed).id != dataset(first).id

    (store / "chunks" / dataset(changed).chunks[0].id / "key/c.0").write_bytes(b"damaged")
    assert orchestrator.verify(train(file, **SMALL)).ok
    assert any("It is made again from the source" in text for text in notices(events))


def test_a_file_that_changes_while_it_is_read_is_refused(train, tmp_path):
    file = tmp_path / "rows.csv"
    table(100).to_csv(file, index=False)

    def append(event):
        if event == Progress("Surveying train", 1, 1):
            table(100, 1).to_csv(file, index=False, header=False, mode="a")

    with pytest.raises(InputError, match="changed while it was being read"):
        train(file, **SMALL, progress=append)


@pytest.mark.thorough
def test_arrays_with_labels_beside_them(train, replay, client):
    random = np.random.default_rng(0)
    x, y, w = random.normal(size=(600, 3)), random.normal(size=600), random.random(600)
    frame = pd.DataFrame(x, columns=["f0", "f1", "f2"])
    plain = train(frame.assign(label=y, weight=w), "label", weight="weight", rounds=2)
    lazy = dd.from_pandas(frame.assign(y=y, w=w), npartitions=3)
    for features, labels, weights in (
        (x, y, w),
        (frame, pd.Series(y), w.tolist()),
        (da.from_array(x, chunks=(250, 2)), da.from_array(y, chunks=100), w),
        (lazy[["f0", "f1", "f2"]], lazy["y"].rename("label"), lazy["w"]),
    ):
        assert (
            train(features, labels, weight=weights, rounds=2).manifest.result
            == plain.manifest.result
        )
    pair = (x, {"label": y, "weight": w})
    assert replay(plain, pair, workers=1).identical
    assert plain.evaluate(pair, client=client, workers=1).metrics == plain.metrics["train"]
    assert plain.predict(x).equals(plain.predict(frame))
    in_blocks = plain.predict(da.from_array(x, chunks=(250, 2))).compute(scheduler="sync")
    assert in_blocks["prediction"].tolist() == plain.predict(x)["prediction"].tolist()
    assert train(x, y, validation=(x[:9], y[:9]), rounds=1).manifest.result.rows["validation"] == 9
    with pytest.raises(InputError, match=r"600 rows, but .label. has the shape \(599,\)"):
        train(x, y[1:])
    with pytest.raises(InputError, match="different indexes"):
        train(frame, pd.Series(y)[::-1])


@pytest.fixture(scope="module")
def wide():
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random(21_000, 300, 0.03, "csr", np.float32, random)
    matrix.data = np.round(matrix.data * 400 + 1) / 8
    return matrix, np.digitize(matrix[:, :40].sum(axis=1).A1 + random.normal(size=21_000), [10, 40])


@pytest.mark.exactness
@pytest.mark.parametrize("objective", ["multi:softprob", "reg:absoluteerror"])
@pytest.mark.thorough
def test_sparse_data_gives_one_model_and_absent_means_missing(
    objective, wide, train, replay, tmp_path
):
    matrix, labels = wide
    order = np.random.default_rng(1).permutation(len(labels))
    dump_svmlight_file(matrix[order], labels[order], str(tmp_path / "rows.libsvm"))
    options = {
        "params": {"objective": objective, "subsample": 0.8, "max_depth": 3},
        "rounds": 3,
        "validation": 0.03,
        "guarantee": "portable" if objective == "multi:softprob" else "pinned",
    }
    ranks = 1 if options["guarantee"] == "portable" else 3
    one = train(matrix, labels, **options, workers=ranks, store=tmp_path / "one")
    three = train(tmp_path / "rows.libsvm", "label", **options, workers=3)
    assert len(three.manifest.provenance.ranks) == 3
    assert model_bytes(one, tmp_path) == model_bytes(three, tmp_path)
    assert replay(three, workers=2).identical
    holed = np.where(matrix[:500].toarray() == 0, np.nan, matrix[:500].toarray())
    stock = three.booster.predict(
        xgboost.DMatrix(holed), validate_features=False, strict_shape=True
    )
    assert np.array_equal(three.predict(matrix[:500]).iloc[:, -stock.shape[1] :], stock)
    assert three.metrics["train"] != three.manifest.result.history[0].metrics["train"]


def test_a_sparse_blow_up_is_repaired(wide, train):
    matrix, _ = wide
    labels = np.where(matrix[:, 0].toarray()[:, 0] > 0, 0.01, 1.0)
    run = train(
        matrix, labels, params={"objective": "reg:gamma", "max_depth": 3}, rounds=2, workers=2
    )
    assert run.manifest.result.repairs


def test_a_class_of_two_rows_at_the_end_of_sorted_input(train):
    frame = table(2_000).sort_values("yes").assign(kind=lambda f: f["yes"].astype(str))
    frame.iloc[-2:, frame.columns.get_loc("kind")] = "rare"
    run = train(frame, "kind", features=FEATURES, rounds=2, workers=4)
    assert run.manifest.result.model.classes == ["0", "1", "rare"]
    assert len(run.manifest.provenance.ranks) == 4


def test_one_validation_row_on_four_workers(train):
    run = train(
        table(100), **SMALL, validation=table(1, 1), workers=4, params={"eval_metric": "mae"}
    )
    error = abs(run.predict(table(1, 1))["prediction"][0] - np.float32(table(1, 1)["value"][0]))
    assert run.metrics["validation"]["mae"] == pytest.approx(error)
    assert len(run.manifest.provenance.ranks) == 4


@pytest.mark.slow
def test_eleven_workers(train, tmp_path):
    ranking = {"label": "grade", "group": "query", "params": {"objective": "rank:ndcg"}}
    with local_cluster(11) as client:
        many = train(table(), **SMALL, client=client, workers=11, store=tmp_path / "many")
        pinned = train(table(), **SMALL | ranking, guarantee="pinned", client=client, workers=11)
        assert orchestrator.replay(pinned, client=client, progress=False).identical
    assert [len(run.manifest.provenance.ranks) for run in (many, pinned)] == [11, 11]
    assert many.digest == train(table(), **SMALL).digest


@pytest.mark.thorough
def test_one_query_larger_than_a_chunk(train):
    random = np.random.default_rng(0)
    features = random.integers(0, 9, (22_000, 200)).astype(np.float32)
    queries = np.r_[np.zeros(21_500, int), np.arange(500) // 50 + 1]
    params = {"objective": "rank:ndcg", "max_depth": 2}
    run = train(
        features, random.integers(0, 3, 22_000), group=queries, params=params, rounds=1, workers=3
    )
    assert max(chunk.rows for chunk in dataset(run).chunks) < 21_500
    assert max(rank.rows for rank in run.manifest.provenance.ranks) >= 21_500
    assert all(rank.rows % 50 == 0 for rank in run.manifest.provenance.ranks)


@pytest.mark.slow
def test_a_million_copies_of_one_row(train, tmp_path):
    frame = table(100)[[*FEATURES, "value"]].iloc[np.r_[np.zeros(10**6, int), 0:100]]
    options = SMALL | {"validation": 0.2, "params": {"subsample": 0.5}}
    run = train(frame, **options, workers=3)
    assert len(dataset(run).chunks) >= 2
    assert run.manifest.result.rows["validation"] == pytest.approx(200_000, rel=0.01)
    assert train(frame.iloc[::-1], **options, store=tmp_path / "other").digest == run.digest


@pytest.mark.thorough
def test_too_many_categories_are_refused(train):
    frame = pd.DataFrame({"name": np.arange(2**20 + 1), "y": 0})
    with pytest.raises(InputError, match=r'"name" has .* categories, and the limit is 1,048,576'):
        train(frame, "y", categorical=["name"])


def test_lines_of_separators_get_a_prediction(train, tmp_path):
    run = train(table(200), "value", features=["x", "steps"], rounds=1)
    path = tmp_path / "a.csv"
    path.write_text("x,steps\n1,2\n,\n3,4\n")
    expected = run.predict(pd.read_csv(path)).prediction.tolist()
    assert len(expected) == 3
    assert run.predict(path).prediction.tolist() == expected
    assert run.predict(path, lazy=True).compute().prediction.tolist() == expected


def test_a_zip_is_read_only_if_it_holds_one_table(train, tmp_path):
    text = table(60)[["x", "value"]].to_csv(index=False)
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        for name, content in {
            "rows/": "",
            "__MACOSX/rows/._a.csv": "x",
            "rows/a.csv": text,
        }.items():
            archive.writestr(name, content)
    assert dataset(train(tmp_path / "one.zip", "value", rounds=1)).rows == 60
    with zipfile.ZipFile(tmp_path / "one.zip", "a") as archive:
        archive.writestr("rows/b.csv", text)
    with pytest.raises(orchestrator.InputError, match="holds 2 files"):
        train(tmp_path / "one.zip", "value")


def test_an_index_and_typed_ids_do_not_tell_a_frame_from_its_files(train, tmp_path):
    frame = table(60)[["x", "flag", "value"]].set_axis(pd.Index(np.arange(60) ** 2, name="row"))
    frame["hour"] = pd.date_range("2024-01-01", periods=60, freq="h")
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    sources = (frame, tmp_path / "rows.parquet", tmp_path / "rows.csv")
    given = {"id": "hour", "categorical": ["flag"], "rounds": 1}
    assert len({dataset(train(source, "value", **given)).id for source in sources}) == 1


def test_what_is_probably_not_meant_gets_a_notice(train, events, tmp_path):
    frame = table(200)[["skewed", "shop", "value"]]
    for day in (1, 2):
        write(frame, tmp_path / f"day={day}")
    elsewhere = frame.assign(shop="another", day=3)
    run = train(sorted(tmp_path.glob("day=*/*")), "value", validation=elsewhere, rounds=1)
    said = "\n".join(notices(events))
    assert 'validation: Column "shop": 200 row(s) have a category that training did not' in said
    assert "day" in run.booster.feature_names
