"""A real Dask Gateway on loopback, whose clusters are local processes."""

import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from benchmarks.faults.drivers import until

CONFIG = """
from dask_gateway_server.backends.local import UnsafeLocalBackend

class OnLoopback(UnsafeLocalBackend):
    default_host = "127.0.0.1"

c.DaskGateway.backend_class = OnLoopback
c.DaskGateway.address = "127.0.0.1:{api}"
c.Proxy.address = "127.0.0.1:{port}"
c.LocalBackend.clusters_directory = {folder!r}
c.LocalBackend.inherited_environment = ["PATH", "PYTHONPATH", "OMP_WAIT_POLICY"]
c.ClusterConfig.scheduler_cmd = [
    {python!r}, "-m", "distributed.cli.dask_scheduler", "--no-dashboard",
]
c.ClusterConfig.worker_cmd = [
    {python!r}, "-m", "distributed.cli.dask_worker", "--no-nanny", "--no-dashboard",
    "--host", "127.0.0.1",
]
c.ClusterConfig.adaptive_period = 0.1
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def gateway(folder):
    from dask_gateway import BasicAuth, Gateway

    Gateway.__del__ = lambda self: None  # its own raises once it has been closed
    folder.mkdir()
    port = _free_port()
    settings = {"api": _free_port(), "port": port, "folder": str(folder), "python": sys.executable}
    (config := folder / "config.py").write_text(CONFIG.format(**settings))
    line = [sys.executable, "-m", "dask_gateway_server", "--config", config]

    def answers():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(Exception):
            return client.list_clusters() == []

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(line, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            with Gateway(f"http://127.0.0.1:{port}", auth=BasicAuth("tester", "")) as client:
                until(answers, "the gateway")
                yield client
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in psutil.Process(server.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            server.kill()
