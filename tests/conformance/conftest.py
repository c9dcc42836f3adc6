"""Every test here runs on the CPU. With `--cuda` it runs on the GPUs too, unless `cpu_only`."""

import pytest

from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.events import ignore
from tests.conformance.cases import LARGE, table
from tests.generated import write


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: a conformance test that `--cuda` does not repeat")
    config.addinivalue_line("markers", "gpu_rounds: a longer test that `make test-gpu` runs too")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        is_cpu_only = metafunc.definition.get_closest_marker("cpu_only")
        on_gpus = metafunc.config.getoption("cuda") and not is_cpu_only
        metafunc.parametrize("device", ["cpu", "cuda"] if on_gpus else ["cpu"])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder for what the cases share. In a store there, each table is sorted only once."""
    return tmp_path_factory.mktemp("conformance")


@pytest.fixture(scope="module")
def source(shared):
    return write(table(LARGE), shared / "rows")


@pytest.fixture(scope="session")
def gpu_client():
    """A worker for each GPU, with one thread, as those of the shared cluster have."""
    with connect(Placement(device="cuda", threads=1), ignore) as cluster:
        cluster.workers(1)
        yield cluster.client


@pytest.fixture
def client(client, device, request):
    return request.getfixturevalue("gpu_client") if device == "cuda" else client


@pytest.fixture
def at_most(client, device):
    """Lowers a number of workers to that of the GPUs. On the CPU it changes nothing."""
    return lambda workers: min(workers, len(client.nthreads())) if device == "cuda" else workers


@pytest.fixture
def train(train, device, at_most):
    def on_device(*arguments, workers=1, **options):
        return train(*arguments, workers=at_most(workers), device=device, **options)

    return on_device
