"""Features and the columns beside them come from the same rows, whatever Dask does to the table."""

import itertools

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import orchestrator
from orchestrator import InputError, Regressor

FEATURES = ["a", "k"]
_random = np.random.default_rng(0)
LEFT = pd.DataFrame({"a": _random.normal(size=3_000), "k": np.arange(3_000) % 200})
LEFT = LEFT.assign(y=3 * LEFT.a, w=np.exp(LEFT.a), m=LEFT.a / 4, g=LEFT.k % 7)
RIGHT = pd.DataFrame({"k": np.arange(0, 200, 2), "z": _random.normal(size=100)})


def merged(table, method):
    right = dask.dataframe.from_pandas(RIGHT, npartitions=3)
    table = table.drop(columns=[name for name in table.columns if name == "z"])
    return table.merge(right, on="k", shuffle_method=method, broadcast=False)


STEPS = {
    "merge": (merged, lambda f: f[f.k % 2 == 0]),
    "shuffle": (lambda t, m: t.shuffle("g", shuffle_method=m, ignore_index=True), lambda f: f),
    "filter": (lambda t, _: t[t.a > -1], lambda f: f[f.a > -1]),
    "fewer": (lambda t, _: t.repartition(npartitions=2), lambda f: f),
    "more": (lambda t, _: t.repartition(npartitions=7), lambda f: f),
    "reset": (lambda t, _: t.reset_index(drop=True), lambda f: f),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lazy")
    dask.dataframe.from_pandas(LEFT, npartitions=5).to_parquet(folder / "rows")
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
@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(list(STEPS)), max_size=4), st.sampled_from(["p2p", "disk", "tasks"])
)
@example(["merge"], "p2p")
@example(["merge", "filter", "fewer"], "disk")
@example([], "p2p")
def test_selections_of_one_table_give_the_dataset_of_pandas(client, files, steps, method):
    table, frame = dask.dataframe.read_parquet(files / "rows"), LEFT
    for step in steps:
        table, frame = STEPS[step][0](table, method), STEPS[step][1](frame)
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
    expected = stored(client, store, LEFT[FEATURES], label=LEFT.y)
    for label in (table.y.values, table.y.repartition(npartitions=2), table.y.to_dask_array()):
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


def test_an_estimator_objects_to_a_reordered_index_and_ignores_an_unrelated_one(fit):
    X, y = LEFT[FEATURES], LEFT.y
    for arguments in ((y[:0:-1],), (y[:0:-1].to_frame(),), (y[1:], LEFT.w[:0:-1])):
        with pytest.raises(ValueError, match="index of X in another order"):
            fit(X[1:], *arguments)
    with pytest.warns(UserWarning, match="index of X in another order"):
        assert fit(X[::-1].reset_index(drop=True), y[::-1]).best_score < 0.4
    assert fit(X, y.set_axis(y.index + 7)).run_.digest == fit(X, y.to_numpy()).run_.digest


def test_a_classifier_takes_its_labels_as_a_dask_frame(client, store):
    table = _lazy(LEFT.assign(y=LEFT.y > 0))
    model = orchestrator.Classifier(n_estimators=1, store=store, workers=1)
    model.client = client
    assert list(model.fit(table[FEATURES], table[["y"]]).classes_) == [False, True]


def test_labels_in_memory_are_refused_beside_a_shuffled_array(client, store):
    table = merged(dask.dataframe.from_pandas(LEFT, npartitions=4), "disk")
    with client.as_current(), pytest.raises(InputError, match=r"shuffles .* apart"):
        stored(client, store, table[FEATURES].to_dask_array(True), label=table.y.compute())
