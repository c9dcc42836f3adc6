"""Running Pods' containers as local processes, in place of a kubelet.

A container gets its own command, variables and mounted files. Only places are changed: each pod
and Service has a loopback address of its own, and each mount is a folder.
"""

import base64
import itertools
import math
import os
import re
import secrets
import sysconfig
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from dask.utils import parse_bytes

from tests.deploy.forwarding import forwarding
from tests.deploy.namespace import container, matches, name_of
from tests.deploy.programs import eventually, request, running

# What an image provides. There are more threads than cores here, and OpenMP's idle ones would spin.
_IMAGE = {"PATH": f"{sysconfig.get_path('scripts')}:{os.defpath}", "OMP_WAIT_POLICY": "passive"}


def expand(text, variables):
    """Kubernetes' rule: $(NAME) is a variable if there is one, and $$ is $."""

    def replace(found):
        return "$" if found[1] is None else variables.get(found[1], found[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replace, text)


def _port(spec, port):
    return {entry["name"]: entry["containerPort"] for entry in spec["ports"]}.get(port, port)


@dataclass
class Container:
    pod: dict
    spec: dict
    address: str
    process: Popen
    log: Path

    def exit_code(self):
        return self.process.wait(240)

    def url(self, port, path):
        return f"http://{self.address}:{_port(self.spec, port)}{path}"

    def answers(self, probe):
        assert self.process.poll() is None, self.log.read_text()
        target = self.spec[probe]["httpGet"]
        return request(self.url(target["port"], target["path"]))[0] == 200

    def wait_until_ready(self):
        eventually(lambda: self.answers("startupProbe"), self.log.read_text)


class Node(ExitStack):
    def __init__(self, namespace, folder):
        super().__init__()
        self._namespace, self._folder = namespace, folder
        network = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"
        self._addresses = (f"{network}.{host}" for host in itertools.count(1))
        self.hosts = {self._host(s): next(self._addresses) for s in namespace.list("services")}
        self._pods = {}

    def claim(self, name):
        self._namespace.get("persistentvolumeclaims", name)
        (folder := self._folder / "claims" / name).mkdir(parents=True, exist_ok=True)
        return folder

    def expose(self, started):
        """Open the Services that select a pod. Until it is ready, they refuse connections."""
        started.wait_until_ready()
        for service in self._namespace.list("services"):
            if matches(service["spec"]["selector"], started.pod["metadata"]["labels"]):
                address = self.hosts[self._host(service)]
                for port in service["spec"]["ports"]:
                    target = started.address, _port(started.spec, port["targetPort"])
                    self.enter_context(forwarding((address, port["port"]), target))

    def start(self, pod, spec=None):
        spec = spec or container(pod)
        mounts = {m["mountPath"]: self._volume(pod, m["name"]) for m in spec["volumeMounts"]}
        moves = mounts | self.hosts
        places = re.compile(
            rf"(?:(?<=://)|(?<![\w/.]))({'|'.join(map(re.escape, moves))})(?![\w.])"
        )

        def here(text):
            return places.sub(lambda found: str(moves[found[1]]), text)

        for volume in pod["spec"]["volumes"]:
            for name, text in self._files(volume).items():
                (self._volume(pod, volume["name"]) / name).write_text(here(text))
        variables = self._variables(pod, spec)
        line = [here(expand(word, variables)) for word in (*spec["command"], *spec["args"])]
        everywhere = re.compile(r"^(--ip=|--dashboard-address=)\*")
        line = [everywhere.sub(rf"\g<1>{self._address(pod)}", word) for word in line]
        env = _IMAGE | {name: here(value) for name, value in variables.items()}
        log = self._folder / name_of(pod) / f"{spec['name']}.log"
        process = self.enter_context(running(line, log, env=env, cwd=here(spec["workingDir"])))
        return Container(pod, spec, self._address(pod), process, log)

    def start_job(self):
        """The Job's next pod, once its init containers have run."""
        pod = self._namespace.job_pod()
        for spec in pod["spec"]["initContainers"]:
            step = self.start(pod, spec)
            assert step.exit_code() == 0, step.log.read_text()
        return self.start(pod)

    def _host(self, service):
        return f"{name_of(service)}.{self._namespace.name}.svc"

    def _address(self, pod):
        if name_of(pod) not in self._pods:
            self._pods[name_of(pod)] = next(self._addresses)
        return self._pods[name_of(pod)]

    def _volume(self, pod, name):
        [volume] = [volume for volume in pod["spec"]["volumes"] if volume["name"] == name]
        if claim := volume.get("persistentVolumeClaim"):
            return self.claim(claim["claimName"])
        (folder := self._folder / name_of(pod) / name).mkdir(parents=True, exist_ok=True)
        return folder

    def _secret(self, name):
        data = self._namespace.get("secrets", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _files(self, volume):
        if source := volume.get("configMap"):
            files = self._namespace.get("configmaps", source["name"])["data"]
        elif source := volume.get("secret"):
            files = self._secret(source["secretName"])
        else:
            return {}
        return {item["path"]: files[item["key"]] for item in source.get("items", [])} or files

    def _variables(self, pod, spec):
        variables = {}
        for entry in spec.get("env", []):
            match entry.get("valueFrom"):
                case None:
                    value = expand(entry["value"], variables)
                case {"fieldRef": {"fieldPath": "metadata.name"}}:
                    value = name_of(pod)
                case {"fieldRef": {"fieldPath": "status.podIP"}}:
                    value = self._address(pod)
                case {"resourceFieldRef": {"resource": resource, "divisor": "1"}}:
                    section, name = resource.split(".")
                    amount = spec["resources"][section][name]
                    milli = amount.endswith("m")
                    value = str(
                        math.ceil(int(amount[:-1]) / 1000) if milli else parse_bytes(amount)
                    )
                case {"secretKeyRef": {"name": name, "key": key, **rest}}:
                    if key not in (secret := self._secret(name)) and rest.get("optional"):
                        continue
                    value = secret[key]
                case other:
                    raise ValueError(f"This node cannot resolve {other}")
            variables[entry["name"]] = value
        return variables
