import pytest

import orchestrator
from tests.generated import FEATURES, table


@pytest.fixture(scope="session")
def scorer(client, tmp_path_factory):
    """A binary model of the generated table, with the id `query`."""
    return orchestrator.train(
        table(2_000),
        "yes",
        features=FEATURES,
        id="query",
        params={"objective": "binary:logistic"},
        rounds=5,
        client=client,
        workers=1,
        store=tmp_path_factory.mktemp("store"),
        progress=False,
    )
