import pytest

from benchmarks.faults.drivers import until

pytestmark = pytest.mark.contract


def test_no_stream_of_a_local_cluster_holds_a_message_back(client):
    scheduler = client.cluster.scheduler
    until(lambda: scheduler.client_comms[client.id].interval == 0, "the client's stream")
    assert {stream.interval for stream in scheduler.stream_comms.values()} == {0}
    assert set(client.run(lambda dask_worker: dask_worker.batched_stream.interval).values()) == {0}
