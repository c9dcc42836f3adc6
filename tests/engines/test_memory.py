"""A share that does not fit in memory trains from disk, or is refused before it is loaded."""

import os
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

from orchestrator import ClusterError
from orchestrator.engines import memory
from orchestrator.model import boosters, matrices
from orchestrator.records.schema import Bins
from tests.clusters import model_bytes, notices
from tests.generated import FEATURES, SAMPLED, table
from tests.marks import thorough
from tests.pretended_gpus import as_gpus


@pytest.fixture
def room(monkeypatch):
    """Sets the megabytes that each worker has, beyond those that any process takes."""

    def limit(megabytes):
        size = memory._PROCESS + megabytes * 1e6
        monkeypatch.setattr(memory, "rooms", lambda cluster, workers: [size] * len(workers))

    return limit


@pytest.fixture
def small_pages(client):
    """A page for each chunk, so that ranks have several, and not the same number."""
    client.run(setattr, matrices, "PAGE_CELLS", 1)
    yield
    client.run(setattr, matrices, "PAGE_CELLS", matrices.PAGE_CELLS)


def wide():
    frame = table(24_000)[[*FEATURES, "cost"]]
    frame = frame.reindex(columns=[*frame, *(f"pad {n}" for n in range(200))], fill_value=1.0)
    frame.loc[::500, "cost"] *= 1e4
    return frame, "cost"


def sparse():
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random(24_000, 400, 0.25, "csr", np.float32, random)
    return matrix.ceil(), np.exp(4 * matrix[:, :8].ceil().sum(axis=1).A1)


def scratch_files(dask_worker):
    return [name for _, _, names in os.walk(dask_worker.local_directory) for name in names]


@pytest.mark.exactness
@pytest.mark.parametrize("data", [wide, sparse])
@pytest.mark.usefixtures("small_pages")
@pytest.mark.thorough
def test_from_disk_the_model_and_its_repairs_are_the_same(
    data, room, train, client, events, tmp_path
):
    common = {"params": SAMPLED | {"objective": "reg:gamma", "eta": 1}, "validation": 0.15}
    usual = train(*data(), **common, rounds=4, store=tmp_path / "memory")
    room(3)
    train(*data(), **common, rounds=2, workers=3)
    paged = train(*data(), **common, rounds=4, workers=3)
    assert [rank.on_disk for rank in usual.manifest.provenance.ranks] == [None]
    assert [rank.on_disk for rank in paged.manifest.provenance.ranks] == [True] * 3
    assert any("so they train from disk" in text for text in notices(events))
    assert paged.manifest.provenance.resumed_from == 2
    assert paged.manifest.result.repairs
    assert paged.manifest.result == usual.manifest.result
    assert model_bytes(paged, tmp_path) == model_bytes(usual, tmp_path)
    assert not any(client.run(scratch_files).values())


@pytest.mark.parametrize(("guarantee", "megabytes"), [("portable", 1), ("pinned", 2)])
@pytest.mark.thorough
def test_a_refusal_names_a_number_of_workers_that_does_do(guarantee, megabytes, room, train):
    room(megabytes)
    given = {"features": FEATURES, "rounds": 1, "guarantee": guarantee, "params": {"max_depth": 2}}
    with pytest.raises(ClusterError, match=r"needs about .* worker tcp://.* has room for") as error:
        train(table(), "value", **given)
    enough = int(re.search(r"(\d+) workers of this size would do", str(error.value))[1])
    with pytest.raises(ClusterError):
        train(table(), "value", **given, workers=enough - 1)
    assert len(train(table(), "value", **given, workers=enough).manifest.provenance.ranks) == enough


def test_no_number_of_workers_makes_up_for_histograms_that_are_too_large(room, train):
    room(0.2)
    with pytest.raises(ClusterError, match="Use larger workers, or a lower max_depth"):
        train(table(2_000), "value", features=FEATURES, params={"max_depth": 12})


def test_trees_that_may_not_fill_up_get_only_a_notice(room, train, events):
    room(3)
    train(table(2_000), "value", features=FEATURES, rounds=1, params={"max_depth": 16})
    assert any(
        re.match(r"If its trees fill up.* max_bin=\d+ even", text) for text in notices(events)
    )


@pytest.mark.parametrize(
    ("guarantee", "megabytes", "where"),
    [
        ("portable", 1.0, "in memory"),
        ("pinned", 1.5, "in memory"),
        ("portable", 0.3, "from disk"),
    ],
)
def test_a_refusal_names_the_highest_max_bin_that_fits(
    guarantee, megabytes, where, room, train, events
):
    features = np.random.default_rng(0).normal(size=(2_000, 30))

    def on_disk(max_bin):
        params = {"max_bin": max_bin, "max_depth": 4}
        run = train(features, features[:, 0], rounds=1, guarantee=guarantee, params=params)
        return bool(run.manifest.provenance.ranks[0].on_disk)

    room(megabytes)
    with pytest.raises(ClusterError, match=rf"With max_bin=\d+ the run would fit {where}") as error:
        on_disk(256)
    assert not any(getattr(event, "stage", None) == "Training" for event in events)
    highest = int(re.search(r"max_bin=(\d+)", str(error.value))[1])
    assert on_disk(highest) == (where == "from disk")
    if (guarantee, where) == ("portable", "in memory"):
        assert on_disk(highest + 1)
        assert f"With max_bin={highest} the run would fit in memory" in notices(events)[-1]
    else:
        with pytest.raises(ClusterError, match=f"With max_bin={highest} "):
            on_disk(highest + 1)


@pytest.mark.parametrize(
    ("max_bin", "max_depth", "nodes"), [(3, 12, 386), (64, 6, 64), (64, 12, 64), (256, 6, 32)]
)
def test_wide_data_keeps_the_parents_of_a_likely_tree_in_the_cache(max_bin, max_depth, nodes):
    bins = Bins.model_construct(edges=[range(max_bin + 1)] * 21_692, categories=[])
    params = {"objective": "reg:squarederror", "max_depth": max_depth, "max_leaves": 0}
    assert boosters.cached_histograms(bins, params) == nodes


def test_a_page_that_will_not_fit_on_the_disk_is_not_given_to_xgboost(tmp_path, monkeypatch):
    monkeypatch.setattr(matrices.shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000))
    with pytest.raises(OSError, match="No space left"):
        matrices.paged([np.ones((100, 2), np.float32)], [[], []], 1, str(tmp_path))


@pytest.fixture
def gpu_room(client, monkeypatch):
    """Sets the megabytes that each worker's GPU has, beyond those that any run takes."""

    def limit(megabytes):
        size = memory._GPU_RUN + megabytes * 1e6
        monkeypatch.setattr(memory, "gpu_rooms", lambda cluster, workers: [size] * len(workers))

    with as_gpus(client):
        yield limit


@pytest.mark.parametrize("guarantee", thorough(["portable", "pinned"], but=["portable"]))
def test_a_refusal_names_a_number_of_gpus_that_does_do(guarantee, gpu_room, train, events):
    gpu_room(0.15)
    given = {"features": FEATURES, "rounds": 1, "guarantee": guarantee, "device": "cuda"}
    run = partial(train, table(3_000), "value", **given, params={"max_depth": 1, "max_bin": 16})
    with pytest.raises(ClusterError, match=r"about .* GPU of worker tcp://.* has room") as error:
        run()
    assert not any(getattr(event, "stage", None) == "Training" for event in events)
    enough = int(re.search(r"(\d+) GPUs of this size would do", str(error.value))[1])
    with pytest.raises(ClusterError, match=f"{enough} GPUs"):
        run(workers=enough - 1)
    assert len(run(workers=enough).manifest.provenance.ranks) == enough


def test_no_number_of_gpus_makes_up_for_histograms_that_are_too_large(gpu_room, train):
    gpu_room(0.5)
    with pytest.raises(ClusterError, match=r"Use larger GPUs.* With max_bin=\d+ the run would fit"):
        train(table(2_000), "value", features=FEATURES, device="cuda")
