import signal
import sys

import pytest

from benchmarks.faults.traps import Journal
from benchmarks.faults.trials import Bench


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the fault harness needs Linux")
    with Bench(tmp_path_factory.mktemp("bench")) as made:
        yield made


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


@pytest.fixture
def keyboard():
    """SIGINT raises KeyboardInterrupt, even if the tests were started in the background."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)
