from contextlib import ExitStack
from functools import partial
from unittest import mock

import pytest

import orchestrator
from orchestrator.engines.portable import loading


@pytest.fixture
def search(client, store, events):
    return partial(
        orchestrator.search, client=client, workers=2, store=store, progress=events.append
    )


@pytest.fixture
def loads(client):
    """Gives, for each worker, how many shards it has loaded and how many lanes it keeps."""

    def begin():
        loading.counting = ExitStack()
        for name, value in (("_load", counted(loading._load)), ("_IDLE_SECONDS", 86_400)):
            loading.counting.enter_context(mock.patch.object(loading, name, value))

    def counted(load):
        def call(*arguments):
            call.calls.append(1)
            return load(*arguments)

        call.calls = []
        return call

    client.run(begin)
    yield lambda: sorted(
        client.run(lambda: (len(loading._load.calls), len(loading._cache))).values()
    )
    client.run(lambda: loading.counting.close())
