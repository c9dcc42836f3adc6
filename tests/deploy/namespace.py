"""A namespace that enforces the `restricted` pod security level, and a release in it."""

import base64
import json

from tests.deploy.programs import DEPLOY, eventually

COMPONENT = "app.kubernetes.io/component"
_GROUPS = {
    "jobs": "apis/batch/v1",
    "cronjobs": "apis/batch/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
}


def matches(selector, labels):
    return selector.items() <= labels.items()


def container(pod):
    [only] = pod["spec"]["containers"]
    return only


def name_of(item):
    return item["metadata"]["name"]


class Namespace:
    def __init__(self, plane, name, release="late"):
        self.plane, self.name, self.release = plane, name, release
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        plane.api("/api/v1/namespaces", "POST", {"metadata": {"name": name, "labels": labels}})

    def path(self, kind):
        return f"/{_GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}"

    def get(self, kind, name):
        return self.plane.api(f"{self.path(kind)}/{name}")

    def secret(self, name):
        data = self.get("secrets", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def workflow(self):
        """The text that the Job's pod finds in its workflow file."""
        [files] = [v["secret"] for v in self.job_pod()["spec"]["volumes"] if v["name"] == "job"]
        assert {"key": "workflow.yaml", "path": "workflow.yaml"} in files["items"]
        return self.secret(files["secretName"])["workflow.yaml"]

    def list(self, kind):
        items = self.plane.api(self.path(kind))["items"]
        return [item for item in items if "deletionTimestamp" not in item["metadata"]]

    def create(self, kind, name, **fields):
        return self.plane.api(self.path(kind), "POST", {"metadata": {"name": name}, **fields})

    def run(self, program, *arguments, **options):
        done = self.plane.call(program, *arguments, "--namespace", self.name, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def install(self, example, values=None, *flags):
        """Install or upgrade the release: an example, with `values` on top of it."""
        line = ("upgrade", "--install", self.release, DEPLOY / "chart", *flags)
        files = ("--values", DEPLOY / f"examples/{example}.yaml", "--values", "-")
        return self.run("helm", *line, *files, input=json.dumps(values or {}, ensure_ascii=False))

    def change(self, *flags):
        """Upgrade the release, and keep the values that it has."""
        return self.run("helm", "upgrade", self.release, DEPLOY / "chart", "--reuse-values", *flags)

    def events(self):
        return "\n".join(event["message"] for event in self.list("events"))

    def waiting(self, selector):
        return [
            pod
            for pod in self.list("pods")
            if matches(selector, pod["metadata"]["labels"]) and pod["status"]["phase"] == "Pending"
        ]

    def pods(self, component, count=1, selector=None):
        def look():
            found = self.waiting({COMPONENT: component} | (selector or {}))
            return len(found) == count and found

        return eventually(look, lambda: f"{count} {component} pod(s):\n{self.events()}", 60)

    def job(self):
        [job] = self.list("jobs")
        return job

    def job_pod(self):
        return self.pods("job", 1, {"job-name": name_of(self.job())})[0]

    def job_outcome(self):
        """Complete or Failed, and the reason."""

        def look():
            conditions = self.job()["status"].get("conditions", [])
            return [c for c in conditions if c["type"] in ("Complete", "Failed")]

        [ended] = eventually(look, "the Job to end", 30)
        return ended["type"], ended.get("reason")

    def report_exit(self, pod, code, conditions=()):
        """Say what a kubelet would. It is dated back, so that the Job's back-off has passed."""
        ended = {"exitCode": code, "finishedAt": "2020-01-01T00:00:00Z"}
        state = {"name": container(pod)["name"], "state": {"terminated": ended}}
        status = {
            "phase": "Failed" if code else "Succeeded",
            "containerStatuses": [state],
            "conditions": [{"type": kind, "status": "True"} for kind in conditions],
        }
        self.plane.api(f"{self.path('pods')}/{name_of(pod)}/status", "PATCH", {"status": status})
