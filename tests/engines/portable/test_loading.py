"""Neither the order in which a rank holds its rows, nor how far it grows ahead, changes a run."""

from contextlib import contextmanager
from importlib import import_module
from tempfile import TemporaryFile

import numpy as np
import pytest

from orchestrator.engines.portable import spool
from tests.engines import blow_ups

PORTABLE = "orchestrator.engines.portable"


def _swap(module, name, value):
    module = import_module(f"{PORTABLE}.{module}")
    before = getattr(module, name)
    setattr(module, name, value)
    return before


@contextmanager
def constant(client, module, name, value):
    (before,) = set(client.run(_swap, module, name, value).values())
    try:
        yield
    finally:
        client.run(_swap, module, name, before)


def test_a_merging_spool_gives_the_rows_in_the_order_of_their_keys(monkeypatch):
    monkeypatch.setattr(spool, "_BAND_CELLS", 3 * 170)
    random = np.random.default_rng(0)
    rows, keys = random.random((1_000, 3), np.float32), random.integers(9, size=1_000) ** 2 // 30
    order = np.argsort(keys, kind="stable")
    blocks = np.split(np.arange(1_000), [1, 400, 410])
    with TemporaryFile() as file:
        merging = spool.MergingSpool(file, 3)
        for block in blocks:
            merging.add(rows[block][np.argsort(keys[block], kind="stable")])
        merging.merge([np.sort(np.argsort(order)[block]).astype(np.uint32) for block in blocks])
        for _ in range(2):
            assert list(map(len, merging)) == [170] * 5 + [150]
            np.testing.assert_array_equal(np.concatenate(list(merging)), rows[order])


@pytest.mark.exactness
def test_ordered_rows_and_rounds_grown_ahead_give_the_run_of_plain_ones(train, client, tmp_path):
    label, params = blow_ups.CASES["rare positives, no damping"]
    given = {"features": blow_ups.FEATURES, "params": params | {"subsample": 0.9}, "rounds": 60}
    given |= {"validation": 0.2, "early_stopping": 4}
    frame = blow_ups.table(blow_ups.ROWS)
    with constant(client, "rank", "AHEAD_SECONDS", 0):
        plain = train(frame, label, **given)
    result = plain.manifest.result
    assert result.repairs
    assert len(result.history) < 60
    with (
        constant(client, "rank", "AHEAD_SECONDS", 60),
        constant(client, "loading", "_ORDERED_ROWS", 1),
    ):
        for workers in (1, 3):
            other = train(frame, label, **given, workers=workers, store=tmp_path / str(workers))
            assert other.manifest.result == result
