import pytest

from orchestrator import ClusterError
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.preflight.machines import inspect_workers
from orchestrator.events import ignore
from orchestrator.store.store import Store
from tests.recovery.harm import bare_cluster


def test_a_worker_that_joins_later_must_see_the_store_too(tmp_path):
    store = Store.prepare(location := f"memory://{tmp_path}")  # each process has its own
    with bare_cluster(1) as (client, add):
        client.run(Store.prepare, location)
        cluster = Cluster(client, Placement(client=client), ignore)
        assert len(inspect_workers(cluster, cluster.workers(), store)) == 1
        add()
        _, late = workers = cluster.workers(2)
        with pytest.raises(ClusterError, match=f"Worker {late.address} cannot see the store"):
            inspect_workers(cluster, workers, None)
