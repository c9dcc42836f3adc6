"""The chart's containers, run as processes: from `helm install` to a replayed manifest.

One scheduler and three workers serve all of these tests, as starting them is most of the cost.
"""

import base64
import json
import os
import shutil
import ssl
from dataclasses import dataclass
from hashlib import sha1
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import s3fs
from distributed import Client

import orchestrator
from tests.clusters import model_bytes
from tests.deploy.namespace import Namespace, container
from tests.deploy.node import Container, Node
from tests.deploy.programs import eventually, free_ports, request, require, running
from tests.generated import FEATURES, table, write
from tests.keys import key_pair
from tests.minio import KEY, SECRET

pytestmark = pytest.mark.slow

WORKFLOW = f"""\
data: {{path: PATH, label: value, features: {FEATURES}}}
validation: {{fraction: 0.2}}
params: {{max_depth: 3, subsample: 0.7, eta: 1e-1}}
guard: off
rounds: ROUNDS
"""
NOTE = '$(HOME) $$ `id` {{ .Release.Name }} "it\'s" <no value>\n---\n杉'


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

    def run_job(self):
        driver = self.node.start_job()
        assert driver.exit_code() == 0, driver.log.read_text()
        self.namespace.report_exit(driver.pod, 0)
        assert self.namespace.job_outcome()[0] == "Complete"
        log = driver.log.with_name("driver.log").read_text()  # a signer may have run after it
        [summary] = [line for line in log.splitlines() if line.startswith("{")]
        return json.loads(summary)

    def client(self):
        address = self.node.hosts[f"late-scheduler.{self.namespace.name}.svc"]
        return Client(f"tcp://{address}:8786", set_as_default=False)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory, authority):
    """MinIO with a certificate of the private authority. Gives its URL."""
    require("minio")
    folder, [port] = tmp_path_factory.mktemp("minio"), free_ports(1)
    (certificates := folder / "certificates").mkdir()
    for file in (authority.certificate, authority.key):
        (certificates / file.name).write_bytes(file.read_bytes())
    env = {"PATH": os.environ["PATH"], "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    env |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    line = ["minio", "server", folder / "data", f"--address=127.0.0.1:{port}"]
    line += [f"--certs-dir={certificates}", "--quiet"]
    url, log = f"https://127.0.0.1:{port}", folder / "log"
    with running(line, log, env=env | {"HOME": folder}):
        health = f"{url}/minio/health/cluster"
        eventually(lambda: request(health, authority.trust)[0] == 200, log.read_text)
        assert "CERTIFICATE_VERIFY_FAILED" in request(health, ssl.create_default_context())[1]
        yield url


def lend_kernels(worker):
    """Fill its numba cache with what earlier tests compiled. That only saves time."""
    cache = Path(psutil.Process(worker.process.pid).environ()["NUMBA_CACHE_DIR"])
    assert cache.is_relative_to(worker.log.parent / "scratch")
    for file in Path(orchestrator.__file__).parent.glob("**/__pycache__/*.nb[ci]"):
        layer = file.parents[1]
        folder = cache / f"{layer.name}_{sha1(bytes(layer)).hexdigest()}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)


@pytest.fixture(scope="module")
def release(plane, authority, bucket, tmp_path_factory):
    namespace = Namespace(plane, "processes")
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    namespace.create("secrets", "s3-keys", stringData=keys)
    namespace.create("configmaps", "s3-ca", data={"ca.crt": authority.ca.read_text()})
    values = {
        "s3": {
            "endpoint": bucket,
            "region": "us-east-1",
            "secret": "s3-keys",
            "ca": {"configMap": "s3-ca"},
        },
        "workers": {
            "resources": {
                "requests": {"cpu": "500m", "memory": "2Gi"},
                "limits": {"memory": "2Gi"},
            },
        },
        # The containers run as whoever runs the tests, which in CI is often root.
        "notebook": {"extraArgs": ["--allow-root"]},
    }
    namespace.install("cpu", values)
    with Node(namespace, tmp_path_factory.mktemp("node")) as node:
        scheduler = node.start(namespace.pods("scheduler")[0])
        workers = [node.start(pod) for pod in namespace.pods("worker", 3)]
        node.expose(scheduler)
        for worker in workers:
            worker.wait_until_ready()
            lend_kernels(worker)
        yield Release(namespace, node, values, scheduler, workers)


def assert_healthy_and_on_loopback(started):
    assert started.answers("readinessProbe")
    assert started.answers("livenessProbe")
    parent = psutil.Process(started.process.pid)
    sockets = [s for p in (parent, *parent.children(recursive=True)) for s in p.net_connections()]
    listening = {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
    assert started.address in listening
    assert all(ip_address(address).is_loopback for address in listening)


def test_workers_take_their_pods_names_and_limits_and_never_pause(release):
    for started in (release.scheduler, *release.workers):
        assert_healthy_and_on_loopback(started)
    with release.client() as client:
        client.wait_for_workers(3, timeout=120)
        found = client.run(
            lambda dask_worker: (
                dask_worker.name,
                dask_worker.ip,
                dask_worker.state.nthreads,
                dask_worker.memory_manager.memory_limit,
                dask_worker.memory_manager.memory_pause_fraction,
                "/scratch/" in dask_worker.local_directory,
            )
        )
    assert set(found.values()) == {
        (worker.pod["metadata"]["name"], worker.address, 1, 2**31, False, True)
        for worker in release.workers
    }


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
    assert_healthy_and_on_loopback(notebook)
    secret = release.namespace.get("secrets", "late-notebook")
    token = base64.b64decode(secret["data"]["token"]).decode()
    (release.node.claim("late-storage") / "note.txt").write_text("on the volume")
    file = notebook.url("http", "/api/contents/note.txt")
    assert request(file)[0] == 403
    assert request(file, headers={"Authorization": "token wrong"})[0] == 403
    status, reply = request(file, headers={"Authorization": f"token {token}"})
    assert (status, json.loads(reply)["content"]) == (200, "on the volume")
    assert token not in notebook.log.read_text()


def test_a_killed_job_resumes_on_the_volume_and_its_manifest_replays(release, tmp_path):
    volume = release.node.claim("late-storage")
    rows = write(table(), volume / "rows", 3)
    job = {"workflow": workflow("/data/rows", 60), "tags": {"note": NOTE}}
    release.install("cpu", job=job)

    def checkpoint_early():
        from orchestrator.training import monitor as monitoring

        monitoring.CHECKPOINT_SECONDS *= 0  # after the first round, not after five seconds

    with release.client() as client:
        client.wait_for_workers(3, timeout=120)
        client.run(checkpoint_early)
    killed = release.node.start_job()

    def has_checkpoint():
        assert killed.process.poll() is None, killed.log.read_text()
        return list(volume.glob("store/checkpoints/*/*.zip"))

    eventually(has_checkpoint, killed.log.read_text, pause=0.005)
    killed.process.kill()
    release.namespace.report_exit(killed.pod, 128 - killed.exit_code())
    trained = release.run_job()
    assert 0 < trained["resumed_from"] < 60
    assert (trained["ranks"], trained["rounds"]) == (3, 60)

    saved = orchestrator.load(volume / "out/late")
    assert saved.manifest.provenance.tags == {"team": "forecasting", "note": NOTE}
    (tmp_path / "late.yaml").write_text(workflow(rows, 60))
    with release.client() as client:
        undisturbed = orchestrator.train(
            workflow=tmp_path / "late.yaml", client=client, workers=1, store=tmp_path / "store"
        )
    assert (volume / "out/late/model.ubj").read_bytes() == model_bytes(undisturbed, tmp_path)

    flags = "job.extraArgs={--workers=2,--tracker-timeout=120}"
    release.namespace.change("--set", "job.mode=replay", "--set", flags)
    replayed = release.run_job()
    assert (replayed["identical"], replayed["model"]) == (True, trained["model"])
    assert replayed["ranks"] == 2
    assert orchestrator.load(volume / "out/late").manifest == saved.manifest
    assert orchestrator.load(volume / "out/late/replay").digest == trained["model"]


def test_a_job_on_s3_with_a_private_authority_signs_and_replays(
    release, bucket, authority, tmp_path
):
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
    assert (signed.ok, signed.signatures[0].signer) == (True, "processes/late")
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
