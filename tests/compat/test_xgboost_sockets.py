"""What compat/xgboost_sockets.py assumes of the sockets that XGBoost and Python open."""

import re
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from xgboost import collective
from xgboost.tracker import RabitTracker

from orchestrator.compat.xgboost_sockets import Tracker, listen, native_sockets, on_loopback

pytestmark = [
    pytest.mark.contract,
    pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's sockets"),
]


def open_ports(earlier):
    return [s for s in native_sockets() - earlier if s.local[0] in ("0.0.0.0", "::")]


def meet(ranks, host, joining):
    """Return how many ports are open on all interfaces while the ranks work."""
    earlier, tracker, found = native_sockets(), Tracker(ranks, host, None), []
    working = threading.Barrier(ranks, lambda: found.extend(open_ports(earlier)), timeout=60)

    def rank(number):
        with (
            joining(tracker.arguments) as arguments,
            collective.CommunicatorContext(**arguments, dmlc_task_id=str(number), dmlc_timeout=60),
        ):
            working.wait()
            return collective.get_rank(), *collective.allreduce(np.ones(1), collective.Op.SUM)

    with ThreadPoolExecutor(ranks) as pool:
        assert list(pool.map(rank, range(ranks))) == [(number, ranks) for number in range(ranks)]
    tracker.stop()
    return len(found)


def test_by_itself_each_rank_keeps_a_port_open_on_all_interfaces():
    assert meet(2, "127.0.0.1", nullcontext) == 2


@pytest.mark.parametrize(("ranks", "host"), [(2, "127.0.0.1"), (6, "127.0.0.2"), (2, "::1")])
def test_through_the_relay_ranks_meet_work_and_leave_with_none(ranks, host):
    if ":" in host and not socket.has_dualstack_ipv6():
        pytest.skip("there is no IPv6")
    assert meet(ranks, host, on_loopback) == 0


def test_a_rank_waits_for_its_peers_on_loopback():
    """The test is the tracker here, and hears the first rank's ports before any other arrives."""

    def rank(port):
        tracker = {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": port}
        with on_loopback(tracker) as arguments:
            collective.init(**arguments, dmlc_timeout=60)

    earlier = native_sockets()
    with socket.create_server(("127.0.0.1", 0)) as tracker, ThreadPoolExecutor(1) as pool:
        joined = pool.submit(rank, tracker.getsockname()[1])
        with tracker.accept()[0] as link:
            heard = link.recv(4)
            link.sendall(heard)  # both sides greet with the same number
            # The rank introduces itself in one message, and names its ports in the next.
            while not re.search(rb'"error_port".*}', heard) and (piece := link.recv(4096)):
                heard += piece
            listening = [s.local[0] for s in native_sockets() - earlier if not s.remote]
        assert listening == ["127.0.0.1"]
        assert "bootstrap" in str(joined.exception())


def test_ranks_on_a_network_call_their_tracker_directly():
    tracker = {"dmlc_tracker_uri": "192.0.2.1", "dmlc_tracker_port": 9100}
    with on_loopback(tracker) as arguments:
        assert arguments is tracker


def test_pythons_sockets_are_not_inheritable():
    earlier = native_sockets()
    with socket.create_server(("127.0.0.1", 0)):
        assert not native_sockets() - earlier


def test_xgboosts_tracker_has_one_inheritable_socket_that_listens_before_it_starts():
    earlier = native_sockets()
    tracker = RabitTracker(1, "127.0.0.1")
    (own,) = native_sockets() - earlier
    assert (own.local[0], own.remote) == ("127.0.0.1", None)
    tracker.free()


def ranks_of(tracker, names):
    """Join with a thread for each name. Return each one's rank, and the number of ranks."""

    def rank(name):
        with collective.CommunicatorContext(
            **tracker.arguments, dmlc_task_id=name, dmlc_timeout=60
        ):
            return collective.get_rank(), collective.allreduce(np.ones(1), collective.Op.SUM)[0]

    try:
        with ThreadPoolExecutor(len(names)) as pool:
            return list(pool.map(rank, names))
    finally:
        tracker.stop()


def test_ranks_are_sorted_by_task_id_as_text_and_each_thread_has_its_own_collective():
    assert ranks_of(Tracker(3, "127.0.0.1", None), ["9", "10", "2"]) == [(2, 3), (0, 3), (1, 3)]


def test_the_tracker_accepts_on_a_socket_that_dup2_put_in_place_of_its_own():
    with listen("127.0.0.1", 0) as listener:
        tracker = Tracker(2, "127.0.0.1", listener)
        assert tracker.arguments["dmlc_tracker_port"] == listener.getsockname()[1]
    assert ranks_of(tracker, ["a", "b"]) == [(0, 2), (1, 2)]
