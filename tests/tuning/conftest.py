from functools import partial

import pytest

import orchestrator


@pytest.fixture
def search(client, store, events):
    return partial(
        orchestrator.search, client=client, workers=2, store=store, progress=events.append
    )
