import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import orchestrator
from orchestrator import InputError, Progress, RoundDone
from orchestrator.store.store import Store
from tests.clusters import notices
from tests.generated import FEATURES, shuffled, table, write

SMALL = {"label": "value", "features": FEATURES, "rounds": 2}


@pytest.fixture(scope="module")
def frame():
    return table(2_000)


def dataset(run):
    return run.manifest.result.inputs.dataset


@pytest.mark.thorough
def test_every_kind_of_source_is_one_run_that_is_trained_once(frame, train, tmp_path):
    folder = write(frame, tmp_path / "files", 3)
    sources = [
        frame,
        pa.Table.from_pandas(shuffled(frame)),
        dd.from_pandas(shuffled(frame, 2), npartitions=4),
        folder / "part-*.parquet",
        sorted(folder.iterdir(), reverse=True),
    ]
    first, *others = (
        train(source, **SMALL, tags={"n": str(n)}) for n, source in enumerate(sources)
    )
    assert not first.cached
    for number, run in enumerate(others, 1):
        assert run.manifest.result == first.manifest.result
        assert run.manifest.provenance.computed_by == first.manifest.digest
        assert run.manifest.provenance.tags == {"n": str(number)}
    files = others[-1].manifest.provenance.sources
    assert sum(file.rows for file in files) == 2_000
    assert len({file.sha256 for file in files}) == 3


def test_aliases_defaults_and_where_it_runs_are_no_part_of_the_run(frame, train):
    plain = train(frame, **SMALL, params={"eta": 0.2})
    pasted = {"learning_rate": 0.2, "objective": "reg:linear", "n_jobs": 2, "max_depth": 6}
    assert train(frame, **SMALL, params=pasted, workers=2).manifest.result == plain.manifest.result


def test_a_cached_run_takes_other_holdouts(frame, train):
    first = train(frame, **SMALL, holdouts={"a": table(100, 1)})
    second = train(frame, **SMALL, holdouts={"b": table(200, 2)})
    assert (second.cached, second.digest) == (True, first.digest)
    assert second.manifest.result.rows == {"train": 2_000, "b": 200}
    errors = second.predict(table(200, 2))["prediction"] - table(200, 2)["value"]
    assert second.metrics["b"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_a_frames_workflow_can_be_saved_and_run_from_the_store(frame, train, tmp_path):
    run = train(frame, **SMALL, validation=table(100, 1), holdouts={"h": table(50, 2)})
    run.workflow.save(tmp_path / "saved.yaml")
    assert train(workflow=tmp_path / "saved.yaml").manifest.result == run.manifest.result
    with pytest.raises(InputError, match=r"data\.features differs"):
        train(workflow=tmp_path / "saved.yaml", features=["x"])


def test_the_validation_forms_and_the_filter(frame, train):
    late = train(
        frame, **SMALL, validation={"column": "month", "from": 10}, filter=[("steps", ">", 0)]
    )
    kept = frame[frame["steps"] > 0]
    assert late.manifest.result.rows == {
        "train": (kept["month"] < 10).sum(),
        "validation": (kept["month"] >= 10).sum(),
    }
    equal_shops = frame.assign(shop=np.arange(2_000) // 100)
    by_shop = train(equal_shops, **SMALL, validation={"fraction": 0.3, "by": "shop"})
    assert by_shop.manifest.result.rows["validation"] in range(100, 1_300, 100)


def test_validation_rows_play_no_part_in_the_model(frame, train):
    split = train(frame, **SMALL, keep=["month"], validation={"column": "month", "from": 4})
    alone = train(frame[frame["month"] < 4], **SMALL, keep=["month"])
    assert (split.manifest.result.bins, split.digest) == (alone.manifest.result.bins, alone.digest)


def test_appending_a_partition_writes_only_its_chunk(frame, train):
    before = train(frame[frame["month"] < 4], **SMALL, partition_by="month")
    more = frame[frame["month"] < 5].assign(tree=lambda f: f["tree"].mask(f["month"] == 4, "alder"))
    after = train(more, **SMALL, partition_by="month")
    assert dataset(after).chunks[:3] == dataset(before).chunks
    assert len(dataset(after).chunks) == 4


def test_too_few_rows_take_fewer_ranks(frame, train):
    run = train(frame.head(3), **SMALL, validation=frame.tail(1), workers=4)
    assert [rank.rows for rank in run.manifest.provenance.ranks] == [1, 1, 1]
    assert run.manifest.result.rows == {"train": 3, "validation": 1}


def test_the_objective_follows_from_a_text_label(frame, train, events):
    run = train(frame, "kind", features=FEATURES, rounds=1)
    assert run.manifest.result.model.classes == ["high", "low", "middle"]
    assert "No objective is set; going by the label, it is multi:softprob." in notices(events)


def test_events_tell_of_each_stage_and_round(frame, train, events, tmp_path):
    run = train(write(frame, tmp_path / "files", 2), **SMALL, workers=2)
    assert Progress("Surveying train", 2, 2) in events
    assert Progress("Encoding train", 1, 1) in events  # small files share a task
    assert [event for event in events if isinstance(event, RoundDone)] == [
        RoundDone(round, 2, entry.metrics)
        for round, entry in enumerate(run.manifest.result.history)
    ]


def with_cell(column, value):
    def change(frame):
        changed = frame.astype({column: float})
        changed.loc[1_500, column] = value
        return changed

    return change


LOGISTIC = {"label": "yes", "params": {"objective": "binary:logistic"}}
PLACE = r"part-1\.(csv|parquet), row 1001, column "
BAD = {
    "unknown column": (None, {"label": "valeu"}, 'no column "valeu".*Did you mean "value"'),
    "unknown parameter": (None, {"params": {"max_dept": 3}}, 'Did you mean "max_depth"'),
    "unknown key": (None, {"wieght": "weight"}, 'Did you mean "weight"'),
    "empty table": (lambda frame: frame.head(0), {}, "the table has no rows"),
    "nothing passes": (None, {"filter": [("steps", ">", 9)]}, "no row passes the filter"),
    "missing label": (with_cell("value", np.nan), {}, PLACE + '"value": the label is missing'),
    "third class": (with_cell("yes", 2), LOGISTIC, PLACE + '"yes": the label 2 is out of range'),
    "negative count": (
        with_cell("count", -1),
        {"label": "count", "params": {"objective": "count:poisson"}},
        PLACE + '"count": the label -1 is out of range',
    ),
    "negative weight": (
        with_cell("weight", -2),
        {"weight": "weight"},
        PLACE + '"weight".*negative',
    ),
    "no weight": (lambda frame: frame.assign(weight=0), {"weight": "weight"}, "weight of zero"),
    "infinity": (with_cell("x", np.inf), {}, PLACE + '"x": inf is not finite'),
    "1e39": (with_cell("x", 1e39), {}, PLACE + r'"x": 1e\+39 is too large'),
    "text label": (None, {"label": "kind", "params": {"objective": "reg:gamma"}}, "is text"),
    "empty side": (None, {"validation": {"column": "month", "from": 13}}, "no validation rows"),
    "unseen class": (
        None,
        {"label": "kind", "validation": table(50).assign(kind="new")},
        'row 1, column "kind": the class "new" does not occur',
    ),
    "split query": (
        None,
        {
            "label": "grade",
            "group": "query",
            "partition_by": "flag",
            "params": {"objective": "rank:ndcg"},
        },
        "A query has rows in several partitions",
    ),
}


@pytest.mark.parametrize(("number", "case"), list(enumerate(BAD)))
def test_bad_input_gets_one_line_and_leaves_the_store_sound(
    number, case, frame, train, store, tmp_path
):
    change, options, message = BAD[case]
    Store.prepare(store)
    source = write(
        change(frame) if change else frame, tmp_path / "in", 2, ("csv", "parquet")[number % 2]
    )
    with pytest.raises(InputError, match=message) as raised:
        train(source, **SMALL | options, out=tmp_path / "out")
    assert "\n" not in str(raised.value)
    assert not (tmp_path / "out").exists()
    assert orchestrator.list_runs(store=store) == []
    orchestrator.gc(store=store)
    left = {path.name for path in store.rglob("*") if path.is_file()}
    assert left == {".gitignore", "store.json"}


def test_an_error_leaves_earlier_runs_as_they_were(frame, train):
    good = train(frame, **SMALL)
    with pytest.raises(InputError):
        train(with_cell("x", np.inf)(frame), **SMALL)
    assert orchestrator.verify(good).ok
    assert train(frame, **SMALL).cached


def test_an_error_holds_no_password(train):
    with pytest.raises(InputError) as raised:
        train("nosuch://user:hunter2@bucket/rows.csv", **SMALL)
    assert "hunter2" not in str(raised.value)


def test_awkward_column_names_train_and_are_kept(train):
    random = np.random.default_rng(0)
    names = ["len[cm]", "len(cm)", "age<30", "age_30"]
    frame = pd.DataFrame(random.normal(size=(200, 5)), columns=[*names, "y"])
    run = train(frame, "y", rounds=2)
    assert [feature.name for feature in dataset(run).table_schema.features] == names
    assert len(set(run.booster.feature_names)) == 4
    assert run.predict(frame[names[::-1]]).equals(run.predict(frame))
