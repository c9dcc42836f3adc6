"""The chart's Pods, as containers of the CPU image: from `helm install` to a replayed manifest.

One scheduler and three workers serve all of these tests, as starting them is most of the cost.
"""

import json
import os
import socket
import ssl
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import s3fs
import xgboost

import orchestrator
from orchestrator.cluster.worker_checks import this_machine
from tests.clusters import model_bytes
from tests.deploy.containers import Container, Node
from tests.deploy.namespace import Namespace, container, name_of
from tests.deploy.network import GATEWAY, forwarding
from tests.deploy.programs import (
    eventually,
    free_ports,
    output,
    request,
    require,
    running,
    unavailable,
)
from tests.generated import FEATURES, table, write
from tests.keys import key_pair
from tests.minio import KEY, SECRET, server_environment

pytestmark = pytest.mark.slow

WORKFLOW = f"""\
data: {{path: PATH, label: value, features: {FEATURES}}}
validation: {{fraction: 0.2}}
params: {{max_depth: 3, subsample: 0.7, eta: 1e-1}}
guard: off
rounds: ROUNDS
"""
NOTE = '$(HOME) $$ `id` {{ .Release.Name }} "it\'s" <no value>\n---\n杉'
S3_PORT = 9000
# After the first round, not after five seconds.
CHECKPOINT_EARLY = "from orchestrator.engines import monitor; monitor.CHECKPOINT_SECONDS *= 0"


def workflow(path, rounds):
    return WORKFLOW.replace("PATH", str(path)).replace("ROUNDS", str(rounds))


@dataclass
class Release:
    namespace: Namespace
    node: Node
    values: dict
    scheduler: Container
    workers: list[Container]

    def install(self, example, **values):
        """Upgrade. The workers that are running must be the ones that it asks for."""
        self.namespace.install(example, self.values | values)
        wanted = container(self.namespace.pods("worker", 3)[0])
        for field in ("command", "args", "env"):
            assert wanted[field] == self.workers[0].spec[field]

    @cached_property
    def volume(self):
        return self.node.claim("late-storage")

    def start_training(self):
        """Start the Job, and return once it has written a checkpoint."""

        def checkpoints():
            return set(self.volume.glob("store/checkpoints/*/*.zip"))

        earlier, driver = checkpoints(), self.node.start_job()

        def has_checkpoint():
            driver.assert_running()
            return checkpoints() - earlier

        eventually(has_checkpoint, driver.log.read_text, 600, pause=0.01)
        return driver

    def finish(self, last):
        """Wait for the Job's last container, and return the driver's summary."""
        assert last.exit_code() == 0, last.log.read_text()
        self.namespace.report_exit(last.pod, 0)
        assert self.namespace.job_outcome()[0] == "Complete"
        log = last.log.with_name("driver.log").read_text()
        [summary] = [line for line in log.splitlines() if line.startswith("{")]
        return json.loads(summary)

    def run_job(self):
        return self.finish(self.node.start_job())


@pytest.fixture(scope="module")
def bucket(tmp_path_factory, authority):
    """MinIO with a certificate of the private authority. Gives its URL."""
    require("minio")
    folder, [port] = tmp_path_factory.mktemp("minio"), free_ports(1)
    (certificates := folder / "certificates").mkdir()
    for file in (authority.certificate, authority.key):
        (certificates / file.name).write_bytes(file.read_bytes())
    env = server_environment(folder) | {"PATH": os.environ["PATH"]}
    line = ["minio", "server", folder / "data", f"--address=127.0.0.1:{port}"]
    line += [f"--certs-dir={certificates}", "--quiet"]
    url, log = f"https://127.0.0.1:{port}", folder / "log"
    with running(line, log, env=env):
        health = f"{url}/minio/health/cluster"
        eventually(lambda: request(health, authority.trust)[0] == 200, log.read_text)
        assert "CERTIFICATE_VERIFY_FAILED" in request(health, ssl.create_default_context())[1]
        yield url


def share_kernels(release):
    """Compile them in one container and copy them to the workers. That only saves time."""
    node, pod = release.node, release.namespace.job_pod()
    (release.volume / "short.yaml").write_text(workflow("/data/rows", 2))
    arguments = ["/data/short.yaml", "--workers=1", "--out=out"]
    alone = node.start(pod, container(pod) | {"args": arguments})
    assert alone.exit_code() == 0, alone.log.read_text()
    for worker in release.workers:
        output("cp", "-a", alone.scratch / "numba-cache", worker.scratch)


@pytest.fixture(scope="module")
def release(image, plane, authority, tmp_path_factory):
    namespace = Namespace(plane, "containers")
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    namespace.create("secrets", "s3-keys", stringData=keys)
    namespace.create("configmaps", "s3-ca", data={"ca.crt": authority.ca.read_text()})
    repository, tag = image.split(":")
    values = {
        "image": {"repository": repository, "tag": tag},
        "s3": {
            "endpoint": f"https://{GATEWAY}:{S3_PORT}",
            "region": "us-east-1",
            "secret": "s3-keys",
            "ca": {"configMap": "s3-ca"},
        },
        "workers": {
            "extraArgs": [f"--preload={CHECKPOINT_EARLY}"],
            "resources": {
                "requests": {"cpu": "500m", "memory": "2Gi"},
                "limits": {"memory": "2Gi"},
            },
        },
        # There are more threads than cores here, and OpenMP's idle ones would spin.
        "env": {"OMP_WAIT_POLICY": "passive"},
    }
    namespace.install("cpu", values)
    with Node(namespace, tmp_path_factory.mktemp("node")) as node:
        scheduler = node.start(namespace.pods("scheduler")[0])
        workers = [node.start(pod) for pod in namespace.pods("worker", 3)]
        node.expose(scheduler)
        for worker in workers:
            worker.wait_until_ready()
        release = Release(namespace, node, values, scheduler, workers)
        write(table(), release.volume / "rows", 3)
        share_kernels(release)
        yield release


def assert_healthy_and_confined(started):
    assert started.answers("readinessProbe")
    assert started.answers("livenessProbe")
    process = Path(f"/proc/{started.pid}")
    lines = (line.partition(":") for line in (process / "status").read_text().splitlines())
    status = {name: set(value.split()) for name, _, value in lines}
    assert status["Uid"] == status["Gid"] == {"10001"}
    assert status["CapEff"] == status["CapBnd"] == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ({"1"}, {"2"})
    mounts = [line.split() for line in (process / "mounts").read_text().splitlines()]
    writable = {path for _, path, _, options, *_ in mounts if options.startswith("rw")}
    assert "/tmp" in writable
    assert writable.isdisjoint({"/", "/run", "/var/tmp", "/etc/orchestrator/ca"})


def skip_unless_the_same_xgboost(run):
    if (theirs := run.manifest.result.inputs.xgboost) != xgboost.__version__:
        unavailable(f"the rest compares with this machine, which lacks XGBoost {theirs}")


def test_workers_take_their_pods_names_and_limits_and_never_pause(release):
    for started in (release.scheduler, *release.workers):
        assert_healthy_and_confined(started)

    def all_workers():
        joined = json.loads(release.scheduler.request("/json/identity.json")[1])["workers"]
        return len(joined) == 3 and joined.values()

    found = eventually(all_workers, release.scheduler.log.read_text)
    assert {(w["name"], w["host"], w["nthreads"], w["memory_limit"]) for w in found} == {
        (name_of(worker.pod), worker.address, 1, 2**31) for worker in release.workers
    }
    assert all(worker["local_directory"].startswith("/tmp/dask-scratch/") for worker in found)
    pause = "import dask.config; print(dask.config.get('distributed.worker.memory.pause'))"
    assert release.workers[0].execute("python", "-c", pause) == "False\n"


def test_the_job_does_not_start_while_a_worker_is_missing(release):
    pod = release.namespace.job_pod()
    [wait] = pod["spec"]["initContainers"]
    url, workers, _ = wait["args"]
    assert workers == "3"
    waiting = release.node.start(pod, wait | {"args": [url, "4", "0"]})
    assert waiting.exit_code() == 3
    assert "of 4 worker(s)" in waiting.log.read_text()


def test_jupyterlab_needs_its_token(release):
    release.install("cpu")
    notebook = release.node.start(release.namespace.pods("notebook")[0])
    notebook.wait_until_ready()
    assert_healthy_and_confined(notebook)
    token = release.namespace.secret("late-notebook")["token"]
    (release.volume / "note.txt").write_text("on the volume")
    read = partial(notebook.request, "/api/contents/note.txt")
    assert read()[0] == 403
    assert read(headers={"Authorization": "token wrong"})[0] == 403
    status, reply = read(headers={"Authorization": f"token {token}"})
    assert (status, json.loads(reply)["content"]) == (200, "on the volume")
    assert token not in notebook.log.read_text()


def test_a_job_outlives_a_killed_worker_and_its_manifest_replays(release, train, tmp_path):
    out = release.volume / "out/late"
    release.install("cpu", job={"workflow": workflow("/data/rows", 60), "tags": {"note": NOTE}})
    driver = release.start_training()
    killed = release.workers.pop()
    killed.kill()
    release.workers.append(release.node.start(killed.pod))
    trained = release.finish(driver)
    [restart] = trained["restarts"]
    assert 0 < restart["from_round"] < trained["rounds"] == 60
    saved = orchestrator.load(out)
    assert saved.manifest.provenance.tags == {"team": "forecasting", "note": NOTE}
    assert (out / "model.ubj").stat().st_uid == 10001

    flags = "job.extraArgs={--workers=2,--tracker-timeout=120}"
    release.namespace.change("--set", "job.mode=replay", "--set", flags)
    replayed = release.run_job()
    assert (replayed["identical"], replayed["model"]) == (True, trained["model"])
    assert replayed["ranks"] == 2
    assert orchestrator.load(out).manifest == saved.manifest
    assert (out / "replay/model.ubj").read_bytes() == (out / "model.ubj").read_bytes()

    skip_unless_the_same_xgboost(saved)
    (tmp_path / "late.yaml").write_text(workflow(release.volume / "rows", 60))
    undisturbed = train(workflow=tmp_path / "late.yaml")
    assert (out / "model.ubj").read_bytes() == model_bytes(undisturbed, tmp_path)


def test_a_killed_pinned_job_resumes_without_nccl_on_the_build_that_pip_installs(release, replay):
    text = f"{workflow('/data/rows', 200)}guarantee: pinned\n"
    release.install("cpu", job={"workflow": text, "out": "pinned"})
    killed = release.start_training()
    killed.kill()
    release.namespace.report_exit(killed.pod, killed.exit_code())
    trained = release.run_job()
    assert 0 < trained["resumed_from"] < 200
    assert (trained["ranks"], trained["rounds"]) == (3, 200)

    saved = orchestrator.load(release.volume / "pinned")
    provenance = saved.manifest.provenance
    assert [name for name in provenance.environment.packages if "nvidia" in name] == []
    skip_unless_the_same_xgboost(saved)
    assert {m.xgboost_build for m in provenance.machines} == {this_machine().xgboost_build}
    assert replay(release.volume / "pinned", store=release.volume / "store").identical


def test_a_job_on_s3_with_a_private_authority_signs_and_replays(
    release, bucket, authority, tmp_path
):
    to_minio = partial(socket.create_connection, ("127.0.0.1", urlsplit(bucket).port))
    release.node.enter_context(forwarding(release.node.gateway, S3_PORT, to_minio))
    options = {"endpoint_url": bucket, "region_name": "us-east-1", "verify": str(authority.ca)}
    files = s3fs.S3FileSystem(
        key=KEY,
        secret=SECRET,
        client_kwargs=options,
        skip_instance_cache=True,
        use_listings_cache=False,
    )
    files.mkdir("models")
    for file in write(table(), tmp_path / "rows", 2).iterdir():
        files.put_file(file, f"models/rows/{file.name}")
    pair = key_pair(tmp_path, "job", passphrase="sesame")
    secret = {"job.pem": pair.private.read_text(), "phrase": "sesame"}
    release.namespace.create("secrets", "signing", stringData=secret)
    signing = {"secret": "signing", "key": "job.pem", "passphraseKey": "phrase"}
    release.install("s3", job={"workflow": workflow("s3://models/rows", 5), "signing": signing})
    trained = release.run_job()
    manifest = files.cat_file("models/orchestrator/out/late/manifest.json").decode()
    assert json.loads(manifest)["provenance"]["store"] == "s3://models/orchestrator/store"
    assert (trained["ranks"], SECRET in manifest) == (3, False)

    files.get("models/orchestrator/out/late", str(tmp_path / "late"), recursive=True)
    signed = orchestrator.verify(tmp_path / "late", key=pair.public, data=False)
    assert (signed.ok, signed.signatures[0].signer) == (True, "containers/late")
    pod = release.namespace.job()["spec"]["template"]["spec"]
    assert "signing-" not in json.dumps(pod["initContainers"])

    files.rm("models/rows", recursive=True)
    release.namespace.change("--set", "job.mode=replay")
    replayed = release.run_job()
    assert (replayed["identical"], replayed["model"]) == (True, trained["model"])
    assert files.cat_file("models/orchestrator/out/late/replay/model.ubj") == files.cat_file(
        "models/orchestrator/out/late/model.ubj"
    )
    assert len(files.ls("models/orchestrator/out/late/replay/signatures")) == 1
