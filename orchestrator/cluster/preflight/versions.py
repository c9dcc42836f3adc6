"""Checking that the scheduler and the workers have the driver's packages.

Only Dask is asked, since our own code may be what is missing.
"""

from collections.abc import Mapping

from distributed.versions import get_versions

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import ClusterError
from orchestrator.records.packages import MUST_AGREE, MUST_AGREE_ON_SCHEDULER, XGBOOST_BUILDS


def check_versions(cluster: Cluster, addresses: list[str]) -> None:
    """Ask these workers alone. `Client.get_versions` would wait for all, silent ones too."""
    names = [name for name in (*MUST_AGREE, *XGBOOST_BUILDS) if name != "python"]
    workers = cluster.run(addresses, get_versions, names)
    scheduler = cluster.attend(lambda: cluster.client.run_on_scheduler(get_versions, names))
    ours = get_versions(names)["packages"]
    if problem := disagreement(ours, scheduler["packages"], scheduler=True):
        raise ClusterError(f"The scheduler {problem}")
    for address, found in zip(addresses, workers, strict=True):
        if problem := disagreement(ours, found["packages"]):
            raise ClusterError(f"Worker {address} {problem}")


def disagreement(
    ours: Mapping[str, str | None], theirs: Mapping[str, str | None], *, scheduler: bool = False
) -> str | None:
    """Return a message, without its subject, if the versions in `theirs` do not match `ours`."""
    has, wanted = [], []
    for name in MUST_AGREE:
        here, there = _version(ours, name), _version(theirs, name)
        # The scheduler unpickles each task, so it imports what a worker does, but runs little.
        parts = MUST_AGREE[name] if name in MUST_AGREE_ON_SCHEDULER or not scheduler else 0
        if here and (not there or here.split(".")[:parts] != there.split(".")[:parts]):
            has.append(f"{name} {there}" if there else f"no {name}")
            wanted.append(f"{name} {here}")
    if not has:
        return None
    return (
        f"has {', '.join(has)}, but the driver has {', '.join(wanted)}. "
        "Install the same on both, and start it again."
    )


def _version(packages: Mapping[str, str | None], name: str) -> str | None:
    builds = XGBOOST_BUILDS if name == "xgboost" else [name]
    version = next(filter(None, map(packages.get, builds)), None)
    return version and version.removesuffix(".final.0")
