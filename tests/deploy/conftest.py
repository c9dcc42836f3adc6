import secrets
import sys

import pytest

from tests.deploy.certificates import Authority
from tests.deploy.control_plane import PROGRAMS, control_plane
from tests.deploy.images import built
from tests.deploy.namespace import Namespace
from tests.deploy.programs import require, unavailable


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    require("openssl")
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="package")
def plane(tmp_path_factory, authority):
    if sys.platform != "linux":
        unavailable("kube-apiserver needs Linux")
    require(*PROGRAMS)
    with control_plane(tmp_path_factory.mktemp("kubernetes"), authority) as started:
        yield started


@pytest.fixture(scope="package")
def image():
    return built("cpu")


@pytest.fixture
def namespace(plane):
    return Namespace(plane, f"test-{secrets.token_hex(4)}")
