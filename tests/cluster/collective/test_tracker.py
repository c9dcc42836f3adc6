"""The tracker's settings, as far as one machine can show them."""

import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from benchmarks.faults.drivers import until
from benchmarks.faults.traps import Journal, Trap
from orchestrator import ClusterError, InputError, Progress
from orchestrator.cluster.placement import Placement
from tests.clusters import notices
from tests.generated import table
from tests.recovery.harm import bare_cluster, when_held

ENGINES = pytest.mark.parametrize("engine", ["portable", "pinned"])


@pytest.fixture
def train(train):
    return partial(train, table(500), "value", features=["x"], rounds=3, workers=2)


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"tracker_host": "0.0.0.0"}, "one name or address"),
        ({"tracker_host": "scheduler:9000"}, "with no port"),
        ({"tracker_host": ""}, "one name or address"),
        ({"tracker_port": 0}, "from 1 to 65535"),
        ({"tracker_port": "9000"}, "from 1 to 65535"),
        ({"tracker_timeout": 0}, "from 1 to 2,000,000 seconds"),
        ({"tracker_timeout": float("inf")}, "from 1 to 2,000,000 seconds"),
    ],
)
def test_a_setting_that_cannot_be_right_is_bad_input(setting, message):
    with pytest.raises(InputError, match=message):
        Placement(**setting)


def test_a_port_in_use_is_named_before_any_work(train, taken, events):
    port = taken.getsockname()[1]
    with pytest.raises(ClusterError, match=rf"port {port}, .* in use\. Set another tracker_port="):
        train(tracker_port=port)
    assert not [event for event in events if isinstance(event, Progress)]


@pytest.mark.thorough
def test_runs_take_turns_on_one_port(train, taken, tmp_path):
    port = taken.getsockname()[1]
    taken.close()

    def run(engine):
        where = {"tracker_host": "localhost", "tracker_port": port, "store": tmp_path / engine}
        return train(guarantee=engine, holdouts={"other": table(300, seed=1)}, **where).digest

    engines = ["portable", "pinned"]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, engines)) == [train(guarantee=name).digest for name in engines]


@pytest.mark.slow
@ENGINES
def test_a_timeout_shorter_than_a_round_is_named(train, tmp_path, events, engine):
    journal = Journal(tmp_path)

    def wait(_):
        until(lambda: journal.has_flag("released"), "the run to end")

    with (
        bare_cluster(2) as (client, _),
        when_held(client, journal, Trap("boost", 1, "1"), wait),
        pytest.raises(ClusterError, match=r"waited over 2 s .* Raise tracker_timeout="),
    ):
        train(client=client, guarantee=engine, tracker_timeout=2)
    assert not [text for text in notices(events) if "Restarting" in text]
