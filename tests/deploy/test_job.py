"""The Job, under Kubernetes' own Job controller and Helm's upgrades."""

import sys

import pytest

from tests.deploy.namespace import name_of
from tests.deploy.programs import DEPLOY, call, free_ports

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("code", [1, 2])
def test_a_verdict_or_bad_input_is_not_retried(code, namespace):
    namespace.install("s3")
    namespace.report_exit(namespace.job_pod(), code)
    assert namespace.job_outcome() == ("Failed", "PodFailurePolicy")
    assert namespace.waiting({"job-name": name_of(namespace.job())}) == []


def test_a_cluster_failure_and_an_eviction_each_use_up_a_retry(namespace):
    namespace.install("s3", {"job": {"retries": 2}})
    namespace.report_exit(namespace.job_pod(), 1, ["DisruptionTarget"])
    namespace.report_exit(namespace.job_pod(), 3)
    namespace.report_exit(namespace.job_pod(), 143, ["DisruptionTarget"])
    assert namespace.job_outcome() == ("Failed", "BackoffLimitExceeded")


def test_an_upgrade_replaces_only_a_job_that_changed_and_the_volume_stays(namespace):
    def identities():
        return namespace.job()["metadata"]["uid"], namespace.get("secrets", "late-notebook")["data"]

    namespace.install("cpu")
    job, token = identities()
    namespace.change("--set", "notebook.resources.requests.cpu=1")
    assert identities() == (job, token)

    first = name_of(namespace.job())
    namespace.change("--set", "job.workflow=rounds: 7")
    assert name_of(namespace.job()) != first
    assert namespace.workflow() == "rounds: 7"
    assert sum(name_of(each).startswith("late-job-") for each in namespace.list("secrets")) == 1

    namespace.run("helm", "uninstall", namespace.release)
    assert namespace.list("jobs") == []
    assert list(map(name_of, namespace.list("persistentvolumeclaims"))) == ["late-storage"]


def test_waiting_for_a_scheduler_that_never_comes_exits_3():
    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    done = call(sys.executable, DEPLOY / "chart/files/wait_for_workers.py", url, 3, 0.1)
    assert done.returncode == 3
    assert done.stderr.endswith(f"the scheduler at {url} does not answer.\n")
