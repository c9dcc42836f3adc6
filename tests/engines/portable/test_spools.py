from tempfile import TemporaryFile

import numpy as np
import pytest

from orchestrator.engines.portable import spools


@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_a_merging_spool_gives_the_rows_in_the_order_of_their_keys(dtype, monkeypatch):
    monkeypatch.setattr(spools, "_BAND_CELLS", 3 * 170)
    random = np.random.default_rng(0)
    rows = random.integers(2**16, size=(1_000, 3)).astype(dtype)
    keys = random.integers(9, size=1_000) ** 2 // 30
    order = np.argsort(keys, kind="stable")
    blocks = np.split(np.arange(1_000), [1, 400, 410])
    with TemporaryFile() as file:
        merging = spools.MergingSpool(file, threads=2)
        for block in blocks:
            merging.add(rows[block][np.argsort(keys[block], kind="stable")])
        merging.merge([np.sort(np.argsort(order)[block]).astype(np.uint32) for block in blocks])
        for _ in range(2):
            assert list(map(len, merging)) == [170] * 5 + [150]
            np.testing.assert_array_equal(np.concatenate(list(merging)), rows[order])
