"""A real Kubernetes control plane on loopback. It has no node, so its Pods stay Pending."""

import json
import os
import secrets
from contextlib import ExitStack, contextmanager

from tests.deploy.programs import call, eventually, free_ports, request, running

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm")
_CONTROLLERS = "deployment,replicaset,job,serviceaccount,garbagecollector"


class ControlPlane:
    def __init__(self, folder, authority, port):
        self.url, self.token = f"https://127.0.0.1:{port}", secrets.token_hex(16)
        self.config, self._trust = folder / "kubeconfig", authority.trust
        server = {"server": self.url, "certificate-authority": str(authority.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.touch(0o600)
        self.config.write_text(json.dumps(config))
        # Nothing of the user's own settings, which could name another cluster.
        self._env = {"PATH": os.environ["PATH"], "HOME": folder, "KUBECONFIG": self.config}

    def call(self, *line, **options):
        return call(*line, env=self._env, **options)

    def request(self, path, method="GET", body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        return request(self.url + path, self._trust, method=method, headers=headers, data=data)

    def api(self, path, method="GET", body=None):
        status, reply = self.request(path, method, body)
        assert status in (200, 201), reply
        return json.loads(reply)


@contextmanager
def control_plane(folder, authority):
    client, peer, port = free_ports(3)
    client, peer = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    plane = ControlPlane(folder, authority, port)
    (tokens := folder / "tokens.csv").write_text(f"{plane.token},admin,1,system:masters\n")
    with ExitStack() as stack:

        def start(program, *flags):
            log = folder / f"{program}.log"
            return stack.enter_context(running([program, *flags], log, env={"PATH": path})), log

        path = os.environ["PATH"]
        start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        server, log = start(
            "kube-apiserver",
            f"--etcd-servers={client}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={authority.certificate}",
            f"--tls-private-key-file={authority.key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--service-account-issuer={plane.url}",
            f"--service-account-key-file={authority.key}",
            f"--service-account-signing-key-file={authority.key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
        )

        def is_ready():
            assert server.poll() is None, log.read_text()
            return plane.request("/readyz")[0] == 200

        eventually(is_ready, log.read_text)
        start(
            "kube-controller-manager",
            f"--kubeconfig={plane.config}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            f"--controllers={_CONTROLLERS}",
        )
        yield plane
