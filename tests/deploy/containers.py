"""Running Pods' containers with podman, in place of a kubelet.

A container gets what its Pod says: the command, variables, user, capabilities, mounts and memory
limit. Each pod and each Service has a network namespace, with no route out of their network.
"""

import json
import math
import os
import re
import secrets
import signal
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from dask.utils import parse_bytes

from tests.deploy.images import PODMAN, RUN
from tests.deploy.namespace import container, matches, name_of
from tests.deploy.network import NETWORK, forwarding, inside, path_of
from tests.deploy.programs import eventually, output, request, running
from tests.hosts.namespaces import Host, network


def expand(text, variables):
    """Kubernetes' rule: $(NAME) is a variable if there is one, and $$ is $."""

    def replace(found):
        return "$" if found[1] is None else variables.get(found[1], found[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replace, text)


def variables_of(namespace, pod, spec, address=None):
    """A container's environment, as a kubelet would resolve it."""
    variables = {}
    for entry in spec.get("env", []):
        match entry.get("valueFrom"):
            case None:
                value = expand(entry["value"], variables)
            case {"fieldRef": {"fieldPath": "metadata.name"}}:
                value = name_of(pod)
            case {"fieldRef": {"fieldPath": "status.podIP"}}:
                value = address
            case {"resourceFieldRef": {"resource": resource, "divisor": "1"}}:
                section, name = resource.split(".")
                amount = spec["resources"][section][name]
                milli = amount.endswith("m")
                value = str(math.ceil(int(amount[:-1]) / 1000) if milli else parse_bytes(amount))
            case {"secretKeyRef": {"name": name, "key": key, **rest}}:
                if key not in (secret := namespace.secret(name)) and rest.get("optional"):
                    continue
                value = secret[key]
            case other:
                raise ValueError(f"This node cannot resolve {other}")
        variables[entry["name"]] = value
    return variables


def _port(spec, port):
    return {entry["name"]: entry["containerPort"] for entry in spec["ports"]}.get(port, port)


def _confinement(pod, spec):
    """podman's flags for the two security contexts. Its seccomp profile is a runtime's default."""
    match pod["spec"]["securityContext"] | spec["securityContext"]:
        case {
            "runAsUser": user,
            "runAsGroup": group,
            "fsGroup": volume_group,
            "allowPrivilegeEscalation": may_escalate,
            "readOnlyRootFilesystem": is_read_only,
            "capabilities": {"drop": dropped},
            "seccompProfile": {"type": "RuntimeDefault"},
        }:
            return [
                f"--user={user}:{group}",
                f"--group-add={volume_group}",
                f"--read-only={is_read_only}",
                "--read-only-tmpfs=false",
                *(f"--cap-drop={capability}" for capability in dropped),
                *([] if may_escalate else ["--security-opt=no-new-privileges"]),
            ]
        case other:
            raise ValueError(f"This node cannot apply {other}")


class Place(NamedTuple):
    host: Host
    address: str

    def connect(self, address):
        with inside(self.host):
            return socket.create_connection(address)


@dataclass
class Container:
    name: str
    pod: dict
    spec: dict
    address: str
    gateway: Host
    podman: Popen
    log: Path

    @property
    def pid(self):
        return int(self.log.with_suffix(".pid").read_text())

    @property
    def scratch(self):
        """The folder that it has as /tmp."""
        return self.log.with_name("scratch")

    def assert_running(self):
        assert self.podman.poll() is None, self.log.read_text()

    def exit_code(self):
        return self.podman.wait(600)

    def kill(self):
        """As for lack of memory. The kernel kills the container's other processes too."""
        os.kill(self.pid, signal.SIGKILL)
        assert self.exit_code() == 128 + signal.SIGKILL

    def execute(self, *line):
        return output(PODMAN, "exec", self.name, *line)

    def request(self, path, port="http", **options):
        with inside(self.gateway):
            return request(f"http://{self.address}:{_port(self.spec, port)}{path}", **options)

    def answers(self, probe):
        self.assert_running()
        target = self.spec[probe]["httpGet"]
        return self.request(target["path"], target["port"])[0] == 200

    def wait_until_ready(self):
        eventually(lambda: self.answers("startupProbe"), self.log.read_text, 300)

    def remove(self):
        if self.podman.poll() is None:
            output(PODMAN, "rm", "--force", "--ignore", "--time=0", self.name)


class Node(ExitStack):
    def __init__(self, namespace, folder):
        super().__init__()
        self._namespace, self._folder, self._places = namespace, folder, {}
        self._network = self.enter_context(network(folder, "pods"))
        self.gateway = self._place("gateway").host

    def claim(self, name):
        self._namespace.get("persistentvolumeclaims", name)
        (folder := self._folder / "claims" / name).mkdir(parents=True, exist_ok=True)
        return folder

    def expose(self, started):
        """Open the Services that select a pod: their declared ports, and no others, lead to it."""
        started.wait_until_ready()
        for service in self._namespace.list("services"):
            if matches(service["spec"]["selector"], started.pod["metadata"]["labels"]):
                place = self._place(name_of(service))
                for port in service["spec"]["ports"]:
                    target = started.address, _port(started.spec, port["targetPort"])
                    connect = partial(place.connect, target)
                    self.enter_context(forwarding(place.host, port["port"], connect))

    def start(self, pod, spec=None):
        """Start a container. Started again, it has the same address and volumes."""
        spec, place = spec or container(pod), self._place(name_of(pod))
        name = f"{spec['name']}-{secrets.token_hex(4)}"
        variables = variables_of(self._namespace, pod, spec, place.address)
        (folder := self._folder / name_of(pod)).mkdir(exist_ok=True)
        log = folder / f"{spec['name']}.log"
        line = [
            *(*RUN, f"--name={name}", f"--pidfile={log.with_suffix('.pid')}"),
            *(f"--network=ns:{path_of(place.host)}", f"--hostname={name_of(pod)}", "--dns=none"),
            *(f"--add-host={host}:{address}" for host, address in self._hosts(pod).items()),
            *_confinement(pod, spec),
            f"--memory={parse_bytes(spec['resources']['limits']['memory'])}",
            *(f"--volume={self._mount(pod, mount)}" for mount in spec["volumeMounts"]),
            *(f"--env={name}={value}" for name, value in variables.items()),
            f"--workdir={spec['workingDir']}",
            f"--entrypoint={json.dumps([expand(word, variables) for word in spec['command']])}",
            spec["image"],
            *(expand(word, variables) for word in spec["args"]),
        ]
        podman = self.enter_context(running(line, log))
        started = Container(name, pod, spec, place.address, self.gateway, podman, log)
        self.callback(started.remove)
        return started

    def start_job(self):
        """The Job's next pod, once its init containers have run."""
        pod = self._namespace.job_pod()
        for spec in pod["spec"]["initContainers"]:
            step = self.start(pod, spec)
            assert step.exit_code() == 0, step.log.read_text()
        return self.start(pod)

    def _place(self, name):
        if name not in self._places:
            address = f"{NETWORK}.{len(self._places) + 1}"
            self._places[name] = Place(self._network.host(name, pods=address), address)
        return self._places[name]

    def _hosts(self, pod):
        """The addresses that a kubelet and the cluster's DNS would give, by name."""
        services = map(name_of, self._namespace.list("services"))
        names = {f"{service}.{self._namespace.name}.svc": service for service in services}
        names[name_of(pod)] = name_of(pod)
        return {host: self._place(name).address for host, name in names.items()}

    def _mount(self, pod, mount):
        """Fill a volume, which belongs to root and the pod's fsGroup, and say how to mount it."""
        [volume] = [volume for volume in pod["spec"]["volumes"] if volume["name"] == mount["name"]]
        if claim := volume.get("persistentVolumeClaim"):
            folder = self.claim(claim["claimName"])
        else:
            (folder := self._folder / name_of(pod) / volume["name"]).mkdir(exist_ok=True)
        os.chown(folder, 0, pod["spec"]["securityContext"]["fsGroup"])
        folder.chmod(0o2775)
        for name, text in self._files(volume).items():
            (folder / name).write_text(text)
            (folder / name).chmod((volume.get("configMap") or volume["secret"])["defaultMode"])
        return f"{folder}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"

    def _files(self, volume):
        if source := volume.get("configMap"):
            files = self._namespace.get("configmaps", source["name"])["data"]
        elif source := volume.get("secret"):
            files = self._namespace.secret(source["secretName"])
        else:
            return {}
        return {item["path"]: files[item["key"]] for item in source.get("items", [])} or files
