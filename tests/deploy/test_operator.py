"""The example for the Dask operator, against the CRDs in the operator's own package."""

import json
import sys

import pytest
from ruamel.yaml import YAML
from uv import find_uv_bin

from orchestrator.records.workflow_file import load_workflow
from tests.deploy.namespace import container
from tests.deploy.programs import DEPLOY, call, eventually, unavailable

pytestmark = pytest.mark.slow

EXAMPLE = DEPLOY / "operator/job.yaml"
PACKAGE = "dask-kubernetes==2026.3.0"
CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


@pytest.fixture(scope="module")
def crds(plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator")
    install = ("pip", "install", "--no-deps", "--python", sys.executable, "--target", folder)
    if (done := call(find_uv_bin(), *install, PACKAGE, cwd=folder)).returncode:
        unavailable(f"{PACKAGE} could not be downloaded: {done.stderr}")
    done = plane.call("kubectl", "create", "--filename", folder / CRDS / "daskjob.yaml")
    assert done.returncode == 0, done.stderr
    eventually(lambda: plane.request("/apis/kubernetes.dask.org/v1/daskjobs")[0] == 200, "the CRD")


def test_the_example_fits_the_crd_and_its_pods_are_admitted(crds, namespace, tmp_path):
    namespace.run("kubectl", "apply", "--validate=strict", "--filename", EXAMPLE.parent)
    assert namespace.get("persistentvolumeclaims", "late-storage")
    path = f"/apis/kubernetes.dask.org/v1/namespaces/{namespace.name}/daskjobs"
    stored = namespace.plane.api(f"{path}/late")["spec"]
    cluster = stored["cluster"]["spec"]
    eventually(lambda: namespace.list("serviceaccounts"), "the default service account")
    for name, part in (("job", stored["job"]), *((n, cluster[n]) for n in ("scheduler", "worker"))):
        namespace.create("pods", name, spec=part["spec"])
    namespace.create("services", "late-scheduler", spec=cluster["scheduler"]["service"])
    assert len(namespace.list("pods")) == 3
    for pod in namespace.list("pods"):
        assert "ephemeral-storage" in container(pod)["resources"]["requests"]

    text = namespace.secret("late-workflow")["workflow.yaml"]
    (tmp_path / "workflow.yaml").write_text(text)
    assert load_workflow(tmp_path / "workflow.yaml").data.path == ["/data/flights.parquet"]


def test_the_crd_refuses_a_misspelt_field(crds, namespace):
    *_, job = YAML(typ="safe").load_all(EXAMPLE.read_text().replace("replicas:", "replikas:"))
    line = ("kubectl", "create", "--namespace", namespace.name, "--validate=strict", "-f", "-")
    done = namespace.plane.call(*line, input=json.dumps(job))
    assert done.returncode != 0
    assert "replikas" in done.stderr
