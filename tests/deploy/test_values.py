"""Values that the examples do not use, and values that are wrong."""

import json

import pytest

from tests.deploy.containers import expand
from tests.deploy.namespace import Namespace, container
from tests.deploy.policies import admits
from tests.deploy.programs import DEPLOY

pytestmark = pytest.mark.slow

TEXT = '$(HOME) $$ `id`; {{ fail "x" }} "it\'s" <no value> \\n\t\r\n---\n  kind: 杉 😀\n\n'


def test_text_stays_text(namespace):
    job = {"workflow": TEXT, "tags": {"a: #b": TEXT}, "out": TEXT, "extraArgs": [TEXT]}
    namespace.install("s3", {"job": job, "env": {"NOTE": TEXT}})
    [files] = namespace.list("configmaps")
    assert files["data"]["workflow.yaml"] == TEXT
    driver = container(namespace.job_pod())
    assert driver["command"] == ["orchestrator", "train"]
    seen = [expand(word, {"HOME": "/tmp"}) for word in driver["args"]]
    assert {f"--tag=a: #b={TEXT}", f"--out=s3://models/orchestrator/{TEXT}", TEXT} <= set(seen)
    [note] = [entry["value"] for entry in driver["env"] if entry["name"] == "NOTE"]
    assert expand(note, {"HOME": "/tmp"}) == TEXT


def test_existing_objects_and_the_longest_release_name(plane):
    namespace = Namespace(plane, "existing", release="r" * 53)
    namespace.create("serviceaccounts", "ours")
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
        assert {"name": "AWS_EC2_METADATA_DISABLED", "value": "TRUE"} in main["env"]
        assert (spec["serviceAccountName"], spec["imagePullSecrets"]) == (
            "ours",
            [{"name": "registry"}],
        )
    assert mounted["/notebooks"]["persistentVolumeClaim"]["claimName"] == "notes"
    assert container(notebook)["env"][0]["valueFrom"]["secretKeyRef"]["name"] == "token"
    assert container(job)["args"][0] == "s3://old/manifest.json"
    assert namespace.job()["spec"]["activeDeadlineSeconds"] == 2_000_000
    assert worker["spec"]["nodeSelector"] == {"pool": "big"}
    assert worker["metadata"]["labels"]["team"] == "ours"
    assert admits(namespace, notebook["metadata"]["labels"], 8888, ingress)
    assert not admits(namespace, scheduler["metadata"]["labels"], 8786, ingress)
    assert namespace.list("persistentvolumeclaims") == []
    assert {secret["type"] for secret in namespace.list("secrets")} == {"helm.sh/release.v1"}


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
        ({"storage": {"url": "s3://key:secret@bucket"}}, "url"),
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
