"""What compat/sockets.py assumes of the sockets that XGBoost and Python open."""

import socket
import sys

import pytest
from xgboost.tracker import RabitTracker

from orchestrator.compat.sockets import native_sockets

pytestmark = [pytest.mark.contract, pytest.mark.skipif(sys.platform != "linux", reason="Linux")]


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
