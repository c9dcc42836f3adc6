"""Values that the examples do not use, and values that are wrong."""

import json

import pytest

from tests.deploy.containers import expand, variables_of
from tests.deploy.namespace import Namespace, container, name_of
from tests.deploy.policies import admits
from tests.deploy.programs import DEPLOY

pytestmark = pytest.mark.slow

TEXT = '$(HOME) $$ `id`; {{ fail "x" }} "it\'s" <no value> \\n\t\r\n---\n  kind: 杉 😀\n\n'


def received(namespace, pod, spec=None):
    """The arguments and the variables that a container's process gets."""
    spec = spec or container(pod)
    variables = variables_of(namespace, pod, spec, "10.0.0.1")
    return [expand(word, variables) for word in spec["args"]], variables


def test_text_stays_text(namespace):
    job = {"workflow": TEXT, "tags": {"a: #b": TEXT}, "out": TEXT, "extraArgs": [TEXT, ""]}
    namespace.install("s3", {"job": job, "env": {"NOTE": TEXT}, "s3": {"secret": ""}})
    assert namespace.workflow() == TEXT
    assert container(namespace.job_pod())["command"] == ["orchestrator", "train"]
    arguments, variables = received(namespace, namespace.job_pod())
    out = f"--out=s3://models/orchestrator/{TEXT}"
    assert arguments[-4:] == [out, f"--tag=a: #b={TEXT}", TEXT, ""]
    assert variables["NOTE"] == TEXT


@pytest.mark.parametrize("mode", ["train", "replay"])
def test_the_users_text_reaches_the_pods_through_secrets_alone(mode, namespace):
    word = "sesame"
    url, flag = f"sftp://me:{word}@host/run?token={word}", f"--password={word}"
    namespace.create("secrets", "signing", stringData={"private.pem": "none"})
    values = {part: {"extraArgs": [flag]} for part in ("job", "scheduler", "workers", "notebook")}
    values["job"] |= {"mode": mode, "workflow": url, "out": url, "manifest": url}
    values["job"] |= {"tags": {"from": url}, "signing": {"secret": "signing"}}
    notes = namespace.install("cpu", values | {"env": {"PGPASSWORD": word, "HOME": f"/{word}"}})
    assert "to sftp://host/run. " in notes
    job = namespace.job_pod()
    driver = job["spec"]["initContainers"][-1]
    others = [
        namespace.pods(c, n)[0] for c, n in (("scheduler", 1), ("worker", 3), ("notebook", 1))
    ]
    for pod, spec in ((job, driver), *((pod, None) for pod in others)):
        arguments, variables = received(namespace, pod, spec)
        assert (arguments[-1], variables["PGPASSWORD"], variables["HOME"]) == (
            flag,
            word,
            "/sesame",
        )
    assert received(namespace, job)[0][0] == (url if mode == "train" else f"{url}/replay")
    readable = namespace.run("kubectl", "get", "all,configmaps,serviceaccounts,events", "-o=json")
    assert "kind" in readable
    assert word not in notes + readable


def test_a_changed_variable_restarts_the_workers(namespace):
    def template():
        return json.loads(namespace.run("kubectl", "get", "deployment/late-worker", "-o=json"))

    namespace.install("cpu", {"env": {"PGPASSWORD": "old"}})
    before = template()["spec"]["template"]
    namespace.change("--set", "job.mode=none")
    assert template()["spec"]["template"] == before
    namespace.change("--set", "env.PGPASSWORD=new")
    assert template()["spec"]["template"] != before


def test_existing_objects_and_the_longest_release_name(plane):
    namespace = Namespace(plane, "existing", release="r" * 53)
    namespace.create("serviceaccounts", "ours")
    namespace.create("secrets", "token", stringData={"token": "theirs"})
    digest, ingress = "sha256:" + "0" * 64, {"app": "ingress"}
    values = {
        "image": {"digest": digest, "pullSecrets": ["registry"]},
        "storage": {"volume": {"existingClaim": "shared"}},
        "s3": {"ca": {"secret": "authority", "key": "root.pem"}},
        "serviceAccount": {"existing": "ours"},
        "job": {"mode": "replay", "manifest": "s3://old/manifest.json", "deadlineSeconds": 2000000},
        "workers": {"nodeSelector": {"pool": "big"}, "podLabels": {"team": "ours"}},
        "notebook": {"tokenSecret": "token", "existingClaim": "notes"},
        "networkPolicy": {"allowToNotebook": [{"podSelector": {"matchLabels": ingress}}]},
        "env": {"AWS_EC2_METADATA_DISABLED": "TRUE"},
        "extraEnvFrom": [{"secretRef": {"name": "more"}}],
        "extraVolumes": [{"name": "rows", "persistentVolumeClaim": {"claimName": "rows"}}],
        "extraVolumeMounts": [{"name": "rows", "mountPath": "/rows", "readOnly": True}],
    }
    namespace.install("cpu", values)
    worker, job = namespace.pods("worker", 3)[0], namespace.job_pod()
    [notebook], [scheduler] = namespace.pods("notebook"), namespace.pods("scheduler")
    for pod in (worker, job, notebook):
        spec, main = pod["spec"], container(pod)
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in main["volumeMounts"]}
        assert mounted["/data"]["persistentVolumeClaim"]["claimName"] == "shared"
        assert mounted["/rows"]["persistentVolumeClaim"]["claimName"] == "rows"
        assert mounted["/etc/orchestrator/ca"]["secret"]["items"][0]["key"] == "root.pem"
        assert main["image"] == f"registry.example.com/orchestrator@{digest}"
        assert main["envFrom"] == values["extraEnvFrom"]
        assert received(namespace, pod)[1]["AWS_EC2_METADATA_DISABLED"] == "TRUE"
        assert (spec["serviceAccountName"], spec["imagePullSecrets"]) == (
            "ours",
            [{"name": "registry"}],
        )
    assert mounted["/notebooks"]["persistentVolumeClaim"]["claimName"] == "notes"
    assert container(notebook)["env"][0]["valueFrom"]["secretKeyRef"]["name"] == "token"
    assert "s3://old/manifest.json" in received(namespace, job)[0]
    assert namespace.job()["spec"]["activeDeadlineSeconds"] == 2_000_000
    assert worker["spec"]["nodeSelector"] == {"pool": "big"}
    assert worker["metadata"]["labels"]["team"] == "ours"
    assert admits(namespace, notebook["metadata"]["labels"], 8888, ingress)
    assert not admits(namespace, scheduler["metadata"]["labels"], 8786, ingress)
    assert namespace.list("persistentvolumeclaims") == []
    assert [name_of(s) for s in namespace.list("secrets") if "token" in s["data"]] == ["token"]


def test_a_cluster_alone_needs_no_workflow(namespace):
    namespace.install(
        "s3", {"job": {"mode": "none", "workflow": ""}, "notebook": {"enabled": True}}
    )
    assert "--ServerApp.root_dir=/notebooks" in container(namespace.pods("notebook")[0])["args"]
    assert namespace.list("jobs") == []


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"worker": {"replicas": 2}}, "worker"),
        ({"image": {"repository": ""}}, "repository"),
        ({"workers": {"replicas": 0}}, "replicas"),
        ({"workers": {"device": "gpu"}}, "device"),
        ({"workers": {"resources": {"limits": {"memory": None}}}}, "memory"),
        ({"job": {"workflow": {"rounds": 3}}}, "workflow"),
        ({"job": {"workflow": ""}}, "--set-file job.workflow=FILE"),
        ({"monitor": {"drift": {"schedule": "@daily"}}}, "monitor.drift.data"),
        ({"monitor": {"replay": {"schedule": "@daily"}}}, "replay"),
        ({"storage": {"url": "s3://key:secret@bucket"}}, "url"),
        ({"storage": {"url": "s3://bucket/store?token=secret"}}, "url"),
        ({"s3": {"endpoint": "https://host?token=secret"}}, "endpoint"),
        ({"s3": {"ca": {"secret": "another"}}}, "not both"),
        ({"serviceAccount": {"existing": "a", "annotations": {"b": "c"}}}, "serviceAccount"),
        ({"networkPolicy": {"allowToNotebook": [{}]}}, "allowToNotebook"),
        ({"networkPolicy": {"allowToScheduler": [{"podSelector": {"app": "hub"}}]}}, "podSelector"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named, plane):
    files = ("--values", DEPLOY / "examples/s3.yaml", "--values", "-")
    done = plane.call("helm", "template", DEPLOY / "chart", *files, input=json.dumps(values))
    assert done.returncode != 0
    assert named in done.stderr
