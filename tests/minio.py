"""A real S3 server on loopback."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest

KEY, SECRET = "testkey", "testsecret123"


def unavailable(reason):
    """Skip the test, unless the services are meant to be there."""
    (pytest.fail if os.environ.get("ORCHESTRATOR_REQUIRE_SERVICES") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def client_environment(address):
    """With all of these set, no client looks anywhere else for keys or a server."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def server_environment(folder):
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    quiet = ("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE")
    return settings | dict.fromkeys(quiet, "off")


class Minio:
    def __init__(self, folder, authority=None):
        """With an `Authority`, whose files lie in `folder`, it speaks TLS."""
        self._program, self._folder = program("minio"), folder
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.environment = client_environment(self._address)
        self._trust = authority and authority.trust
        if authority:
            self.environment["AWS_ENDPOINT_URL"] = f"https://{self._address}"
            self.environment["AWS_CA_BUNDLE"] = str(authority.ca)

    def start(self):
        settings = server_environment(self._folder)
        line = [
            self._program,
            "server",
            self._folder / "data",
            "--address",
            self._address,
            "--quiet",
            f"--certs-dir={self._folder}",
        ]
        self._process = subprocess.Popen(
            line, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._trust)
        )
        for _ in range(300):
            try:
                direct.open(self.environment["AWS_ENDPOINT_URL"] + "/minio/health/cluster").close()
                return
            except OSError as error:
                getattr(error, "close", lambda: None)()
                time.sleep(0.1)
        pytest.fail("minio did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()
