import pytest


@pytest.fixture
def make(client, store):
    """An estimator on the shared cluster: by default five rounds, on one rank."""

    def made(kind, **params):
        estimator = kind(**{"n_estimators": 5, "store": store, "workers": 1} | params)
        estimator.client = client
        return estimator

    return made
