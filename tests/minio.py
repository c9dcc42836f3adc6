"""A real S3 server on loopback."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest

KEY, SECRET = "testkey", "testsecret123"


class Minio:
    def __init__(self, folder):
        self._program, self._folder = shutil.which("minio"), folder
        if not self._program and os.environ.get("ORCHESTRATOR_REQUIRE_SERVICES"):
            pytest.fail("minio is not on PATH")
        if not self._program:
            pytest.skip("minio is not on PATH")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        # With all of these set, no client looks anywhere else for keys or a server.
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{self._address}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        settings = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "HOME": str(self._folder),
        }
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        line = [
            self._program,
            "server",
            self._folder / "data",
            "--address",
            self._address,
            "--quiet",
        ]
        self._process = subprocess.Popen(
            line, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(300):
            try:
                direct.open(f"http://{self._address}/minio/health/cluster").close()
                return
            except OSError as error:
                getattr(error, "close", lambda: None)()
                time.sleep(0.1)
        pytest.fail("minio did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()
