"""Rendered pods on other nodes than the usual: with an IPv6 address, or with a MIG slice."""

import json
import secrets
import sys
from contextlib import ExitStack

import pytest
from distributed.comm.addressing import address_from_user_args
from ruamel.yaml import YAML

from tests.deploy.programs import DEPLOY, call, eventually, output, require, running, unavailable
from tests.generated import table
from tests.hosts.namespaces import Namespace

pytestmark = pytest.mark.slow

ADDRESSES = {"scheduler": "fd00::10", "worker": "fd00::11"}
GET = """
import http.client, sys
(connection := http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]))).request("GET", "/health")
sys.exit(connection.getresponse().status != 200)
"""


def rendered(*flags):
    """The containers of the chart's Deployments, by name."""
    require("helm")
    values = DEPLOY / "examples/cpu.yaml"
    text = output("helm", "template", "late", DEPLOY / "chart", "--values", values, *flags)
    found = [each for each in YAML(typ="safe").load_all(text) if each["kind"] == "Deployment"]
    containers = (each["spec"]["template"]["spec"]["containers"][0] for each in found)
    return {container["name"]: container for container in containers}


def operators():
    *_, job = YAML(typ="safe").load_all(DEPLOY / "operator/job.yaml")
    cluster = job["spec"]["cluster"]["spec"]
    return {name: cluster[name]["spec"]["containers"][0] for name in ADDRESSES}


@pytest.mark.parametrize("containers", [rendered, operators])
@pytest.mark.parametrize(("ip", "written"), [("10.1.2.3", "10.1.2.3"), ("fd00::1", "[fd00::1]")])
def test_dask_reads_a_pods_address_of_either_family(containers, ip, written):
    for name, container in containers().items():
        flags = dict(word.split("=", 1) for word in container["args"] if "=" in word)
        assert flags["--ip" if name == "notebook" else "--dashboard-address"].startswith("*")
        if name != "notebook":
            host = flags["--host"].replace("$(POD_IP)", ip)
            assert address_from_user_args(host, 8786) == f"tcp://{written}:8786"


def test_the_charts_pods_answer_their_probes_and_train_over_ipv6(tmp_path):
    require("ip")
    containers, scheduler = rendered(), f"tcp://[{ADDRESSES['scheduler']}]:8786"
    with ExitStack() as stack:
        try:
            network = Namespace(f"six-{secrets.token_hex(4)}")
        except OSError as error:
            unavailable(str(error))
        stack.callback(network.remove)
        network.ip("link set lo up")
        network.ip("address del 127.0.0.1/8 dev lo")
        python = ("ip", "netns", "exec", network.name, sys.executable)
        for name, address in ADDRESSES.items():
            network.ip(f"address add {address}/128 dev lo nodad")
            given = {"POD_IP": address, "POD_NAME": name, "CPU_REQUEST": "1", "MEMORY_LIMIT": "0"}
            words = [scheduler if w.startswith("tcp://") else w for w in containers[name]["args"]]
            text = json.dumps(words).replace("/tmp/", f"{tmp_path}/")
            for variable, value in given.items():
                text = text.replace(f"$({variable})", value)
            line = [*python, "-m", *containers[name]["command"], *json.loads(text)]
            stack.enter_context(running(line, tmp_path / name, cwd=tmp_path))
        for name, address in ADDRESSES.items():
            port = {p["name"]: p["containerPort"] for p in containers[name]["ports"]}["http"]
            probe = (*python, "-S", "-c", GET, address, port)
            log = (tmp_path / name).read_text
            eventually(lambda probe=probe: call(*probe).returncode == 0, log, pause=1)
        table(200)[["x", "value"]].to_parquet(tmp_path / "rows.parquet")
        train = ("train", tmp_path / "rows.parquet", "--label=value", "--rounds=2", "--json")
        where = (f"--scheduler={scheduler}", "--out=out", "--set=guarantee=pinned")  # for a tracker
        summary = output(*python, "-m", "orchestrator", *train, *where, cwd=tmp_path)
        assert json.loads(summary)["ranks"] == 1


@pytest.mark.parametrize("setting", ["gpuResource=nvidia.com/mig-1g.10gb", "mig=true"])
def test_a_mig_slice_is_never_asked_for_its_cards_memory(setting):
    worker = rendered("--set", f"workers.device=cuda,workers.{setting}")["worker"]
    assert worker["command"] == ["dask", "worker"]
    assert {"name": "DASK_DISTRIBUTED__DIAGNOSTICS__NVML", "value": "False"} in worker["env"]
    assert any(name.startswith("nvidia.com/") for name in worker["resources"]["limits"])


@pytest.mark.parametrize(
    ("setting", "asked"),
    [
        ("replicas=1", "10Gi"),
        ("resources.requests.ephemeral-storage=3Gi", "3Gi"),
        ("scratch.persistentVolumeClaim.claimName=fast", "1Gi"),
        ("resources.limits.ephemeral-storage=3Gi", None),  # Kubernetes then asks for the limit
    ],
)
def test_a_worker_asks_for_the_disk_that_it_spools_to(setting, asked):
    worker = rendered("--set", f"workers.{setting}")["worker"]
    assert worker["resources"]["requests"].get("ephemeral-storage") == asked
