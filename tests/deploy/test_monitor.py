"""The CronJobs that run `drift` and `validate`, on a real API server."""

import json

import pytest
from typer.testing import CliRunner

from orchestrator.cli.entry import app
from tests.deploy.namespace import Namespace, container, name_of
from tests.deploy.test_values import TEXT, received
from tests.generated import FEATURES, table

pytestmark = pytest.mark.slow

NEVER = "0 0 31 2 *"


def started(namespace, check):
    """The pod of a Job from the check's CronJob, as its schedule would start it."""
    [name] = [name for name in map(name_of, namespace.list("cronjobs")) if name.endswith(check)]
    namespace.run("kubectl", "create", "job", check, f"--from=cronjob/{name}")
    return namespace.pods(check)[0]


def test_the_scheduled_commands_find_drift_and_measure_a_later_table(
    namespace, train, client, tmp_path
):
    run = train(table(2000), label="yes", features=FEATURES, rounds=3, out=tmp_path / "out/late")
    later = table(1000, seed=1)
    later.assign(x=later.x + 2).to_parquet(tmp_path / "new.parquet")
    checks = {name: {"schedule": NEVER, "data": ["new.parquet"]} for name in ("drift", "validate")}
    namespace.install("cpu", {"job": {"mode": "none"}, "monitor": checks})

    def run_here(check):
        pod = started(namespace, check)
        words = [*container(pod)["command"][1:], *received(namespace, pod)[0]]
        words = [word.replace("/data/", f"{tmp_path}/") for word in words]
        scheduler = f"--scheduler={client.scheduler.address}"
        words = [scheduler if word.startswith("--scheduler=") else word for word in words]
        done = CliRunner().invoke(app, words)
        return done.exit_code, json.loads(done.stdout)

    code, found = run_here("drift")
    assert (code, found["shifted"]) == (1, ["score", "x"])
    assert run.digest in (tmp_path / "out/late/drift.html").read_text()
    code, found = run_here("validate")
    assert (code, found["sets"]["later"]["rows"]) == (0, 1000)


def test_a_shift_fails_its_job_once_and_the_users_text_stays_in_a_secret(plane):
    namespace = Namespace(plane, "monitored", release="r" * 53)
    drift = {"schedule": NEVER, "data": [TEXT, "s3://new/a"], "extraArgs": ["--threshold=0.1"]}
    monitor = {"manifest": "s3://old/run.zip", "timeZone": "Europe/Paris", "drift": drift}
    job = {"mode": "none", "extraArgs": ["--rounds=3"], "signing": {"secret": "key"}}
    namespace.install("s3", {"job": job, "monitor": monitor, "s3": {"secret": ""}})
    [cron] = namespace.list("cronjobs")
    settings = [cron["spec"][key] for key in ("schedule", "timeZone", "concurrencyPolicy")]
    assert settings == [NEVER, "Europe/Paris", "Forbid"]
    assert "s3://old" not in json.dumps(cron)
    pod, root = started(namespace, "drift"), "s3://models/orchestrator"
    assert received(namespace, pod)[0][-5:] == [
        "s3://old/run.zip",
        f"{root}/{TEXT}",
        "s3://new/a",
        f"--out={root}/out/{namespace.release}/drift.html",
        "--threshold=0.1",
    ]
    namespace.report_exit(pod, 1)
    assert namespace.job_outcome() == ("Failed", "PodFailurePolicy")
