import numpy as np
import pytest

from orchestrator.exact import places
from tests.exact.ranks import on_ranks


@pytest.mark.parametrize("window", [100, places.WINDOW])
@pytest.mark.parametrize("sizes", [[0], [700], [0, 0], [900, 0, 1, 400]])
def test_places_are_those_of_one_sorted_array(sizes, window, monkeypatch):
    monkeypatch.setattr(places, "WINDOW", window)
    random = np.random.default_rng(0)
    pool = np.r_[0, 2**32 - 1, random.integers(0, 2**32, 500)]
    keys = [np.sort(random.choice(pool, size)) for size in sizes]
    probes = np.sort(np.r_[pool, pool[2:] + 1])
    found = on_ranks(
        len(sizes), lambda rank, add: places.find_places(keys[rank], probes, add, rank, len(sizes))
    )
    everyone = np.concatenate(keys)
    positions = np.concatenate([each.positions for each in found])
    assert positions.tolist() == np.argsort(np.argsort(everyone, kind="stable")).tolist()
    for each in found:
        assert (each.count, each.distinct) == (len(everyone), len(set(everyone)))
        assert each.below.tolist() == np.searchsorted(np.sort(everyone), probes).tolist()
        assert each.distinct_below.tolist() == np.searchsorted(np.unique(everyone), probes).tolist()
