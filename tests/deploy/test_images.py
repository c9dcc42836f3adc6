"""The images by themselves. test_containers.py runs the chart on the CPU image."""

import json
import tomllib

import pytest
from ruamel.yaml import YAML

from tests.deploy.images import PODMAN, RUN, built
from tests.deploy.programs import DEPLOY, ROOT, call, output
from tests.generated import table

pytestmark = pytest.mark.slow

CONFINED = (*RUN, "--network=none", "--read-only", "--cap-drop=all")
PACKAGES = "from importlib import metadata; print(*(d.name for d in metadata.distributions()))"


def chart_file(name):
    return YAML(typ="safe").load(DEPLOY / "chart" / name)


def checked_packages(image):
    """Check what both images must have, and return the names of this one's packages."""
    [config] = json.loads(output(PODMAN, "image", "inspect", image))
    user = chart_file("values.yaml")["podSecurityContext"]
    assert config["User"] == f"{user['runAsUser']}:{user['runAsGroup']}"
    packages = set(output(*CONFINED, image, "python", "-c", PACKAGES).lower().split())
    assert {"s3fs", "jupyterlab", "bokeh", "securesystemslib", "cryptography"} <= packages
    assert packages.isdisjoint({"pytest", "uv"})
    return packages


def test_the_cpu_image_has_bytecode_and_nothing_for_gpus_or_tests(image):
    assert [name for name in checked_packages(image) if "nvidia" in name or "cuda" in name] == []
    files = output(*CONFINED, image, "find", "/opt/orchestrator", "-name", "*.py*")
    assert "/pandas/tests/" not in files
    assert "/pandas/__pycache__/" in files
    assert "/orchestrator/cli/__pycache__/" in files


def test_the_gpu_image_refuses_to_train_without_a_gpu(tmp_path):
    """No container here is given one, whatever the machine has."""
    image = built("gpu")
    assert {"dask-cuda", "cupy-cuda13x", "nvidia-cuda-runtime"} <= checked_packages(image)
    table(300)[["x", "value"]].to_parquet(rows := tmp_path / "rows.parquet")
    train = ("orchestrator", "train", "/rows.parquet", "--label=value", "--device=cuda")
    done = call(*CONFINED, f"--volume={rows}:/rows.parquet:ro", image, *train, "--out=out")
    assert done.returncode == 3, done.stderr
    assert "there is no usable GPU" in done.stderr


def test_the_default_tag_is_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert chart_file("Chart.yaml")["appVersion"] == project["version"]
