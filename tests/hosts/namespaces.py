"""Hosts on this machine: each has a network namespace and a disk of its own.

The bridges that join them lie in one more namespace, so the machine's own network is not touched,
and no host has a route to anything outside.
"""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.minio import program, unavailable

_ON_OWN_DISK = 'mount -t tmpfs disk "$0" && cd "$0" && exec "$@"'


def _ip(*arguments):
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"ip {' '.join(arguments)}: {done.stderr.strip()}")
    return done.stdout


class Namespace:
    def __init__(self, name):
        self.name = name
        _ip("netns", "add", name)

    def ip(self, line):
        return _ip("-n", self.name, *line.split())

    @contextmanager
    def having(self, kind, entry):
        """A `route` or a `rule`, during the block."""
        self.ip(f"{kind} add {entry}")
        try:
            yield
        finally:
            self.ip(f"{kind} del {entry}")

    def remove(self):
        _ip("netns", "delete", self.name)


class Host(Namespace):
    def __init__(self, network, label):
        super().__init__(f"{network.prefix}-{label}")
        self._network, self.label, self.log = network, label, network.folder / f"{label}.log"
        self._processes, self._plugs = [], []

    def plug(self, bridge, address):
        plug, switch = f"{bridge}-{address.rpartition('.')[2]}", self._network.switch
        switch.ip(f"link add {plug} type veth peer name {bridge} netns {self.name}")
        switch.ip(f"link set {plug} master {bridge} up")
        self.ip(f"address add {address}/24 dev {bridge}")
        self.ip(f"link set {bridge} up")
        self._plugs.append(plug)

    def start(self, *line, env=None, **options):
        """A process. Its working folder has the same path on each host, and other content."""
        disk = str(self._network.disk)
        path = os.pathsep.join(map(str, (Path(__file__).parents[2], self._network.folder)))
        ours = {"HOME": disk, "TMPDIR": disk, "PYTHONPATH": path}
        theirs = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "DASK_")) and not name.lower().endswith("_proxy")
        }
        with self.log.open("a") as log:
            process = subprocess.Popen(
                ["ip", "netns", "exec", self.name, "sh", "-c", _ON_OWN_DISK, disk, *map(str, line)],
                env=theirs | ours | (env or {}),
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options,
            )
        self._processes.append(process)
        return process

    def cut_off(self):
        """Pull the cable. Its processes live on, and no peer is told anything."""
        for plug in self._plugs:
            self._network.switch.ip(f"link set {plug} down")

    def kill(self):
        while self._processes:
            with self._processes.pop() as process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Network:
    def __init__(self, folder, bridges, cleanup):
        self.folder, self.disk, self._cleanup = folder, folder / "disk", cleanup
        self.prefix = f"orchestrator-{secrets.token_hex(4)}"
        self.disk.mkdir()
        # Only the tests need it, and XGBoost would spend a second in each process to import it.
        (folder / "sklearn.py").write_text("raise ImportError")
        try:
            self.switch = Namespace(f"{self.prefix}-switch")
            cleanup.callback(self.switch.remove)
            for bridge in bridges:
                self.switch.ip(f"link add {bridge} up type bridge")
        except OSError as error:
            unavailable(f"network namespaces cannot be made here: {error}")

    def host(self, label, **addresses):
        """`addresses` is by bridge."""
        host = Host(self, label)
        self._cleanup.callback(host.remove)
        self._cleanup.callback(host.kill)
        host.ip("link set lo up")
        for bridge, address in addresses.items():
            host.plug(bridge, address)
        return host


@contextmanager
def network(folder, *bridges):
    """Each host's output goes to a file in `folder`."""
    if sys.platform != "linux" or os.geteuid():
        unavailable("network namespaces need Linux and root")
    program("ip")
    with ExitStack() as cleanup:
        yield Network(folder, bridges, cleanup)
