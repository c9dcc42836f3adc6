"""A cluster whose Dask connections are encrypted, with certificates made here."""

import logging
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.config
import pytest
from distributed import Client, LocalCluster, Security
from tornado.iostream import IOStream

import orchestrator
from orchestrator import ClusterError
from orchestrator.compat.multiprocess import spawning
from tests.clusters import command_json
from tests.generated import table
from tests.minio import program
from tests.recovery.harm import bare_cluster

pytestmark = pytest.mark.slow

RUN = {"features": ["x", "shop"], "rounds": 3, "workers": 2, "threads": 1}
_PREFIX = "DASK_DISTRIBUTED__COMM__TLS__"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Two authorities, `ours` and `theirs`, and for each a member whom it has signed for."""
    folder = tmp_path_factory.mktemp("keys")

    def certify(name, options=""):
        line = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        )
        subprocess.run(
            [program("openssl"), *line.split()], cwd=folder, check=True, capture_output=True
        )

    for authority in ("ours", "theirs"):
        certify(authority)
        certify(f"{authority}-member", f"-CA {authority}.pem -CAkey {authority}.key")
    return folder


@pytest.fixture(scope="module")
def secured(keys):
    files = {
        f"tls_{role}_{kind}": str(keys / f"ours-member.{ending}")
        for role in ("client", "scheduler", "worker")
        for kind, ending in (("cert", "pem"), ("key", "key"))
    }
    security = Security(require_encryption=True, tls_ca_file=str(keys / "ours.pem"), **files)
    with (
        spawning(fork=True),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            security=security,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            preload=["orchestrator.cluster.local.preload"],
        ) as cluster,
        Client(cluster.scheduler_address, security=security, set_as_default=False) as client,
    ):
        yield client


def settings(keys, authority="ours.pem", certificate="ours-member.pem", key="ours-member.key"):
    """As environment variables."""
    files = {"CA_FILE": authority, "CLIENT__CERT": certificate, "CLIENT__KEY": key}
    return {_PREFIX + name: str(keys / file) for name, file in files.items() if file}


def test_a_client_and_the_command_train_over_tls(secured, keys, train, tmp_path):
    rows = tmp_path / "rows.parquet"
    table().to_parquet(rows)
    engines = ["portable", "pinned"]
    for engine in engines:
        run = train(rows, "value", guarantee=engine, **RUN, client=secured, out=tmp_path / engine)
        assert [rank.worker[:6] for rank in run.manifest.provenance.ranks] == ["tls://"] * 2
        plain = train(rows, "value", guarantee=engine, **RUN, store=tmp_path / "plain")
        assert run.manifest.result.model == plain.manifest.result.model

    def replay(engine):
        line = ("replay", tmp_path / engine, "--scheduler", secured.scheduler.address)
        return command_json(*line, env=os.environ | settings(keys))

    with ThreadPoolExecutor(2) as pool:
        for verdict in pool.map(replay, engines):
            assert (verdict["identical"], verdict["ranks"]) == (True, 2)


def refusal(address, environment, store):
    config = dask.config.merge(dask.config.config, dask.config.collect([], environment))
    with dask.config.set(config), pytest.raises(ClusterError) as caught:
        orchestrator.train(table(100), "value", scheduler=address, store=store, **RUN)
    (line,) = str(caught.value).splitlines()
    assert line.startswith(f"Cannot reach the scheduler at {address}: ")
    return line


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ((None, None, None), f"TLS needs certificates. Set {_PREFIX}CA_FILE"),
        (("ours.pem", None, None), "TLS needs certificates"),
        (("ours.pem", "gone.pem"), f"{_PREFIX}CLIENT__CERT cannot be read: No such file"),
        (("ours.pem", "ours-member.pem", "ours.key"), "cannot be used: [X509: KEY_VALUES_MISMATCH"),
        (("theirs.pem",), "its certificate is not trusted"),
        (("ours.pem", "theirs-member.pem", "theirs-member.key"), "it refused the TLS connection"),
    ],
)
def test_a_missing_or_wrong_certificate_is_named(secured, keys, store, files, cause):
    assert cause in refusal(secured.scheduler.address, settings(keys, *files), store)


def test_the_wrong_protocol_is_named(secured, client, keys, store):
    plain = secured.scheduler.address.replace("tls://", "tcp://")
    assert "If it uses TLS, give a tls:// address" in refusal(plain, {}, store)
    required = settings(keys) | {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    assert "set to require encryption" in refusal(client.scheduler.address, required, store)
    encrypted = client.scheduler.address.replace("tcp://", "tls://")
    assert "does not speak TLS" in refusal(encrypted, settings(keys), store)


def test_a_scheduler_that_speaks_before_the_handshake_is_hung_up_on(keys, store, monkeypatch):
    def slowly(stream, address):
        connected = connect(stream, address)
        if str(address[1]) == port:
            links.append(stream.socket)
            time.sleep(0.5)
        return connected

    connect, links = IOStream.connect, []
    with bare_cluster(1) as (client, _):
        port = client.scheduler.address.rpartition(":")[2]
        monkeypatch.setattr(IOStream, "connect", slowly)
        assert "does not speak TLS" in refusal(f"tls://127.0.0.1:{port}", settings(keys), store)
        monkeypatch.undo()
    assert {link.fileno() for link in links} == {-1}


def test_a_refusal_leaves_no_event_loop_running(secured, keys, store):
    def loops():
        return {thread for thread in threading.enumerate() if thread.name == "IO loop"}

    earlier = loops()
    assert earlier
    refusal(secured.scheduler.address, settings(keys, "theirs.pem"), store)
    assert loops() <= earlier
