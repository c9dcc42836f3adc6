import os

# Tests run more threads than there are cores, and OpenMP's idle threads would spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import gc
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from orchestrator.compat.multiprocess import warm_up

warm_up()

import orchestrator  # noqa: E402
from orchestrator.cluster.local import idle  # noqa: E402
from tests.clusters import keyless_cluster  # noqa: E402

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
idle.SECONDS = 86_400  # no clock decides whether a call leaves its cluster, or when that ends

_LINES = Path(__file__).with_name("exhaustive.txt").read_text().splitlines()
_EXHAUSTIVE = tuple(f"tests/{line}" for line in _LINES if line and not line.startswith("#"))
_COLLECTED = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run tests/conformance on the GPUs too")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep tests that share costly fixtures in one process, and public data out of `make test`."""
    config.stash[_COLLECTED] = {item.nodeid: item for item in items}
    for item in items:
        folder = item.path.parent.name
        group = folder if folder in ("deploy", "hosts") else f"{folder}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.thorough)
        is_long = item.get_closest_marker("slow") or item.get_closest_marker("thorough")
        if is_long and item.nodeid.startswith(_EXHAUSTIVE):
            item.add_marker(pytest.mark.exhaustive)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would search all the imported modules and tests again


@pytest.fixture
def all_tests(pytestconfig):
    """Every test by its id, also those that `-m` or `-k` leave out."""
    if pytestconfig.args_source != pytest.Config.ArgsSource.TESTPATHS:
        pytest.skip("only some files were collected")
    return pytestconfig.stash[_COLLECTED]


@pytest.fixture
def exhaustive_list():
    return _EXHAUSTIVE


@pytest.fixture(autouse=True)
def no_idle_cluster():
    """No test inherits the cluster that another test's call, or a wider fixture's, has left."""
    idle.stop()
    yield
    idle.stop()


@pytest.fixture(scope="session")
def client():
    """Five worker processes, shared by all tests that do them no harm."""
    with keyless_cluster(5) as shared:
        yield shared


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def events():
    return []


@pytest.fixture
def train(client, store, events):
    """orchestrator.train on the shared cluster: by default one rank, and a store of its own."""
    return partial(
        orchestrator.train, client=client, workers=1, store=store, progress=events.append
    )


@pytest.fixture
def replay(client, events):
    return partial(orchestrator.replay, client=client, progress=events.append)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/development.md lists."""
    folder = os.environ.get("ORCHESTRATOR_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        give_up = pytest.fail if os.environ.get("ORCHESTRATOR_REQUIRE_SERVICES") else pytest.skip
        give_up("ORCHESTRATOR_TEST_DATA does not name a folder with the public data sets")
    return Path(folder)
