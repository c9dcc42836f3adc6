from dataclasses import replace
from uuid import uuid4

import pytest

from orchestrator import ClusterError
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.worker_checks import disagreement, inspect_workers
from orchestrator.events import ignore
from orchestrator.store.store import Store
from tests.recovery.harm import bare_cluster

DRIVER = {
    "python": "3.11.7.final.0",
    "orchestrator": "0.1.0",
    "dask": "2026.7.1",
    "xgboost": "3.2.0",
    "duckdb": "1.5.0",
    "numpy": "2.4.6",
    "zarr": "3.1.6",
}


def test_a_worker_that_joins_later_must_see_the_store_too(tmp_path):
    location = f"memory://{tmp_path}"
    store = Store.prepare(location)  # each process has its own
    with bare_cluster(1) as (client, add):
        client.run(Store.prepare, location)
        cluster = Cluster(client, Placement(client=client), ignore)
        assert len(inspect_workers(cluster, cluster.workers(), store)) == 1
        add()
        _, late = workers = cluster.workers(2)
        with pytest.raises(ClusterError, match=f"Worker {late.address} cannot see the store"):
            inspect_workers(cluster, workers, None)


@pytest.mark.parametrize(
    ("changed", "on_worker", "on_scheduler"),
    [
        ({"python": "3.11.9.final.0", "numpy": "2.1.0", "zarr": "3.4.0"}, None, None),
        ({"xgboost": None, "xgboost-cpu": "3.2.0"}, None, None),
        ({"python": "3.12.1.final.0"}, "python 3.12.1", "python 3.12.1"),
        ({"xgboost": "3.2.1"}, "xgboost 3.2.1", "xgboost 3.2.1"),
        ({"dask": "2026.7.0"}, "dask 2026.7.0", "dask 2026.7.0"),
        ({"duckdb": "1.5.1", "numpy": "3.0.0"}, "duckdb 1.5.1, numpy 3.0.0", None),
        ({"zarr": None}, "no zarr", "no zarr"),
    ],
)
def test_which_differences_matter(changed, on_worker, on_scheduler):
    for scheduler, expected in ((False, on_worker), (True, on_scheduler)):
        found = disagreement(DRIVER, DRIVER | changed, scheduler=scheduler)
        assert (found and found.partition(", but")[0]) == (expected and f"has {expected}")


def test_a_worker_is_asked_for_its_machine_once_in_its_life(client):
    first, later = (Cluster(client, Placement(client=client), ignore) for _ in range(2))
    one, other = first.workers()[:2]
    (answer,) = first.ask_once([one], uuid4)
    answers = later.ask_once([other, one, replace(one, folder="a later worker's")], uuid4)
    assert answers[1] == answer
    assert len(set(answers)) == 3
