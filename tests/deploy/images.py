"""Building the real Dockerfiles with podman."""

import os
import subprocess
import sys

from tests.deploy.programs import ROOT, require, unavailable

PODMAN = ROOT / ".ci/podman"
# podman's own limits can be higher than its caller may grant.
LIMITS = ("--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096")
RUN = (PODMAN, "run", "--rm", "--pull=never", "--http-proxy=false", *LIMITS)


def built(device):
    """The image's name. It is built again only if its sources have changed."""
    require("podman", "runc", "mmdebstrap")
    if sys.platform != "linux" or os.geteuid():
        unavailable("building an image needs Linux and root")
    done = subprocess.run([ROOT / ".ci/image", device], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
