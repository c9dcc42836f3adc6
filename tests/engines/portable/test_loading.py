"""Neither the order in which a rank holds its rows, nor how far it grows ahead, changes a run."""

from contextlib import contextmanager
from importlib import import_module

import pytest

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
