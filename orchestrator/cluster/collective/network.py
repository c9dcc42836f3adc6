"""Checking that ranks can reach the tracker and each other. XGBoost would hang, or not say why."""

from collections.abc import Sequence
from dataclasses import dataclass
from secrets import token_hex

from distributed import Client

from orchestrator.cluster import on_worker
from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.collective import reservations
from orchestrator.compat.xgboost_dask import AttemptClient
from orchestrator.errors import ClusterError

_CONNECT_SECONDS = 10.0


class _Unreachable(Exception):
    """With this tracker address, a connection cannot be made. Another address may do."""


@dataclass(frozen=True)
class Route:
    tracker: str
    """The address that the tracker listens on."""
    callers: dict[str, str]
    """By worker, the address that the tracker sees it call from, and gives to the other ranks."""

    @property
    def hosts(self) -> frozenset[str]:
        """The callers' distinct addresses, or none if all are on one host."""
        hosts = frozenset(self.callers.values())
        return hosts if len(hosts) > 1 else frozenset()


def check_network(cluster: Cluster, workers: Sequence[Worker]) -> None:
    """Raise any network fault that would stop the training, before the data is read."""
    placement = cluster.placement
    several_hosts = len({worker.host for worker in workers}) > 1
    if several_hosts or placement.tracker_host or placement.tracker_port:
        with AttemptClient.beside(cluster.client) as client:
            # If another run has the port, the check waits until it is this run's turn to train.
            request = client.id, list[str](), placement.tracker_port, placement.worker_timeout
            if client.run_on_scheduler(reservations.reserve, *request) is None:
                find_route(cluster, client, workers)


def find_route(cluster: Cluster, client: Client, workers: Sequence[Worker]) -> Route:
    """Find a tracker address that all workers can reach. `client` must hold a reservation."""
    placement = cluster.placement
    addresses = [worker.address for worker in workers]
    hosts = [worker.host for worker in workers]
    candidates: list[str] = cluster.attend(
        lambda: client.run_on_scheduler(reservations.tracker_hosts, placement.tracker_host, hosts)
    )
    chosen = placement.tracker_host or placement.tracker_port
    if set(hosts) == {candidates[0]} and not chosen:  # all is on one machine
        return Route(candidates[0], dict.fromkeys(addresses, candidates[0]))
    failures = []
    for host in candidates:
        try:
            return _route_through(cluster, client, addresses, host)
        except _Unreachable as failure:
            failures.append(str(failure))
    raise ClusterError(failures[0])


def _timeout(cluster: Cluster) -> float:
    return min(cluster.placement.tracker_timeout, _CONNECT_SECONDS)


def _route_through(cluster: Cluster, client: Client, addresses: list[str], host: str) -> Route:
    port = cluster.attend(
        lambda: client.run_on_scheduler(reservations.start_stand_in, client.id, host)
    )
    calls = cluster.ask(addresses, on_worker.call_tracker, host, port, client.id, _timeout(cluster))
    callers = {}
    for address, (seen_as, problem) in zip(addresses, calls, strict=True):
        callers[address] = seen_as
        if problem:
            raise _Unreachable(
                f"Worker {address} cannot reach the tracker at {host}, port {port}: {problem}. "
                "Set --tracker-host and --tracker-port to an address and a port of the "
                "scheduler's host that are open to the workers."
            )
    route = Route(host, callers)
    broken = broken_link(cluster, route)
    if broken:
        raise _Unreachable(
            f"Worker {broken}. Ranks connect to each other on any port, so allow that between "
            "the workers."
        )
    return route


def broken_link(cluster: Cluster, route: Route) -> str | None:
    """Return which worker cannot connect to which other one and why, or None if all can."""
    if not route.hosts:
        return None
    name = token_hex(16)
    addresses = list(route.callers)
    ports = cluster.run(addresses, on_worker.open_probe_port, name, route.tracker)
    targets = list(zip(route.callers.values(), ports, strict=True))
    probes = cluster.ask(addresses, on_worker.probe_ports, targets, _timeout(cluster))
    # If a worker has died meanwhile, this says so, and the network is not blamed.
    cluster.run(addresses, on_worker.close_probe_port, name)
    for address, problems in zip(addresses, probes, strict=True):
        for other, (host, port), problem in zip(addresses, targets, problems, strict=True):
            if problem:
                return f"{address} cannot reach worker {other} at {host}, port {port}: {problem}"
    return None
