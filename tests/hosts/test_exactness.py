"""Several hosts give the model of one machine."""

import sys
from subprocess import PIPE, CompletedProcess

import pytest

from orchestrator.cluster.collective import worker_group
from tests.generated import table
from tests.hosts import laptop
from tests.hosts.site import PATIENCE, SCHEDULER, summary
from tests.minio import client_environment

pytestmark = pytest.mark.slow


def test_the_laptop_and_the_workers_cannot_reach_each_other(site):
    assert not any(site.call(laptop.can_reach, host.number, 8700) for host in site.workers)
    for host in site.workers:
        with pytest.raises(OSError, match="unreachable"):
            host.ip("route get 10.2.0.9")
    assert site.ask("scheduler_info")["address"] == "tcp://10.2.0.1:8786"


def test_the_command_gives_the_model_of_one_machine(site, training, place, on_one_machine):
    driver = site.laptop.start(
        *(sys.executable, "-m", "orchestrator", *training(), "--scheduler", SCHEDULER, "--json"),
        env=client_environment("10.2.0.2:9000"),
        stdout=PIPE,
        text=True,
        stderr=PIPE,
    )
    output = driver.communicate(timeout=PATIENCE)
    trained = summary(CompletedProcess([], driver.returncode, *output))
    model = site.call(laptop.files, "cat_file", f"{place}/out/model.ubj")
    assert (trained["model"], model) == on_one_machine("portable")
    assert (trained["ranks"], trained["restarts"]) == (3, [])
    assert summary(site.command("replay", f"{place}/out", "--workers", 2))["identical"]


@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_a_frame_in_memory_whose_job_is_too_large_for_a_task(site, place, train, engine):
    frame = table()[["x", "value", "shop"]].copy()
    frame.loc[:299, "shop"] = [f"{number:04}" * 1000 + " street" for number in range(300)]
    assert (
        sum(map(len, set(frame["shop"]))) > worker_group._INLINE_BYTES
    )  # the job holds the categories
    options = {"rounds": 2, "guarantee": engine, "workers": 3, "threads": 1}
    manifest = site.call(
        laptop.train, frame, "value", scheduler=SCHEDULER, store=f"{place}/store", **options
    )
    assert manifest.result.model == train(frame, "value", **options).manifest.result.model
    assert len(manifest.provenance.ranks) == 3
