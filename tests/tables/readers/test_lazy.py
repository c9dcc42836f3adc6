"""Features and the columns beside them come from the same rows, whatever Dask does to the table."""

import itertools

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import orchestrator
from orchestrator import InputError, Regressor
from orchestrator.records.workflow import Use
from orchestrator.tables.readers.frames import Joined, to_arrow
from orchestrator.tables.readers.lazy import partitions, partitions_of_all

FEATURES = ["a", "k"]
_random = np.random.default_rng(0)
LEFT = pd.DataFrame({"a": _random.normal(size=3_000), "k": np.arange(3_000) % 200})
LEFT = LEFT.assign(y=3 * LEFT.a, w=np.exp(LEFT.a), m=LEFT.a / 4, g=LEFT.k % 7)
RIGHT = pd.DataFrame({"k": np.arange(0, 200, 2), "z": _random.normal(size=100)})


def merged(table, method):
    right = dask.dataframe.from_pandas(RIGHT, npartitions=3)
    table = table.drop(columns=[name for name in table.columns if name == "z"])
    return table.merge(right, on="k", shuffle_method=method, broadcast=False)


USED = list(LEFT.columns)
SOURCES = {
    "pandas": lambda _: dask.dataframe.from_pandas(LEFT, npartitions=5),
    "parquet": lambda folder: dask.dataframe.read_parquet(folder / "rows"),
    "columns": lambda folder: dask.dataframe.read_parquet(folder / "rows", columns=USED),
}
STEPS = {
    "merge": merged,
    "shuffle": lambda t, m: t.shuffle("g", shuffle_method=m, ignore_index=True),
    "filter": lambda t, _: t[t.a > -1],
    "fewer": lambda t, _: t.repartition(npartitions=2),
    "more": lambda t, _: t.repartition(npartitions=7),
    "reset": lambda t, _: t.reset_index(drop=True),
    "project": lambda t, _: t[USED],
}
DRAWS = {
    "split": lambda t, _: t.random_split([0.7, 0.3], random_state=1)[0],
    "mixed": lambda t, _: t.random_split([0.3, 0.7], random_state=2, shuffle=True)[1],
    "sample": lambda t, _: t.sample(frac=0.7, random_state=3),
    "own": lambda t, _: t.map_partitions(pd.DataFrame.sample, frac=0.7, random_state=4),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Nine files with unused columns, so that Dask joins them when it reads fewer."""
    folder = tmp_path_factory.mktemp("lazy")
    wide = LEFT.assign(**{f"unused{at}": 0.5 for at in range(4)})
    dask.dataframe.from_pandas(wide, npartitions=9).to_parquet(folder / "rows")
    return folder


@pytest.fixture
def fit(client, store):
    def fit(*arguments, **options):
        model = Regressor(n_estimators=8, store=store, workers=3)
        model.client = client
        return model.fit(*arguments, **options)

    return fit


def stored(client, store, table, **roles):
    return orchestrator.prepare(table, **roles, client=client, store=store, progress=False).id


@pytest.mark.thorough
@settings(max_examples=8)
@given(
    st.sampled_from(list(SOURCES)),
    st.lists(st.sampled_from([*STEPS, *DRAWS]), max_size=4),
    st.sampled_from(["p2p", "disk", "tasks"]),
)
@example("parquet", ["merge"], "p2p")
@example("parquet", ["merge", "filter", "fewer"], "disk")
@example("columns", ["split"], "p2p")
@example("parquet", ["project", "sample", "merge"], "p2p")
@example("pandas", ["shuffle", "mixed"], "tasks")
def test_selections_of_one_table_have_the_rows_of_compute(client, files, source, steps, method):
    if not DRAWS.keys().isdisjoint(steps[1:]) and not {"merge", "shuffle"}.isdisjoint(steps[:-1]):
        method = "tasks"  # after any other shuffle, compute() draws other rows each time
    table = SOURCES[source](files)
    for step in steps:
        table = (STEPS | DRAWS)[step](table, method)
    frame = table.compute(scheduler=client)
    assert ids(table, scheduler=client) == [sorted(frame.a)]
    lazy, eager = (
        stored(
            client,
            files / "store",
            t[FEATURES],
            label=t.y,
            weight=t[["w"]],
            base_margin=t.m,
            group=t.g,
        )
        for t in (table, frame)
    )
    assert lazy == eager


def ids(*tables, scheduler="sync"):
    """Return each table's values of the column `a`, which are distinct, from one graph."""
    blocks = dask.compute(*partitions_of_all(tables), scheduler=scheduler)
    return [
        sorted(a for block in some for a in to_arrow(block, "X")["a"].to_pylist())
        for some in blocks
    ]


def computed(table):
    return sorted(table.compute(scheduler="sync").a)


def paired(X, y):
    """Return the values of `a`, having checked that each has its own label."""
    blocks = dask.compute(*partitions(Joined(X, {"label": y})), scheduler="sync")
    rows = pd.concat([to_arrow(block, "X").to_pandas() for block in blocks])
    assert np.array_equal(3 * rows.iloc[:, 0], rows.label)
    return sorted(rows.iloc[:, 0])


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("source", ["columns", "pandas"])
def test_a_random_step_draws_the_rows_of_compute(files, source, draw):
    table = DRAWS[draw](SOURCES[source](files), None)
    X, y, expected = table[FEATURES], table.y, computed(table)
    assert ids(table) == [expected]
    assert ids(X, Joined(X, {"label": y})) == [expected, expected]
    for pair in ((X, y), (X.values, y.values), (X, y.values), (X.values, y), (X * 1, y + 0)):
        assert paired(*pair) == expected


def test_row_numbers_within_partitions_are_those_of_compute(files):
    numbered = SOURCES["columns"](files).reset_index(drop=True).reset_index()
    assert numbered.compute(scheduler="sync")["index"].max() > len(LEFT) / 9
    rows = dask.compute(*partitions(Joined(numbered, {"label": numbered.y})), scheduler="sync")
    assert pd.concat([block.features for block in rows]).equals(numbered.compute(scheduler="sync"))


def test_the_optimiser_joins_these_files(files):
    table = SOURCES["columns"](files).random_split([0.5, 0.5], random_state=0)[0]
    assert table.optimize().npartitions < table.npartitions


def test_tables_of_other_columns_keep_their_own_rows(files):
    table = SOURCES["parquet"](files)
    tables = [table[names].sample(frac=0.5, random_state=0) for names in (["a"], list("aykwmg"))]
    assert ids(*tables) == [computed(table) for table in tables]


def test_selections_that_are_split_apart_are_paired_or_refused(files):
    def split(table):
        return [t.random_split([0.7, 0.3], random_state=0)[0] for t in (table[USED], table.y)]

    X, y = split(SOURCES["pandas"](files))
    assert paired(X, y) == computed(X)
    with pytest.raises(InputError, match=r"persist\(\)"):
        paired(*split(SOURCES["parquet"](files)))


@pytest.mark.parametrize(("steps", "seed"), [([], None), (["merge"], 0)])
def test_a_split_that_does_not_repeat_is_taken_whole_or_refused(files, steps, seed):
    table = SOURCES["columns"](files)
    for step in steps:
        table = STEPS[step](table, "disk")
    parts = table.random_split([0.5, 0.5], random_state=seed)
    first, second = ids(*(Joined(part[FEATURES], {"label": part.y}) for part in parts))
    assert sorted(first + second) == computed(table)
    for alone in (parts[0], Joined(parts[0][FEATURES], {"label": parts[0].y})):
        with pytest.raises(InputError, match=r"random_split .* persist\(\)"):
            partitions(alone)
    mended = table.persist(scheduler="sync") if steps else table
    train, test = mended.random_split([0.5, 0.5], random_state=0)
    assert sorted(paired(train[FEATURES], train.y) + computed(test)) == computed(table)


@pytest.mark.parametrize("sort", ["set_index", "sort_values"])
def test_a_split_after_a_sort_repeats_unless_its_keys_tie(files, sort):
    def train(key):
        table = getattr(SOURCES["columns"](files), sort)(key, shuffle_method="disk")
        return table.random_split([0.5, 0.5], random_state=0)[0]

    with dask.config.set(scheduler="sync"):
        distinct, tied = train("w"), train("g")
        assert paired(distinct[FEATURES], distinct.y) == computed(distinct)
        with pytest.raises(InputError, match=r"random_split .* persist\(\)"):
            ids(tied)


def test_selections_that_a_function_samples_apart_have_the_rows_of_compute(files):
    table = SOURCES["columns"](files)
    X, y = (DRAWS["own"](table[names], None) for names in (["a"], ["y"]))
    assert paired(X, y) == computed(X)


def test_a_split_with_no_seed_keeps_its_draw_if_the_optimiser_leaves_it(client):
    train, test = SOURCES["pandas"](None).random_split([0.5, 0.5])
    rows = paired(train[FEATURES], train.y)
    assert sorted([*rows, *test.compute(scheduler=client).a]) == sorted(LEFT.a)


def test_an_array_whose_shuffle_has_other_partitions_is_refused(files):
    table = SOURCES["parquet"](files).drop_duplicates("a", shuffle_method="tasks")
    X = table[FEATURES]
    assert X.values.npartitions != table.y.npartitions
    with pytest.raises(InputError, match=r"shuffles .* apart.* persist"):
        paired(X.values, table.y)
    assert paired(X, table.y.repartition(npartitions=2)) == sorted(LEFT.a)


def test_a_replay_is_not_refused_and_reads_as_its_release_did(files):
    train = SOURCES["columns"](files).random_split([0.5, 0.5])[0]
    table = Joined(train[FEATURES], {"label": train.y})
    uses = Use(replaying=True), Use(replaying=True, released=True)
    blocks = [len(partitions_of_all([table], use)[0]) for use in uses]
    assert blocks == [train.optimize().npartitions, train.npartitions]


def test_features_of_many_steps_are_paired():
    table = SOURCES["pandas"](None)
    X = table[FEATURES]
    for _ in range(40):
        X = X.assign(k=X.k + 1)
    assert paired(X, table.y) == sorted(LEFT.a)


def test_columns_that_are_named_by_numbers_are_selected():
    table = dask.dataframe.from_dask_array(dask.array.from_array(LEFT[["a", "y"]].values, 700))
    assert paired(table[[0]], table[1]) == sorted(LEFT.a)


@pytest.mark.thorough
def test_a_sorted_split_has_the_rows_of_compute_on_a_cluster(client, files, store):
    table = SOURCES["columns"](files)
    with client.as_current():
        part, tied = (table.sort_values(by).random_split([0.5, 0.5], 0)[0] for by in "ag")
        lazy, eager = (stored(client, store, t, label="y") for t in (part, part.compute()))
        assert lazy == eager
        with pytest.raises(InputError, match=r"^The Dask frame is a part of a random_split"):
            stored(client, store, tied, label="y")


@pytest.mark.thorough
def test_no_row_of_a_split_is_both_trained_on_and_scored(fit, files):
    train, test = SOURCES["columns"](files).random_split([0.8, 0.2], random_state=0)
    models = []
    for a, b in ((train, test), (train.compute(), test.compute())):
        models.append(fit(a[FEATURES], a.y, eval_set=[(b[FEATURES], b.y)]))
    model, expected = models
    assert (model.run_.digest, model.run_.metrics) == (expected.run_.digest, expected.run_.metrics)
    assert model.score(test[FEATURES], test.y) == pytest.approx(model.score(b[FEATURES], b.y))
    assert np.array_equal(model.predict(test[FEATURES]).compute(), model.predict(b[FEATURES]))


@pytest.mark.thorough
def test_an_estimator_after_a_merge_trains_the_model_of_pandas(fit):
    big = pd.concat([LEFT.assign(a=LEFT.a + copy / 99) for copy in range(14)], ignore_index=True)
    table = merged(dask.dataframe.from_pandas(big, npartitions=6), "p2p")
    frame = big.merge(RIGHT, on="k")
    assert len(frame) > 20_000
    lazy, eager = (fit(t[["a", "z"]], t.y, t.w).run_ for t in (table, frame))
    assert (lazy.digest, lazy.metrics) == (eager.digest, eager.metrics)


@pytest.mark.thorough
def test_sets_that_are_drawn_from_one_shuffle_share_no_row(fit):
    table = merged(dask.dataframe.from_pandas(LEFT, npartitions=6), "p2p")
    first, second, third = table.random_split([0.5, 0.25, 0.25], random_state=0)
    sets = [(part[FEATURES], part.y) for part in (second, third)]
    summary = fit(first[FEATURES], first.y, eval_set=sets).run_.summary()
    assert sum(summary["set_rows"].values()) == len(LEFT) // 2
    assert [found["rows"] for found in summary["overlap"].values()] == [0, 0]
    assert summary["metrics"]["validation"]["rmse"] < 0.6


def test_a_random_step_runs_once_for_features_and_labels(fit):
    def drawn(part):
        return part.iloc[np.random.default_rng().permutation(len(part))].reset_index(drop=True)

    table = dask.dataframe.from_pandas(LEFT, npartitions=3).map_partitions(drawn, meta=LEFT[:0])
    assert fit(table[FEATURES], table.y).run_.digest == fit(LEFT[FEATURES], LEFT.y).run_.digest


@pytest.mark.thorough
def test_arrays_that_dask_has_cut_apart_are_matched_by_position(client, files, store):
    table = dask.dataframe.read_parquet(files / "rows")
    for label in (table.y.values, table.y.repartition(npartitions=2), table.y.to_dask_array()):
        expected = stored(client, store, LEFT[FEATURES], label=label.compute())
        assert stored(client, store, table[FEATURES], label=label) == expected
    with pytest.raises(InputError, match=r"features have 3,000 rows, but .label. has"):
        stored(client, store, table[FEATURES], label=table.y.partitions[:2].values)


@pytest.mark.parametrize("method", ["p2p", "disk"])
@pytest.mark.thorough
def test_what_was_shuffled_apart_is_refused_until_the_table_is_persisted(client, store, method):
    left = dask.dataframe.from_pandas(LEFT, npartitions=4)
    table = merged(left, method)
    twice = merged(left[FEATURES], method)[FEATURES], merged(left[["k", "y"]], method).y
    for X, y in (
        (table[FEATURES].values, table.y.values),
        (table[FEATURES], table.y.values),
        twice,
        (table[FEATURES].compute(scheduler=client), table.y),
    ):
        with client.as_current(), pytest.raises(InputError, match=r"shuffles .* apart.* persist"):
            stored(client, store, X, label=y)
    table, frame = client.persist(table), LEFT[LEFT.k % 2 == 0]
    lazy, eager = (
        stored(client, store, t[FEATURES].values, label=t.y.values) for t in (table, frame)
    )
    assert lazy == eager


def _lazy(values):
    return dask.dataframe.from_pandas(values, npartitions=1, sort=False)


@pytest.mark.parametrize("role", ["label", "weight", "base_margin", "group"])
@pytest.mark.thorough
def test_every_container_with_an_index_is_checked(client, store, role):
    wrong = LEFT.w[::-1]
    containers = [wrong, wrong.to_frame(), _lazy(wrong), _lazy(wrong.to_frame())]
    lazy_pairs = itertools.product([_lazy(LEFT)], containers[2:])
    for table, values in (*itertools.product([LEFT], containers), *lazy_pairs):
        with pytest.raises(InputError, match="different indexes"):
            stored(client, store, table[FEATURES], **{"label": table.y, role: values})


def test_a_classifier_takes_its_labels_as_a_dask_frame(client, store):
    table = _lazy(LEFT.assign(y=LEFT.y > 0))
    model = orchestrator.Classifier(n_estimators=1, store=store, workers=1)
    model.client = client
    assert list(model.fit(table[FEATURES], table[["y"]]).classes_) == [False, True]


def test_labels_in_memory_are_refused_beside_a_shuffled_array(client, store):
    table = merged(dask.dataframe.from_pandas(LEFT, npartitions=4), "disk")
    with client.as_current(), pytest.raises(InputError, match=r"shuffles .* apart"):
        stored(client, store, table[FEATURES].to_dask_array(True), label=table.y.compute())
