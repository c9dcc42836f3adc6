"""A cluster that we start is closed to the other users of the machine."""

import os
import socket
import sys
import tempfile
from contextlib import suppress

import psutil
import pytest
from distributed import Security
from distributed.comm import connect

import orchestrator
from orchestrator import ClusterError, RoundDone
from orchestrator.compat.dask_client import connect_client
from tests.generated import table

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's sockets")
NOBODY = 65534


@pytest.fixture(scope="module")
def own():
    yield orchestrator.start_cluster(2, threads=1)
    orchestrator.stop_cluster()


@pytest.mark.parametrize("node", ["scheduler", "nanny", "worker"])
def test_each_node_answers_only_to_the_clusters_key(own, node):
    nanny = own.cluster.workers[0]
    address = {
        "scheduler": own.scheduler.address,
        "nanny": nanny.address,
        "worker": nanny.worker_address,
    }[node]

    async def identity(security):
        comm = await connect(address, timeout=2, **security.get_connection_args("client"))
        try:
            await comm.write({"op": "identity"})
            return await comm.read()
        finally:
            comm.abort()

    assert own.sync(identity, own.security)["type"].lower().endswith(node)
    stranger = Security.temporary()
    stranger.tls_ca_file = own.security.tls_ca_file  # it trusts the cluster, so that must refuse
    with pytest.raises(OSError, match=r"(?i)closed|alert|reset"):
        own.sync(identity, stranger)


def test_the_address_alone_lets_nobody_in(own):
    with pytest.raises(ClusterError, match="only from the program that started it"):
        connect_client(own.scheduler.address)
    with pytest.raises(ClusterError, match="Cannot reach the scheduler"):
        connect_client(own.scheduler.address.replace("tls://", "tcp://"))


def test_the_program_that_started_it_can_name_it_by_its_address(own, store):
    options = {"scheduler": own.scheduler.address, "store": store, "progress": False}
    run = orchestrator.train(table(200), "value", features=["x"], rounds=1, **options)
    assert {rank.worker for rank in run.manifest.provenance.ranks} == set(own.nthreads())


def test_a_further_client_needs_no_temporary_file(own, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with connect_client(own.scheduler.address, own.security) as further:
        assert further.submit(abs, -1).result() == 1


def test_the_key_is_in_no_command_line_and_no_environment(own):
    secret = own.security.tls_client_key.splitlines()[5]
    for process in map(psutil.Process, own.run(os.getpid).values()):
        assert secret not in str([process.cmdline(), process.environ()])
    assert secret not in str(own.run(lambda: dict(os.environ)))


def _page(host, port, user):
    """Ask for a page through a socket that belongs to `user`."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as link:
        os.fchown(link.fileno(), user, -1)
        link.connect((host, port))
        with suppress(ConnectionError):
            link.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return link.recv(100)
    return b""


@on_linux
@pytest.mark.contract
@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_the_http_servers_answer_no_other_user(own, host):
    if ":" in host and not socket.has_dualstack_ipv6():
        pytest.skip("there is no IPv6")
    info = own.scheduler_info()
    ports = [node["services"]["dashboard"] for node in (info, *info["workers"].values())]
    assert [_page(host, port, os.geteuid())[:12] for port in ports] == [b"HTTP/1.1 200"] * 3
    if os.geteuid():
        pytest.skip("only root can give a socket to another user")
    assert [_page(host, port, NOBODY) for port in ports] == [b""] * 3


class Seen(Exception):
    pass


@on_linux
@pytest.mark.parametrize("guarantee", ["portable", "pinned"])
def test_ranks_that_train_listen_on_loopback_only(own, store, guarantee):
    processes = [psutil.Process(), *map(psutil.Process, own.run(os.getpid).values())]

    def look(event):
        if isinstance(event, RoundDone):
            sockets = [entry for process in processes for entry in process.net_connections("tcp")]
            raise Seen({entry.laddr.ip for entry in sockets if not entry.raddr})

    options = {"guarantee": guarantee, "rounds": 100_000, "store": store, "progress": look}
    with pytest.raises(Seen) as seen:
        orchestrator.train(table(200), "value", features=["x"], **options)
    assert seen.value.args == ({"127.0.0.1"},)
