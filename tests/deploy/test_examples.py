"""Each example, installed in a real API server. A release with no Pods also counts as deployed."""

import pytest

from orchestrator.records.workflow_file import load_workflow
from tests.deploy.namespace import COMPONENT, Namespace, container, name_of
from tests.deploy.policies import admits
from tests.deploy.programs import DEPLOY, eventually

pytestmark = pytest.mark.slow

PODS = {
    "cpu": {"scheduler": 1, "worker": 3, "job": 1, "notebook": 1},
    "gpu": {"scheduler": 1, "worker": 2, "job": 1},
    "s3": {"scheduler": 1, "worker": 3, "job": 1},
}
HUB_USER = {"component": "singleuser-server"}


@pytest.fixture(scope="module")
def installed(plane):
    """For each example, its namespace and one Pod of each component."""
    assert {file.stem for file in (DEPLOY / "examples").iterdir()} == set(PODS)
    found = {}
    for example, counts in PODS.items():
        namespace = Namespace(plane, f"example-{example}")
        namespace.install(example)
        found[example] = namespace, {c: namespace.pods(c, n)[0] for c, n in counts.items()}
    return found


def variables(pod):
    return {entry["name"]: entry.get("value", entry) for entry in container(pod)["env"]}


def claims(pod):
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"]["volumes"])
    return [source["claimName"] for source in sources if source]


def test_the_namespace_refuses_a_pod_that_runs_as_root(namespace):
    namespace.install("cpu", {"podSecurityContext": {"runAsNonRoot": False, "runAsUser": 0}})
    eventually(lambda: 'violates PodSecurity "restricted' in namespace.events(), namespace.events)
    assert namespace.list("pods") == []


@pytest.mark.parametrize("example", PODS)
def test_every_pod_is_admitted_and_confined(example, installed):
    namespace, pods = installed[example]
    assert len(namespace.list("pods")) == sum(PODS[example].values())
    assert {service["spec"]["type"] for service in namespace.list("services")} == {"ClusterIP"}
    for component, pod in pods.items():
        spec = pod["spec"]
        assert spec["securityContext"]["runAsUser"] == 10001
        assert not any("projected" in volume for volume in spec["volumes"])  # no API token
        for each in (*spec.get("initContainers", []), *spec["containers"]):
            assert each["image"] == container(pods["scheduler"])["image"]
            assert each["securityContext"]["readOnlyRootFilesystem"]
            assert {"cpu", "memory", "ephemeral-storage"} <= each["resources"]["requests"].keys()
            assert "memory" in each["resources"]["limits"]
        if component != "job":
            assert {"startupProbe", "readinessProbe", "livenessProbe"} <= container(pod).keys()


@pytest.mark.parametrize("example", PODS)
def test_the_workflow_is_valid(example, installed, tmp_path):
    namespace, pods = installed[example]
    (tmp_path / "workflow.yaml").write_text(namespace.workflow())
    [path] = load_workflow(tmp_path / "workflow.yaml").data.path
    assert path.startswith("/data/" if claims(pods["worker"]) else "s3://")


@pytest.mark.parametrize("example", PODS)
def test_only_the_release_and_the_allow_list_are_admitted(example, installed):
    namespace, pods = installed[example]
    labels = {component: pod["metadata"]["labels"] for component, pod in pods.items()}
    other_release = labels["job"] | {"app.kubernetes.io/instance": "other"}
    for component, target in labels.items():
        assert admits(namespace, target, 40123, labels["worker"])
        for port in (8786, 8787, 8888, 40123):
            assert not admits(namespace, target, port, {})
            assert not admits(namespace, target, port, other_release)
            assert not admits(namespace, target, port, labels["job"], "elsewhere")
            assert not admits(namespace, target, port, {"component": "proxy"}, "jupyterhub")
            listed = (example, component) == ("s3", "scheduler") and port in (8786, 8787)
            assert admits(namespace, target, port, HUB_USER, "jupyterhub") == listed


def test_the_volume_is_shared_by_the_pods_that_read_data(installed):
    namespace, pods = installed["cpu"]
    [claim] = namespace.list("persistentvolumeclaims")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for component, pod in pods.items():
        assert claims(pod) == ([] if component == "scheduler" else [name_of(claim)])


def test_s3_keys_are_referred_to_and_the_scheduler_has_none(installed):
    namespace, pods = installed["s3"]
    assert namespace.list("persistentvolumeclaims") == []
    for component in ("worker", "job"):
        key = variables(pods[component])["AWS_SECRET_ACCESS_KEY"]
        assert key["valueFrom"]["secretKeyRef"]["name"] == "s3-keys"
    assert not [name for name in variables(pods["scheduler"]) if name.startswith("AWS")]


def test_gpu_workers_have_one_gpu_each_and_the_service_accounts_role(installed):
    namespace, pods = installed["gpu"]
    for pod in namespace.list("pods"):
        is_worker = pod["metadata"]["labels"][COMPONENT] == "worker"
        gpus = container(pod)["resources"]["limits"].get("nvidia.com/gpu")
        assert gpus == ("1" if is_worker else None)
        account = namespace.get("serviceaccounts", pod["spec"]["serviceAccountName"])
        assert "eks.amazonaws.com/role-arn" in account["metadata"]["annotations"]
    assert container(pods["worker"])["command"] == ["dask", "cuda", "worker"]
    assert "AWS_ACCESS_KEY_ID" not in variables(pods["worker"])
    assert {"--device=cuda", "--workers=2"} <= set(container(pods["job"])["args"])
