"""What can be shown of the Dockerfiles with no container engine."""

import re
import sys
import tomllib

import pytest
from ruamel.yaml import YAML
from uv import find_uv_bin

from tests.deploy.programs import DEPLOY, ROOT, output

pytestmark = pytest.mark.slow


def chart_file(name):
    return YAML(typ="safe").load(DEPLOY / "chart" / name)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_an_image_has_what_the_chart_runs(device):
    text = (DEPLOY / f"images/{device}.Dockerfile").read_text()
    context = set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    copied = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", text, re.M)).split()
    assert set(copied) == context
    assert all((ROOT / name).exists() for name in copied)

    flags = re.findall(r"^RUN uv sync (.*)", text, re.M)[-1].split()
    locked = output(find_uv_bin(), "export", *flags, "--python", sys.executable, cwd=ROOT)
    packages = set(re.findall(r"^([\w-]+)==", locked, re.M))
    assert {"distributed", "xgboost", "s3fs", "jupyterlab", "bokeh"} <= packages
    assert {"securesystemslib", "cryptography"} <= packages
    assert ("dask-cuda" in packages, "pytest" in packages) == (device == "gpu", False)

    user = chart_file("values.yaml")["podSecurityContext"]
    assert f"\nUSER {user['runAsUser']}:{user['runAsGroup']}\n" in text


def test_the_default_tag_is_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert chart_file("Chart.yaml")["appVersion"] == project["version"]
