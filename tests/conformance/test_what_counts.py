"""What is part of a run's data and of its bins, and what is not."""

import numpy as np
import pytest

import orchestrator
from orchestrator.ingest.bins import sample_size
from orchestrator.records.schema import Bins
from tests.generated import shuffled, table

pytestmark = [pytest.mark.exactness, pytest.mark.cpu_only]

FRAME = table(600)[["x", "skewed", "value", "weight", "month"]]


@pytest.fixture
def dataset_id(client, store):
    def of(data, **roles):
        where = {"client": client, "workers": 1, "store": store, "progress": False}
        return orchestrator.prepare(data, "value", **roles, **where).dataset.id

    return of


def test_digits_beyond_a_32_bit_float_are_no_part_of_the_data(dataset_id):
    narrow = FRAME.astype(np.float32)
    assert not narrow.astype(np.float64).equals(FRAME.astype(np.float64))
    assert dataset_id(narrow) == dataset_id(FRAME.astype(np.float64))
    narrow.loc[5, "skewed"] = np.nextafter(narrow.loc[5, "skewed"], np.float32(np.inf))
    assert dataset_id(narrow) != dataset_id(FRAME.astype(np.float64))


def test_the_order_of_the_features_is_the_first_files_unless_they_are_listed(dataset_id, tmp_path):
    backwards = FRAME[FRAME.columns[::-1]]
    assert dataset_id(backwards) != dataset_id(FRAME)
    assert dataset_id(backwards, features=["x", "skewed", "weight", "month"]) == dataset_id(FRAME)
    (tmp_path / "rows").mkdir()
    backwards[:100].to_parquet(tmp_path / "rows/a.parquet", index=False)
    FRAME[100:].to_parquet(tmp_path / "rows/b.parquet", index=False)
    assert dataset_id(tmp_path / "rows") == dataset_id(backwards)


@pytest.mark.parametrize("role", ["id", "keep"])
def test_an_id_or_a_kept_column_is_part_of_the_data(role, dataset_id):
    one, other = FRAME.assign(serial=FRAME.index), FRAME.assign(serial=FRAME.index[::-1])
    assert dataset_id(one, features=["x"]) == dataset_id(other, features=["x"])
    roles = {"features": ["x"], role: ["serial"]}
    assert dataset_id(one, **roles) == dataset_id(shuffled(one), **roles)
    assert dataset_id(one, **roles) != dataset_id(other, **roles)


def test_weights_play_no_part_in_the_bins(train):
    options = {"features": ["x", "skewed"], "params": {"max_bin": 16}, "rounds": 1}
    plain = train(FRAME, "value", **options)
    weighted = train(FRAME, "value", **options, weight="weight")
    assert weighted.manifest.result.bins == plain.manifest.result.bins
    assert weighted.digest != plain.digest


@pytest.mark.thorough
def test_bins_from_a_sample_reach_the_true_extremes_on_any_ranks(train, tmp_path):
    assert [sample_size(width) for width in (1, 2**8, 2**20)] == [2**18, 2**16, 2**14]
    features = np.random.default_rng(0).standard_normal((2**19, 3), np.float32)
    options = {"params": {"max_bin": 4, "max_depth": 1}, "rounds": 1}
    one = train(features, features[:, 0], **options, store=tmp_path / "one")
    three = train(features[::-1], features[::-1, 0], **options, workers=3)
    assert three.manifest.result == one.manifest.result
    file = tmp_path / f"one/bins/{one.manifest.result.bins}.json"
    edges = Bins.model_validate_json(file.read_text()).edges
    np.testing.assert_array_equal(np.float32(edges)[:, 0], features.min(axis=0))
    np.testing.assert_array_equal(np.float32(edges)[:, -1], features.max(axis=0))


def test_a_replay_trains_every_round_again_though_the_store_has_the_run(train, replay, events):
    run = train(FRAME, "value", rounds=3)
    for _ in range(2):
        events.clear()
        assert replay(run, workers=1).identical
        assert sum(isinstance(event, orchestrator.RoundDone) for event in events) == 3
